"""Classifiers in the form that routed steps take: layers whose softmax gives each class's probability."""

from functools import partial

import numpy as np

from efface._numerics.linear_models import fit_logistic
from efface._numerics.probe import Schedule, TrainableNetwork
from efface._utils.threads import parallel_map
from efface.eraser.ops import NUMPY
from efface.eraser.steps import Layers, activations

PRIOR_VARIANCES = (30.0, 2.0)  # of a logit, so that the penalty suits any dimension
HIDDEN, SCHEDULE = 64, Schedule(steps=400, rate=5e-3, batch_size=128, anneal=True)
NETWORK_ADVANTAGE = 0.9  # a network is used if its held-out loss is below this share of the linear model's


def fit_router(X: np.ndarray, classes: np.ndarray, prior_variance: float = PRIOR_VARIANCES[0]) -> Layers:
    """Fit a linear router. The classes are numbered from 0 without gaps."""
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
    fitters = [partial(fit_router, prior_variance=each) for each in PRIOR_VARIANCES]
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
    network = TrainableNetwork([X.shape[1], HIDDEN, len(targets)], rng)
    for step, batch in enumerate(rng.integers(len(X), size=(SCHEDULE.steps, SCHEDULE.batch_size))):
        outputs = network.forward(rows[batch])
        network.backward(outputs, (NUMPY.softmax(outputs[-1]) - targets[classes[batch]]) / len(batch))
        network.update(SCHEDULE.rate_at(step), SCHEDULE.weight_decay)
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
