"""The default audit of 10,000 rows, before and after an eraser, at two dimensions within one run.

python -m benchmarks.audit_dimension [--rows 10000] [--dimensions 384 3072]

Besides the leak that LEACE removes, the rows hold one outside their leading subspace, which the audit must find:
the classes differ in their spread along the directions of least variance.
"""

import argparse
import time
import warnings

import numpy as np

import efface
from benchmarks.tools import markdown


def make_rows(n_rows: int, dimension: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Variances that fall as a power of their rank, as those of embeddings do, along random directions."""
    z = rng.integers(2, size=n_rows)
    X = rng.standard_normal((n_rows, dimension), np.float32)
    X[:, 5] += 3 * z
    X[:, -dimension // 4 :] *= 1 + 0.25 * z[:, None]
    X /= np.sqrt(np.arange(1, dimension + 1, dtype=np.float32))
    return X @ np.linalg.qr(rng.standard_normal((dimension, dimension), np.float32))[0], z


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--dimensions", type=int, nargs="+", default=[384, 3072])
    options = parser.parse_args()
    warnings.simplefilter("ignore", efface.EffaceWarning)
    lines, first = [], None
    for dimension in options.dimensions:
        X, z = make_rows(2 * options.rows, dimension, np.random.default_rng(0))
        eraser = efface.LEACE().fit(X[options.rows :], sensitive_features=z[options.rows :])
        started, cpu_started = time.perf_counter(), time.process_time()
        after = efface.audit(X[: options.rows], sensitive_features=z[: options.rows], eraser=eraser).after
        wall, cpu = time.perf_counter() - started, time.process_time() - cpu_started
        first = first or (wall, cpu)
        times = (f"{wall:.0f} ({wall / first[0]:.1f}×)", f"{cpu:.0f} ({cpu / first[1]:.1f}×)")
        lines.append((f"{dimension:,}", *times, f"{after.leakage:.1f} ({after.adversary})"))
    print(markdown(("Dimension", "Seconds", "CPU seconds", "Leakage after"), lines))


if __name__ == "__main__":
    main()
