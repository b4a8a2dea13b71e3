"""What `.npy`, `.npz` and safetensors share: named arrays of raw numbers, one of which is the vectors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from efface._utils.messages import some
from efface._utils.paths import Location
from efface.errors import InputError, warn
from efface.io import cells
from efface.io.column_types import with_distinct_names
from efface.io.layout import DEFAULT_NAME, Layout
from efface.io.options import ReadOptions
from efface.io.source import Batch, Source, Table, reading


@dataclass(frozen=True)
class StoredArray:
    """An array in a file. `whole` reads it, and `blocks` streams the rows of a matrix."""

    shape: tuple[int, ...]
    dtype: np.dtype
    whole: Callable[[], np.ndarray]
    blocks: Callable[[], Iterator[np.ndarray]]

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) == 2 and self.dtype.kind in "fiub"


class MemoryTable(Table):
    def __init__(self, path: Location, content: pa.Table, n_rows: int) -> None:
        self.path, self.content, self.names, self.n_rows = path, content, content.column_names, n_rows

    def _read(self, columns: Sequence[str] | None) -> Iterable[pa.Table]:
        return [self.content if columns is None else self.content.select(columns)]


class ArraySource(Source):
    """The one matrix is the vectors, and each array with an entry for every row is a column."""

    table: MemoryTable

    def __init__(
        self, path: Location, arrays: dict[str, StoredArray], name: str | None, options: ReadOptions
    ) -> None:
        name = _choose(path, arrays, name)
        self._matrix = arrays[name]
        n_rows, width = self._matrix.shape
        if not n_rows:
            raise InputError(f"{path} has no rows.")
        with reading(path):
            others = {key: array.whole() for key, array in arrays.items() if key != name}
            columns = {
                key: pa.array(array.astype(str) if array.dtype.kind == "S" else array)
                for key, array in others.items()
                if array.shape == (n_rows,) and array.dtype.kind in "biufUS"
            }
        super().__init__(MemoryTable(path, pa.table(columns), n_rows), Layout((name,), width), options)
        self.table.options = options
        self.extras = {key: array for key, array in others.items() if key not in columns}

    @property
    def description(self) -> str:
        return f"the array {self.layout.name!r}" if self.table.names or self.extras else "the matrix"

    def _batches(self) -> Iterator[Batch]:
        start = 0
        with reading(self.path):
            for block in self._matrix.blocks():
                vectors = block if block.dtype.kind == "f" else block.astype(np.float32)
                yield Batch(vectors, self.table.content.slice(start, len(block)), self.layout)
                start += len(block)


def _choose(path: Location, arrays: dict[str, StoredArray], wanted: str | None) -> str:
    matrices = [name for name, array in arrays.items() if array.is_matrix]
    if len(arrays) > 1:
        floats = [name for name in matrices if arrays[name].dtype.kind == "f"]
        matrices = [name for name in matrices if name == wanted] if wanted else floats or matrices
        others = [name for name, array in arrays.items() if array.is_matrix and name not in matrices]
        if others and len(matrices) == 1 and not wanted:
            warn(
                f"The vectors are the array {matrices[0]!r}, and not {some(others)}. Name others with --vectors."
            )
    if len(matrices) == 1:
        return matrices[0]
    found = some([f"{name} {array.dtype} {array.shape}" for name, array in arrays.items()]) or "nothing"
    remedy = (
        "Name one with --vectors." if matrices else "Save one vector in each row of a 2-D array of numbers."
    )
    raise InputError(f"{path} must hold one matrix of vectors, but it holds {found}. {remedy}")


@dataclass(frozen=True)
class Written:
    name: str
    shape: tuple[int, int]
    dtype: np.dtype
    columns: dict[str, np.ndarray]


def write_rows(stream: IO[bytes], batches: Iterable[Batch], keep_columns: bool = True) -> Written:
    """Append the raw vectors, and gather what is needed to describe them."""
    rows, tables, dtype = 0, [], None
    for batch in batches:
        dtype = dtype or batch.vectors.dtype.newbyteorder("<")
        stream.write(np.ascontiguousarray(batch.vectors, dtype).data)
        rows += len(batch.vectors)
        if keep_columns:
            tables.append(with_distinct_names(batch.other_columns()))
    assert dtype is not None, "sources refuse files with no rows"
    others = pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    columns = {
        name: _as_array(column) for name, column in zip(others.column_names, others.columns, strict=True)
    }
    name = DEFAULT_NAME if batch.layout.numbered else batch.layout.name
    return Written(name, (rows, batch.vectors.shape[1]), dtype, columns)


def _as_array(column: pa.ChunkedArray) -> np.ndarray:
    """Without objects, which would need a pickle."""
    if cells.is_list(column.type) and cells.is_number(column.type.value_type):
        lists = cells.whole(column)
        if len(set(cells.list_lengths(lists))) == 1:
            return np.asarray(lists.flatten().to_numpy(zero_copy_only=False)).reshape(len(lists), -1)
    has_gaps = pa.types.is_integer(column.type) and column.null_count  # as floats, long ids would be rounded
    array = np.asarray(column.to_numpy())
    if array.dtype.kind == "O" or (has_gaps and np.nanmax(np.abs(array), initial=0) > 2**53):
        return np.array(cells.as_text(column).fill_null("").to_pylist())
    return array
