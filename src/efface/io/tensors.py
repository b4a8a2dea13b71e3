"""safetensors. Its library reads it; the writer here streams, which the library's cannot."""

import itertools
import json
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from efface._utils.paths import Location, local_copy
from efface.errors import InputError
from efface.io import limits
from efface.io.arrays import ArraySource, StoredArray, write_rows
from efface.io.options import ReadOptions
from efface.io.source import Batch, Source

CODES = {np.dtype(f"<{kind}{size}"): f"{kind.upper()}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)}
CODES |= {np.dtype("<f2"): "F16", np.dtype("<f4"): "F32", np.dtype("<f8"): "F64", np.dtype(bool): "BOOL"}
TYPES = {code: dtype for dtype, code in CODES.items()} | {"BF16": np.dtype("<f4")}


def read(path: Location, name: str | None, options: ReadOptions) -> Source:
    local, arrays = local_copy(path), {}
    try:
        with safetensors.safe_open(local, "numpy") as file:
            if "efface" in (file.metadata() or {}):
                raise InputError(f"{path} is an eraser, not vectors. Are the arguments in the right order?")
            for key in file.keys():  # noqa: SIM118 (it is not a dict)
                shape, code = tuple(file.get_slice(key).get_shape()), file.get_slice(key).get_dtype()
                if code not in TYPES:
                    raise InputError(
                        f"{path}: efface cannot read the {code} tensor {key!r}. Save it as float32."
                    )
                arrays[key] = StoredArray(
                    shape, TYPES[code], partial(_load, local, key), partial(_blocks, local, key, shape)
                )
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is cut short, damaged, or past the limit on a safetensors header ({error}). Save it again."
        ) from error
    return ArraySource(path, arrays, name, options)


def _load(path: Path, key: str, rows: slice | None = None) -> np.ndarray:
    # The file is mapped anew for each block, so that the blocks already read leave the memory.
    with safetensors.safe_open(path, "numpy") as file:
        array = file.get_tensor(key) if rows is None else file.get_slice(key)[rows]
    return array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array


def _blocks(path: Path, key: str, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    step = limits.batch_rows(shape[1])
    for first in range(0, shape[0], step):
        yield _load(path, key, slice(first, min(first + step, shape[0])))


def write(path: Path, batches: Iterable[Batch], extras: dict[str, np.ndarray]) -> None:
    batches = iter(batches)
    first = next(batches)
    names = [*first.columns.column_names, first.layout.name, *extras]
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
