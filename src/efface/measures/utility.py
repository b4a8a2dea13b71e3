"""What erasure kept: the task, each row's neighbours, and its place."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from efface.dataset import Dataset
from efface.eraser.threads import one_core
from efface.methods.moments import Scatter, new_directions

NEIGHBOURS = 10
MAX_HEAD_ROWS = 10_000
PRIOR_VARIANCE = 4.0  # of a task head's logit, so that its penalty suits any width


@dataclass(frozen=True)
class Standardiser:
    """Gives every coordinate that varies at all unit variance, however little it varied."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> "Standardiser":
        deviation = X.std(0, dtype=np.float64)
        return cls(X.mean(0, dtype=np.float64), np.where(np.ptp(X, axis=0) > 0, deviation, np.inf))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return np.asarray((X - self.mean) / self.deviation, np.float32)


def whitener(X: np.ndarray) -> np.ndarray:
    """The matrix that gives standardised rows unit variance in every direction but those of mere rounding."""
    spectrum, axes = np.linalg.eigh(Scatter.of(X.astype(np.float64)).covariance)
    return np.asarray(axes / np.sqrt(spectrum.clip(0) + 1e-9), np.float32)


def fit_logistic(
    X: np.ndarray, classes: np.ndarray, weights: np.ndarray | None, C: float, intercept: bool = True
) -> LogisticRegression:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = LogisticRegression(C=C, max_iter=200, tol=3e-4, fit_intercept=intercept)
        return model.fit(X, classes, sample_weight=weights)


class TaskHead:
    """A linear model of the task on standardised rows: logistic, or ridge for a quantity."""

    def __init__(self, data: Dataset, weights: np.ndarray | None = None) -> None:
        assert data.task is not None
        known = data.task.known
        self.standardise = Standardiser.of(data.X[known])
        X, y = self.standardise(data.X[known]), data.task.values[known]
        weights = None if weights is None else weights[known]
        if data.task.is_quantity:
            self.model = Ridge(alpha=X.shape[1]).fit(X, y, sample_weight=weights)
        else:
            self.model = fit_logistic(X, y, weights, PRIOR_VARIANCE / X.shape[1])

    @property
    def directions(self) -> np.ndarray:
        """The directions of the input that it reads, as columns."""
        return np.asarray((np.atleast_2d(self.model.coef_) / self.standardise.deviation).T)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(self.model.predict(self.standardise(X)))

    def score(self, data: Dataset) -> float:
        return task_score(data, self.predict(data.X))


def task_directions(data: Dataset, live: np.ndarray, balance: float, rng: np.random.Generator) -> np.ndarray:
    """Orthonormal columns for what a task head reads from the `live` coordinates; none without a task.

    The head is trained with the balancing weights raised to the power `balance`.
    """
    if data.task is None or not has_task(data):
        return np.zeros((len(live), 0))
    sample = data[data.task.known].sample(MAX_HEAD_ROWS, rng)
    with one_core():
        head = TaskHead(sample.with_rows(sample.X * live), sample.weights**balance + 1e-3)
    return np.asarray(new_directions(np.zeros((len(live), 0)), head.directions) * live[:, None])


def has_task(data: Dataset) -> bool:
    """Whether there are task labels that vary."""
    return data.task is not None and len(np.unique(data.task.values[data.task.known])) > 1


def task_score(data: Dataset, predictions: np.ndarray) -> float:
    """Accuracy, or R² for a quantity, in percent."""
    assert data.task is not None
    truth, predictions = data.task.values[data.task.known], predictions[data.task.known]
    if data.task.is_quantity:
        return 100 * float(1 - np.mean((predictions - truth) ** 2) / (truth.var() or 1))
    return 100 * float(np.mean(predictions == truth))


def unit_rows(X: np.ndarray) -> np.ndarray:
    X = X.astype(np.promote_types(X.dtype, np.float32), copy=False)
    lengths = np.linalg.norm(X, axis=-1, keepdims=True)
    return np.asarray(X / np.where(lengths > 0, lengths, 1), np.float32)


def nearest(queries: np.ndarray, among: np.ndarray, count: int, skip: np.ndarray | None = None) -> np.ndarray:
    """For each query, the row numbers of its nearest rows by cosine, in no order, but for its `skip` row."""
    queries, among = unit_rows(queries), unit_rows(among)
    count = min(count, len(among) - (skip is not None))
    found = np.empty((len(queries), count), int)
    block = max(1, 2**22 // len(among))
    for start in range(0, len(queries), block):
        similarity = queries[start : start + block] @ among.T
        if skip is not None:
            similarity[np.arange(len(similarity)), skip[start : start + block]] = -np.inf
        found[start : start + block] = np.argpartition(similarity, -count, axis=1)[:, -count:]
    return found


class Neighbourhoods:
    """Each row's nearest rows before erasure, to compare any erased version with."""

    def __init__(self, X: np.ndarray) -> None:
        self._before = self._find(X)

    @staticmethod
    def _find(X: np.ndarray) -> np.ndarray:
        return nearest(X, X, NEIGHBOURS, skip=np.arange(len(X)))

    def kept(self, erased: np.ndarray) -> float:
        """The share of neighbours that are still neighbours, in percent."""
        return 100 * float((self._before[:, :, None] == self._find(erased)[:, None, :]).any(2).mean())


def movement(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """How far rows moved, in percent of a typical row's distance from the mean, and their cosine."""
    before, after = before.astype(np.float64), after.astype(np.float64)
    spread = np.sqrt(before.var(0).sum()) or 1.0
    median, high = 100 * np.quantile(np.linalg.norm(after - before, axis=1), [0.5, 0.95]) / spread
    cosine = np.vecdot(unit_rows(before), unit_rows(after)).mean()
    return {"median": float(median), "p95": float(high), "cosine": float(cosine)}
