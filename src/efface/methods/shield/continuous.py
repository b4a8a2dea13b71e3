"""Shield's continuous erasers: a transport between the classes, and then rounds of IGBP."""

import itertools
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._numerics.classifiers import route
from efface._numerics.moments import Moments, Normalizer, Scatter
from efface._numerics.networks import Backend, Examples, Probe, Schedule
from efface._utils.linalg import matrix_power
from efface.auditing.adversaries.models import rbf
from efface.auditing.adversaries.targets import RANK, TrainingSet, training_targets
from efface.eraser.steps import Layers, Mixture, Step, run_steps
from efface.methods.fitting import to_erase
from efface.methods.leace import leace_step
from efface.methods.rounds import RoundConfig, train_rounds
from efface.methods.shield.single_pass import train_residual_networks
from efface.methods.shield.space import Subspace, TaskBasis

ROUND_CONFIG = RoundConfig(
    hidden=(128,), schedule=Schedule(60, rate=4e-3, weight_decay=0.3, anneal=True), restart_every=40
)

# Smoothing a continuous attribute
MAX_KERNEL_ROWS = 6_000
OWN_SHARE = 0.15  # of a row's own rank, so that probes can still learn what the kernel misses

# The transport
MAX_TRANSPORT_WEIGHTS = 2**24
ROUTER_HIDDEN = 128
MIN_SHRINKAGE = 0.2
REFINEMENTS = 3
ROWS_PER_AXIS = 4  # of a class, for its covariance along that many axes to be worth matching exactly
MAX_MATCHED_AXES = 320
SOFT_SHARE = 0.3  # of each row's label that is replaced by the router's probabilities
MIN_PROBABILITY = 1e-3  # below this, a row is left out of a class's sums
MIN_SEPARATION = 0.05  # a contrast of classes that the router tells apart less well is not shifted


class ContinuousBuilder:
    """Fitted on some rows. Its erasers share their first steps, and each step is computed once."""

    def __init__(
        self,
        data: Dataset,
        stages: Sequence[str],
        combine: bool,
        single_pass: bool,
        backend: Backend,
        rng: np.random.Generator,
    ) -> None:
        self._stages, self._combine, self._single_pass = stages, combine, single_pass
        self._backend, self._rng = backend, rng
        data = data.as_float32()
        self._subspace = Subspace.of(data, self._attributes(data), rng)
        if self._subspace is not None:
            data = data.with_rows(run_steps([self._subspace.enter], data.X))
        self._data = data
        self._levels: dict[int, list[Step]] = {}

    def linear(self) -> list[Step]:
        """LEACE."""
        return self._in_whole_rows([leace_step(*map(Moments.of, self._attributes(self._data)))])

    def steps(self, level: int, restored: float = 0.0) -> list[Step]:
        """The transport, and `level` rounds of IGBP or phases of the single-pass network.

        The task's scores are then taken the share `restored` of the way back to their first values.
        """
        if level not in self._levels:
            self._levels[level] = self._in_turn(level)
        return self._in_whole_rows([*self._start[0], *self._levels[level], self._basis.exit(restored)])

    def _in_whole_rows(self, steps: list[Step]) -> list[Step]:
        return steps if self._subspace is None else [self._subspace.enter, *steps, self._subspace.leave]

    def _attributes(self, data: Dataset) -> list[Dataset]:
        """Each attribute, on the rows that have its label."""
        return [each.labelled_rows() for each in to_erase(data, self._combine).values()]

    @cached_property
    def _basis(self) -> TaskBasis:
        return TaskBasis.of(self._data, self._rng, "task" in self._stages)

    @cached_property
    def _probe_labels(self) -> list[Labels]:
        """What networks learn of each attribute: its classes, or its smoothed ranks."""
        return [
            each.attribute
            if each.n_classes
            else smoothed_ranks(each.with_rows(self._basis.levelled(each.X)), self._rng)
            for each in self._attributes(self._data)
        ]

    @cached_property
    def _start(self) -> tuple[list[Step], Dataset]:
        """The steps into the task basis and through each attribute's transport, and the rows that they give."""
        steps: list[Step] = [self._basis.entry()]
        data = self._data.with_rows(run_steps(steps, self._data.X))
        for number in range(len(self._probe_labels) if "transport" in self._stages else 0):
            for make in (self._linear_part, self._transport):
                attribute = self._attributes(data)[number]
                if self._varies(attribute) and (step := make(attribute)) is not None:
                    steps.append(step)
                    data = data.with_rows(run_steps([step], data.X))
        return steps, data

    def _linear_part(self, data: Dataset) -> Step | None:
        """A continuous attribute loses its linear part before its quartiles are transported."""
        if data.n_classes:
            return None
        return self._leace(data, data.with_attribute(Labels(rankdata(data.target))))

    def _transport(self, data: Dataset) -> Step | None:
        """LEACE stands in where a map for each class would be too large."""
        if not data.n_classes:
            data = data.with_attribute(Labels(data.target).as_classes().compacted())
        if data.n_classes * data.X.shape[1] ** 2 > MAX_TRANSPORT_WEIGHTS:
            return self._leace(data)
        if data.n_classes < 2:
            return None
        return transport_step(data, self._normalizer(data), self._backend, self._rng)

    def _leace(self, *attributes: Dataset) -> Step:
        varying = self._normalizer(attributes[0]).varying
        moments = [Moments.of(each.with_rows(each.X * varying)) for each in attributes]
        return leace_step(*moments).converted(np.float32)

    def _moving(self, data: Dataset) -> np.ndarray:
        return data.X[:, : data.X.shape[1] - self._basis.n_scores]

    def _varies(self, data: Dataset) -> bool:
        return bool(np.ptp(self._moving(data), axis=0).any())

    def _normalizer(self, data: Dataset) -> Normalizer:
        return Normalizer.of(self._moving(data)).with_passthrough(self._basis.n_scores)

    @cached_property
    def _first_attribute(self) -> Iterator[list[Step]]:
        return itertools.tee(self._grow(self._start[1], 0), 1)[0]

    def _in_turn(self, level: int) -> list[Step]:
        """Each attribute is erased to this level from the rows that the last one left."""
        steps: list[Step] = []
        for number in range(len(self._probe_labels)):
            data = self._start[1]
            # The first one's rounds do not depend on the level, so a copy of their iterator replays them.
            levels = (
                self._grow(data.with_rows(run_steps(steps, data.X)), number)
                if number
                else copy(self._first_attribute)
            )
            steps += [[], *itertools.islice(levels, level)][-1]
        return steps

    def _grow(self, data: Dataset, number: int) -> Iterator[list[Step]]:
        """The steps of levels 1, 2 and so on, for one attribute."""
        data = self._attributes(data)[number].with_attribute(self._probe_labels[number])
        if not self._varies(data):
            return
        normalizer, config = self._normalizer(data), ROUND_CONFIG
        if self._single_pass:
            for network in train_residual_networks(data, normalizer, self._backend, self._rng):
                yield [network]
            return
        if not data.n_classes:  # a regression overfits sooner
            config = replace(config, input_noise=0.7 * regularising_noise(normalizer))
        steps: list[Step] = []
        for latest in train_rounds(data, normalizer, config, self._backend, self._rng):
            steps = [*steps, latest.step]
            yield steps


def smoothed_ranks(data: Dataset, rng: np.random.Generator) -> Labels:
    """The attribute's ranks, drawn most of the way towards their prediction by kernel ridge regression.

    Where the rows explain little of the attribute, a probe would spend its few batches on the noise in the labels.
    """
    rows = data.sample_rows(MAX_KERNEL_ROWS, rng)
    predicted = rbf(TrainingSet.of(data.X, rows, data.labels_only()[rows]), data.X, rng)[:, RANK]
    ranks = training_targets(data)[:, RANK]
    return Labels((1 - OWN_SHARE) * predicted.astype(np.float64) + OWN_SHARE * ranks)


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
    """Move each class's Gaussian onto the pooled one. A router stands in for the labels later.

    The columns of `data` come in order of importance, since only the first ones are matched exactly.
    """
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
