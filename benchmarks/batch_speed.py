"""Align beside harmonypy, on 50 dimensions and 20 batches: python -m benchmarks.batch_speed [ROWS ...]

It needs the `harmony` extra. Each run fits and corrects all the rows, in a process of its own.
"""

import sys
import time

import numpy as np

from benchmarks.batches import Rows, align, harmony, scores
from benchmarks.tools import in_new_process, markdown, megabytes

DIMENSION, N_BATCHES, N_TYPES = 50, 20, 15
SCORED_ROWS = 10_000


def synthetic_cells(n_rows: int) -> Rows:
    """Batches hold the types in their own proportions, and shift each type in their own way."""
    rng = np.random.default_rng(0)
    decay = np.arange(1, DIMENSION + 1) ** -0.5  # as principal components do
    means = 3 * rng.standard_normal((N_TYPES, DIMENSION)) + 0.6 * rng.standard_normal(
        (N_BATCHES, 1, DIMENSION)
    )
    means = (means + 0.3 * rng.standard_normal(means.shape)) * decay
    shares = rng.dirichlet(np.full(N_TYPES, 2), N_BATCHES) / N_BATCHES
    batch, cell_type = np.divmod(rng.choice(shares.size, n_rows, p=shares.ravel()), N_TYPES)
    X = rng.standard_normal((n_rows, DIMENSION), np.float32)
    X *= np.sqrt(decay / 2).astype(np.float32)
    X += means.astype(np.float32)[batch, cell_type]
    return X, batch, cell_type


METHODS = {"Align": align, "harmonypy": harmony}


def measure(method: str, n_rows: int) -> tuple[float, float, float, str]:
    """Seconds on the clock and of the processors, the process's peak megabytes, and the quality."""
    X, batch, cell_type = synthetic_cells(n_rows)
    METHODS[method](X[:2_000], batch[:2_000])  # imports are not the method's cost
    clock, processor = time.perf_counter(), time.process_time()
    corrected = METHODS[method](X, batch)
    cost = time.perf_counter() - clock, time.process_time() - processor, megabytes()
    return *cost, scores(
        (X[:SCORED_ROWS], batch[:SCORED_ROWS], cell_type[:SCORED_ROWS]), corrected[:SCORED_ROWS]
    )


def main() -> None:
    rows = []
    for n_rows in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        results = {method: in_new_process(measure, method, n_rows) for method in METHODS}
        for method, (clock, processor, memory, quality) in results.items():
            ratio = results["harmonypy"][0] / clock
            figures = f"{clock:.1f}", f"{ratio:.1f}", f"{processor:.1f}", f"{memory:,.0f}"
            rows.append((f"{n_rows:,}", method, *figures, quality))
    columns = "Rows", "Method", "Seconds", "Times as fast", "CPU seconds", "Peak MB"
    print(markdown((*columns, "mixing / purity / transfer / local"), rows))


if __name__ == "__main__":
    main()
