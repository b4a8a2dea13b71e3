"""Where a table keeps its vectors: in a column of lists, in a nested field, or in numbered columns."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.io import cells, limits, metadata, nested

DEFAULT_NAME = "embedding"
NUMBERED = re.compile(r"(.*?)(\d{1,9})")
NOT_VECTORS = re.compile(r"(\b|_)(ids?|tokens?|mask|indices|labels|tags)$", re.IGNORECASE)
FEW_COLUMNS = 8  # `address1, address2` are not a rival to a set of coordinates
SAMPLE_ROWS = 100


@dataclass(frozen=True)
class Layout:
    """The place of the vectors in a table.

    Parameters
    ----------
    names : tuple of str
        The column that holds them, or a column for each coordinate.
    width : int
        The number of values that the file stores for each vector.
    numbered : bool
        Whether each coordinate has its own column.
    path : tuple of str
        The fields that lead from the column to the vectors, if they are nested.
    """

    names: tuple[str, ...]
    width: int
    numbered: bool = False
    path: nested.FieldPath = ()

    @property
    def name(self) -> str:
        """What --vectors calls them."""
        return re.sub(r"\d+\s*$", "", self.names[0]) if self.numbered else ".".join((*self.names, *self.path))

    @property
    def description(self) -> str:
        if self.numbered:
            return f"the columns {self.names[0]!r} to {self.names[-1]!r}"
        return f"the column {self.name!r}"

    def extract(self, table: pa.Table, start: int, source: object) -> np.ndarray:
        """The table's vectors as a matrix. `start` is the number of its first row in `source`."""
        place = cells.row_namer(source, start)
        if self.numbered:
            return np.stack([_floats(cells.whole(table[name]), place) for name in self.names], axis=1)
        lists = _as_lists(nested.get(table[self.names[0]], self.path, place), place)
        lengths = cells.list_lengths(lists)
        if (lengths != self.width).any():
            row = int((lengths != self.width).argmax())
            found = f"a vector of dimension {lengths[row]}" if lengths[row] else "no vector"
            raise InputError(
                f"{place(row)} has {found}, but the first has dimension {self.width}. Fix or drop that row."
            )
        return _floats(lists.flatten(), lambda index: place(index // self.width)).reshape(-1, self.width)

    def insert(self, table: pa.Table, vectors: np.ndarray) -> pa.Table:
        """The table with these vectors in place of its own, or after its last column."""
        if self.numbered and vectors.shape[1] == self.width:
            columns = map(pa.array, np.ascontiguousarray(vectors.T))
            return metadata.with_columns(table, dict(zip(self.names, columns, strict=True)))
        lists = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
        if self.numbered:  # unpacked bits do not fit the columns of their bytes
            return metadata.with_columns(table.drop_columns(list(self.names)), {DEFAULT_NAME: lists})
        name = self.names[0]
        column = nested.put(table[name], self.path, lists) if name in table.column_names else lists
        return metadata.with_columns(table, {name: column})


def _floats(array: pa.Array, place: cells.Place) -> np.ndarray:
    if cells.is_text(array.type):
        return cells.parse_numbers(array, place)
    if not (cells.is_number(array.type) or pa.types.is_null(array.type)):
        raise InputError(f"{place(0)}: a vector must hold numbers, not {array.type}.")
    floats = array if pa.types.is_floating(array.type) else array.cast(pa.float32(), safe=False)
    return np.asarray(floats.to_numpy(zero_copy_only=False))


def _as_lists(array: pa.Array, place: cells.Place) -> pa.Array:
    if cells.is_text(array.type):
        return cells.split_vectors(array, place)
    if not cells.is_list(array.type):
        raise InputError(
            f"{place(0)}: the column holds {array.type}, not vectors. Name another with --vectors."
        )
    return array


@dataclass(frozen=True)
class _Candidate:
    layout: Layout
    kind: str | None  # "floats", "integers", or None if the cells do not look like vectors


def _list_candidates(sample: pa.Table) -> list[_Candidate]:
    candidates = []
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        for path in nested.leaf_paths(column):
            kind, width = _inspect(nested.get(column, path, None))
            candidates.append(_Candidate(Layout((name,), width, path=path), kind))
    return candidates


def _inspect(array: pa.Array) -> tuple[str | None, int]:
    """The kind of number in a column's vectors, and about how many there are in one."""
    if cells.is_list(array.type) and cells.is_number(array.type.value_type):
        kind = "integers" if pa.types.is_integer(array.type.value_type) else "floats"
        return kind, int(cells.list_lengths(array).max())
    texts = [text for text in array.to_pylist() if text] if cells.is_text(array.type) else []
    vectors = [text for text in texts if cells.VECTOR.match(text)]
    if len(vectors) <= len(texts) / 2:
        return None, 0
    has_decimals = any(re.search(r"\d\.|\de|\d,\d+[; ]", text) for text in vectors)
    return "floats" if has_decimals else "integers", len(re.findall(r"\d[\d.e+-]*", vectors[0]))


def _numbered_candidates(names: list[str]) -> list[_Candidate]:
    sets = defaultdict(list)
    for name in names:
        if match := NUMBERED.fullmatch(name.strip()):
            sets[match[1].casefold()].append((int(match[2]), name))
    return [
        _Candidate(Layout(tuple(name for _, name in sorted(members)), len(members), numbered=True), "floats")
        for members in sets.values()
        if len(members) > 1
    ]


def _named(candidates: list[_Candidate], wanted: str) -> list[_Candidate]:
    """Those with this name, or else the vectors that are nested under it or end in it."""
    key = nested.dotted(wanted)
    exact, partial = [], []
    for candidate in candidates:
        name = cells.normalized(candidate.layout.name)
        if key == name or (candidate.layout.numbered and key == name.rstrip("_-. ")):
            exact.append(candidate)
        elif candidate.kind and (name.startswith(f"{key}.") or name.endswith(f".{key}")):
            partial.append(candidate)
    exact = [candidate for candidate in exact if candidate.kind] or exact
    return exact or [candidate for candidate in partial if candidate.kind == "floats"] or partial


def _evident(lists: list[_Candidate], numbered: list[_Candidate]) -> list[_Candidate]:
    """Floats come before integers, and a column before a shorter nested field."""
    floats = [candidate for candidate in lists if candidate.kind == "floats"]
    floats += [candidate for candidate in numbered if candidate.layout.width >= FEW_COLUMNS]
    longest = max((each.layout.width for each in floats if not each.layout.path), default=0)
    floats = [each for each in floats if not each.layout.path or each.layout.width >= longest]
    integers = [candidate for candidate in lists if candidate.kind == "integers"]
    if len(integers) == 1 and NOT_VECTORS.search(integers[0].layout.name):
        integers = []
    return floats or (numbered + integers)


def find_layout(table: pa.Table, wanted: str | None, source: object) -> Layout:
    """Find the vectors in a table's first rows.

    Parameters
    ----------
    table : pyarrow.Table
        The first rows.
    wanted : str or None
        A column's name, a dotted path, or the prefix of numbered columns.
    source : object
        Names the table in messages.
    """
    lists = _list_candidates(table.slice(0, SAMPLE_ROWS))
    numbered = _numbered_candidates(table.column_names)
    choices = _evident(lists, numbered) if wanted is None else _named(lists + numbered, wanted)
    if len(choices) != 1:
        names = some([choice.layout.name for choice in choices])
        found = f"several sets of vectors ({names})" if choices else "no vectors"
        raise InputError(
            f"{source} has {found}{f' named {wanted!r}' if wanted else ''}. Vectors are lists of floats, or "
            f"numbered columns; name them with --vectors. Its columns: {some([c.layout.name for c in lists])}."
        )
    layout = _completed(choices[0].layout, table, source)
    limits.check_width(layout.width, source)
    others = [each.layout.name for each in lists if each.kind and each is not choices[0]]
    others = [name for name in others if name != layout.name.removesuffix("values") + "indices"]  # Spark's
    if (others or layout.path) and wanted != layout.name:
        passed_over = f", and not {some(others)}" if others else ""
        warn(f"The vectors are {layout.description}{passed_over}. Name others with --vectors.")
    return layout


def _completed(layout: Layout, table: pa.Table, source: object) -> Layout:
    """Check that numbered columns have no gap, or take the exact dimension from the first row."""
    if layout.numbered:
        numbers = [int(re.findall(r"\d{1,9}", name)[-1]) for name in layout.names]
        if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
            raise InputError(f"{source}: {layout.description} skip or repeat a number.")
        return layout
    if table.column_names.count(layout.names[0]) > 1:
        raise InputError(f"{source} has several columns named {layout.names[0]!r}. Rename one.")
    place = cells.row_namer(source, 0)
    first = _as_lists(nested.get(table[layout.names[0]].slice(0, 1), layout.path, place), place)
    if not (width := int(cells.list_lengths(first)[0])):
        raise InputError(f"{place(0)} has no vector. Fix or drop that row.")
    return Layout(layout.names, width, path=layout.path)
