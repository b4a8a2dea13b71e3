"""How far erasure moves the rows."""

import numpy as np

from efface._numerics.neighbours import unit_rows


def movement(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """How far rows moved, in percent of a typical row's distance from the mean, and their cosine."""
    before, after = before.astype(np.float64), after.astype(np.float64)
    spread = np.sqrt(before.var(0).sum()) or 1.0
    median, high = 100 * np.quantile(np.linalg.norm(after - before, axis=1), [0.5, 0.95]) / spread
    cosine = np.vecdot(unit_rows(before), unit_rows(after)).mean()
    return {"median": float(median), "p95": float(high), "cosine": float(cosine)}
