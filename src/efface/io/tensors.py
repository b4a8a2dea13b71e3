"""safetensors, through its library."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy

from efface._utils.paths import local_copy
from efface.errors import InputError
from efface.io.arrays import ArrayTable, StoredArray
from efface.io.npy import save_arrays
from efface.io.source import Batch
from efface.io.table import named_errors


class TensorsTable(ArrayTable):
    suffix = ".safetensors"

    def _arrays(self) -> dict[str, StoredArray]:
        local = local_copy(self.path)
        with named_errors(self.path, Exception), safetensors.safe_open(local, "numpy") as file:
            if "efface" in (file.metadata() or {}):
                raise InputError(f"{self.path} is an eraser, not vectors. Are the arguments in order?")
            shapes = {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
            blocks = {key: partial(_blocks, local, key, shape) for key, shape in shapes.items()}
            return {key: StoredArray(shapes[key], next(blocks[key](1)).dtype, blocks[key]) for key in shapes}


def _blocks(path: Path, key: str, shape: tuple[int, ...], step: int) -> Iterator[np.ndarray]:
    step = step if shape and shape[0] else 0
    for first in range(0, shape[0], step) if step else [0]:
        # The file is mapped anew for each block, so that the blocks already read leave the memory.
        with safetensors.safe_open(path, "numpy") as file:
            array = file.get_slice(key)[first : min(first + step, shape[0])] if step else file.get_tensor(key)
        yield array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array


def write(path: Path, batches: Iterable[Batch], extras: dict[str, np.ndarray]) -> None:
    def save(arrays: dict[str, np.ndarray]) -> None:
        arrays |= {name: np.asarray(array, order="C") for name, array in extras.items()}
        if texts := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
            raise InputError(f"safetensors holds numbers only, not {texts[0]!r}. Write Parquet or .npz.")
        path.touch()
        mode = path.stat().st_mode  # the library makes its files private
        with named_errors(f"The output {path.name}", safetensors.SafetensorError):
            safetensors.numpy.save_file(arrays, path)
        path.chmod(mode)

    save_arrays(path, batches, save)
