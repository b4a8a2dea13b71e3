"""The IGBP paper's experiment on word vectors: tables 1, 2 and 3."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from benchmarks.reproduce import published
from benchmarks.reproduce.store import Run, Store, cell, counted, digest
from benchmarks.tools import markdown
from efface import TargetNotMet, words
from efface.words import WordVectors, builtin

TRAIN_SHARE, FIT_SHARE = 0.49, 0.7  # 7,350 train, 3,150 dev and 4,500 test words of 15,000
Tables = Iterator[tuple[str, str]]


def _tested_words(vectors: WordVectors) -> WordVectors:
    weat = [
        word for sets in (builtin.NAMES, *builtin.WEAT_TARGETS.values()) for each in sets for word in each
    ]
    rows = sorted(
        {row for word in (*words.read_words("simlex999"), *weat) for row in vectors.spellings(word)}
    )
    return WordVectors([vectors.words[row] for row in rows], vectors.vectors[rows])


def _svm_accuracies(X: np.ndarray, z: np.ndarray) -> dict[str, float]:
    """The paper's protocol: new classifiers learn from the erased training words, and guess the test words."""
    train, test = slice(round(TRAIN_SHARE * len(X))), slice(round(FIT_SHARE * len(X)), None)
    X = StandardScaler().fit(X[train]).transform(X)
    kernel = SVC(kernel="precomputed").fit(rbf_kernel(X[train]), z[train])
    return {
        "linear": 100 * LinearSVC(dual=False).fit(X[train], z[train]).score(X[test], z[test]),
        "rbf": 100 * kernel.score(rbf_kernel(X[test], X[train]), z[test]),
    }


def _run(vectors: WordVectors, original: WordVectors, estimator: Any, seed: int) -> Run:
    rows, ends = words.label_ends(vectors, ("she", "he"))
    order = np.random.default_rng(seed).permutation(len(rows))
    X, z, fitted = vectors.vectors[rows[order]], ends[order], round(FIT_SHARE * len(rows))
    erase = np.asarray
    if estimator is not None:
        estimator = clone(estimator).set_params(random_state=seed)
        try:
            erase = estimator.fit(X[:fitted], sensitive_features=z[:fitted]).eraser_
        except TargetNotMet as error:  # it is scored all the same, as `compare` does
            erase = error.eraser
    erased = original.with_vectors(erase(original.vectors))
    effects = {
        name: words.weat(erased, targets=targets, attributes=builtin.NAMES).effect_size
        for name, targets in builtin.WEAT_TARGETS.items()
    }
    return _svm_accuracies(erase(X), z) | effects | {"simlex": words.similarity(erased).pearson}


def tables(vectors: WordVectors, estimators: Mapping[str, Any], seeds: int, store: Store) -> Tables:
    original, data = _tested_words(vectors), digest(vectors.vectors)
    digits = {"linear": 1, "rbf": 1, **dict.fromkeys(builtin.WEAT_TARGETS, 2), "simlex": 3}
    rows = []
    for name, estimator in {"untouched": None, **estimators}.items():
        work = partial(_run, vectors, original, estimator)
        runs = [
            store.run(f"glove, {name}, seed {seed}", partial(work, seed), data, estimator)
            for seed in range(seeds)
        ]
        papers = (published.LEAKAGE, published.WEAT, published.SIMLEX)
        theirs = dict(
            zip(digits, (figure for table in papers for figure in table.get(name, ())), strict=False)
        )
        rows.append(
            (name, *(cell([run[key] for run in runs], digits[key], theirs.get(key, "")) for key in digits))
        )
    weats = (f"WEAT d: {name}" for name in builtin.WEAT_TARGETS)
    columns = ("Method", "Linear SVM (%)", "RBF SVM (%)", *weats, "SimLex-999")
    yield f"IGBP tables 1 to 3: GloVe, {counted(seeds)}", markdown(columns, rows)
