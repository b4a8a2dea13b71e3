"""NumPy's `.npz`: a zip of `.npy` files."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from efface._utils.paths import Location
from efface.errors import InputError
from efface.io import limits, npy
from efface.io.arrays import ArraySource
from efface.io.options import ReadOptions
from efface.io.source import Batch, Source, reading


def refuse_pickle(path: object) -> InputError:
    return InputError(
        f"{path} is a pickle, which efface never opens. If you trust it, load it yourself and save the "
        "vectors with np.save; for a .pt file: np.save(NEW, torch.load(OLD).float().numpy())"
    )


@contextmanager
def open_member(path: Location, name: str) -> Iterator[IO[bytes]]:
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        if archive.getinfo(name).flag_bits & 1:
            raise InputError(f"{path} is encrypted. Unpack it yourself.")
        with archive.open(name) as stream:
            yield stream


def read(path: Location, name: str | None, options: ReadOptions) -> Source:
    with reading(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        limits.check_archive(archive, path)
        if any(member.endswith(".pkl") for member in archive.namelist()):
            raise refuse_pickle(path)
        arrays = {
            member.filename.removesuffix(".npy"): npy.describe(
                partial(open_member, path, member.filename), member.file_size, f"{path} ({member.filename})"
            )
            for member in archive.infolist()
        }
    return ArraySource(path, arrays, name, options)


def write(path: Path, batches: Iterable[Batch], extras: dict[str, np.ndarray]) -> None:
    with tempfile.TemporaryFile(dir=path.parent) as matrix, zipfile.ZipFile(path, "w") as archive:
        written = npy.write_matrix(matrix, batches, keep_columns=True)
        matrix.seek(0)
        with archive.open(f"{written.name}.npy", "w", force_zip64=True) as member:
            shutil.copyfileobj(matrix, member)
        for name, array in (written.columns | extras).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
