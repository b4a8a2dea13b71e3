"""What a codebook reads from a row: its principal coordinates, its predicted task, and each class's probability."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from sklearn.utils.extmath import randomized_svd

from efface._data.dataset import Dataset, labelled_mask
from efface._numerics.linear_models import TaskHead, has_task
from efface._numerics.router import cross_fit_router
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Affine, Layers, RoutedAffine, Step
from efface.errors import InputError

N_AXES = 128
MAX_FIT_ROWS = 20_000  # for the axes and the routers
ROUTER_FOLDS = 4


@dataclass(frozen=True)
class Features:
    """The steps that compute features, and the features of the fitted rows.

    Parameters
    ----------
    steps : list of Step
        They map a vector to its coordinates, its task columns, and each attribute's probabilities.
    values : array of shape (n_samples, n_features)
        No row's probabilities come from a router that was trained on it, so they are like a new row's.
    task : slice
        The task columns: each label's probability, or the prediction of a continuous task. There may be none.
    projection : array of shape (n_features, n_axes)
        From features to what the cells should keep: the vector less its class's mean.
    """

    steps: list[Step]
    values: np.ndarray
    task: slice
    projection: np.ndarray


def fit_features(attributes: Sequence[Dataset], rng: np.random.Generator) -> Features:
    """`attributes` are the same rows, each with one attribute cut into classes."""
    data = attributes[0]
    rows = data.sample_rows(MAX_FIT_ROWS, rng)
    sample, centre = data[rows], data.X[rows].mean(0, dtype=np.float64)
    centred = (sample.X - centre).astype(np.float32)
    classes = np.hstack([_one_hot(each.attribute.values[rows]) for each in attributes])
    classes -= classes.mean(0)
    residuals = centred - classes @ (np.linalg.pinv(classes, rtol=1e-4) @ centred)
    if not (scale := float(np.sqrt(residuals.var(0).sum()))):
        raise InputError(
            "The vectors do not vary within any class, so there is nothing for a codebook to keep."
        )
    seed = int(rng.integers(2**31))
    axes = randomized_svd(residuals, min(N_AXES, *residuals.shape), n_iter=2, random_state=seed)[2].T / scale

    linear, offset = axes, -centre @ axes
    routes = [np.where(labelled_mask(each), each.attribute.values, -1)[rows] for each in attributes]
    if sample.task is not None and has_task(sample):
        if sample.task.is_continuous:
            head = TaskHead(sample)
            linear = np.c_[axes, head.directions]
            offset = np.r_[offset, head.predict(centre[None]) - centre @ head.directions]
        else:
            routes.insert(0, sample.task.values)
    folds = sample.folds(ROUTER_FOLDS, rng)
    routers, out_of_fold = zip(
        *(cross_fit_router(sample.X, each, folds, rng) for each in routes), strict=True
    )
    steps = _steps(linear, offset, routers)
    values = run_steps(steps, data.X)
    values[rows, len(offset) :] = np.hstack(out_of_fold)

    n_task = out_of_fold[0].shape[1] if len(routes) > len(attributes) else len(offset) - axes.shape[1]
    projection = np.linalg.lstsq(values[rows].astype(np.float64), residuals @ axes, rcond=1e-4)[0]
    return Features(
        steps, values, slice(axes.shape[1], axes.shape[1] + n_task), projection.astype(np.float32)
    )


def _steps(linear: np.ndarray, offset: np.ndarray, routers: Sequence[Layers]) -> list[Step]:
    """One step applies `linear` and every router's first layer. Then each router's columns become probabilities."""
    weights, biases = [linear, *(each[0] for each in routers)], [offset, *(each[1] for each in routers)]
    steps: list[Step] = [Affine(np.hstack(weights), np.concatenate(biases))]
    before, width = len(offset), sum(map(len, biases))
    for _, first_bias, *rest in routers:
        size, n_routes = len(first_bias), len([first_bias, *rest][-1])
        after = width - before - size
        passed = scipy.linalg.block_diag(np.eye(before), np.zeros((size, n_routes)), np.eye(after))
        layers = (np.eye(width, size, -before), np.zeros(size), *rest)
        before, width = before + n_routes, before + n_routes + after
        steps.append(RoutedAffine(layers, passed, np.eye(n_routes, width, before - n_routes)))
    return [step.converted(np.float32) for step in steps]


def _one_hot(classes: np.ndarray) -> np.ndarray:
    return np.asarray(classes[:, None] == np.unique(classes[classes >= 0]), np.float32)
