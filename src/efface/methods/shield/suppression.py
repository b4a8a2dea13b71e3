"""Suppression: the rows that give the attribute away most are replaced by their mean.

Where a minority of the rows causes most of the leakage, that keeps more than noise on every row does.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg

from efface._data.dataset import Dataset
from efface._numerics.backend import Backend
from efface._numerics.linear_models import MAX_HEAD_ROWS, TaskHead, has_task
from efface._numerics.normalizer import Normalizer
from efface._utils.threads import single_threaded
from efface.eraser.ops import NUMPY
from efface.eraser.steps import Layers, Step, Suppress, activations
from efface.methods.codebook.cells import MIN_CELL
from efface.methods.shield.transport import train_router


class Suppressor:
    """Built once on some rows. A call then gives the step that suppresses any share of rows like them.

    There is one replacement for each predicted task label, so the task survives. Scores are centred within
    that label, so each replacement stands for rows from both ends of the attribute.
    """

    def __init__(
        self, data: Dataset, attributes: Sequence[Dataset], backend: Backend, rng: np.random.Generator
    ) -> None:
        self._X, normalizer = data.X, Normalizer.of(data.X)
        routers = [train_router(each, normalizer, backend, rng) for each in attributes]
        self._layers = _side_by_side([_standardised(router, data.X) for router in routers])
        self._head = _task_head(data, rng)
        self._labels = (data.X @ self._head[0] + self._head[1]).argmax(1)
        scores = _scores(self._layers, data.X)
        self._centres = self._means(scores, np.ones(len(data), bool))
        self._distances = np.square(scores - self._centres[self._labels]).sum(1)

    def __call__(self, share: float) -> Step:
        threshold = np.quantile(self._distances, 1 - share)
        codebook = self._means(self._X, self._distances >= threshold)
        step = Suppress(self._layers, *self._head, self._centres, np.full((1, 1), threshold), codebook)
        return step.converted(np.float32)

    def _means(self, values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Of the chosen rows of each predicted label. A label that has too few gets the mean of more rows."""
        means = []
        for label in range(len(self._head[1])):
            own = self._labels == label
            options = (own & chosen, own, np.ones(len(own), bool))
            rows = next((rows for rows in options if rows.sum() >= MIN_CELL), options[-1])
            means.append(values[rows].mean(0, dtype=np.float64))
        return np.array(means)


def _scores(layers: Layers, X: np.ndarray) -> np.ndarray:
    return np.asarray(activations(layers, X, NUMPY.relu)[-1])


def _standardised(router: Layers, X: np.ndarray) -> Layers:
    """Logits that sum to zero and have a total variance of one, so that every attribute counts alike."""
    *hidden, weight, bias = router
    weight, bias = weight - weight.mean(1, keepdims=True), bias - bias.mean()
    spread = np.sqrt(_scores((*hidden, weight, bias), X).var(0).sum()) or 1
    return (*hidden, weight / spread, bias / spread)


def _side_by_side(networks: Sequence[Layers]) -> Layers:
    """Networks of one hidden layer, as one that gives all their outputs."""
    first_weights, first_biases, weights, biases = zip(*networks, strict=True)
    return (
        np.hstack(first_weights),
        np.hstack(first_biases),
        scipy.linalg.block_diag(*weights),
        np.hstack(biases),
    )


def _task_head(data: Dataset, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A weight and bias that score each task label, or each quartile of a continuous task."""
    binned = replace(data, task=data.task.as_classes()) if data.task else data
    if binned.task is None or not has_task(binned):
        return np.zeros((data.X.shape[1], 1)), np.zeros(1)
    with single_threaded():
        head = TaskHead(binned[binned.task.known].sample(MAX_HEAD_ROWS, rng))
    weight = head.directions
    bias = head.model.intercept_ - head.standardise.mean @ weight
    if len(bias) == 1:  # one logit stands for two classes
        return np.c_[0 * weight, weight], np.r_[0, bias]
    return weight, bias
