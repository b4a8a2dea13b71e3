"""Where a table keeps its vectors: in one column of lists, or in numbered columns."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface._utils.messages import some
from efface.errors import InputError
from efface.io import cells, limits

NUMBERED = re.compile(r"(.*?)(\d{1,9})")
VECTOR_CELL = re.compile(r"\s*\[\s*(np\.float\d+\()?[-+]?(\.?\d|nan|inf)[^\]]*?([,;\s]|$)", re.IGNORECASE)
FEW_COLUMNS = 8  # `address1, address2` are not a rival to a set of coordinates


def _floats(array: pa.Array, place: cells.Place) -> np.ndarray:
    if cells.is_text(array.type):
        return cells.parse_numbers(array, place)
    if not (cells.is_number(array.type) or pa.types.is_null(array.type)):
        raise InputError(f"{place(0)}: a vector must hold numbers, not {array.type}.")
    floats = array if pa.types.is_floating(array.type) else array.cast(pa.float32(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    width: int
    numbered: bool = False

    def extract(self, table: pa.Table, start: int, path: Path) -> np.ndarray:
        def place(row: int) -> str:
            return f"{path}: row {start + row} (counting from 0)"

        if self.numbered:
            return np.stack([_floats(cells.whole(table[name]), place) for name in self.names], axis=1)
        lists = _as_lists(table[self.names[0]], place)
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if (lengths != self.width).any():
            row = int((lengths != self.width).argmax())
            raise InputError(
                f"{place(row)} has a vector of width {lengths[row]}, but the first has width {self.width}. "
                "Mend or drop that row."
            )
        return _floats(lists.flatten(), lambda index: place(index // self.width)).reshape(-1, self.width)

    def insert(self, table: pa.Table, vectors: np.ndarray) -> pa.Table:
        """The table with these vectors in place of its own, or after its last column."""
        if self.numbered:
            new = dict(zip(self.names, map(pa.array, np.ascontiguousarray(vectors.T)), strict=True))
        else:
            name = self.names[0]
            new = {name: pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), self.width)}
            kind = table.schema.field(name).type if name in table.column_names else pa.null()
            if cells.is_list(kind) and pa.types.is_floating(kind.value_type):
                new[name] = new[name].cast(kind)
        fields, columns = list(table.schema), table.columns
        for index, field in enumerate(fields):
            if field.name in new:
                columns[index] = new.pop(field.name)
                fields[index] = field.with_type(columns[index].type)
        fields += [pa.field(name, column.type) for name, column in new.items()]
        return pa.Table.from_arrays(
            [*columns, *new.values()], schema=pa.schema(fields, table.schema.metadata)
        )


def _as_lists(column: pa.ChunkedArray, place: cells.Place) -> pa.Array:
    array = cells.whole(column)
    if cells.is_text(array.type):
        return cells.split_vectors(array, place)
    if not cells.is_list(array.type):
        raise InputError(
            f"{place(0)}: the column holds {array.type}, not vectors. Name another with --vectors."
        )
    return array


def _holds_vectors(column: pa.ChunkedArray, floats_only: bool) -> bool:
    array = cells.whole(column.slice(0, 100))
    if cells.is_list(array.type):
        return bool((pa.types.is_floating if floats_only else cells.is_number)(array.type.value_type))
    texts = [text for text in array.to_pylist() if text] if cells.is_text(array.type) else []
    alike = [text for text in texts if VECTOR_CELL.match(text)]
    return len(alike) > len(texts) / 2 and not (floats_only and not any("." in text for text in alike))


def _numbered_sets(names: list[str]) -> dict[str, list[tuple[int, str]]]:
    sets = defaultdict(list)
    for name in names:
        if match := NUMBERED.fullmatch(name.strip()):
            sets[match[1].casefold()].append((int(match[2]), name))
    return {prefix: sorted(members) for prefix, members in sets.items() if len(members) > 1}


def find_layout(table: pa.Table, wanted: str | None, path: Path) -> Layout:
    """`wanted` is a column's name, or the prefix of numbered columns."""
    names, sets = table.column_names, _numbered_sets(table.column_names)
    if wanted is not None:
        key = wanted.strip().casefold()
        lists = [name for name in names if name.strip().casefold() == key]
        sets = {prefix: members for prefix, members in sets.items() if key in (prefix, prefix.rstrip("_-. "))}
    else:
        columns = list(zip(names, table.columns, strict=True))
        lists = [name for name, column in columns if _holds_vectors(column, floats_only=True)]
        lists = lists or [name for name, column in columns if _holds_vectors(column, floats_only=False)]
        many = {prefix: members for prefix, members in sets.items() if len(members) >= FEW_COLUMNS}
        sets = many if lists or many else sets
    if len(choices := [*lists, *sets]) != 1:
        found = f"several sets of vectors ({', '.join(map(repr, choices))})" if choices else "no vectors"
        raise InputError(
            f"{path} has {found}{f' named {wanted!r}' if wanted else ''}. Vectors are a column of lists, or "
            f"numbered columns; name them with --vectors. Its columns: {some(names)}."
        )
    if lists:
        first = _as_lists(table[lists[0]].slice(0, 1), lambda row: f"{path}: row 0 (counting from 0)")
        layout = Layout((lists[0],), pc.list_value_length(first)[0].as_py() or 0)
        if not layout.width:
            raise InputError(f"{path}: row 0 (counting from 0) has no vector. Mend or drop that row.")
    else:
        numbers, members = zip(*sets[choices[0]], strict=True)
        if numbers != tuple(range(numbers[0], numbers[0] + len(numbers))):
            raise InputError(f"{path}: the columns {members[0]} to {members[-1]} skip or repeat a number.")
        layout = Layout(members, len(members), numbered=True)
    limits.check_width(layout.width, path)
    return layout
