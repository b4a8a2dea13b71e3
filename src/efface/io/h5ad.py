"""AnnData's `.h5ad`, through anndata: the vectors are in `obsm` or `X`, and the labels in `obs`."""

import shutil
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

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
                self.obs, self.obsm = data.obs, dict(data.obsm)
                self.matrices = self.obsm | ({"X": data.to_memory().X} if self.vectors == "X" else {})
            self.columns = {ROW_NAMES: pa.array(data.obs_names)}
            self.columns |= {key: pa.array(data.obs[key]) for key in data.obs}
        self.schema = pa.schema({name: column.type for name, column in self.columns.items()})
        self.names, self.n_rows = list(self.columns), data.n_obs
        if self.vectors is not None:
            if self.vectors not in self.matrices and (self.vectors or not self.matrices):
                raise InputError(f"--vectors must name one of {[*data.obsm, 'X']} in {self.path}.")
            self.names.append(self._choose(self._arrays()))

    def row_names(self) -> str:
        return ROW_NAMES

    def _arrays(self) -> dict[str, StoredArray]:
        return {name: StoredArray.of(matrix) for name, matrix in self.matrices.items()}


def write(path: Path, batches: Iterable[Batch], origin: Table | None, is_copy: bool) -> None:
    """The vectors under a new key of `obsm`: in a copy of the origin, or else with the batches' columns alone."""
    if not (isinstance(origin, AnnDataTable) and origin.matrix):
        raise InputError("Only the vectors of an .h5ad file can be written to another. Write Parquet.")
    if (key := ERASED.format(origin.matrix)) in origin.matrices and is_copy:
        raise InputError(f"{origin.path} already has obsm[{key!r}]. Rename it, or give the original file.")
    vectors, names = zip(*((batch.vectors, batch.columns.column_names) for batch in batches), strict=True)
    h5py, anndata_io = require("h5py", "anndata"), require("anndata.io", "anndata")
    if is_copy:
        shutil.copyfile(local_copy(origin.path), path)
    # Through a Python file, a full disk is an OSError. HDF5's own driver raises other errors, or crashes.
    with (
        path.open("r+b" if is_copy else "w+b") as stream,
        h5py.File(stream, "r+" if is_copy else "w") as file,
    ):
        if not is_copy:
            anndata_io.write_elem(file, "/", _cells_only(origin.obs, names[0]))
        elif isinstance(file.get("obsm"), h5py.Dataset):  # anndata 0.6 kept all its matrices in one dataset
            anndata_io.write_elem(file, "obsm", origin.obsm)
        anndata_io.write_elem(file.require_group("obsm"), key, np.concatenate(vectors))


def _cells_only(obs: Any, names: list[str]) -> Any:
    """An AnnData of these columns. Text becomes objects, since anndata 0.12 cannot write pandas 3's own type."""
    pandas = require("pandas", "anndata")
    index = obs.index if ROW_NAMES in names else map(str, range(len(obs)))
    obs = obs[[name for name in obs if name in names]].set_axis(pandas.Index(list(index), object))
    for name in obs.select_dtypes(exclude=["number", "bool"]):
        column = obs[name].astype("category")
        if column.cat.categories.inferred_type == "string":
            obs[name] = column.cat.rename_categories(column.cat.categories.astype(object))
    return require("anndata", "anndata").AnnData(obs=obs, var=pandas.DataFrame(index=obs.index[:0]))
