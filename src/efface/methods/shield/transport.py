"""Routed transport: move each class's Gaussian onto the pooled one, with no label needed later."""

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.backend import Backend
from efface._numerics.moments import Scatter
from efface._numerics.normalizer import Normalizer
from efface._numerics.probe import Examples, Probe, Schedule
from efface._numerics.router import route
from efface._utils.linalg import matrix_power
from efface.eraser.steps import Layers, Mixture

ROUTER_HIDDEN = 128
MIN_SHRINKAGE = 0.2
REFINEMENTS = 3
ROWS_PER_AXIS = 4  # of a class, for its covariance along that many axes to be worth matching exactly
MAX_MATCHED_AXES = 320
SOFT_SHARE = 0.3  # of each row's label that is replaced by the router's probabilities
MIN_PROBABILITY = 1e-3  # below this, a row is left out of a class's sums
MIN_SEPARATION = 0.05  # a contrast of classes that the router tells apart less well is not shifted


def gaussian_transport(source: np.ndarray, target_root: np.ndarray) -> np.ndarray:
    """A = T^½ (T^½ S T^½)^−½ T^½: the map from the covariance S to T that moves rows least."""
    middle = matrix_power(target_root @ source @ target_root, -0.5, floor=1e-14)
    return np.asarray(target_root @ middle @ target_root)


def effective_class_sizes(data: Dataset) -> np.ndarray:
    """How many rows of equal weight each class is worth."""
    sums, squares = (np.bincount(data.target, data.weights**power, data.n_classes) for power in (1, 2))
    return np.asarray(sums**2 / np.maximum(squares, 1e-12))


def regularising_noise(normalizer: Normalizer) -> float:
    """Noise on a network's input keeps it from memorising rows. In few dimensions it would only blur them."""
    return min(1.0, normalizer.rank / 256)


def train_router(data: Dataset, normalizer: Normalizer, backend: Backend, rng: np.random.Generator) -> Layers:
    """A classifier of the attribute that takes the original rows and gives a logit for each class."""
    probe = Probe(data.X.shape[1], [ROUTER_HIDDEN], Examples.of(data, backend), rng)
    schedule = Schedule(int(np.clip(len(data) // 32, 200, 2000)), rate=2e-3, weight_decay=0.1, anneal=True)
    probe.train(backend.put(normalizer.transform(data.X)), schedule, regularising_noise(normalizer))
    first, *rest = probe.snapshot()
    *front, weight, bias = normalizer.fold_into((normalizer.project_to_support(first), *rest))
    if len(bias) == 1:  # one logit stands for two classes
        weight, bias = np.c_[0 * weight, weight], np.r_[0 * bias, bias]
    return (*front, weight, bias)


def transport_step(
    data: Dataset, normalizer: Normalizer, backend: Backend, rng: np.random.Generator
) -> Mixture:
    """The columns of `data` come in order of importance, since only the first ones are matched exactly."""
    router = train_router(data, normalizer, backend, rng)
    varying = np.flatnonzero(normalizer.varying)
    maps = _ClassMaps(data.with_rows(data.X[:, varying]), route(router, data.X))
    maps.match_covariances(len(varying))
    for _ in range(REFINEMENTS):
        maps.match_covariances(MAX_MATCHED_AXES, ROWS_PER_AXIS)
    arrays = []
    for move, shift in zip(maps.weights, maps.biases, strict=True):
        weight, bias = np.eye(data.X.shape[1], dtype=np.float32), np.zeros(data.X.shape[1], np.float32)
        weight[np.ix_(varying, varying)], bias[varying] = move, shift
        arrays += [weight, bias]
    return Mixture(router, tuple(arrays))


class _ClassMaps:
    """An affine map for each class, mixed by the router's probabilities.

    An unsure router blends the maps, so one closed-form solution leaves the classes unequal. Each call
    therefore measures the mixed output by true class, and corrects the maps for the difference that is left.
    """

    def __init__(self, data: Dataset, probabilities: np.ndarray) -> None:
        self._data, self._probabilities = data, probabilities
        self._sizes = effective_class_sizes(data)
        self._present = np.flatnonzero(self._sizes).tolist()
        self._labels = np.eye(data.n_classes, dtype=np.float32)[data.target] * data.weights[:, None]
        self._mean = np.average(data.X, axis=0, weights=data.weights)
        self.weights = np.tile(np.eye(data.X.shape[1], dtype=np.float32), (data.n_classes, 1, 1))
        self.biases = np.zeros((data.n_classes, data.X.shape[1]), np.float32)
        self._output = data.X.copy()
        self._match_means()

    def match_covariances(self, max_axes: int, rows_per_axis: float = 0.0) -> None:
        """Along the first axes: at most `max_axes`, and no more than a class has `rows_per_axis` rows for."""
        axes = np.full(len(self._sizes), min(max_axes, self._output.shape[1]))
        if rows_per_axis:
            axes = np.minimum(axes, self._sizes // rows_per_axis).astype(int)
        width = int(axes.max())
        if not width:
            return
        covariances = {number: self._covariance(number, width) for number in self._present}
        pooled = np.mean(list(covariances.values()), axis=0)
        roots = {count: matrix_power(pooled[:count, :count], 0.5) for count in set(axes) if count}
        for number, covariance in covariances.items():
            if not (count := axes[number]):
                continue
            # The fewer its rows, the more a class's covariance is drawn towards the pooled one.
            shrinkage = max(MIN_SHRINKAGE, count / (count + self._sizes[number]))
            source = ((1 - shrinkage) * covariance + shrinkage * pooled)[:count, :count]
            self._apply(number, gaussian_transport(source, roots[count]) - np.eye(count))
        self._match_means()

    def _covariance(self, number: int, width: int) -> np.ndarray:
        soft = self._probabilities[:, number] * self._data.weights
        weights = (1 - SOFT_SHARE) * self._labels[:, number] + SOFT_SHARE * soft
        rows = weights > 10 * MIN_PROBABILITY * self._data.weights
        return Scatter.of(self._output[rows, :width], weights[rows]).covariance

    def _apply(self, number: int, change: np.ndarray) -> None:
        """Follow one class's map with the identity plus `change` on the first axes, about the common mean."""
        count, change = len(change), change.astype(np.float32)
        weight = self.weights[number, :, :count] @ change
        bias = (self.biases[number, :count] - self._mean[:count]).astype(np.float32) @ change
        self.weights[number, :, :count] += weight
        self.biases[number, :count] += bias
        rows = np.flatnonzero(self._probabilities[:, number] > MIN_PROBABILITY)
        self._output[rows, :count] += self._probabilities[rows, number, None] * (
            self._data.X[rows] @ weight + bias
        )

    def _match_means(self) -> None:
        """Solve for the shifts that, once mixed, give every class the same mean."""
        averaging = (self._labels / self._labels.sum(0).clip(1e-12)).T[self._present].astype(np.float32)
        confusion = (averaging @ self._probabilities).astype(np.float64)
        unmix = np.linalg.pinv(confusion, rcond=MIN_SEPARATION)
        shifts = (unmix @ (self._mean - averaging @ self._output)).astype(np.float32)
        self.biases += shifts
        self._output += self._probabilities @ shifts
