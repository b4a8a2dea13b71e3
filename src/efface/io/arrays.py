"""What `.npy`, `.npz` and safetensors share: named arrays of raw numbers, one of which is the vectors."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from efface._utils.messages import some
from efface.errors import InputError
from efface.io import limits
from efface.io.layout import Layout
from efface.io.source import Batch, Source, Table, reading

DEFAULT_NAME = "embedding"


@dataclass(frozen=True)
class StoredArray:
    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    offset: int
    column_major: bool = False
    bfloat16: bool = False

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) == 2 and self.dtype.kind in "fiu"

    def _take(self, stream: IO[bytes], count: int) -> np.ndarray:
        content = stream.read(count * self.dtype.itemsize)
        if len(content) < count * self.dtype.itemsize:
            raise EOFError("it is cut short")
        values = np.frombuffer(content, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)
        return (values.astype(np.uint32) << 16).view(np.float32) if self.bfloat16 else values

    def whole(self) -> np.ndarray:
        with self.open() as stream:
            stream.seek(self.offset)
            values = self._take(stream, math.prod(self.shape))
        return values.reshape(self.shape, order="F" if self.column_major else "C")

    def blocks(self) -> Iterator[np.ndarray]:
        (rows, width), size = self.shape, limits.batch_rows(self.shape[1])
        if self.column_major:
            matrix = self.whole()
            yield from (np.ascontiguousarray(matrix[start : start + size]) for start in range(0, rows, size))
            return
        with self.open() as stream:
            stream.seek(self.offset)
            for start in range(0, rows, size):
                yield self._take(stream, min(size, rows - start) * width).reshape(-1, width)


class MemoryTable(Table):
    def __init__(self, path: Path, content: pa.Table) -> None:
        self.path, self.content, self.names, self.n_rows = path, content, content.column_names, len(content)

    def _read(self, columns: Sequence[str] | None) -> Iterable[pa.Table]:
        return [self.content if columns is None else self.content.select(columns)]


class ArraySource(Source):
    """The one matrix is the vectors, and each array with an entry for every row is a column."""

    table: MemoryTable

    def __init__(self, path: Path, arrays: dict[str, StoredArray], name: str | None) -> None:
        self.path, name = path, _choose(path, arrays, name)
        self._matrix = arrays[name]
        self.n_rows, self.width = self._matrix.shape
        limits.check_width(self.width, path)
        if not self.n_rows:
            raise InputError(f"{path} has no rows.")
        self.layout = Layout((name,), self.width)
        with reading(path):
            others = {key: array.whole() for key, array in arrays.items() if key != name}
            columns = {
                key: pa.array(array.astype(str) if array.dtype.kind == "S" else array)
                for key, array in others.items()
                if array.shape == (self.n_rows,) and array.dtype.kind in "biufUS"
            }
        self.table = MemoryTable(path, pa.table(columns))
        self.extras = {key: array for key, array in others.items() if key not in columns}

    def batches(self) -> Iterator[Batch]:
        start = 0
        with reading(self.path):
            for block in self._matrix.blocks():
                vectors = block if block.dtype.kind == "f" else block.astype(np.float32)
                yield Batch(vectors, self.table.content.slice(start, len(block)), self.layout)
                start += len(block)


def _choose(path: Path, arrays: dict[str, StoredArray], wanted: str | None) -> str:
    matrices = [name for name, array in arrays.items() if array.is_matrix]
    if len(arrays) > 1:
        floats = [name for name in matrices if arrays[name].dtype.kind == "f" or arrays[name].bfloat16]
        matrices = [name for name in matrices if name == wanted] if wanted else floats or matrices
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
            tables.append(batch.other_columns())
    assert dtype is not None, "sources refuse files with no rows"
    others = pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})
    columns = {
        name: _as_array(column) for name, column in zip(others.column_names, others.columns, strict=True)
    }
    name = DEFAULT_NAME if batch.layout.numbered else batch.layout.names[0]
    return Written(name, (rows, batch.vectors.shape[1]), dtype, columns)


def _as_array(column: pa.ChunkedArray) -> np.ndarray:
    array = np.asarray(column.to_numpy())
    if array.dtype.kind != "O":
        return array
    return np.array(["" if cell is None else str(cell) for cell in column.to_pylist()])
