"""Align beside harmonypy, on 50 dimensions and 20 batches: python -m benchmarks.batch_speed [ROWS ...]

It needs the `harmony` extra. Each run fits and corrects all the rows, in a process of its own.
"""

import sys
import time

import numpy as np

import efface
from benchmarks.batches import Rows, harmony
from benchmarks.tools import in_new_process, markdown, megabytes
from efface._data.dataset import read_rows
from efface._data.split import Split
from efface.auditing.utility import batch_utilities_for, measure_all

DIMENSION, N_BATCHES, N_KINDS = 50, 20, 15
SCORED_ROWS = 20_000


def synthetic_cells(n_rows: int) -> Rows:
    """Batches hold the kinds in their own proportions, and shift each kind in their own way."""
    rng = np.random.default_rng(0)
    decay = np.arange(1, DIMENSION + 1) ** -0.5  # as principal components do
    means = 3 * rng.standard_normal((N_KINDS, DIMENSION)) + 0.6 * rng.standard_normal(
        (N_BATCHES, 1, DIMENSION)
    )
    means = (means + 0.3 * rng.standard_normal(means.shape)) * decay
    shares = rng.dirichlet(np.full(N_KINDS, 2), N_BATCHES) / N_BATCHES
    batch, kind = np.divmod(rng.choice(shares.size, n_rows, p=shares.ravel()), N_KINDS)
    X = rng.standard_normal((n_rows, DIMENSION), np.float32)
    X *= np.sqrt(decay / 2).astype(np.float32)
    X += means.astype(np.float32)[batch, kind]
    return X, batch, kind


def align(X: np.ndarray, batch: np.ndarray) -> np.ndarray:
    return efface.Align(random_state=0).fit_transform(X, sensitive_features=batch)


METHODS = {"Align": align, "harmonypy": harmony}


def measure(method: str, n_rows: int) -> tuple[float, float, float, str]:
    """Seconds on the clock and of the processors, the process's peak megabytes, and the quality."""
    X, batch, kind = synthetic_cells(n_rows)
    METHODS[method](X[:2_000], batch[:2_000])  # imports are not the method's cost
    clock, processor = time.perf_counter(), time.process_time()
    corrected = METHODS[method](X, batch)
    cost = time.perf_counter() - clock, time.process_time() - processor, megabytes()
    before, after = (
        Split(read_rows(each[:SCORED_ROWS], batch[:SCORED_ROWS], kind[:SCORED_ROWS]))
        for each in (X, corrected)
    )
    found = measure_all(batch_utilities_for(before, 0), after)
    return *cost, " / ".join(f"{each.score:.1f}" for each in found.values())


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
