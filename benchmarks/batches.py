"""Align beside Harmony, on three public sets: python -m benchmarks.batches

It needs the `harmony` extra. With `--write SET.h5ad`, it only writes that set as AnnData.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import efface
from benchmarks.tools import markdown
from efface._data.dataset import read_rows
from efface._data.split import Split
from efface.auditing.utility import BATCH_TITLES, batch_utilities_for, measure_all
from efface.words.published import fetch_pinned
from efface.workflows.demo import voices

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # the vectors, their batches and their kinds
FITTED_SHARE, SMOOTH = 0.7, 10


def _read_r(name: str, folder: str, sha256: str) -> dict:
    import rdata

    with warnings.catch_warnings(action="ignore"):  # of R classes that it reads as plain tables
        return rdata.read_rda(fetch_pinned(f"{name}.rda", folder, sha256))[name]


def _rows(vectors: object, table: pd.DataFrame, batch: str, kind: str) -> Rows:
    return np.asarray(vectors, np.float32), np.array(table[batch], str), np.array(table[kind], str)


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


SETS = {"cell_lines": cell_lines, "synovium": synovium, "voices": voices}


def harmony(X: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """With its defaults, on centred rows."""
    from harmonypy import run_harmony

    return np.asarray(run_harmony(X - X.mean(0), {"batch": batch}, "batch", verbose=False).Z_corr)


def runs(X: np.ndarray, batch: np.ndarray, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """No method is given the kinds. A row that occurs several times is a mean over those runs."""

    def fitted(rows: np.ndarray, **settings: object) -> efface.Eraser:
        return (
            efface.Align(random_state=seed, **settings).fit(X[rows], sensitive_features=batch[rows]).eraser_
        )

    yield "Untouched", X
    yield "Harmony", harmony(X, batch)
    everything = np.ones(len(X), bool)
    yield "`Align()`", fitted(everything)(X, sensitive_features=batch)
    yield f"`smoothness={SMOOTH}`", fitted(everything, smoothness=SMOOTH)(X, sensitive_features=batch)
    eraser = fitted(np.random.default_rng(seed).random(len(X)) < FITTED_SHARE)
    yield f"Fitted on {FITTED_SHARE:.0%} of rows", eraser(X, sensitive_features=batch)
    yield "The same, batches predicted", eraser(X)
    for name in np.unique(batch):
        earlier = fitted(batch != name)
        if "failure" not in earlier.info:  # without this batch, the others may share nothing
            yield (
                "One batch added later",
                fitted(batch == name, reference=earlier)(X, sensitive_features=batch),
            )


def scores(rows: Rows, seed: int) -> dict[str, str]:
    X, batch, kind = rows
    original = Split(read_rows(X, batch, kind.astype(str)))
    utilities, found = batch_utilities_for(original, seed), {}
    for name, aligned in runs(X, batch, seed):
        figures = measure_all(utilities, Split(original.test.with_rows(aligned)))
        found.setdefault(name, []).append([each.score for each in figures.values()])
    return {name: " / ".join(f"{mean:.1f}" for mean in np.mean(each, 0)) for name, each in found.items()}


def write(path: Path, rows: Rows) -> None:
    import anndata

    X, batch, kind = rows
    # Before 0.13, anndata cannot write the strings of pandas 3.
    with warnings.catch_warnings(action="ignore"), pd.option_context("future.infer_string", False):
        labels = pd.DataFrame({"batch": batch, "type": kind.astype(str)}).rename(index=str)
        anndata.AnnData(obs=labels, obsm={"X_pca": X}).write_h5ad(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", choices=[f"{name}.h5ad" for name in SETS])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.write:
        write(path := Path(arguments.write), SETS[path.stem]())
        return
    warnings.simplefilter("ignore", efface.EffaceWarning)
    columns = [scores(load(), arguments.seed) for load in SETS.values()]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    print(markdown((" / ".join(BATCH_TITLES), *SETS), rows))


if __name__ == "__main__":
    main()
