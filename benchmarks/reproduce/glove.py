"""The IGBP paper's experiment on word vectors: tables 1, 2, 3 and 7, and bias by neighbours."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from benchmarks.reproduce import published
from benchmarks.reproduce.store import Run, Store, beside, cell, counted, digest
from benchmarks.tools import markdown
from efface import words
from efface.words import WordVectors, builtin

TRAIN_SHARE, FIT_SHARE = 0.49, 0.7  # 7,350 train, 3,150 dev and 4,500 test words of 15,000
FREQUENT = 50_000
Tables = Iterator[tuple[str, str]]


def _tested_words(vectors: WordVectors) -> WordVectors:
    """The frequent words, among which neighbours are sought, and those that a test names."""
    weat = [
        word for sets in (builtin.NAMES, *builtin.WEAT_TARGETS.values()) for each in sets for word in each
    ]
    named = [*words.read_words("professions.json"), *words.read_words("simlex999"), *weat]
    rows = sorted(
        {*range(min(FREQUENT, len(vectors))), *(row for word in named for row in vectors.spellings(word))}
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
        erase = (
            clone(estimator)
            .set_params(random_state=seed)
            .fit(X[:fitted], sensitive_features=z[:fitted])
            .eraser_
        )
    erased = original.with_vectors(erase(original.vectors))
    weats = [
        words.weat(erased, targets=targets, attributes=builtin.NAMES)
        for targets in builtin.WEAT_TARGETS.values()
    ]
    return _svm_accuracies(erase(X), z) | {
        "effects": [weat.effect_size for weat in weats],
        "p_values": [weat.p_value for weat in weats],
        "simlex": words.similarity(erased).pearson,
        "neighbour_bias": words.bias_by_neighbours(erased, original).correlation,
        "nearest": {word: erased.nearest(word, 3) for word in published.NEIGHBOURS_OF if word in erased},
    }


def tables(vectors: WordVectors, estimators: Mapping[str, Any], seeds: int, store: Store) -> Tables:
    original, data = _tested_words(vectors), digest(vectors.vectors)
    runs = {
        name: [
            store.run(
                f"glove, {name}, seed {seed}",
                partial(_run, vectors, original, estimator, seed),
                data,
                estimator,
            )
            for seed in range(seeds)
        ]
        for name, estimator in {"untouched": None, **estimators}.items()
    }

    def figures(name: str, keys: tuple[str, str], digits: int, paper: dict[str, list[str]]) -> list[str]:
        theirs = paper.get(name, ["", ""])
        return [
            cell([run[key] for run in runs[name]], digits, their)
            for key, their in zip(keys, theirs, strict=True)
        ]

    def weats(name: str) -> list[str]:
        effects, p_values = (
            np.mean([run[key] for run in runs[name]], axis=0) for key in ("effects", "p_values")
        )
        theirs = published.WEAT.get(name, [""] * 3)
        return [
            beside(f"{d:.2f} ({p:.3f})", their) for d, p, their in zip(effects, p_values, theirs, strict=True)
        ]

    rows = [
        (
            name,
            *figures(name, ("linear", "rbf"), 1, published.LEAKAGE),
            *figures(name, ("simlex", "neighbour_bias"), 3, published.MEANING),
        )
        for name in runs
    ]
    columns = ("Method", "Linear SVM (%)", "RBF SVM (%)", "SimLex-999", "Bias by neighbours")
    yield f"IGBP tables 1 and 3: GloVe, {counted(seeds)}", markdown(columns, rows)
    rows = [(name, *weats(name)) for name in runs]
    yield f"IGBP table 2: WEAT d (p), {counted(seeds)}", markdown(("Method", *builtin.WEAT_TARGETS), rows)
    nearest = {name: runs[name][0]["nearest"] for name in runs}
    rows = [(word, *(", ".join(each[word]) for each in nearest.values())) for word in nearest["untouched"]]
    yield "IGBP table 7: nearest neighbours, first seed", markdown(("Word", *nearest), rows)
