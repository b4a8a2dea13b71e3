"""Gaussian kernels, and the linear systems that they give."""

import numpy as np

from efface._numerics.backend import Backend
from efface.eraser.ops import Array

BLOCK_ROWS = 256
MAX_ITERATIONS, TOLERANCE = 200, 0.02


def gaussian_kernel(A: Array, B: Array, gamma: float, backend: Backend) -> Array:
    """exp(−γ ‖a − b‖²) for each pair. It is finished block by block, to stay in the cache."""
    kernel = A @ B.T  # NumPy halves the work if B is A
    first, second = (gamma * backend.ops.dot(rows, rows) for rows in (A, B))
    for start in range(0, len(A), BLOCK_ROWS):
        block = kernel[start : start + BLOCK_ROWS]
        block *= 2 * gamma
        block -= first[start : start + BLOCK_ROWS]
        block -= second.T
        backend.xp.exp(backend.xp.clip(block, -30, 0, out=block), out=block)
    return kernel


def solve_kernel(kernel: Array, ridges: np.ndarray, right_sides: np.ndarray, backend: Backend) -> np.ndarray:
    """(K + diag(ridges))⁻¹ right_sides, by conjugate gradients on all the columns at once."""
    ridges, residual = ridges[:, None], right_sides.astype(np.float64)
    solution, goal = np.zeros_like(residual), TOLERANCE**2 * np.square(residual).sum(0)
    direction = residual / ridges
    size = (residual * direction).sum(0)
    for _ in range(MAX_ITERATIONS):
        image = backend.get(backend.put(direction.T) @ kernel).T + ridges * direction
        step = size / ((direction * image).sum(0) + 1e-300)
        solution += step * direction
        residual -= step * image
        if (np.square(residual).sum(0) <= goal).all():
            break
        last, size = size, (residual**2 / ridges).sum(0)
        direction = residual / ridges + direction * (size / (last + 1e-300))
    return solution
