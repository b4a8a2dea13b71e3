"""The erasers that Shield chooses among, and how each is built from some rows."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from efface._data.dataset import Dataset, labelled_mask
from efface._data.labels import Labels
from efface._numerics.backend import Backend
from efface._numerics.moments import Moments
from efface._numerics.normalizer import Normalizer
from efface._numerics.probe import Schedule
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Step
from efface.methods.base import attributes_of
from efface.methods.leace import leace_step
from efface.methods.rounds import RoundConfig, train_rounds
from efface.methods.shield.noise import Bottleneck, bottleneck_axes
from efface.methods.shield.single_pass import PENALTIES, train_residual_networks
from efface.methods.shield.smoothing import smoothed_ranks
from efface.methods.shield.subspace import MAX_FULL_DIMENSION, Sketch, Subspace
from efface.methods.shield.suppression import Suppressor
from efface.methods.shield.task_basis import TaskBasis
from efface.methods.shield.transport import regularising_noise, transport_step

ROUND_CONFIG = RoundConfig(
    hidden=(128,), schedule=Schedule(60, rate=4e-3, weight_decay=0.3, anneal=True), restart_every=5
)
MAX_TRANSPORT_WEIGHTS = 2**24
MIN_AXES = 8


@dataclass(frozen=True)
class ShieldConfig:
    """How to build erasers, apart from the rows."""

    stages: tuple[str, ...]
    single_pass: bool
    rounds: int
    combine: bool
    public_eraser: bool
    backend: Backend

    @property
    def max_level(self) -> int:
        if "rounds" not in self.stages:
            return 0
        return len(PENALTIES) if self.single_pass else self.rounds


@dataclass(frozen=True)
class Candidate:
    """One eraser, described apart from the rows that it is fitted on.

    `kind` is "untouched", "linear" (LEACE) or "staged". A staged eraser keeps a `share` of the principal
    axes, applies the transport, and then `level` rounds of IGBP or phases of the single-pass network.
    With a `signal_to_noise` ratio, it ends in a noisy bottleneck. It begins by replacing the share `suppressed`
    of the rows. The task's scores are taken the share `restored` of the way back to their first values,
    or further from them if it is negative.
    In a subspace, an eraser with all its axes, and neither noise nor suppression, passes the rest of each row
    through, unless it `drops_rest`.
    """

    kind: str = "staged"
    share: float = 1.0
    level: int = 0
    restored: float = 0.0
    signal_to_noise: float | None = None
    drops_rest: bool = False
    suppressed: float = 0.0

    @property
    def passes_rest(self) -> bool:
        return not (self.drops_rest or self.share < 1 or self.signal_to_noise is not None or self.suppressed)


UNTOUCHED, LINEAR = Candidate("untouched"), Candidate("linear")


class CandidateBuilder:
    """Fits candidates on one set of rows. They share their first steps, and each is computed once."""

    def __init__(self, data: Dataset, config: ShieldConfig, seed: int) -> None:
        self._config, self._seed = config, seed
        data = data.with_rows(data.X.astype(np.float32, copy=False))
        self._subspace = Subspace.of(data, _labelled_attributes(data, config.combine), self._rng(0))
        if self._subspace is not None:
            data = data.with_rows(run_steps([self._subspace.enter], data.X))
        self._data = data
        self._growths: dict[int, _Growth] = {}
        self._bottlenecks: dict[int, Bottleneck] = {}
        self._steps: dict[Candidate, list[Step]] = {UNTOUCHED: []}

    def _rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *keys])

    @cached_property
    def basis(self) -> TaskBasis:
        return TaskBasis.of(self._data, self._rng(1), "task" in self._config.stages)

    @cached_property
    def _probe_labels(self) -> list[Labels]:
        """What networks learn of each attribute: its classes, or its smoothed ranks."""
        rng, attributes = self._rng(5), _labelled_attributes(self._data, self._config.combine)
        return [
            each.attribute
            if each.n_classes
            else smoothed_ranks(each.with_rows(self.basis.levelled(each.X)), rng)
            for each in attributes
        ]

    @cached_property
    def _suppressor(self) -> Suppressor:
        attributes = _labelled_attributes(self._data, self._config.combine)
        pairs = zip(attributes, self._probe_labels, strict=True)
        relabelled = [replace(each, attribute=labels) for each, labels in pairs]
        return Suppressor(self._data, relabelled, self._config.backend, self._rng(6))

    def sketch(self) -> Sketch | None:
        """None if whole rows are small enough."""
        if self._subspace is None or len(self._subspace.enter.weight) <= MAX_FULL_DIMENSION:
            return None
        return Sketch(self._subspace, self._rng(4))

    def n_axes(self, share: float) -> int:
        return max(round(self.basis.n_axes * share), min(MIN_AXES, self.basis.n_axes))

    def steps(self, candidate: Candidate) -> list[Step]:
        if candidate not in self._steps:
            steps = self._inner_steps(candidate)
            if candidate.suppressed:
                steps = [self._suppressor.step(candidate.suppressed), *steps]
            if (subspace := self._subspace) is not None:
                steps = [
                    subspace.enter,
                    *steps,
                    subspace.leave if candidate.passes_rest else subspace.drop_rest,
                ]
            self._steps[candidate] = steps
        return self._steps[candidate]

    def _inner_steps(self, candidate: Candidate) -> list[Step]:
        if candidate == LINEAR:
            attributes = _labelled_attributes(self._data, self._config.combine)
            return [leace_step(*map(Moments.of, attributes))]
        axes = self.n_axes(candidate.share)
        if axes not in self._growths:
            self._growths[axes] = _Growth(
                self._data, self._probe_labels, self.basis, axes, self._config, self._rng(2, axes)
            )
        steps = self._growths[axes].steps(candidate.level)
        if candidate.signal_to_noise is None or not axes:
            return [*steps, self.basis.exit(axes, candidate.restored)]
        if candidate.level not in self._bottlenecks:
            self._bottlenecks[candidate.level] = self._bottleneck(steps)
        bottleneck = self._bottlenecks[candidate.level]
        return [*steps, *bottleneck.steps(candidate.signal_to_noise, candidate.restored)]

    def _bottleneck(self, steps: Sequence[Step]) -> Bottleneck:
        data = self._data
        n_axes = bottleneck_axes(_labelled_attributes(data, self._config.combine), self.basis.n_axes)
        moved = data.with_rows(run_steps(steps, data.X))
        return Bottleneck(moved, data.X, self.basis, n_axes, self._rng(3))


class _Growth:
    """The steps from the input into the task basis, at each level for one number of axes."""

    def __init__(
        self,
        data: Dataset,
        probe_labels: Sequence[Labels],
        basis: TaskBasis,
        axes: int,
        config: ShieldConfig,
        rng: np.random.Generator,
    ) -> None:
        self._probe_labels = probe_labels
        self._n_scores, self._config, self._rng = basis.n_scores, config, rng
        self._start: list[Step] = [basis.entry(axes)]
        self._data = data.with_rows(run_steps(self._start, data.X))
        self._n_attributes = len(attributes_of(data, config.combine))
        if "transport" in config.stages:
            for number in range(self._n_attributes):
                self._transport(number)
        self._levels: dict[int, list[Step]] = {0: []}
        self._pending = self._grow(self._data, 0)

    def steps(self, level: int) -> list[Step]:
        if self._n_attributes > 1 and level not in self._levels:
            self._levels[level] = self._in_turn(level)
        while level not in self._levels:
            latest = len(self._levels) - 1
            self._levels[latest + 1] = next(self._pending, self._levels[latest])
        return [*self._start, *self._levels[level]]

    def _in_turn(self, level: int) -> list[Step]:
        """With several attributes, each is erased to this level from the rows that the last one left."""
        steps: list[Step] = []
        data = self._data
        for number in range(self._n_attributes):
            grown = [[], *itertools.islice(self._grow(data, number), level)][-1]
            steps += grown
            data = data.with_rows(run_steps(grown, data.X))
        return steps

    def _attribute(self, data: Dataset, number: int) -> Dataset:
        return _labelled_attributes(data, self._config.combine)[number]

    def _normalizer(self, data: Dataset) -> Normalizer:
        moving = data.X[:, : data.X.shape[1] - self._n_scores]
        return Normalizer.of(moving).with_passthrough(self._n_scores)

    def _transport(self, number: int) -> None:
        """A continuous attribute loses its linear part first, and its quartiles then count as classes.

        LEACE stands in where a map for each class would be too large.
        """
        data = self._attribute(self._data, number)
        if not data.n_classes and self._varies(data):
            self._append(self._leace(data, _ranked(data)))
            data = self._attribute(self._data, number)
            data = replace(data, attribute=Labels(data.target).as_classes().compacted())
        if data.n_classes < 2 or not self._varies(data):
            return
        if data.n_classes * data.X.shape[1] ** 2 <= MAX_TRANSPORT_WEIGHTS:
            self._append(transport_step(data, self._normalizer(data), self._config.backend, self._rng))
        else:
            self._append(self._leace(data))

    def _append(self, step: Step) -> None:
        self._start.append(step)
        self._data = self._data.with_rows(run_steps([step], self._data.X))

    def _leace(self, *attributes: Dataset) -> Step:
        X = attributes[0].X * self._normalizer(attributes[0]).varying
        return leace_step(*(Moments.of(each.with_rows(X)) for each in attributes)).converted(np.float32)

    def _varies(self, data: Dataset) -> bool:
        return bool(np.ptp(data.X[:, : data.X.shape[1] - self._n_scores], axis=0).any())

    def _grow(self, data: Dataset, number: int) -> Iterator[list[Step]]:
        """The steps of levels 1, 2 and so on, for one attribute."""
        data = replace(self._attribute(data, number), attribute=self._probe_labels[number])
        if not self._varies(data):
            return
        normalizer, backend = self._normalizer(data), self._config.backend
        config = ROUND_CONFIG
        if not data.n_classes:  # a regression overfits sooner
            config = replace(config, input_noise=0.7 * regularising_noise(normalizer))
        if self._config.single_pass:
            for network in train_residual_networks(data, normalizer, backend, self._rng):
                yield [network]
            return
        steps: list[Step] = []
        for latest in train_rounds(data, normalizer, config, backend, self._rng):
            steps = [*steps, latest.step]
            yield steps


def _ranked(data: Dataset) -> Dataset:
    return replace(data, attribute=Labels(rankdata(data.attribute.values)))


def _labelled_attributes(data: Dataset, combine: bool) -> list[Dataset]:
    """Each attribute, on the rows that have its label."""
    attributes = attributes_of(data, combine).values()
    return [each if (usable := labelled_mask(each)).all() else each[usable] for each in attributes]
