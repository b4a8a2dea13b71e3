"""What `.npy`, `.npz`, safetensors and `.h5ad` share: named arrays, one of which is the vectors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from efface._utils.messages import some
from efface.errors import InputError
from efface.io import limits
from efface.io.source import Candidate, Layout, choose
from efface.io.table import Table


@dataclass(frozen=True)
class StoredArray:
    """An array in a file. `blocks(n)` yields it n rows at a time, or with 0 whole."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[int], Iterator[Any]]

    @classmethod
    def of(cls, matrix: Any) -> "StoredArray":
        """A dense or sparse matrix, or a data frame, that is in memory."""
        matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else np.asarray(matrix)
        shape = matrix.shape
        return cls(shape, matrix.dtype, lambda n: (matrix[i : i + n] for i in range(0, shape[0], n)))


class ArrayTable(Table):
    """One matrix is the vectors, and each array with an entry for every row is another column."""

    def _arrays(self) -> dict[str, StoredArray]:
        raise NotImplementedError

    def _open(self) -> None:
        if self.vectors is None:
            raise InputError(f"{self.path} holds arrays, not a table. Give CSV, Parquet, JSON or .xlsx.")
        arrays = self._arrays()
        matrix = self._choose(arrays)
        others = {key: next(array.blocks(0)) for key, array in arrays.items() if key != matrix}
        self.columns = {
            key: pa.array(array.astype(str) if array.dtype.kind == "S" else array)
            for key, array in others.items()
            if array.shape == (self.n_rows,) and array.dtype.kind in "biufUS"
        }
        self.extras = {key: array for key, array in others.items() if key not in self.columns}
        self.names = [*self.columns, matrix]

    def _choose(self, arrays: dict[str, StoredArray]) -> str:
        matrices = [
            Candidate(Layout((name,), array.shape[1]), "floats" if array.dtype.kind == "f" else "integers")
            for name, array in arrays.items()
            if len(array.shape) == 2 and array.dtype.kind in "fiub"
        ]
        if not matrices:
            found = some([f"{name} {array.dtype} {array.shape}" for name, array in arrays.items()])
            raise InputError(f"{self.path} holds {found or 'nothing'}. Save the vectors as a 2-D array.")
        layout = matrices[0].layout if len(arrays) == 1 else choose(matrices, self.vectors, self.path)
        limits.check_width(layout.width, self.path)
        self.matrix, (self.n_rows, self.width) = layout.name, arrays[layout.name].shape
        return layout.name

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        if self.matrix is None or (columns and self.matrix not in columns):
            yield pa.table(self.columns)
            return
        array, start = self._arrays()[self.matrix], 0
        for block in array.blocks(limits.batch_rows(array.shape[1])):
            block = block.toarray() if hasattr(block, "toarray") else block
            numbers = block.ravel() if block.dtype.kind == "f" else block.astype(np.float32).ravel()
            others = {name: column.slice(start, len(block)) for name, column in self.columns.items()}
            yield pa.table(others | {self.matrix: pa.FixedSizeListArray.from_arrays(numbers, array.shape[1])})
            start += len(block)
