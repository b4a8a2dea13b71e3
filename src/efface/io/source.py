"""A file of vectors as a stream of batches, whatever its format."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from efface._utils.paths import Location
from efface.errors import InputError, warn
from efface.io import cells, limits, metadata, nested
from efface.io.layout import Layout, find_layout
from efface.io.options import DEFAULT_READING, ReadOptions

DAMAGE = (
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    csv.Error,
    EOFError,
    NotImplementedError,
    OSError,
)
PACKED_STD = 55  # bytes of random bits have a standard deviation of 74, and quantised floats about 35


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Put the file's name on what a library finds wrong with it."""
    try:
        yield
    except MemoryError:  # PyArrow's is an ArrowException too
        raise
    except UnicodeError as error:
        raise InputError(f"{path} cannot be read as text ({error}). Check --encoding.") from error
    except DAMAGE as error:
        reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(f"{path} cannot be read ({reason}). If it is damaged, export it again.") from error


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


class Table:
    """Named columns in a file. Subclasses set `path` and `names`, and define `_read`."""

    path: Location
    names: list[str]
    n_rows: int | None = None  # where the format tells without being read through
    options: ReadOptions = DEFAULT_READING
    separator: str | None = None  # of a delimited file

    def _read(self, columns: Sequence[str] | None) -> Iterable[pa.Table]:
        raise NotImplementedError

    @cached_property
    def nested_names(self) -> dict[str, nested.FieldPath]:
        """The dotted name of each nested field in the first rows, with its column and the path inside."""
        first = next(self.pieces(), pa.table({}))
        columns = zip(first.column_names, first.columns, strict=True)
        paths = [(name, *path) for name, column in columns for path in nested.leaf_paths(column) if path]
        return {".".join(path): path for path in paths}

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in order, a few at a time, without empty ones. `columns` may have dotted names."""
        with reading(self.path):
            if columns is None or set(columns) <= set(self.names):
                yield from (piece for piece in self._read(columns) if len(piece))
            else:
                yield from self._nested_pieces(columns)

    def _nested_pieces(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        paths = {name: (name,) if name in self.names else self.nested_names[name] for name in columns}
        start = 0
        for piece in self.pieces(list(dict.fromkeys(path[0] for path in paths.values()))):
            fields, arrays = [], []
            for name, (root, *inside) in paths.items():
                arrays.append(nested.get(piece[root], tuple(inside), cells.row_namer(self.path, start)))
                field = piece.schema.field(root)
                marks = cells.UNTYPED if inside and cells.is_text(field.type) else field.metadata
                fields.append(pa.field(name, arrays[-1].type, metadata=marks))
            yield pa.Table.from_arrays(arrays, schema=pa.schema(fields))
            start += len(piece)

    def count_rows(self) -> int:
        if self.n_rows is None:
            self.n_rows = sum(map(len, self.pieces(self.names[:1])))
        return self.n_rows

    def pandas_index(self) -> str | range | None:
        """The column that holds a pandas index, or the range that pandas stored in its place."""
        if "__index_level_0__" in self.names:
            return "__index_level_0__"
        return self.names[0] if self.names[:1] in ([""], ["Unnamed: 0"]) else None

    def with_empty_rows(self, columns: Sequence[str]) -> pa.Table | None:
        """For formats in which an empty row may be one whose labels are all missing."""
        return None


class Source:
    """Vectors in a file. `table` has the columns beside them. Subclasses define `_batches`."""

    def __init__(self, table: Table, layout: Layout, options: ReadOptions) -> None:
        self.path, self.table, self.layout, self.options = table.path, table, layout, options
        self.width = layout.width * (8 if options.unpack_bits else 1)
        limits.check_width(self.width, self.path)
        self.encoder: dict[str, Any] | None = None  # what `encode` recorded in the file
        # An archive's arrays that are neither the vectors nor a column.
        self.extras: dict[str, np.ndarray] = {}

    @property
    def n_rows(self) -> int | None:
        return self.table.n_rows

    @property
    def description(self) -> str:
        return self.layout.description

    @property
    def may_have_ids(self) -> bool:
        """Whether the file holds anything beside the vectors."""
        others = set(self.table.names) - set(self.layout.names)
        return bool(others or self.layout.path or self.table.pandas_index() is not None)

    def count_rows(self) -> int:
        return self.table.count_rows()

    def _batches(self) -> Iterator[Batch]:
        raise NotImplementedError

    def batches(self) -> Iterator[Batch]:
        offset = None
        for batch in self._batches():
            if offset is None:
                # sentence-transformers' signed "binary" is its "ubinary" less 128.
                offset = 128 if batch.vectors.min() < 0 else 0
                if not self.options.unpack_bits:
                    _note_packed_bits(batch.vectors, offset)
            if self.options.unpack_bits:
                batch = replace(batch, vectors=_unpacked(batch.vectors, offset, self.path))
            yield batch


def _are_bytes(vectors: np.ndarray, offset: int) -> bool:
    return bool(((vectors % 1 == 0) & (vectors >= -offset) & (vectors <= 255 - offset)).all())


def _note_packed_bits(vectors: np.ndarray, offset: int) -> None:
    sample = vectors[:256].astype(np.float32)
    if np.isfinite(sample).all() and _are_bytes(sample, offset) and np.median(sample.std(0)) > PACKED_STD:
        warn(
            "The vectors look like bits packed in bytes. Read as numbers, they understate what the bits "
            "give away. If they are packed, give --unpack-bits."
        )


def _unpacked(vectors: np.ndarray, offset: int, path: Location) -> np.ndarray:
    if not (np.isfinite(vectors).all() and _are_bytes(vectors, offset)):
        raise InputError(
            f"--unpack-bits needs bytes (0 to 255, or -128 to 127), but {path} has other numbers."
        )
    return np.unpackbits((vectors + offset).astype(np.uint8), axis=1).astype(np.float32)


class TableSource(Source):
    """The vectors in a table. `name` picks them, as --vectors does."""

    def __init__(self, table: Table, name: str | None = None) -> None:
        first = next(table.pieces(), None)
        if first is None:
            raise InputError(f"{table.path} has no rows.")
        with reading(table.path):
            super().__init__(table, find_layout(first, name, table.path), table.options)
        self.encoder = metadata.encoder_of(first.schema, self.layout.name)

    def _batches(self) -> Iterator[Batch]:
        start, size = 0, limits.batch_rows(self.width)
        for piece in self.table.pieces():
            for first in range(0, len(piece), size):  # sparse vectors take more room than the piece suggests
                rows = piece.slice(first, size)
                with reading(self.path):
                    vectors = self.layout.extract(rows, start, self.path)
                yield Batch(vectors, rows, self.layout)
                start += len(rows)
