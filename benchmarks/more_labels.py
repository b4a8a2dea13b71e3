"""Whether a pass holds against an adversary with ten times the labels: python -m benchmarks.more_labels

An eraser matches the classes as its own rows show them. Its error is found only by someone with more rows.
"""

import argparse
import itertools
import sys
import warnings

import numpy as np
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

import efface
from benchmarks.tools import markdown
from benchmarks.trade_off import rung_name

DIFFERENCES, DIMENSIONS = ("mean", "covariance", "clusters"), (16, 128)
LIMIT, MORE, TEST_ROWS, N_CLUSTERS = 5, 10, 10_000, 16
COLUMNS = ("Classes differ in", "Dimension", "Rows", "Seed", "Eraser", "Verdict", "Variance kept", "Read at")


def draw(difference: str, dimension: int, n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Two classes whose means differ, and perhaps their spreads or clusters too. The seed sets how much."""
    rng = np.random.default_rng([seed, dimension, DIFFERENCES.index(difference)])
    strength, z = rng.uniform(0.3, 1), rng.integers(2, size=n_rows)
    X = rng.standard_normal((n_rows, dimension), np.float32)
    if difference == "covariance":
        X[:, : dimension // 4] *= 1 + 2 * strength / np.sqrt(dimension) * z[:, None]
    if difference == "clusters":
        centres = 2.5 * strength / np.sqrt(dimension) * rng.standard_normal((2, N_CLUSTERS, dimension))
        X += centres[z, rng.integers(N_CLUSTERS, size=n_rows)]
    X[:, -1] += 4 * strength * z
    return X @ np.linalg.qr(rng.standard_normal((dimension, dimension), np.float32))[0], z


def best_accuracy(erased: np.ndarray, z: np.ndarray) -> float:
    """Of several models, on the last TEST_ROWS. None of them is the audit's own."""
    X = StandardScaler().fit_transform(erased)
    models = (
        LogisticRegression(),
        QuadraticDiscriminantAnalysis(reg_param=0.01),
        MLPClassifier((128,), max_iter=8, batch_size=256, learning_rate_init=3e-3, random_state=0),
    )
    train, test = slice(-TEST_ROWS), slice(-TEST_ROWS, None)
    _, codes = np.unique(erased[:, 0], return_inverse=True)
    if codes.max() < TEST_ROWS:  # a lookup table is then the best adversary
        votes = np.bincount(codes[train], 2.0 * z[train] - 1, codes.max() + 1)
        return 100 * float(np.mean((votes[codes[test]] > 0) == z[test]))
    return 100 * max(model.fit(X[train], z[train]).score(X[test], z[test]) for model in models)


def row_for(difference: str, dimension: int, n_rows: int, seed: int) -> list[object]:
    X, z = draw(difference, dimension, (1 + MORE) * n_rows + TEST_ROWS, seed)
    try:
        shield = efface.Shield(max_leakage=LIMIT, random_state=seed)
        eraser = shield.fit(X[:n_rows], sensitive_features=z[:n_rows]).eraser_
    except efface.TargetNotMet as failure:
        eraser = failure.eraser
    name, audit = rung_name(eraser), eraser.info["audit"]
    found = round(audit["kept"]["retained"], 1), round(best_accuracy(eraser(X[n_rows:]), z[n_rows:]), 1)
    return [difference, dimension, n_rows, seed, name, audit["verdict"], *found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--rows", type=int, nargs="+", default=[4_500])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    for case in itertools.product(DIFFERENCES, DIMENSIONS, options.rows, options.seeds):
        rows.append(row_for(*case))
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(markdown(COLUMNS, rows))
    passed = np.array([row[-1] for row in rows if "passed" in row])
    within = np.sum(passed <= 50 + 2 * LIMIT)
    print(
        f"{len(passed)} of {len(rows)} fits passed, and {within} of those were read within twice the limit."
    )


if __name__ == "__main__":
    main()
