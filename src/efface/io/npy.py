"""NumPy's `.npy`, read without unpickling and written without knowing the row count beforehand."""

import tokenize
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

import numpy as np

from efface.errors import InputError
from efface.io.arrays import DEFAULT_NAME, ArraySource, StoredArray, Written, write_rows
from efface.io.source import Batch, Source

MAGIC = b"\x93NUMPY"
HEADER_BYTES, MAX_HEADER_BYTES = 128, 10_000


def describe(
    open_stream: Callable[[], AbstractContextManager[IO[bytes]]], size: int, name: object
) -> StoredArray:
    with open_stream() as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy parses the header as a Python literal
        try:
            old = np.lib.format.read_magic(stream) == (1, 0)
            if (length := int.from_bytes(stream.read(2 if old else 4), "little")) > MAX_HEADER_BYTES:
                raise ValueError(f"its header has {length:,} bytes, and the limit is {MAX_HEADER_BYTES:,}")
            stream.seek(8)
            read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, column_major, dtype = read_header(stream)
            if min(shape, default=0) < 0 or not dtype.itemsize:
                raise ValueError(f"its header gives the shape {shape} of {dtype}")
        except (
            ValueError,
            TypeError,
            SyntaxError,
            LookupError,
            RecursionError,
            tokenize.TokenError,
        ) as error:
            raise InputError(f"{name} is not a sound .npy file ({error}). Save it again.") from error
        array = StoredArray(shape, dtype, open_stream, stream.tell(), column_major)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled objects, which efface never opens. If you trust it, convert it: "
            "np.save(NEW, np.array(np.load(OLD, allow_pickle=True).tolist()))"
        )
    if array.offset + array.n_bytes > size:
        raise InputError(
            f"{name} is cut short: it is too small for the shape {shape}. Copy or save it again."
        )
    return array


def read(path: Path, name: str | None) -> Source:
    return ArraySource(
        path, {DEFAULT_NAME: describe(lambda: path.open("rb"), path.stat().st_size, path)}, None
    )


def write_matrix(stream: IO[bytes], batches: Iterable[Batch], keep_columns: bool) -> Written:
    stream.write(bytes(HEADER_BYTES))  # the header comes last, so a part of a file never looks like a whole
    written = write_rows(stream, batches, keep_columns)
    header = f"{{'descr': '{written.dtype.str}', 'fortran_order': False, 'shape': {written.shape}, }}"
    length = HEADER_BYTES - 10
    stream.seek(0)
    stream.write(
        MAGIC + b"\x01\x00" + length.to_bytes(2, "little") + header.ljust(length - 1).encode() + b"\n"
    )
    return written


def write(path: Path, batches: Iterable[Batch], extras: dict[str, np.ndarray]) -> None:
    with path.open("wb") as stream:
        write_matrix(stream, batches, keep_columns=False)
