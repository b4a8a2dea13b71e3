"""A file of vectors as a stream of batches, whatever its format."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from efface.errors import InputError
from efface.io.layout import Layout, find_layout

DAMAGE = (pa.ArrowException, zipfile.BadZipFile, zlib.error, EOFError, UnicodeError, NotImplementedError)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on what a library finds wrong with it."""
    try:
        yield
    except (*DAMAGE, OSError) as error:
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
        kept = [
            index for index, name in enumerate(self.columns.column_names) if name not in self.layout.names
        ]
        return self.columns.select(kept)


class Table:
    """Named columns in a file. Subclasses set `names` and define `_read`."""

    path: Path
    names: list[str]
    n_rows: int | None = None  # where the format tells without being read through
    untyped = False  # whether every cell is text, so that numbers must be recognised

    def _read(self, columns: Sequence[str] | None) -> Iterable[pa.Table]:
        raise NotImplementedError

    def pieces(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in order, a few at a time, without those that are wholly empty."""
        with reading(self.path):
            yield from self._read(columns)

    def pandas_index(self) -> str | range | None:
        """The column that holds an unnamed pandas index, or the range that pandas stored in its place."""
        first = self.names[0] if self.names else None
        if "__index_level_0__" in self.names:
            return "__index_level_0__"
        return first if first in ("", "Unnamed: 0") else None

    def with_empty_rows(self, columns: Sequence[str]) -> pa.Table | None:
        """For formats in which an empty row may be one whose labels are all missing."""
        return None


class Source:
    """Vectors in a file. `table` has the labels that the file holds beside them."""

    path: Path
    width: int
    layout: Layout
    n_rows: int | None
    table: Table
    extras: dict[str, np.ndarray]  # an archive's arrays that are neither the vectors nor a column

    def batches(self) -> Iterator[Batch]:
        raise NotImplementedError

    def count_rows(self) -> int:
        return sum(map(len, self.table.pieces())) if self.n_rows is None else self.n_rows


class TableSource(Source):
    def __init__(self, table: Table, name: str | None = None) -> None:
        self.path, self.table, self.n_rows, self.extras = table.path, table, table.n_rows, {}
        first = next((piece for piece in table.pieces() if len(piece)), None)
        if first is None:
            raise InputError(f"{self.path} has no rows.")
        self.layout = find_layout(first, name, self.path)
        self.width = self.layout.width

    def batches(self) -> Iterator[Batch]:
        start = 0
        for piece in self.table.pieces():
            if len(piece):
                yield Batch(self.layout.extract(piece, start, self.path), piece, self.layout)
                start += len(piece)
