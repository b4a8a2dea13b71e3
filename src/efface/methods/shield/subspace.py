"""The subspace in which Shield works when the dimension is large, or the rows are few."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.linear_models import task_directions
from efface._numerics.moments import class_contrasts
from efface._utils.linalg import new_directions
from efface.eraser.steps import EnterSubspace, LeaveSubspace

MAX_FULL_DIMENSION = 768
MIN_ROWS_PER_DIMENSION = 2  # with fewer, new rows lie mostly outside the span of the training rows
MAX_AXES, SPREAD_SHARE = 448, 0.25
MAX_ROWS, POWER_ITERATIONS = 12_000, 2
MAX_CONTRASTS = 8


@dataclass(frozen=True)
class Subspace:
    """The steps into it and out of it. The rest of the row is kept."""

    enter: EnterSubspace
    leave: LeaveSubspace

    @classmethod
    def of(cls, data: Dataset, attributes: Sequence[Dataset], rng: np.random.Generator) -> "Subspace | None":
        """It spans the differences between class means, the task, the leading principal axes, and the
        directions in which the classes' spreads differ most. None if Shield can use the whole space.
        """
        dimension = data.X.shape[1]
        size = min(MAX_AXES, len(data) // 3)
        small = dimension <= min(MAX_FULL_DIMENSION, len(data) / MIN_ROWS_PER_DIMENSION)
        if small or size < 2 or dimension <= size:
            return None
        mean = data.X.mean(0, dtype=np.float64).astype(np.float32)
        varying = np.ptp(data.X, axis=0) > 0
        task = task_directions(data, varying, 0.5, rng)
        parts = [_mean_differences(attribute, mean) for attribute in attributes]
        basis = _orthonormal(np.concatenate([*parts, task], axis=1))
        n_spread = int(SPREAD_SHARE * size / len(attributes))
        n_principal = max(1, size - basis.shape[1] - n_spread * len(attributes))
        sample = data.sample(MAX_ROWS, rng).X
        basis = _extended(basis, sample, mean, np.ones((len(sample), 1)), n_principal, rng)
        for attribute in attributes:
            rows = attribute.sample(MAX_ROWS, rng)
            basis = _extended(basis, rows.X, mean, class_contrasts(rows), n_spread, rng)
        basis *= varying[:, None]
        return cls(EnterSubspace(basis, -mean @ basis), LeaveSubspace(basis.T))


def _mean_differences(attribute: Dataset, mean: np.ndarray) -> np.ndarray:
    contrasts = class_contrasts(attribute).astype(np.float32)
    return np.asarray(attribute.X.T @ contrasts - np.outer(mean, contrasts.sum(0)))


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    unit = columns / np.linalg.norm(columns, axis=0).clip(1e-30)
    return new_directions(unit[:, :0], unit).astype(np.float32)


def _extended(
    basis: np.ndarray,
    X: np.ndarray,
    mean: np.ndarray,
    row_weights: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Add the leading eigenvectors of Xᵀ diag(w) X, for centred X, outside the basis, by power iteration.

    Each column of `row_weights` is one w, and gets an equal share of the `count`.
    """
    columns = row_weights[:, rng.permutation(row_weights.shape[1])[:MAX_CONTRASTS]].astype(np.float32)
    weights = columns[:, np.arange(count) % columns.shape[1]]
    directions = rng.standard_normal((X.shape[1], count), np.float32)
    for _ in range(POWER_ITERATIONS + 1):
        directions -= basis @ (basis.T @ directions)
        scores = weights * (X @ directions - mean @ directions)
        directions = np.linalg.qr(X.T @ scores - np.outer(mean, scores.sum(0)))[0]
    # Rounding fills directions in which the rows do not vary. They are dropped here or by the task basis.
    return np.c_[basis, new_directions(basis, directions)] if count else basis
