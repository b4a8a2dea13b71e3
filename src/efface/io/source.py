"""The vectors of a table: in which columns or nested field they lie, and the stream of their batches."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from efface._utils.messages import some
from efface.eraser.inputs import numbered_sets
from efface.eraser.record import redacted_words
from efface.errors import InputError, warn
from efface.io import cells, limits, metadata, nested
from efface.io.table import Table, named_errors

DEFAULT_NAME = "embedding"
VECTORS = re.compile(r"emb(ed|s?(\b|_))|(\b|_)vec", re.IGNORECASE)
NOT_VECTORS = re.compile(r"(\b|_)(ids?|tokens?|mask|indices|labels|tags|shape)$", re.IGNORECASE)
UNNAMED = re.compile(r"(?i)(|v|_c|column_?)\d+")  # as pandas, R, Spark and polars number any column
HAS_NUMBER = r"^\s*[-+−]?[\d.,]+([eE][-+]?\d+)?\s*$|(^|[\[{(,;\s])-?\d*\.\d{3}"
FEW_NUMBERS = 8  # a place on a map, or `score1, score2`, is no rival to a longer vector
SAMPLE_ROWS = 100
PACKED_STD = 55  # bytes of random bits have a standard deviation of 74, and quantised floats about 35


@dataclass(frozen=True)
class Layout:
    """The place of the vectors in a table."""

    names: tuple[str, ...]  # the column that holds them, or a column for each coordinate
    width: int  # the number of values that the file stores for each
    numbered: bool = False  # whether each coordinate has its own column
    path: nested.FieldPath = ()  # the fields that lead from the column to them

    @property
    def name(self) -> str:
        """What --vectors calls them."""
        return f"{self.names[0]}:{self.names[-1]}" if self.numbered else ".".join((*self.names, *self.path))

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
        lists = self.lists(table, place)
        lengths = cells.list_lengths(lists)
        if (lengths != self.width).any():
            row = int((lengths != self.width).argmax())
            found = f"a vector of dimension {lengths[row]}" if lengths[row] else "no vector"
            raise InputError(
                f"{place(row)} has {found}, but the first has dimension {self.width}. Fix or drop that row."
            )
        return _floats(lists.flatten(), lambda index: place(index // self.width)).reshape(-1, self.width)

    def lists(self, table: pa.Table, place: cells.Place) -> pa.Array:
        array = nested.get(table[self.names[0]], self.path, place)
        if not (cells.is_text(array.type) or cells.is_list(array.type)):
            raise InputError(f"{place(0)}: {self.name!r} holds {array.type}, not lists. Check --vectors.")
        return cells.split_vectors(array, place) if cells.is_text(array.type) else array

    def insert(self, table: pa.Table, vectors: np.ndarray) -> pa.Table:
        """The table with these vectors in place of its own, or after its last column."""
        if self.numbered and vectors.shape[1] == self.width:
            columns = map(pa.array, np.ascontiguousarray(vectors.T))
            return metadata.with_columns(table, dict(zip(self.names, columns, strict=True)))
        lists = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
        if self.numbered:  # unpacked bits do not fit the columns of their bytes
            return metadata.with_columns(table, dict.fromkeys(self.names) | {DEFAULT_NAME: lists})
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


@dataclass(frozen=True)
class Candidate:
    layout: Layout
    holds: str | None  # "floats", "integers", or None if the cells do not look like vectors
    doubt: str = ""  # why it is not taken unless it is named in full


def find_layout(table: pa.Table, wanted: str | None, source: object) -> Layout:
    """Find the vectors in a table's first rows. `wanted` is their name, as --vectors gives it."""
    names = table.column_names
    first, _, last = (wanted or "").partition(":")
    if last and wanted not in names and first in names and last in names:
        order = next((each for each in numbered_sets(names) if first in each and last in each), names)
        start, end = sorted([order.index(first), order.index(last)])
        span = order[start : end + 1]
        return Layout(tuple(span), len(span), numbered=True)
    sets = [_numbered(table, each) for each in numbered_sets(names)]
    taken = {name for each in sets if each.holds for name in each.layout.names}
    lists = [
        _inspected(nested.get(column[:SAMPLE_ROWS], path, None), Layout((name,), 0, path=path))
        for name, column in zip(names, table.columns, strict=True)
        if name not in taken
        for path in nested.leaf_paths(column[:SAMPLE_ROWS])
    ]
    layout = choose(lists + sets, wanted, source)
    if names.count(layout.names[0]) > 1:
        raise InputError(f"{source} has several columns named {layout.names[0]!r}. Rename one.")
    if layout.numbered:
        return layout
    place = cells.row_namer(source, 0)
    if not (width := int(cells.list_lengths(layout.lists(table[:1], place))[0])):
        raise InputError(f"{place(0)} has no vector. Fix or drop that row.")
    return replace(layout, width=width)


def choose(candidates: list[Candidate], wanted: str | None, source: object) -> Layout:
    """The candidate that is named, or the only one that can be meant."""
    choices = _named(candidates, wanted) if wanted else _evident(candidates)
    if len(choices) != 1:
        names = some([each.layout.name for each in choices])
        found = f"several sets of vectors ({names})" if choices else "no vectors"
        raise InputError(
            f"{source} has {found}{f' named {wanted!r}' if wanted else ''}. Vectors are lists of floats, or "
            f"numbered columns; name them with --vectors. It has {some([c.layout.name for c in candidates])}."
        )
    layout = choices[0].layout
    if choices[0].doubt:
        raise InputError(f"{source}: {choices[0].doubt}")
    others = [each.layout.name for each in candidates if each.holds and each is not choices[0]]
    if (others or layout.path) and wanted != layout.name:
        passed_over = f", and not {some(others)}" if others else ""
        warn(f"The vectors are {layout.description}{passed_over}. Name others with --vectors.")
    return layout


def _evident(candidates: list[Candidate]) -> list[Candidate]:
    """Many floats, or a name such as "embedding", outweigh a few numbers or integers. Nothing else does."""
    possible = [each for each in candidates if each.holds == "floats"]
    integers = [each for each in candidates if each.holds == "integers"]
    possible += [each for each in integers if not NOT_VECTORS.search(each.layout.name)]
    long = [each for each in possible if each.holds == "floats" and each.layout.width >= FEW_NUMBERS]
    return [each for each in possible if each in long or VECTORS.search(each.layout.name)] or possible


def _named(candidates: list[Candidate], wanted: str) -> list[Candidate]:
    """Those with this name or prefix, or else the vectors that are nested under it or end in it."""
    key = nested.dotted(wanted)
    exact, partial = [], []
    for candidate in candidates:
        name = cells.normalized(candidate.layout.name)
        prefix = re.sub(r"\d+$", "", cells.normalized(candidate.layout.names[0]))
        if key == name or (candidate.layout.numbered and key in (prefix.strip(), prefix.rstrip("_-. "))):
            exact.append(candidate)
        elif candidate.holds and (name.startswith(f"{key}.") or name.endswith(f".{key}")):
            partial.append(candidate)
    exact = [candidate for candidate in exact if candidate.holds] or exact
    return exact or [candidate for candidate in partial if candidate.holds == "floats"] or partial


def _inspected(array: pa.Array, layout: Layout) -> Candidate:
    """Vectors in a form that cannot be read count too, so that something else is not taken in their place."""
    if cells.is_list(array.type) and cells.is_number(array.type.value_type):
        lengths = cells.list_lengths(array.drop_null())
        holds = "integers" if len(set(lengths)) == 1 else None
        is_float = not pa.types.is_integer(array.type.value_type)
        return Candidate(replace(layout, width=lengths.max(initial=0)), "floats" if is_float else holds)
    if cells.is_number(array.type) or pa.types.is_temporal(array.type):
        return Candidate(layout, None)
    texts = [text for text in cells.as_text(array).to_pylist() if text]
    vectors = [text for text in texts if cells.VECTOR.match(text)]
    if len(vectors) > len(texts) / 2:
        has_decimals = any(re.search(r"\d\.|\de|\d,\d+[; ]", text) for text in vectors)
        is_sparse = re.search(r"^\D*\(\d+,\s*[\[{]|\}/\d+$", vectors[0])
        width = FEW_NUMBERS if is_sparse else len(cells.NUMBER.findall(vectors[0]))
        return Candidate(replace(layout, width=width), "floats" if has_decimals else "integers")
    is_encoded = texts and all(re.fullmatch(r"(?s)b['\"].*|[\w+/=\\]{42,}", text) for text in texts)
    is_named = re.search(r"(emb(edding)?|vec(tor)?)s?$", layout.name, re.IGNORECASE)
    return Candidate(layout, "floats" if is_encoded and is_named else None)


def _numbered(table: pa.Table, names: list[str]) -> Candidate:
    """Where a tool numbered every column, the ids and labels at either end have numbers too."""
    is_unnamed, doubt = UNNAMED.fullmatch(names[0].strip()), ""
    positions = {name: position for position, name in enumerate(table.column_names)}
    letters = "".join(_type_letter(table[positions[name]]) for name in (names if is_unnamed else names[:64]))
    longest = max(letters.split("t"), key=len)
    if len(longest) < 1 + bool(is_unnamed) + (longest == "uf"):
        return Candidate(Layout(tuple(names), len(names), numbered=True), None)
    if is_unnamed:
        names = names[letters.index(longest) :][: len(longest)]
        if longest.startswith("uf"):
            warn(f"The column {names[0]!r} holds ids, so it is not a coordinate.")
            names, longest = names[1:], longest[1:]
        if (floats := re.fullmatch("[iu]*(f+)[iu]*", longest)) and floats[1] != longest:
            inner = f"{names[floats.start(1)]}:{names[floats.end(1) - 1]}"
            doubt = f"Whole numbers may be labels. Give --vectors {inner} to leave their columns out, or"
    layout = Layout(tuple(names), len(names), numbered=True)
    numbers = [int(re.findall(r"\d{1,9}", name)[-1]) for name in names]
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        doubt = f"The numbers of {layout.description} skip or repeat. Mend them, or give"
    doubt = doubt and f"{doubt} --vectors {layout.name} to take them all."
    return Candidate(layout, "floats" if "f" in longest else "integers", doubt)


def _type_letter(column: pa.ChunkedArray) -> str:
    """t for text, f for floats, u for integers that are unique, and i for other integers."""
    array = cells.whole(column)
    texts = cells.as_text(array[:SAMPLE_ROWS]) if not cells.is_number(array.type) else None
    if texts is not None and not cells.matches(texts, HAS_NUMBER).any():
        return "t"
    try:
        values = _floats(array, str)
    except InputError:  # reading the vectors will name the cell
        return "f"
    n_values = len(np.unique(values)) if (values == values.round()).all() else 0
    has_points = pa.types.is_floating(array.type) if texts is None else cells.matches(texts, "[.,]").any()
    return "f" if n_values <= has_points else "u" if n_values == len(values) else "i"


@dataclass(frozen=True)
class Batch:
    """Vectors, the rest of their rows, and where among those columns the vectors belong."""

    vectors: np.ndarray
    columns: pa.Table
    layout: Layout

    def as_table(self) -> pa.Table:
        return self.layout.insert(self.columns, self.vectors)

    def other_columns(self) -> pa.Table:
        own = set(self.layout.names)
        return self.columns.select([i for i, name in enumerate(self.columns.column_names) if name not in own])


class Source:
    """A table and the place of its vectors, which is found unless it is given."""

    def __init__(self, table: Table, layout: Layout | None = None) -> None:
        self.path, self.table, self.encoder = table.path, table, None
        if layout is None and table.matrix and table.n_rows:
            layout = Layout((table.matrix,), table.file.width)
        elif layout is None:
            head = table.head()
            with named_errors(table.path):
                layout = find_layout(head, table.vectors, table.path)
            self.encoder = metadata.encoder_of(head.schema, layout.name)
            records = (metadata.encoder_of(part.file.schema, layout.name) for part in table.parts)
            if len({frozenset(redacted_words(record)) for record in records}) > 1:
                raise InputError(f"The files of {table.path} were not all encoded with one --redact list.")
        self.layout, self.width = layout, layout.width * (8 if table.options.unpack_bits else 1)
        limits.check_width(self.width, self.path)

    @property
    def description(self) -> str:
        if self.table.matrix is None:
            return self.layout.description
        return "the matrix" if self.table.file.suffix == ".npy" else f"the array {self.table.matrix!r}"

    @property
    def may_have_ids(self) -> bool:
        """Whether the file holds anything beside the vectors."""
        others = set(self.table.names) - set(self.layout.names)
        return bool(others or self.layout.path or self.table.row_names())

    def batches(self) -> Iterator[Batch]:
        """File by file, so that a message names the file and the row in it."""
        size, offset = limits.batch_rows(self.width), None
        for part in self.table.parts:
            start, total = 0, np.zeros(self.layout.width)
            for piece in part.pieces():
                for first in range(0, len(piece), size):  # sparse vectors take more room than the piece
                    rows = piece.slice(first, size)
                    with named_errors(part.path):
                        vectors = self.layout.extract(rows, start, part.path)
                    if self.layout.numbered and part.file.suffix in (".csv", ".tsv", ".xlsx"):
                        total += vectors.sum(0, np.float64)
                        if len(rows) > 3 and total.any() and np.allclose(total, 2 * vectors[-1], 1e-3):
                            raise InputError(f"{part.path} ends in a row of totals. Remove that row.")
                    if offset is None:
                        offset = self._byte_offset(vectors)
                    if self.table.options.unpack_bits:
                        vectors = self._unpacked(vectors + offset)
                    yield Batch(vectors, rows, self.layout)
                    start += len(rows)

    def numbered_batches(self) -> Iterator[tuple[Batch, range]]:
        """Each batch with the numbers of its rows."""
        numbers = range(0)
        for batch in self.batches():
            yield batch, (numbers := range(numbers.stop, numbers.stop + len(batch.vectors)))

    def _byte_offset(self, vectors: np.ndarray) -> int:
        """sentence-transformers' signed "binary" is its "ubinary" less 128."""
        offset = 128 if vectors.min() < 0 else 0
        sample = vectors[:256].astype(np.float32)
        are_bytes = np.isfinite(sample).all() and _are_bytes(sample + offset)
        if are_bytes and np.median(sample.std(0)) > PACKED_STD and not self.table.options.unpack_bits:
            warn(
                "The vectors look like bits packed in bytes. Read as numbers, they understate what the bits "
                "give away. If they are packed, give --unpack-bits."
            )
        return offset

    def _unpacked(self, vectors: np.ndarray) -> np.ndarray:
        if not _are_bytes(vectors):
            raise InputError(f"--unpack-bits needs bytes, but {self.path} has other numbers.")
        return np.unpackbits(vectors.astype(np.uint8), axis=1).astype(np.float32)


def _are_bytes(vectors: np.ndarray) -> bool:
    return bool((vectors == vectors.round().clip(0, 255)).all())
