"""What a codebook reads from a row: its principal coordinates, and the probability of each task label and class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from sklearn.utils.extmath import randomized_svd

from efface._data.dataset import Dataset, labelled_mask
from efface._numerics.linear_models import has_task
from efface._numerics.router import cross_fit_router
from efface.eraser.eraser import run_steps
from efface.eraser.steps import RoutedAffine
from efface.errors import InputError

N_AXES = 64
MAX_FIT_ROWS = 20_000  # for the axes and the routers
MAX_ROUTES = 64
ROUTER_FOLDS = 4
TASK_WEIGHT = 0.5  # the task's variance in the targets, where the vectors' is 1


@dataclass(frozen=True)
class Features:
    """The steps that compute features, and the features of the fitted rows.

    Parameters
    ----------
    steps : list of RoutedAffine
        They map a vector to its coordinates, followed by each router's probabilities.
    values : array of shape (n_samples, n_features)
        No row's probabilities come from a router that was trained on it, so they are like a new row's.
    n_axes : int
        How many of the features are coordinates.
    projection : array of shape (n_features, n_targets)
        From features to what the cells should keep: the task, and the vector less its class's mean.
    """

    steps: list[RoutedAffine]
    values: np.ndarray
    n_axes: int
    projection: np.ndarray


def fit_features(attributes: Sequence[Dataset], is_train: np.ndarray, rng: np.random.Generator) -> Features:
    """Fit on the training rows. `attributes` are the same rows, each with one attribute cut into classes."""
    X = attributes[0].X
    sample = np.flatnonzero(is_train)[attributes[0][is_train].sample_rows(MAX_FIT_ROWS, rng)]
    classes = np.hstack([_one_hot(data.attribute.values[sample]) for data in attributes])
    centre = X[sample].mean(0, dtype=np.float64)
    centred = (X[sample] - centre).astype(np.float32)
    classes -= classes.mean(0)
    residuals = centred - classes @ (np.linalg.pinv(classes, rtol=1e-4) @ centred)
    if not (scale := float(np.sqrt(residuals.var(0).sum()))):
        raise InputError(
            "The vectors do not vary within any class, so there is nothing for a codebook to keep."
        )
    n_axes = min(N_AXES, *residuals.shape)
    axes = randomized_svd(residuals, n_axes, random_state=int(rng.integers(2**31)))[2].T / scale

    routers, out_of_fold = [], []
    for data in attributes:
        folds = data[sample].folds(ROUTER_FOLDS, rng)
        router, probabilities = cross_fit_router(X[sample], _routes(data[sample]), folds, rng)
        routers.append(router)
        out_of_fold.append(probabilities)
    steps = _steps(routers, axes, -centre @ axes)
    values = run_steps(steps, X)
    values[sample, n_axes:] = np.hstack(out_of_fold)

    targets = np.c_[residuals @ axes, _task_targets(attributes[0][sample])]
    projection = np.linalg.lstsq(values[sample].astype(np.float64), targets, rcond=1e-4)[0]
    return Features(steps, values, n_axes, projection.astype(np.float32))


def _routes(data: Dataset) -> np.ndarray:
    """Number the commonest pairs of a task label and a class. Other rows are routed by their class alone."""
    classes = data.attribute.values
    routes = classes
    if data.task is not None and has_task(data):
        pairs = (data.task.as_classes().values + 1) * data.n_classes + classes
        distinct, counts = np.unique(pairs, return_counts=True)
        common = distinct[np.argsort(-counts, kind="stable")[:MAX_ROUTES]]
        routes = np.where(np.isin(pairs, common), pairs, classes)
    known = labelled_mask(data)
    return np.where(known, np.searchsorted(np.unique(routes[known]), routes), -1)


def _steps(
    routers: Sequence[Sequence[np.ndarray]], axes: np.ndarray, offset: np.ndarray
) -> list[RoutedAffine]:
    """Each step appends one router's probabilities. The last also replaces the vector by its coordinates."""
    steps, n_appended = [], 0
    for index, (first_weight, *rest) in enumerate(routers):
        is_last = index == len(routers) - 1
        n_routes = len(rest[-1])
        vector_map = axes if is_last else np.eye(len(axes))
        weight = scipy.linalg.block_diag(vector_map, np.eye(n_appended, n_appended + n_routes))
        biases = np.eye(n_routes, weight.shape[1], weight.shape[1] - n_routes)
        if is_last:
            biases[:, : len(offset)] = offset
        layers = (np.pad(first_weight, ((0, n_appended), (0, 0))), *rest)
        steps.append(RoutedAffine(layers, weight.astype(np.float32), biases.astype(np.float32)))
        n_appended += n_routes
    return steps


def _task_targets(data: Dataset) -> np.ndarray:
    if data.task is None or not has_task(data):
        return np.zeros((len(data), 0))
    known = data.task.known
    columns = data.task.values[:, None] if data.task.is_continuous else _one_hot(data.task.values)
    centred = np.where(known[:, None], columns - columns[known].mean(0), 0)
    return np.asarray(centred * np.sqrt(TASK_WEIGHT / centred[known].var(0).sum()))


def _one_hot(classes: np.ndarray) -> np.ndarray:
    return np.asarray(classes[:, None] == np.unique(classes[classes >= 0]), np.float32)
