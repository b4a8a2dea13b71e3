"""Logistic regression, and the linear head that predicts the task."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from efface._data.dataset import Dataset
from efface._numerics.scaling import Standardiser
from efface._utils.linalg import new_directions
from efface._utils.threads import ignoring_warnings, single_threaded

MAX_HEAD_ROWS = 10_000
PRIOR_VARIANCE = 4.0  # of a task head's logit, so that its penalty suits any dimension


def fit_logistic(
    X: np.ndarray, classes: np.ndarray, weights: np.ndarray | None, C: float
) -> LogisticRegression:
    model = LogisticRegression(max_iter=200, tol=3e-4)
    # scikit-learn 1.10 replaced C by its inverse.
    model.set_params(**({"alpha": 1 / C} if "alpha" in model.get_params() else {"C": C}))
    with ignoring_warnings(ConvergenceWarning):
        return model.fit(X, classes, sample_weight=weights)


class TaskHead:
    """A linear model of the task on standardised rows: logistic, or ridge for a continuous task."""

    def __init__(self, data: Dataset, weights: np.ndarray | None = None) -> None:
        assert data.task is not None
        known = data.task.known
        self.standardise = Standardiser.of(data.X[known])
        X, y = self.standardise(data.X[known]), data.task.values[known]
        weights = None if weights is None else weights[known]
        if data.task.is_continuous:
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


def task_directions(
    data: Dataset, varying: np.ndarray, balance: float, rng: np.random.Generator
) -> np.ndarray:
    """Orthonormal columns for what a task head reads from the `varying` coordinates; none without a task.

    The head is trained with the balancing weights raised to the power `balance`.
    """
    if data.task is None or not has_task(data):
        return np.zeros((len(varying), 0))
    sample = data[data.task.known].sample(MAX_HEAD_ROWS, rng)
    with single_threaded():
        head = TaskHead(sample.with_rows(sample.X * varying), sample.weights**balance + 1e-3)
    return np.asarray(new_directions(np.zeros((len(varying), 0)), head.directions) * varying[:, None])


def has_task(data: Dataset) -> bool:
    """Whether there are task labels that vary."""
    return data.task is not None and len(np.unique(data.task.values[data.task.known])) > 1


def task_score(data: Dataset, predictions: np.ndarray) -> float:
    """Accuracy, or R² for a continuous task, in percent."""
    assert data.task is not None
    truth, predictions = data.task.values[data.task.known], predictions[data.task.known]
    if data.task.is_continuous:
        return 100 * float(1 - np.mean((predictions - truth) ** 2) / (truth.var() or 1))
    return 100 * float(np.mean(predictions == truth))
