"""What a codebook reads from a row: its principal coordinates, its predicted task, and each class's probability."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from efface._data.dataset import Dataset, labelled_mask
from efface._numerics.linear_models import TaskHead, has_task
from efface._numerics.router import cross_fit_router
from efface._utils.linalg import principal_axes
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
    classes : list of slice
        Each attribute's columns.
    projection : array of shape (n_features, n_axes)
        From features to what the cells should keep: the vector less what its predicted class explains.
    """

    steps: list[Step]
    values: np.ndarray
    task: slice
    classes: list[slice]
    projection: np.ndarray


def fit_features(attributes: Sequence[Dataset], rng: np.random.Generator) -> Features:
    """`attributes` are the same rows, each with one attribute cut into classes. Some may have no label."""
    data = attributes[0]
    rows = np.flatnonzero(has_label(attributes))
    rows = rows[data.labels_only()[rows].sample_rows(MAX_FIT_ROWS, rng)]
    sample, centre = data[rows], data.X[rows].mean(0, dtype=np.float64)
    centred = (sample.X - centre).astype(np.float32)
    classes = np.hstack([_one_hot(each.attribute.values[rows]) for each in attributes])
    residuals = _unexplained(centred, classes)
    if not (scale := float(np.sqrt(residuals.var(0).sum()))):
        raise InputError(
            "The vectors do not vary within any class, so there is nothing for a codebook to keep."
        )
    axes = principal_axes(residuals, count=N_AXES)[1] / scale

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

    edges = itertools.accumulate((each.shape[1] for each in out_of_fold), initial=len(offset))
    columns = [slice(*pair) for pair in itertools.pairwise(edges)][-len(attributes) :]
    points = _unexplained(centred @ axes, values[rows, columns[0].start :])
    projection = np.linalg.lstsq(values[rows].astype(np.float64), points, rcond=1e-4)[0]
    task = slice(axes.shape[1], columns[0].start)
    return Features(steps, values, task, columns, projection.astype(np.float32))


def _unexplained(centred: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The residuals of a linear regression."""
    inputs = inputs - inputs.mean(0)
    return np.asarray(centred - inputs @ (np.linalg.pinv(inputs, rtol=1e-4) @ centred))


def has_label(attributes: Sequence[Dataset]) -> np.ndarray:
    return np.asarray(np.any([labelled_mask(each) for each in attributes], axis=0))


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
