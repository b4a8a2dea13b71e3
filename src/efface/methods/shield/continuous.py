"""Shield's continuous erasers: a transport between the classes, and then rounds of IGBP."""

import itertools
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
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
from efface.methods.fitting import to_erase
from efface.methods.leace import leace_step
from efface.methods.rounds import RoundConfig, train_rounds
from efface.methods.shield.single_pass import train_residual_networks
from efface.methods.shield.smoothing import smoothed_ranks
from efface.methods.shield.subspace import Subspace
from efface.methods.shield.task_basis import TaskBasis
from efface.methods.shield.transport import regularising_noise, transport_step

ROUND_CONFIG = RoundConfig(
    hidden=(128,), schedule=Schedule(60, rate=4e-3, weight_decay=0.3, anneal=True), restart_every=40
)
MAX_TRANSPORT_WEIGHTS = 2**24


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
        data = data.with_rows(data.X.astype(np.float32, copy=False))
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
        attributes = to_erase(data, self._combine).values()
        return [each if (usable := labelled_mask(each)).all() else each[usable] for each in attributes]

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
        return (
            None if data.n_classes else self._leace(data, data.with_attribute(Labels(rankdata(data.target))))
        )

    def _transport(self, data: Dataset) -> Step | None:
        """LEACE stands in where a map for each class would be too large."""
        if not data.n_classes:
            data = data.with_attribute(Labels(data.target).as_classes().compacted())
        if data.n_classes * data.X.shape[1] ** 2 > MAX_TRANSPORT_WEIGHTS:
            return self._leace(data)
        return (
            transport_step(data, self._normalizer(data), self._backend, self._rng)
            if data.n_classes > 1
            else None
        )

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
