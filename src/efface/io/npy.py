"""NumPy's `.npy` and `.npz`, streamed and never unpickled. `np.load` reads an archive's arrays only whole."""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from efface._utils.paths import info
from efface.errors import InputError
from efface.io import cells, limits, metadata
from efface.io.arrays import ArrayTable, StoredArray
from efface.io.source import DEFAULT_NAME, Batch
from efface.io.table import named_errors, refuse_pickle

HEADER_BYTES = 128  # NumPy pads the header of any matrix to this
MAX_HEADER_BYTES = 10_000


def _describe(opener: Callable[[], Any], size: int, name: object) -> StoredArray:
    """Read an array's header. `size` is the number of bytes in the stream."""
    with opener() as stream:
        start = io.BytesIO(stream.read(MAX_HEADER_BYTES))
    place = f"The header of {name}, whose limit is {MAX_HEADER_BYTES:,} bytes,"
    with named_errors(place, Exception), warnings.catch_warnings(action="ignore"):  # it is a Python literal
        is_old = npy_format.read_magic(start) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if is_old else npy_format.read_array_header_2_0
        shape, column_major, dtype = read_header(start)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled objects, which efface never opens. If you trust it, convert it: "
            "np.save(NEW, np.array(np.load(OLD, allow_pickle=True).tolist()))"
        )
    if min(shape, default=0) < 0 or not dtype.itemsize or start.tell() + prod(shape) * dtype.itemsize > size:
        raise InputError(f"{name} is cut short, or not of the shape {shape}. Copy or save it again.")

    def blocks(step: int) -> Iterator[np.ndarray]:
        def take(*shape: int) -> np.ndarray:
            content = stream.read(prod(shape) * dtype.itemsize)
            array = np.frombuffer(content, dtype).astype(dtype.newbyteorder("="), copy=False)
            return array.reshape(shape, order="F" if column_major else "C")

        with named_errors(name, ValueError), opener() as stream:
            stream.seek(start.tell())
            if not step or column_major:
                yield from StoredArray.of(take(*shape)).blocks(step) if step else [take(*shape)]
            else:
                yield from (take(min(step, shape[0] - first), shape[1]) for first in range(0, shape[0], step))

    return StoredArray(shape, dtype, blocks)


class NpyTable(ArrayTable):
    suffix = ".npy"

    def _arrays(self) -> dict[str, StoredArray]:
        return {DEFAULT_NAME: _describe(lambda: self.path.open("rb"), info(self.path).size, self.path)}


class NpzTable(ArrayTable):
    suffix = ".npz"

    @contextmanager
    def _member(self, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with self.path.open("rb") as file, zipfile.ZipFile(file).open(member) as stream:
            yield stream

    def _arrays(self) -> dict[str, StoredArray]:
        with self.path.open("rb") as file, zipfile.ZipFile(file) as archive:
            limits.check_archive(archive, self.path)
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if any(name.endswith(".pkl") for name in members):
            raise refuse_pickle(self.path)
        return {
            name: _describe(partial(self._member, member), member.file_size, f"{self.path} ({name})")
            for name, member in members.items()
        }


def write(path: Path, batches: Iterable[Batch], extras: object = None) -> None:
    n_rows, dtype = 0, None
    with path.open("wb") as stream:
        stream.write(bytes(HEADER_BYTES))  # the header comes last, when the number of rows is known
        for batch in batches:
            dtype = dtype or batch.vectors.dtype.newbyteorder("<")
            stream.write(np.ascontiguousarray(batch.vectors, dtype).data)
            n_rows += len(batch.vectors)
        stream.seek(0)
        header = {"descr": np.dtype(dtype).str, "fortran_order": False}
        npy_format.write_array_header_1_0(stream, header | {"shape": (n_rows, batch.vectors.shape[1])})


def save_arrays(path: Path, batches: Iterable[Batch], save: Callable[[dict[str, np.ndarray]], None]) -> None:
    """Call `save` with each column as an array. The vectors are mapped from a file, so they need not fit in memory."""
    tables, names, matrix = [], [], path.with_suffix(".npy")

    def gathered() -> Iterator[Batch]:
        for batch in batches:
            tables.append(metadata.with_distinct_names(batch.other_columns()))
            names.append(DEFAULT_NAME if batch.layout.numbered else batch.layout.name)
            yield batch

    try:
        write(matrix, gathered())
        others = pa.concat_tables(tables, promote_options="permissive")
        save({names[0]: np.load(matrix, "r")} | {key: _as_array(others[key]) for key in others.column_names})
    finally:
        matrix.unlink(missing_ok=True)  # Windows needs the map closed, so no caller holds it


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


def write_archive(path: Path, batches: Iterable[Batch], extras: dict[str, np.ndarray]) -> None:
    def save(arrays: dict[str, np.ndarray]) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in (arrays | extras).items():  # np.savez cannot take a column named "file"
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy_format.write_array(member, array, allow_pickle=False)

    save_arrays(path, batches, save)
