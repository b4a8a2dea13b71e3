"""How the cost of Shield and of the audit grows with the dimension: python -m benchmarks.dimensions

The rows are the GloVe excerpt taken through a random ReLU layer, so that, as in a real encoder, the variance
falls off slowly and the attribute reaches every direction. `--isotropic` takes Gaussian rows instead.
"""

import argparse
import warnings
from functools import partial

import numpy as np

import efface
from benchmarks.tools import cost, glove_excerpt, in_new_process, markdown, megabytes, seconds, synthetic

ROWS, TEST_ROWS = 10_000, 4_500
TIME_LIMIT = 10


def rows_of(dimension: int, isotropic: bool) -> tuple[np.ndarray, np.ndarray]:
    if isotropic:
        return synthetic(ROWS + TEST_ROWS, dimension)[:2]
    X, z, _ = glove_excerpt()
    layer = np.random.default_rng(0).standard_normal((X.shape[1], dimension), np.float32)
    lifted = X[: ROWS + TEST_ROWS] @ layer
    return np.maximum(lifted, 0, out=lifted), z[: ROWS + TEST_ROWS]


def measure(dimension: int, isotropic: bool) -> tuple[float, ...]:
    warnings.simplefilter("ignore", efface.EffaceWarning)
    X, z = rows_of(dimension, isotropic)
    shield = efface.Shield(random_state=0)
    fit_seconds, _ = cost(partial(shield.fit, X[:ROWS], sensitive_features=z[:ROWS]))
    peak, eraser = megabytes(), shield.eraser_
    audit = partial(efface.audit, X[-ROWS:], sensitive_features=z[-ROWS:], eraser=eraser)
    audit_seconds = seconds(audit)
    after = efface.audit(eraser(X[ROWS:]), sensitive_features=z[ROWS:], quick=True).after
    return fit_seconds, peak, len(eraser.to_bytes()) / 1e6, audit_seconds, after.leakage


def time_limited(rows: int, dimension: int) -> float:
    warnings.simplefilter("ignore", efface.EffaceWarning)
    X, z, _ = synthetic(rows, dimension)
    return seconds(partial(efface.Shield(time_limit=TIME_LIMIT, random_state=0).fit, X, sensitive_features=z))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isotropic", action="store_true")
    isotropic = parser.parse_args().isotropic
    small, large = (in_new_process(measure, dimension, isotropic) for dimension in (384, 3072))
    titles = ("Shield (s)", "Its peak memory (MB)", "Its file (MB)", "Audit (s)", "Leakage on new rows (%)")
    lines = [
        (t, f"{a:.1f}", f"{b:.1f}", f"{b / a:.1f}") for t, a, b in zip(titles, small, large, strict=True)
    ]
    print(markdown(("On 10,000 rows", "384 dimensions", "3,072 dimensions", "Ratio"), lines))
    for shape in ((600, 4096), (ROWS, 3072)):
        print(f"With time_limit={TIME_LIMIT} on {shape}: {in_new_process(time_limited, *shape):.1f} s")


if __name__ == "__main__":
    main()
