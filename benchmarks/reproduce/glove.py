"""The IGBP paper's experiment on word vectors: tables 1, 2, 3 and 7, and bias by neighbours."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from benchmarks.reproduce import published
from benchmarks.reproduce.store import Run, Sections, Store, counted, digest, fitted, row
from benchmarks.tools import markdown
from efface import words
from efface.words import WordVectors, builtin
from efface.words.bias import FREQUENT

TRAIN_SHARE, FIT_SHARE = 0.49, 0.7  # 7,350 train, 3,150 dev and 4,500 test words of 15,000


def _tested_words(vectors: WordVectors) -> WordVectors:
    """The frequent words, among which neighbours are sought, and those that a test names."""
    weat = [
        word for sets in (builtin.NAMES, *builtin.WEAT_TARGETS.values()) for each in sets for word in each
    ]
    named = [*words.read_words("professions.json"), *words.read_words("simlex999"), *weat]
    rows = {*range(min(FREQUENT, len(vectors))), *(row for word in named for row in vectors.spellings(word))}
    return WordVectors([vectors.words[row] for row in sorted(rows)], vectors.vectors[sorted(rows)])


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
    X, z, n_fitted = vectors.vectors[rows[order]], ends[order], round(FIT_SHARE * len(rows))
    erase = np.asarray if estimator is None else fitted(estimator, seed, X[:n_fitted], z[:n_fitted])
    erased = original.with_vectors(erase(original.vectors))
    run: Run = _svm_accuracies(erase(X), z)
    for name, targets in builtin.WEAT_TARGETS.items():
        weat = words.weat(erased, targets=targets, attributes=builtin.NAMES)
        run |= {f"{name}: d": weat.effect_size, f"{name}: p": weat.p_value}
    return run | {
        "simlex": words.similarity(erased).pearson,
        "bias_by_neighbours": words.bias_by_neighbours(erased, original).correlation,
        "nearest": {word: erased.nearest(word, 3) for word in published.NEIGHBOURS if word in erased},
    }


def _nearest_table(before: Run, after: Run) -> str:
    rows = []
    for word in before["nearest"]:
        ours = [", ".join(run["nearest"][word]) for run in (before, after)]
        rows.append((word, *map("{} [{}]".format, ours, published.NEIGHBOURS[word])))
    return markdown(("Word", "Before", "After IGBP"), rows)


def sections(vectors: WordVectors, estimators: Mapping[str, Any], seeds: int, store: Store) -> Sections:
    original, data = _tested_words(vectors), digest(vectors.vectors)
    runs = {}
    for name, estimator in {"untouched": None, **estimators}.items():
        work = partial(_run, vectors, original, estimator)
        runs[name] = [
            store.run(f"GloVe, {name}, seed {seed}", partial(work, seed), data, estimator)
            for seed in range(seeds)
        ]

    digits = {"linear": 1, "rbf": 1, "simlex": 3, "bias_by_neighbours": 3}
    papers = {name: published.LEAKAGE[name] + published.MEANING[name] for name in published.METHODS}
    rows = [(name, *row(runs[name], digits, papers.get(name, ()))) for name in runs]
    columns = ("Method", "Linear SVM (%)", "RBF SVM (%)", "SimLex-999", "Bias by neighbours")
    yield f"IGBP tables 1 and 3: GloVe, {counted(seeds)}", markdown(columns, rows)

    digits = {f"{name}: {key}": n for name in builtin.WEAT_TARGETS for key, n in (("d", 2), ("p", 3))}
    rows = [(name, *row(runs[name], digits, published.WEAT.get(name, ()))) for name in runs]
    yield f"IGBP table 2: WEAT, {counted(seeds)}", markdown(("Method", *digits), rows)

    if "igbp" in runs:
        yield "IGBP table 7: nearest neighbours", _nearest_table(runs["untouched"][0], runs["igbp"][0])
