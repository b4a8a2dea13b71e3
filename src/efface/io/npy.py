"""NumPy's `.npy`, read without unpickling and written without knowing the row count beforehand."""

import io
import tokenize
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from efface._utils.paths import Location, file_size
from efface.errors import InputError
from efface.io import limits
from efface.io.arrays import ArraySource, StoredArray, Written, write_rows
from efface.io.layout import DEFAULT_NAME
from efface.io.options import ReadOptions
from efface.io.source import Batch, Source, reading

MAGIC = npy_format.MAGIC_PREFIX
HEADER_BYTES = 128  # NumPy pads the header of any matrix to this
MAX_HEADER_BYTES = 10_000
BAD_HEADER = (ValueError, TypeError, SyntaxError, LookupError, RecursionError, tokenize.TokenError)
Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def describe(open_stream: Opener, size: int, name: object) -> StoredArray:
    """Read an array's header. `size` is the number of bytes in the stream."""
    with open_stream() as stream:
        start = io.BytesIO(stream.read(MAX_HEADER_BYTES))
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy parses the header as a Python literal
            is_old = npy_format.read_magic(start) == (1, 0)
            read_header = npy_format.read_array_header_1_0 if is_old else npy_format.read_array_header_2_0
            shape, column_major, dtype = read_header(start)
        if min(shape, default=0) < 0 or not dtype.itemsize:
            raise ValueError(f"it gives the shape {shape} of {dtype}")
    except BAD_HEADER as error:
        raise InputError(
            f"{name} has a .npy header that is invalid, or past the limit of {MAX_HEADER_BYTES:,} bytes "
            f"({error}). Save it again."
        ) from error
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled objects, which efface never opens. If you trust it, convert it: "
            "np.save(NEW, np.array(np.load(OLD, allow_pickle=True).tolist()))"
        )
    offset = start.tell()
    if offset + prod(shape) * dtype.itemsize > size:
        raise InputError(
            f"{name} is cut short: it is too small for the shape {shape}. Copy or save it again."
        )

    def take(stream: IO[bytes], count: int) -> np.ndarray:
        content = stream.read(count * dtype.itemsize)
        if len(content) < count * dtype.itemsize:
            raise EOFError("it is cut short")
        return np.frombuffer(content, dtype).astype(dtype.newbyteorder("="), copy=False)

    def whole() -> np.ndarray:
        with open_stream() as stream:
            stream.seek(offset)
            return take(stream, prod(shape)).reshape(shape, order="F" if column_major else "C")

    def blocks() -> Iterator[np.ndarray]:
        (n_rows, width), step = shape, limits.batch_rows(shape[1])
        if column_major:
            yield from map(np.ascontiguousarray, np.split(whole(), range(step, n_rows, step)))
            return
        with open_stream() as stream:
            stream.seek(offset)
            for first in range(0, n_rows, step):
                yield take(stream, min(step, n_rows - first) * width).reshape(-1, width)

    return StoredArray(shape, dtype, whole, blocks)


def read(path: Location, name: str | None, options: ReadOptions) -> Source:
    with reading(path):
        matrix = describe(lambda: path.open("rb"), file_size(path), path)
    return ArraySource(path, {DEFAULT_NAME: matrix}, None, options)


def write_matrix(stream: IO[bytes], batches: Iterable[Batch], keep_columns: bool) -> Written:
    stream.write(bytes(HEADER_BYTES))  # the header comes last, so a part of a file never looks like a whole
    written = write_rows(stream, batches, keep_columns)
    stream.seek(0)
    header = {"descr": written.dtype.str, "fortran_order": False, "shape": written.shape}
    npy_format.write_array_header_1_0(stream, header)
    assert stream.tell() == HEADER_BYTES
    return written


def write(path: Path, batches: Iterable[Batch], extras: dict[str, np.ndarray]) -> None:
    with path.open("wb") as stream:
        write_matrix(stream, batches, keep_columns=False)
