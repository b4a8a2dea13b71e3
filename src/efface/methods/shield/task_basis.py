"""The space in which Shield works: the task's scores, then the principal axes of the rest."""

from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.linear_models import task_directions
from efface._numerics.moments import Scatter
from efface._numerics.normalizer import NEGLIGIBLE, Normalizer
from efface._utils.linalg import matrix_power
from efface.eraser.steps import Affine

TASK_STRETCH = 6.0  # a task score is this many times as wide as an axis, so moves along it cost more
VARIANCE_RANGE = (0.1, 300.0)  # times the median; axes outside it are rescaled, or probes would miss them
HEAD_BALANCE = 0.5  # a head that leans less on the attribute, at little cost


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
