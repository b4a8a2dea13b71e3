"""Shield's folds: each candidate is built on a fold's training rows, and measured on its held-out rows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._numerics.backend import CPU
from efface._utils.progress import Advance
from efface._utils.threads import parallel_map
from efface.eraser.steps import Step
from efface.errors import InputError
from efface.methods.shield.candidates import Candidate, CandidateBuilder, ShieldConfig
from efface.methods.shield.evaluator import CandidateEvaluator, Scores, Trial, average
from efface.methods.shield.pseudo_labels import with_pseudo_labels

MIN_FOLDS, MAX_HELD_ROWS = 4, 3_000
THOROUGH_COST, WHOLE_ROWS_COST = 8, 3  # about as many usual trials as each of these takes
MIN_SCALE = 10.0
MAX_SMALL_VALUES = 2**23  # up to this size, one fit cannot keep two cores busy
AssignFolds = Callable[[Dataset, int, np.random.Generator], np.ndarray]


class OutOfTime(Exception):
    """The time limit allows no more candidates."""


@dataclass(frozen=True)
class _Fold:
    builder: CandidateBuilder
    evaluator: CandidateEvaluator


def _varies(data: Dataset, rows: np.ndarray) -> bool:
    """Whether each attribute column has more than one value in these rows."""
    columns = [each.attribute.values[rows & labelled_mask(each)] for each in data.by_attribute().values()]
    return all(len(values) > 1 and np.ptp(values) > 0 for values in columns)


def _rescaled(score: float, untouched: float, reference: float) -> float:
    """The same share of `reference` as `score` is of `untouched`. Near zero, as an R² can be, the same loss."""
    if min(untouched, reference) < MIN_SCALE:
        return score - untouched + reference
    return score * (reference / untouched)


class Measurements:
    """Holds each measured candidate, so that an interruption or the time limit loses none of them."""

    def __init__(
        self,
        data: Dataset,
        unlabelled: Dataset,
        config: ShieldConfig,
        assign_folds: AssignFolds,
        deadline: float,
        rng: np.random.Generator,
    ) -> None:
        self.config = config
        self._data, self._unlabelled, self._deadline = data, unlabelled, deadline
        self._seed = int(rng.integers(2**31))
        fold = assign_folds(data, max(MIN_FOLDS, math.ceil(len(data) / MAX_HELD_ROWS)), rng)
        masks = [fold == number for number in np.unique(fold)]
        self._held_masks = [held for held in masks if _varies(data, held) and _varies(data, ~held)]
        if not self._held_masks:
            raise InputError(
                "Shield holds some rows out to judge by, and needs several values of the attribute on each side. "
                f"These rows fall into {len(np.unique(data.group_ids))} groups (given ones, or copies of a row), "
                "which is too few for that. Give more rows, or use LEACE."
            )
        self._folds: list[_Fold] = []
        self._trials: dict[Candidate, list[Trial]] = {}
        self._untouched: dict[int, dict[str, float]] = {}
        self._slowest_trial = self._slowest_thorough_trial = 0.0
        self._refits_early = (
            data.X.size <= MAX_SMALL_VALUES and deadline == math.inf and config.backend is CPU
        )
        self.seconds_building = 0.0
        self.advance: Advance = lambda *_, **__: None

    def __getitem__(self, candidate: Candidate) -> Scores:
        return average(self._trials[candidate])

    @property
    def points(self) -> dict[Candidate, Scores]:
        return {candidate: self[candidate] for candidate in self._trials}

    @property
    def n_held(self) -> int:
        return int(sum(mask.sum() for mask in self._held_masks[: len(self._untouched)]))

    def n_folds_holding(self, n_rows: int) -> int:
        return min(len(self._held_masks), math.ceil(n_rows / self._held_masks[0].sum()))

    @property
    def first_builder(self) -> CandidateBuilder:
        return self._fold(0).builder

    def final_builder(self) -> CandidateBuilder:
        """For all the rows: much of what leaks is error in estimating from too few."""
        self._folds.clear()  # their memory is needed now
        return self._final_builder

    @cached_property
    def _final_builder(self) -> CandidateBuilder:
        return CandidateBuilder(self._augmented(self._data), self.config, self._seed)

    def measure(
        self, candidate: Candidate, number: int = 0, thorough: bool = False, attack_noise: bool = False
    ) -> Scores:
        """Run a trial on fold `number`, unless it has been run. Returns the average over the folds so far."""
        trials = self._trials.get(candidate, [])
        if number < len(trials) and (trials[number].thorough or not thorough):
            return self[candidate]
        steps, started = self._build(candidate, number), time.monotonic()
        if thorough:
            self._require_time(self._slowest_thorough_trial or THOROUGH_COST * self._slowest_trial)
        trial = self._fold(number).evaluator.trial(steps, thorough, attack_noise)
        if not self._untouched:
            self._untouched[0] = trial.kept
        trial = replace(trial, kept=self._on_first_scale(trial.kept, number))
        self._trials[candidate] = [*trials[:number], trial, *trials[number + 1 :]]
        if thorough:
            self._slowest_thorough_trial = max(self._slowest_thorough_trial, time.monotonic() - started)
        else:
            self._slowest_trial = max(self._slowest_trial, time.monotonic() - started)
        self.advance(0, note=f"{len(self._trials)} candidates")
        return self[candidate]

    def forget(self, candidate: Candidate) -> None:
        """Keep a candidate out of the choice and out of the file."""
        del self._trials[candidate]

    def kept(self, candidate: Candidate, name: str, n_folds: int = 1) -> float:
        """One utility alone, averaged over those of the first folds that can measure it."""
        scores = []
        for number in range(n_folds):
            evaluator = self._fold(number).evaluator
            if name in evaluator.utilities:
                score = evaluator.kept(self._build(candidate, number), name)
                scores.append(self._on_first_scale({name: score}, number)[name])
        return float(np.mean(scores))

    @property
    def has_time_for_whole_rows(self) -> bool:
        return time.monotonic() + WHOLE_ROWS_COST * self._slowest_trial < self._deadline

    def measure_whole_rows(self, candidate: Candidate) -> Scores:
        evaluator, steps = self._fold(0).evaluator, self.first_builder.steps(candidate)
        self._trials[candidate] = [evaluator.on_whole_rows(self._trials[candidate][0], steps)]
        return self[candidate]

    def _on_first_scale(self, kept: dict[str, float], number: int) -> dict[str, float]:
        """Folds differ in how hard they are, so each one's scores are put on the scale of the first's."""
        if number not in self._untouched:
            evaluator = self._fold(number).evaluator
            self._untouched[number] = {name: evaluator.kept([], name) for name in evaluator.utilities}
        first, own = self._untouched[0], self._untouched[number]
        return {
            name: _rescaled(score, own[name], first[name]) for name, score in kept.items() if name in first
        }

    def _build(self, candidate: Candidate, number: int) -> list[Step]:
        started, fold = time.monotonic(), self._fold(number)
        if candidate.kind == "staged":
            self._require_time(self._slowest_trial * (1 + WHOLE_ROWS_COST * fold.evaluator.uses_sketch))
        if self._refits_early and not number and candidate.kind == "staged":
            builders = (fold.builder, self._final_builder)
            steps, _ = parallel_map(lambda builder: builder.steps(candidate), builders)
        else:
            steps = fold.builder.steps(candidate)
        if not number:
            self.seconds_building += time.monotonic() - started
        return steps

    def _require_time(self, seconds: float) -> None:
        if time.monotonic() + seconds > self._deadline:
            raise OutOfTime

    def _fold(self, number: int) -> _Fold:
        if number == len(self._folds):
            held, config = self._held_masks[number], self.config
            train = self._augmented(self._data[~held])
            builder = CandidateBuilder(train, config, self._seed)
            evaluator = CandidateEvaluator(train, self._data[held], config, builder.sketch(), self._seed)
            self._folds.append(_Fold(builder, evaluator))
        return self._folds[number]

    def _augmented(self, train: Dataset) -> Dataset:
        return with_pseudo_labels(train, self._unlabelled, self.config.backend, self._seed)
