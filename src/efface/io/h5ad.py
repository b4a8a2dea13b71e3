"""AnnData's `.h5ad`, through anndata: the vectors are in `obsm` or `X`, and the labels in `obs`."""

import shutil
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from efface._utils.paths import local_copy
from efface.errors import InputError, require
from efface.io.arrays import ArrayTable, StoredArray
from efface.io.source import Batch
from efface.io.table import Table, named_errors

ROW_NAMES, ERASED = "obs_names", "{}_erased"


class AnnDataTable(ArrayTable):
    suffix = ".h5ad"

    def _open(self) -> None:
        anndata = require("anndata", "anndata")
        with named_errors(f"{self.path}, an HDF5 file that may not be AnnData,", Exception):
            data = anndata.read_h5ad(local_copy(self.path), backed="r")
            with closing(data.file):  # X is mostly counts, and large, so it is taken only by its name
                self.matrices = dict(data.obsm) | ({"X": data.to_memory().X} if self.vectors == "X" else {})
            self.columns = {ROW_NAMES: pa.array(data.obs_names)}
            self.columns |= {key: pa.array(data.obs[key]) for key in data.obs}
        self.names, self.n_rows = list(self.columns), data.n_obs
        if self.vectors is not None:
            if self.vectors not in self.matrices and (self.vectors or not self.matrices):
                raise InputError(f"--vectors must name one of {[*data.obsm, 'X']} in {self.path}.")
            self.names.append(self._choose(self._arrays()))

    def row_names(self) -> str:
        return ROW_NAMES

    def _arrays(self) -> dict[str, StoredArray]:
        return {name: StoredArray.of(matrix) for name, matrix in self.matrices.items()}


def write(path: Path, batches: Iterable[Batch], origin: Table | None) -> None:
    """A copy of the origin, with the vectors under a new key of `obsm`."""
    if not (isinstance(origin, AnnDataTable) and origin.matrix):
        raise InputError("Only the vectors of an .h5ad file can be written to another. Write Parquet.")
    if (key := ERASED.format(origin.matrix)) in origin.matrices:
        raise InputError(f"{origin.path} already has obsm[{key!r}]. Rename it, or give the original file.")
    vectors = np.concatenate([batch.vectors for batch in batches])
    shutil.copyfile(local_copy(origin.path), path)
    with require("h5py", "anndata").File(path, "r+") as file:
        require("anndata.io", "anndata").write_elem(file.require_group("obsm"), key, vectors)
