"""The space in which Shield works: perhaps a subspace, and in it the task's scores and the principal axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.classifiers import task_directions
from efface._numerics.moments import NEGLIGIBLE, Normalizer, Scatter, class_contrasts
from efface._utils.linalg import matrix_power, new_directions
from efface.eraser.steps import Affine, EnterSubspace, LeaveSubspace

# The subspace
MAX_FULL_DIMENSION = 768
MIN_ROWS_PER_DIMENSION = 2  # with fewer, new rows lie mostly outside the span of the training rows
MAX_AXES, SPREAD_SHARE = 448, 0.25
MAX_ROWS, POWER_ITERATIONS = 12_000, 2
MAX_CONTRASTS = 8

# The task basis
TASK_STRETCH = 6.0  # a task score is this many times as wide as an axis, so moves along it cost more
VARIANCE_RANGE = (0.1, 300.0)  # times the median; axes outside it are rescaled, or probes would miss them
HEAD_BALANCE = 0.5  # a head that leans less on the attribute, at little cost


@dataclass(frozen=True)
class Subspace:
    """For a large dimension, or few rows: the steps into a subspace and out of it. The rest of a row is kept."""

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


@dataclass(frozen=True)
class TaskBasis:
    """Rows are `[task scores, axes, task scores again]`. The last part is carried along untouched."""

    mean: np.ndarray
    task_read: np.ndarray  # to scores of unit variance
    task_write: np.ndarray
    read: np.ndarray  # to the axes of what the scores leave, by falling variance
    write: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, data: Dataset, rng: np.random.Generator, protect_task: bool = True) -> "TaskBasis":
        varying = Normalizer.of(data.X).varying
        scatter = Scatter.of(data.X.astype(np.float64))
        covariance = scatter.covariance * np.outer(varying, varying)
        task_read = (
            task_directions(data, varying, HEAD_BALANCE, rng) if protect_task else np.zeros((len(varying), 0))
        )
        if task_read.size:
            task_read = task_read @ matrix_power(task_read.T @ covariance @ task_read, -0.5)
        task_write = task_read.T @ covariance
        rest = np.eye(len(varying)) - task_read @ task_write
        variances, axes = (part[..., ::-1] for part in np.linalg.eigh(rest.T @ covariance @ rest))
        real = variances > 1e-13 * np.trace(covariance)
        median = np.median(variances[real]) if real.any() else np.inf
        kept = real & (variances > NEGLIGIBLE * median)
        variances, axes = variances[kept], axes[:, kept] * varying[:, None]
        levelled = np.clip(variances, *(median * np.array(VARIANCE_RANGE)))
        gain = np.sqrt(levelled / variances)
        return cls(scatter.mean, task_read, task_write, rest @ axes * gain, (axes / gain).T, levelled)

    @property
    def n_scores(self) -> int:
        return int(self.task_read.shape[1])

    def levelled(self, X: np.ndarray) -> np.ndarray:
        """The rows along all the axes, with each task score as wide as an average axis."""
        scores = self.task_read * self._stretch / TASK_STRETCH
        return np.asarray((X - self.mean.astype(np.float32)) @ np.c_[scores, self.read].astype(np.float32))

    @property
    def _stretch(self) -> float:
        return TASK_STRETCH * float(np.sqrt(self.variances.mean())) if len(self.variances) else 1.0

    def entry(self) -> Affine:
        scores = self.task_read * self._stretch
        weight = np.c_[scores, self.read, scores].astype(np.float32)
        return Affine(weight, (-self.mean @ weight).astype(np.float32))

    def exit(self, restored: float) -> Affine:
        """Back to the input's space, with the task scores taken that share of the way back to their first value."""
        scores = self.task_write / self._stretch
        weight = np.r_[(1 - restored) * scores, self.write, restored * scores]
        return Affine(weight.astype(np.float32), self.mean.astype(np.float32))
