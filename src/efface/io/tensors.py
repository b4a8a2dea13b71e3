"""safetensors, read and written in blocks, which its own library cannot do for NumPy with bfloat16."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from efface.errors import InputError
from efface.io import limits
from efface.io.arrays import ArraySource, StoredArray, write_rows
from efface.io.source import Batch, Source

TYPES = {f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)}
TYPES |= {"F16": np.dtype("<f2"), "F32": np.dtype("<f4"), "F64": np.dtype("<f8"), "BOOL": np.dtype(bool)}
CODES = {dtype: code for code, dtype in TYPES.items()}


def read(path: Path, name: str | None) -> Source:
    size = path.stat().st_size
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > limits.MAX_HEADER_BYTES:
            raise InputError(
                f"{path} has a header of {length:,} bytes; the limit is {limits.MAX_HEADER_BYTES:,}."
            )
        header = stream.read(length)
    try:
        entries = dict(json.loads(header))
        if "efface" in (entries.pop("__metadata__", None) or {}):
            raise InputError(f"{path} is an eraser, not vectors. Are the arguments in the right order?")
        arrays = {key: _describe(path, entry, 8 + length) for key, entry in entries.items()}
    except InputError:
        raise
    except (LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a sound safetensors file ({error!r}). Save it again.") from error
    if any(array.offset + array.n_bytes > size for array in arrays.values()):
        raise InputError(f"{path} is cut short. Copy or save it again.")
    return ArraySource(path, arrays, name)


def _describe(path: Path, entry: dict[str, Any], start: int) -> StoredArray:
    bfloat16, (begin, end) = entry["dtype"] == "BF16", map(int, entry["data_offsets"])
    dtype = TYPES["U16" if bfloat16 else entry["dtype"]]
    shape = tuple(map(int, entry["shape"]))
    array = StoredArray(shape, dtype, lambda: path.open("rb"), start + begin, bfloat16=bfloat16)
    if min((begin, *shape)) < 0 or end - begin != array.n_bytes:
        raise ValueError("a tensor's size does not match its shape")
    return array


def write(path: Path, batches: Iterable[Batch], extras: dict[str, np.ndarray]) -> None:
    batches = iter(batches)
    first = next(batches)
    names = [*first.columns.column_names, first.layout.names[0], *extras]
    room = 8 * sum(32 + len(json.dumps(name)) // 8 for name in names)  # for the header, which comes last
    with path.open("wb") as stream:
        stream.write(bytes(8 + room))
        written = write_rows(stream, itertools.chain([first], batches))
        header = {
            written.name: _entry(written.name, written.dtype, written.shape, 0, stream.tell() - 8 - room)
        }
        for name, array in (written.columns | extras).items():
            header[name] = _entry(name, array.dtype, array.shape, stream.tell() - 8 - room, array.nbytes)
            stream.write(array.tobytes())
        stream.seek(0)
        stream.write(room.to_bytes(8, "little") + json.dumps(header).ljust(room).encode())


def _entry(name: str, dtype: np.dtype, shape: tuple[int, ...], begin: int, size: int) -> dict[str, Any]:
    if dtype not in CODES:
        raise InputError(
            f"safetensors holds numbers only, and {name!r} is not. Write Parquet or .npz instead."
        )
    return {"dtype": CODES[dtype], "shape": shape, "data_offsets": [begin, begin + size]}
