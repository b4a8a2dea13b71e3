"""Small pieces of linear algebra."""

from collections.abc import Sequence

import numpy as np

from efface.eraser.steps import LowRankAffine

CHOLESKY_BLOCK = 256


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


def cholesky_in_place(matrix: np.ndarray) -> np.ndarray:
    """Overwrite the lower triangle with its Cholesky factor. SciPy's would hold the GIL, and stall other threads."""
    for start in range(0, len(matrix), CHOLESKY_BLOCK):
        block = slice(start, start + CHOLESKY_BLOCK)
        panel = matrix[start:, block] - matrix[start:, :start] @ matrix[block, :start].T
        size = panel.shape[1]
        corner = np.linalg.cholesky(panel[:size].astype(np.float64))
        matrix[block, block] = corner
        matrix[start + size :, block] = panel[size:] @ np.linalg.inv(corner).T.astype(matrix.dtype)
    return matrix
