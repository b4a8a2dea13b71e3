"""Small classifiers: logistic regression, the linear head of the task, and the routers that routed steps take."""

from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from efface._data.dataset import Dataset
from efface._numerics.moments import Standardiser
from efface._numerics.networks import Schedule, TrainableNetwork
from efface._utils.linalg import new_directions
from efface._utils.threads import ignoring_warnings, parallel_map, single_threaded
from efface.eraser.ops import NUMPY
from efface.eraser.steps import Layers, activations

MAX_HEAD_ROWS = 10_000
HEAD_PRIOR_VARIANCE = 4.0  # of a task head's logit, so that its penalty suits any dimension
ROUTER_PRIOR_VARIANCES = (30.0, 2.0)  # of a logit, so that the penalty suits any dimension
ROUTER_HIDDEN, ROUTER_SCHEDULE = 64, Schedule(steps=400, rate=5e-3, batch_size=128, anneal=True)
NETWORK_ADVANTAGE = 0.9  # a network is used if its held-out loss is below this share of the linear model's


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
            self.model = fit_logistic(X, y, weights, HEAD_PRIOR_VARIANCE / X.shape[1])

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


def fit_router(
    X: np.ndarray, classes: np.ndarray, prior_variance: float = ROUTER_PRIOR_VARIANCES[0]
) -> Layers:
    """A linear router: layers whose softmax gives each class's probability. Classes are numbered without gaps."""
    rows, centre, scale = _standardised(X)
    model = fit_logistic(rows, classes, None, prior_variance / X.shape[1])
    weight, bias = model.coef_.T, model.intercept_
    if weight.shape[1] == 1:
        weight, bias = np.c_[-weight, weight] / 2, np.r_[-bias, bias] / 2
    return _for_original_rows((weight, bias), centre, scale)


def route(router: Layers, X: np.ndarray) -> np.ndarray:
    """Return each row's probability of each class."""
    return np.asarray(NUMPY.softmax(activations(router, X, NUMPY.relu)[-1]))


def cross_fit_router(
    X: np.ndarray, classes: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> tuple[Layers, np.ndarray]:
    """Train a router without each fold. Return their average, and each row's out-of-fold probabilities.

    The first fold chooses the penalty of a linear router, or a network if that clearly does better.
    A class of -1 is unknown.
    """
    n_classes = classes.max() + 1

    def training_rows(fold: int) -> tuple[np.ndarray, np.ndarray]:
        """With one neutral row for each class, in case the fold holds all of its real ones."""
        mask = (folds != fold) & (classes >= 0)
        return np.r_[X[mask], [X.mean(0)] * n_classes], np.r_[classes[mask], np.arange(n_classes)]

    def loss(router: Layers, fold: int) -> float:
        mask = (folds == fold) & (classes >= 0)
        right = route(router, X[mask])[np.arange(mask.sum()), classes[mask]]
        return float(-np.log(right + 1e-6).sum())

    first, *others = np.unique(folds)
    fitters = [partial(fit_router, prior_variance=each) for each in ROUTER_PRIOR_VARIANCES]
    fitters.append(partial(_fit_network, seed=int(rng.integers(2**31))))
    trials = list(parallel_map(lambda fit: fit(*training_rows(first)), fitters))
    losses = [loss(router, first) for router in trials]
    losses[-1] /= NETWORK_ADVANTAGE
    best = int(np.argmin(losses))
    routers = [trials[best], *parallel_map(lambda fold: fitters[best](*training_rows(fold)), others)]
    probabilities = np.empty((len(X), n_classes), np.float32)
    for fold, router in zip([first, *others], routers, strict=True):
        probabilities[folds == fold] = route(router, X[folds == fold])
    return _average(routers), probabilities


def _fit_network(X: np.ndarray, classes: np.ndarray, seed: int) -> Layers:
    rng, (rows, centre, scale) = np.random.default_rng(seed), _standardised(X)
    targets = np.eye(classes.max() + 1, dtype=np.float32)
    network = TrainableNetwork([X.shape[1], ROUTER_HIDDEN, len(targets)], rng)
    batches = rng.integers(len(X), size=(ROUTER_SCHEDULE.steps, ROUTER_SCHEDULE.batch_size))
    for step, batch in enumerate(batches):
        outputs = network.forward(rows[batch])
        network.backward(outputs, (NUMPY.softmax(outputs[-1]) - targets[classes[batch]]) / len(batch))
        network.update(ROUTER_SCHEDULE.rate_at(step), ROUTER_SCHEDULE.weight_decay)
    return _for_original_rows(network.snapshot(), centre, scale)


def _average(routers: list[Layers]) -> Layers:
    """One router whose logits are the mean of theirs. Hidden layers go side by side."""
    *hidden, weights, biases = zip(*routers, strict=True)
    if not hidden:
        return np.mean(weights, axis=0), np.mean(biases, axis=0)
    return *map(np.hstack, hidden), np.vstack(weights) / len(routers), np.mean(biases, axis=0)


def _standardised(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    centre = X.mean(0, dtype=np.float64).astype(np.float32)
    scale = float((X - centre).std()) or 1.0
    return (X - centre) / scale, centre, scale


def _for_original_rows(layers: Layers, centre: np.ndarray, scale: float) -> Layers:
    weight, bias, *rest = layers
    return tuple(
        array.astype(np.float32) for array in (weight / scale, bias - centre @ weight / scale, *rest)
    )
