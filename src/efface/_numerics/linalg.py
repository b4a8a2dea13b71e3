"""Small pieces of linear algebra."""

from collections.abc import Sequence

import numpy as np

from efface.eraser.steps import LowRankAffine

MAX_EXACT_AXES, LEADING_AXES = 1_024, 384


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


def projection_step(basis: np.ndarray, ranks: Sequence[int] = ()) -> LowRankAffine:
    """x − x B Bᵀ, for orthonormal columns B."""
    return LowRankAffine(basis, np.zeros(basis.shape[1]), basis.T, tuple(ranks))


def principal_axes(X: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The variances of centred rows along the axes in which they vary, and those axes as columns.

    With many rows of many dimensions, only the leading axes are found.
    """
    weights = np.ones(len(X)) if weights is None else weights
    X = X * np.sqrt(weights / weights.sum(), dtype=np.float32)[:, None]
    if X.shape[1] <= min(len(X), MAX_EXACT_AXES):
        basis, covariance = None, X.T @ X
    else:
        basis = X.T
        if len(X) > MAX_EXACT_AXES:
            sample = X[:: max(1, len(X) // (6 * LEADING_AXES))]
            basis = sample.T @ np.random.default_rng(0).standard_normal(
                (len(sample), LEADING_AXES), np.float32
            )
            basis = sample.T @ (sample @ np.linalg.qr(basis)[0])
        basis = np.linalg.qr(basis)[0]
        scores = X @ basis
        covariance = scores.T @ scores
    variances, axes = np.linalg.eigh(covariance.astype(np.float64))
    varies = variances > 1e-6 * variances.max()
    axes = axes[:, varies].astype(np.float32)
    return variances[varies], axes if basis is None else basis @ axes
