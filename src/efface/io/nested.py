"""Fields inside structs and JSON objects, named by a path. A list of one object counts as that object."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface.errors import InputError
from efface.io import cells, limits

FieldPath = tuple[str, ...]
JSON_OBJECT = r'^\s*(\[\s*)?\{\s*"'
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
DENSE = 1  # the `type` of a dense Spark vector


def dotted(name: str) -> str:
    """A path as the user typed it, without the index of a list's only item."""
    return re.sub(r"\[0\]|\.0(?=\.)", "", cells.normalized(name))


def is_named(path: FieldPath, name: str) -> bool:
    """Whether `name` is this path, or its end."""
    return f".{cells.normalized('.'.join(path))}".endswith(f".{dotted(name)}")


def leaf_paths(column: pa.ChunkedArray | pa.Array) -> list[FieldPath]:
    """The path of every field inside a column. A plain column has the empty path alone."""
    array = cells.whole(column)
    if cells.is_list(array.type) and pa.types.is_struct(array.type.value_type):
        return leaf_paths(array.flatten())
    if pa.types.is_struct(array.type):
        children = zip(array.type, array.flatten(), strict=True)
        return [(field.name, *path) for field, child in children for path in leaf_paths(child)]
    texts = array.filter(cells.matches(array, JSON_OBJECT)).to_pylist() if cells.is_text(array.type) else []
    objects = map(_parsed, texts)
    return list(dict.fromkeys(path for value in objects for path in _json_paths(value))) or [()]


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        return None


def _json_paths(value: Any) -> Iterator[FieldPath]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = value[0]
    if not isinstance(value, dict):
        yield ()
        return
    for key, item in value.items():
        yield from ((key, *path) for path in _json_paths(item))


def _several(place: str, count: int) -> InputError:
    return InputError(f"{place} holds a list of {count} objects, where one is needed. Give each its own row.")


def get(column: pa.ChunkedArray | pa.Array, path: FieldPath, place: cells.Place | None) -> pa.Array:
    """The field at `path`. Without `place` to name a bad row, the first of several objects is taken."""
    array = cells.whole(column)
    if not path:
        return array
    if cells.is_text(array.type):
        return _get_from_json(array, path, place)
    if cells.is_list(array.type):
        lengths = cells.list_lengths(array)
        if place is not None and (lengths > 1).any():
            raise _several(place(int(lengths.argmax())), lengths.max())
        firsts = pa.array(np.cumsum(lengths) - lengths, mask=lengths == 0)
        return get(array.flatten().take(firsts), path, place)
    if not pa.types.is_struct(array.type) or array.type.get_field_index(path[0]) < 0:
        return pa.nulls(len(array))
    if path == ("values",) and _is_spark_vector(array.type.names):
        return _dense(array, place)
    return get(pc.struct_field(array, [path[0]]), path[1:], place)


def _is_spark_vector(names: Any) -> bool:
    return set(SPARK_VECTOR.names) == set(names)


def _dense(vectors: pa.Array, place: cells.Place | None) -> pa.Array:
    kinds, sizes, indices, values = (pc.struct_field(vectors, [field.name]) for field in SPARK_VECTOR)
    is_sparse = kinds.fill_null(DENSE).to_numpy() != DENSE
    if not is_sparse.any():
        return values
    stored = cells.list_lengths(values)
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), stored)
    if lengths.max() > limits.MAX_WIDTH:
        if place is None:
            return values
        limits.check_width(int(lengths.max()), place(int(lengths.argmax())))
    rows = np.repeat(np.arange(len(stored)), stored)
    positions = np.arange(len(rows)) - (np.cumsum(stored) - stored)[rows]
    valid = cells.list_lengths(indices)[is_sparse] == stored[is_sparse]
    if valid.all():
        positions[is_sparse[rows]] = indices.filter(pa.array(is_sparse)).flatten().to_numpy()
    if not valid.all() or lengths.min() < 0 or ((positions < 0) | (positions >= lengths[rows])).any():
        raise pa.ArrowInvalid("a sparse vector's indices do not fit its size or its values")
    offsets = np.r_[0, np.cumsum(lengths)]
    flat = np.zeros(offsets[-1])
    flat[offsets[rows] + positions] = values.flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, flat)


def _holder(value: Any, path: FieldPath, row: int, place: cells.Place | None) -> dict[str, Any]:
    """The JSON object that has the path's last key, or an empty one."""
    if isinstance(value, list) and value:
        if len(value) > 1 and place is not None:
            raise _several(place(row), len(value))
        value = value[0]
    if not isinstance(value, dict):
        return {}
    return value if len(path) == 1 else _holder(value.get(path[0]), path[1:], row, place)


def _get_from_json(texts: pa.Array, path: FieldPath, place: cells.Place | None) -> pa.Array:
    holders = [_holder(_parsed(text), path, row, place) for row, text in enumerate(texts.to_pylist())]
    values = [holder.get(path[-1]) for holder in holders]
    try:
        if path[-1] == "values" and any(map(_is_spark_vector, holders)):
            return _dense(pa.array(holders, SPARK_VECTOR), place)
        if any(isinstance(value, list) for value in values):
            return pa.array(values)
    except (pa.ArrowException, OverflowError):
        pass  # values of mixed types stay text, whose reader names the bad row
    return pa.array(
        [cell if isinstance(cell, str | None) else json.dumps(cell) for cell in values], pa.string()
    )


def put(column: pa.ChunkedArray | pa.Array, path: FieldPath, vectors: pa.Array) -> pa.Array:
    """The column with these vectors at `path`, in its own type if that holds floats."""
    array = cells.whole(column)
    if not path:
        holds_floats = cells.is_list(array.type) and pa.types.is_floating(array.type.value_type)
        same_size = getattr(array.type, "list_size", vectors.type.list_size) == vectors.type.list_size
        return vectors.cast(array.type) if holds_floats and same_size else vectors
    if cells.is_text(array.type):
        return _put_in_json(array, path, vectors)
    if cells.is_list(array.type):
        items = put(array.flatten(), path, vectors)
        lists = pa.ListArray.from_arrays(np.arange(len(array) + 1, dtype=np.int32), items)
        return lists.cast(array.type) if items.type == array.type.value_type else lists
    children = dict(zip(array.type.names, array.flatten(), strict=True))
    children[path[0]] = put(children[path[0]], path[1:], vectors)
    if path == ("values",) and _is_spark_vector(children):
        children["type"] = pa.repeat(pa.scalar(DENSE, children["type"].type), len(array))
        children |= {name: pa.nulls(len(array), children[name].type) for name in ("size", "indices")}
    fields = [field.with_type(children[field.name].type) for field in array.type]
    return pa.StructArray.from_arrays(list(children.values()), fields=fields)


def _put_in_json(texts: pa.Array, path: FieldPath, vectors: pa.Array) -> pa.Array:
    values = list(map(_parsed, texts.to_pylist()))
    for row, vector in enumerate(vectors.to_pylist()):
        holder = _holder(values[row], path, row, None)
        holder[path[-1]] = vector
        if path[-1] == "values" and _is_spark_vector(holder):
            holder["type"] = DENSE
            del holder["size"], holder["indices"]
    return pa.array(list(map(json.dumps, values)), texts.type)


def without(array: pa.Array, path: FieldPath, drops: Callable[[FieldPath], bool]) -> pa.Array | None:
    """The column at `path` without the fields that `drops` picks. None if nothing is left of it."""
    if drops(path):
        return None
    if cells.is_text(array.type) and (is_json := cells.matches(array, JSON_OBJECT)).any():
        texts, is_changed = array.to_pylist(), False
        for row in np.flatnonzero(is_json):
            value = _parsed(texts[row])
            if (kept := _pruned(value, path, drops)) != value:
                texts[row], is_changed = json.dumps(kept), True
        return pa.array(texts, array.type) if is_changed else array
    if cells.is_list(array.type) and pa.types.is_struct(array.type.value_type):
        kept = without(items := array.flatten(), path, drops)
        if kept is None or kept is items:
            return None if kept is None else array
        offsets = np.r_[0, np.cumsum(cells.list_lengths(array))].astype(np.int32)
        return pa.ListArray.from_arrays(offsets, kept, mask=array.is_null())
    if not pa.types.is_struct(array.type) or _is_spark_vector(array.type.names):
        return array
    children = dict(zip(array.type.names, map(cells.whole, array.flatten()), strict=True))
    pruned = {name: without(child, (*path, name), drops) for name, child in children.items()}
    if all(pruned[name] is child for name, child in children.items()):
        return array
    fields = {name: child for name, child in pruned.items() if child is not None}
    return pa.StructArray.from_arrays([*fields.values()], [*fields], mask=array.is_null()) if fields else None


def _pruned(value: Any, path: FieldPath, drops: Callable[[FieldPath], bool]) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_pruned(item, path, drops) for item in value]
    if not isinstance(value, dict) or _is_spark_vector(value):
        return value
    return {key: _pruned(item, (*path, key), drops) for key, item in value.items() if not drops((*path, key))}
