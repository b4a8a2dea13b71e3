"""Small pieces of linear algebra."""

import numpy as np

MAX_EXACT_AXES, LEADING_AXES, OVERSAMPLING = 1_024, 384, 8


def unit_rows(X: np.ndarray, dtype: type = np.float32) -> np.ndarray:
    """A row of zeros stays so."""
    X = X.astype(np.promote_types(X.dtype, dtype), copy=False)
    lengths = np.linalg.norm(X, axis=-1, keepdims=True)
    return np.asarray(X / np.where(lengths > 0, lengths, 1), dtype)


def centred_and_scaled(X: np.ndarray) -> np.ndarray:
    """Centred and scaled to at most 1, so that distances in single precision are accurate."""
    X = X - X.mean(0, dtype=np.float64)
    return np.asarray(X / (np.abs(X).max() or 1), np.float32)


def matrix_power(symmetric: np.ndarray, power: float, floor: float = 1e-7) -> np.ndarray:
    """Of a covariance, whose eigenvalues are first raised to `floor` times their mean."""
    spectrum, axes = np.linalg.eigh(symmetric)
    lowest = floor * spectrum.mean() + np.finfo(np.float32).tiny
    return np.asarray((axes * np.maximum(spectrum, lowest) ** power) @ axes.T)


def new_directions(basis: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Orthonormal columns for the part of the candidates' span that the basis lacks."""
    size = np.linalg.norm(candidates)
    axes, lengths, _ = np.linalg.svd(candidates - basis @ (basis.T @ candidates), full_matrices=False)
    return np.asarray(axes[:, lengths > 1e-4 * size])


def ridge(X: np.ndarray, Y: np.ndarray, penalty: float) -> np.ndarray:
    """Ridge regression's coefficients, with no intercept. It is solved on whichever side of X is smaller."""
    is_wide = X.shape[1] > len(X)
    gram = (X @ X.T if is_wide else X.T @ X).astype(np.float64)
    gram[np.diag_indices_from(gram)] += penalty
    solution = np.linalg.solve(gram, Y if is_wide else X.T @ Y).astype(X.dtype)
    return np.asarray(X.T @ solution if is_wide else solution)


def ridge_predict(X: np.ndarray, Y: np.ndarray, X_new: np.ndarray, penalty: float) -> np.ndarray:
    """Ridge regression with an intercept."""
    centre, mean = X.mean(0), Y.mean(0)
    return np.asarray((X_new - centre) @ ridge(X - centre, Y - mean, penalty) + mean)


def principal_axes(
    X: np.ndarray, weights: np.ndarray | None = None, count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The variances of centred rows along their principal axes, largest first, and those axes as columns.

    Axes along which the rows do not vary are left out. Given a `count`, or many rows of many dimensions, only
    the leading axes are found, by subspace iteration.
    """
    weights = np.ones(len(X)) if weights is None else weights
    X = X * np.sqrt(weights / weights.sum(), dtype=np.float32)[:, None]
    size = LEADING_AXES if count is None else count + OVERSAMPLING
    basis = None
    if min(X.shape) > (MAX_EXACT_AXES if count is None else 2 * size):
        sample = X[:: max(1, len(X) // max(6 * size, MAX_EXACT_AXES))]
        basis = sample.T @ np.random.default_rng(0).standard_normal((len(sample), size), np.float32)
        for _ in range(1 if count is None else 2):
            basis = sample.T @ (sample @ np.linalg.qr(basis)[0])
    elif X.shape[1] > len(X):
        basis = X.T
    if basis is not None:
        basis = np.linalg.qr(basis)[0]
        X = X @ basis
    variances, axes = np.linalg.eigh((X.T @ X).astype(np.float64))
    kept = np.flatnonzero(variances > 1e-6 * variances.max())[::-1][:count]
    axes = axes[:, kept].astype(np.float32)
    return variances[kept], axes if basis is None else basis @ axes
