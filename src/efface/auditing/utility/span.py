"""Rows that take few distinct values, as a codebook's do, lie in a small subspace."""

import numpy as np

from efface.eraser.sketch import row_hashes


def distinct_rows(X: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct rows and each row's number among them, if they are fewer than half the rows and the dimension."""
    _, first, numbers = np.unique(row_hashes(X), return_index=True, return_inverse=True)
    is_few = 2 * len(first) < min(X.shape) and np.array_equal(X[first][numbers], X)
    return (X[first], numbers) if is_few else None


def in_own_span(rows: np.ndarray) -> np.ndarray:
    """The same rows in as many coordinates as there are rows. Their inner products do not change."""
    return np.asarray(np.linalg.qr(rows.T.astype(np.float64), mode="r"), np.float32).T
