"""How the default fit and the audit grow with the dimension and the rows: python -m benchmarks.scaling

The rows are GloVe's, taken through a random ReLU layer. As in a real encoder, their variance falls off slowly and
the attribute reaches every direction. Beyond the excerpt's size, rows are drawn from a Gaussian mixture fitted to it.
"""

import time
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture

import efface
from benchmarks.tools import glove_excerpt, in_new_process, markdown, megabytes, seconds

ROWS, TEST_ROWS, DIMENSION, COMPONENTS = 10_000, 4_500, 384, 8
TITLES = ("Fit, seconds", "Its peak memory, MB", "Quick audit, seconds", "Leakage", "Variance kept")


def rows_of(n_rows: int, dimension: int, is_drawn: bool) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X, z, _ = glove_excerpt()
    if is_drawn:
        mixtures = [
            GaussianMixture(COMPONENTS, max_iter=10, random_state=0).fit(X[z == each])
            for each in np.unique(z)
        ]
        X = np.concatenate([each.sample(n_rows // 2)[0].astype(np.float32) for each in mixtures])
        z = np.unique(z).repeat(n_rows // 2)
    order = rng.permutation(len(X))[:n_rows]
    lifted = X[order] @ rng.standard_normal((X.shape[1], dimension), np.float32)
    return np.maximum(lifted, 0, out=lifted), z[order]


def measure(n_rows: int, dimension: int, is_drawn: bool) -> tuple[float, ...]:
    warnings.simplefilter("ignore")
    X, z = rows_of(n_rows + TEST_ROWS, dimension, is_drawn)
    shield = efface.Shield(random_state=0)
    fit_seconds = seconds(lambda: shield.fit(X[:n_rows], sensitive_features=z[:n_rows]))
    peak, started = megabytes(), time.perf_counter()
    fitted = {"fit_X": X[:n_rows], "fit_sensitive_features": z[:n_rows]}
    report = efface.audit(X[n_rows:], sensitive_features=z[n_rows:], **fitted, eraser=shield, quick=True)
    assert report.kept is not None
    return fit_seconds, peak, time.perf_counter() - started, report.after.leakage, report.kept.retained


def main() -> None:
    pairs = {
        ("384 dimensions", "3,072 dimensions"): [(ROWS, DIMENSION, False), (ROWS, 8 * DIMENSION, False)],
        ("10,000 rows", "100,000 rows"): [(ROWS, DIMENSION, True), (10 * ROWS, DIMENSION, True)],
    }
    for names, sizes in pairs.items():
        small, large = (in_new_process(measure, *size) for size in sizes)
        lines = [
            (t, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}") for t, a, b in zip(TITLES, small, large, strict=True)
        ]
        print(markdown(("", *names, "Ratio"), lines), flush=True)


if __name__ == "__main__":
    main()
