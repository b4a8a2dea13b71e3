"""Align beside Harmony, on public sets and on cases that harm: python -m benchmarks.batches

It needs the `harmony` extra. With `--write SET.h5ad`, it only writes that set as AnnData.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csc_array
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

import efface
from benchmarks.tools import markdown
from efface._data.dataset import read_rows
from efface.auditing.alignment import alignment_report
from efface.words.published import fetch_pinned
from efface.workflows.demo import voices

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # the vectors, their batches and their types


def _read_r(name: str, folder: str, sha256: str) -> dict:
    import rdata

    with warnings.catch_warnings(action="ignore"):  # of R classes that it reads as plain tables
        return rdata.read_rda(fetch_pinned(f"{name}.rda", folder, sha256))[name]


def _rows(vectors: object, table: pd.DataFrame, batch: str, cell_type: str) -> Rows:
    return np.asarray(vectors, np.float32), np.array(table[batch], str), np.array(table[cell_type], str)


def cell_lines() -> Rows:
    """Two cell lines in three runs (Zheng et al. 2017), as principal components (Korsunsky et al. 2019)."""
    stored = _read_r(
        "cell_lines",
        "immunogenomics/harmony/df19af23ae0639bd6ea2da63898f973f08c85862/data",
        "15452546366b588da963746c1b6257acbd4e19d4c7f63fd53b100448a01c673d",
    )
    return _rows(stored["scaled_pcs"], stored["meta_data"], "dataset", "cell_type")


def synovium() -> Rows:
    """Four cell types from 21 donors (Zhang et al. 2019), as principal components (Millard et al. 2021)."""
    stored = _read_r(
        "ra_PreHarmObj",
        "immunogenomics/scpost/9e6ce336addc7e0d50e266299e8b46bed7df78d0/data",
        "da0c7b4e420743a4ac78f90f710f265f17987571ad2a0071688959afa0c57f53",
    )
    return _rows(stored["embeddings"], stored["meta"], "sample", "celltype")


def blood() -> Rows:
    """Five cell types from two donors, with and without interferon (Kang et al. 2018; Crowell et al. 2020)."""
    stored = _read_r(
        "example_sce",
        "HelenaLC/muscat/017b290b414212c357e184d17edcca27f4302ace/data",
        "f66811fa513a01a91dae01bad308e96ed5238277246b911d8e1cd5f4425c3ed9",
    )
    sparse = stored.assays.data.listData["counts"]
    counts = csc_array((sparse.x, sparse.i, sparse.p), shape=sparse.Dim).toarray().T
    genes = scale(np.log1p(10_000 * counts / counts.sum(1, keepdims=True))).clip(-10, 10)
    components = PCA(20, random_state=0).fit_transform(genes)
    return _rows(components, stored.colData.listData, "sample_id", "cluster_id")


SETS = {"cell_lines": cell_lines, "synovium": synovium, "voices": voices, "blood": blood}


def harmony(X: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """With its defaults, on centred rows."""
    from harmonypy import run_harmony

    return np.asarray(run_harmony(X - X.mean(0), {"batch": batch}, "batch", verbose=False).Z_corr)


def align(X: np.ndarray, batch: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
    return efface.Align(random_state=0).fit_transform(X, y, sensitive_features=batch)


def scores(rows: Rows, aligned: np.ndarray) -> str:
    X, batch, cell_type = rows
    data = read_rows(X, batch, cell_type.astype(str))
    report = alignment_report("batch", data, {"after": aligned}, np.arange(len(X)), 0)
    return " / ".join(f"{score:.0f}" for score in report.scores["after"].values())


def own_share(X: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> str:
    """Of these rows' 15 nearest rows, the percentage that have their label."""
    found = NearestNeighbors(n_neighbors=15).fit(X).kneighbors(return_distance=False)
    return f"{100 * np.mean(labels[found[rows]] == labels[rows, None]):.0f}"


def real_cases() -> list[list[str]]:
    """No method is given the types."""
    lines = []
    for name, load in SETS.items():
        X, batch, _ = rows = load()
        lines.append([f"`{name}`", *(scores(rows, each) for each in (X, harmony(X, batch), align(X, batch)))])
    return lines


def harmful_cases() -> list[list[str]]:
    X, batch, cell_type = blood()
    condition, everyone = batch.astype("U4"), np.ones(len(X), bool)
    is_cd8, is_control = cell_type == "CD8 T cells", condition == "ctrl"
    cases = {  # the rows used, the labels, the rows watched, and the task
        "CD8 cells that one donor has": (
            is_control & ~(is_cd8 & (batch != "ctrl101")),
            cell_type,
            is_cd8,
            None,
        ),
        "CD8 cells that one condition has": (is_control | ~is_cd8, cell_type, is_cd8, None),
        "The condition": (everyone, condition, everyone, None),
        "The condition, given as the task": (everyone, condition, everyone, condition),
    }
    lines = []
    for name, (used, labels, watched, task) in cases.items():
        versions = X[used], harmony(X[used], batch[used]), align(X[used], batch[used], task)
        lines.append([name, *(own_share(each, labels[used], watched[used]) for each in versions)])
    return lines


def write(path: Path, rows: Rows) -> None:
    import anndata

    X, batch, cell_type = rows
    # Before 0.13, anndata cannot write the strings of pandas 3.
    with warnings.catch_warnings(action="ignore"), pd.option_context("future.infer_string", False):
        labels = pd.DataFrame({"batch": batch, "type": cell_type.astype(str)}).rename(index=str)
        if path.stem == "blood":  # its samples are named by their condition and their donor
            labels["condition"] = batch.astype("U4")
        anndata.AnnData(obs=labels, obsm={"X_pca": X}).write_h5ad(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", choices=[f"{name}.h5ad" for name in SETS])
    arguments = parser.parse_args()
    if arguments.write:
        write(path := Path(arguments.write), SETS[path.stem]())
        return
    warnings.simplefilter("ignore", efface.EffaceWarning)
    methods = "Untouched", "Harmony", "Align"
    print(markdown(("mixing / purity / transfer / local", *methods), real_cases()), end="\n\n")
    print(markdown(("Neighbours with the row's label, in `blood`", *methods), harmful_cases()))


if __name__ == "__main__":
    main()
