"""Shield's search: which candidates to build and measure, and in which order."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._numerics.backend import CPU
from efface._utils.progress import Advance
from efface._utils.threads import parallel_map
from efface.eraser.steps import Step
from efface.errors import InputError
from efface.measures.kept import floor_for
from efface.methods.shield.candidates import LINEAR, UNTOUCHED, Candidate, CandidateBuilder, ShieldConfig
from efface.methods.shield.choice import (
    Budget,
    choose_for_target,
    choose_within_budget,
    cost,
    lowers,
    upper_excess,
)
from efface.methods.shield.evaluator import CandidateEvaluator, Scores, Trial, average
from efface.methods.shield.pseudo_labels import with_pseudo_labels

MIN_FOLDS, MAX_HELD_ROWS = 4, 3_000
TARGET_HELD_ROWS = 4_000  # a target is judged on more folds, until they hold this many rows
CLEAR_ERRORS = 2.5  # a candidate this far from the target needs no more folds
NARROW_SHARES = (1 / 3, 1 / 8)
FIRST_ROUNDS, FIRST_ROUNDS_TO_TARGET = 40, 20  # with a target, noise does most of the work
RESTORED = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
TASK_RESERVE = 0.25  # of the loss that min_task allows, left unspent since it is only an estimate
LISTED_NOISE = (1.0, 0.2)  # without a target, these signal-to-noise ratios show the way to chance
FIRST_RATIO, RATIO_RANGE = 0.5, (0.01, 100.0)  # signal-to-noise ratios at which a target is sought
BRACKET_FACTOR, BISECTIONS = 3.0, 2
CONFIRMATIONS, RETRY_FACTOR = 4, 1.5  # if the thorough trial fails, the noise is raised and it is run again
THOROUGH_COST, WHOLE_ROWS_COST = 8, 3  # about as many usual trials as each of these takes
MAX_SMALL_VALUES = 2**23  # up to this size, one fit cannot keep two cores busy
# With a target, rounds are tried only in so few dimensions, or within so many points of it.
MAX_ROUNDS_AXES, NEAR_TARGET = 64, 7.0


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


class Search:
    """Holds each measured candidate, so that an interruption or the time limit loses none of them."""

    def __init__(
        self,
        data: Dataset,
        unlabelled: Dataset,
        config: ShieldConfig,
        deadline: float,
        rng: np.random.Generator,
    ) -> None:
        self._data, self._unlabelled, self._config, self._deadline = data, unlabelled, config, deadline
        self._seed = int(rng.integers(2**31))
        fold = data.folds(max(MIN_FOLDS, math.ceil(len(data) / MAX_HELD_ROWS)), rng)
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
        self._restored: dict[Candidate, Candidate] = {}
        self._slowest_trial = self._slowest_thorough_trial = 0.0
        self._refits_early = (
            data.X.size <= MAX_SMALL_VALUES and deadline == math.inf and config.backend is CPU
        )
        self._checked = False
        self.seconds_building = 0.0
        self.budget = Budget({})
        self.advance: Advance = lambda *_, **__: None

    @property
    def points(self) -> dict[Candidate, Scores]:
        return {candidate: average(trials) for candidate, trials in self._trials.items()}

    @property
    def n_held(self) -> int:
        return int(sum(mask.sum() for mask in self._held_masks[: len(self._untouched)]))

    @property
    def first_builder(self) -> CandidateBuilder:
        return self._fold(0).builder

    def final_builder(self) -> CandidateBuilder:
        """For all the rows: much of what leaks is error in estimating from too few."""
        self._folds.clear()  # their memory is needed now
        return self._final_builder

    @cached_property
    def _final_builder(self) -> CandidateBuilder:
        return CandidateBuilder(self._augmented(self._data), self._config, self._seed)

    def start(self, shares: Callable[[Mapping[str, float]], dict[str, float]]) -> None:
        """Measure the untouched rows and LEACE. `shares` says how much of the untouched scores to keep."""
        untouched = self._measure(UNTOUCHED).kept
        self.budget = Budget(
            {name: floor_for(share, untouched[name]) for name, share in shares(untouched).items()}
        )
        self._measure(LINEAR)

    def within_budget(self) -> None:
        """Fewer axes leak less and keep less, so narrowing stops where the budget does."""
        shares = (1.0, *NARROW_SHARES) if "narrow" in self._config.stages else (1.0,)
        sizes = {self.first_builder.n_axes(share): share for share in reversed(shares)}
        best = math.inf
        for share in sorted(sizes.values(), reverse=True):
            if share < 1 and not self._affords(Candidate(share=share)):
                break
            scores = self._measure(self._with_task(Candidate(share=share)))
            if self._cost(scores) > best + scores.error:
                break
            best = min(best, self._try_levels(share))
            self.advance(1)
        if "noise" in self._config.stages:
            noisy = self._with_task(Candidate(signal_to_noise=LISTED_NOISE[0]))
            for ratio in LISTED_NOISE:
                self._measure(replace(noisy, signal_to_noise=ratio), attack_noise=True)

    def to_target(self, max_leakage: float) -> None:
        """Noise is added only if no eraser without it meets the target. Only a thorough trial can confirm that."""
        scores = self._judge(self._with_task(Candidate()), max_leakage)
        if self.first_builder.n_axes(1) <= MAX_ROUNDS_AXES or scores.excess < max_leakage + NEAR_TARGET:
            self._try_levels(1.0, max_leakage)
        self._judge(LINEAR, max_leakage)
        self.advance(1)
        if self._confirm(max_leakage) or "noise" not in self._config.stages:
            return
        points = self.points
        base = min(
            (each for each in points if each.kind == "staged"), key=lambda each: self._cost(points[each])
        )
        candidate = self._with_task(
            Candidate(level=base.level, signal_to_noise=FIRST_RATIO), self._n_target_folds
        )
        self._seek_noise(candidate, max_leakage)
        self.advance(2)
        for _ in range(CONFIRMATIONS):
            if self._confirm(max_leakage):
                return
            refuted = [each.signal_to_noise for each, scores in self.points.items() if scores.thorough]
            ratio = min(filter(None, refuted), default=0) / RETRY_FACTOR
            if ratio < RATIO_RANGE[0]:
                break
            self._judge(replace(candidate, signal_to_noise=ratio), max_leakage)
        while not self.points[chosen := self.choose(max_leakage)].thorough:
            self._judge(chosen, max_leakage, thorough=True)

    def choose(self, max_leakage: float | None) -> Candidate:
        points = self.points
        if self._checked:
            points = {each: scores for each, scores in points.items() if scores.whole or each == UNTOUCHED}
        if max_leakage is None:
            return choose_within_budget(points, self.budget)
        return choose_for_target(points, self.budget, max_leakage)

    def check_whole_rows(self, max_leakage: float | None) -> None:
        """Make sure that the choice does not rest on a sketch. What this finds may change the choice.

        Erasers that pass the rest of each row through share its leaks, so one within the budget is enough.
        """
        while (chosen := self.choose(max_leakage)) != UNTOUCHED and not self.points[chosen].whole:
            sketched, whole = self.points[chosen], self._on_whole_rows(chosen)
            if chosen != LINEAR and whole.excess > sketched.excess + 2 * sketched.error:
                with suppress(OutOfTime):
                    if self._affords(dropped := replace(chosen, drops_rest=True)):
                        self._measure(dropped)
            if self.budget.covers(whole.kept) or not self._has_time_for_whole_rows:
                break
        self._checked = True
        before, after = self.points[UNTOUCHED], self.points[self.choose(max_leakage)]
        if not before.whole and not lowers(after, before) and self._has_time_for_whole_rows:
            self._on_whole_rows(UNTOUCHED)

    @property
    def _has_time_for_whole_rows(self) -> bool:
        return time.monotonic() + WHOLE_ROWS_COST * self._slowest_trial < self._deadline

    def _on_whole_rows(self, candidate: Candidate) -> Scores:
        evaluator, steps = self._fold(0).evaluator, self.first_builder.steps(candidate)
        self._trials[candidate] = [evaluator.on_whole_rows(self._trials[candidate][0], steps)]
        return average(self._trials[candidate])

    def _confirm(self, max_leakage: float) -> bool:
        """Try thoroughly whichever candidate seems to meet the target best, until one does or none seems to."""
        while True:
            chosen = self.choose(max_leakage)
            scores = self.points[chosen]
            if chosen == UNTOUCHED or upper_excess(scores, max_leakage) > max_leakage:
                return False
            if scores.thorough:
                return True
            self._judge(chosen, max_leakage, thorough=True)

    def _seek_noise(self, candidate: Candidate, max_leakage: float) -> None:
        """Bracket the least noise that meets the target, and then bisect."""

        def is_enough(ratio: float) -> bool:
            scores = self._judge(replace(candidate, signal_to_noise=ratio), max_leakage)
            others = {
                name: score for name, score in scores.kept.items() if name != "task"
            }  # noise spares the task
            return upper_excess(scores, max_leakage) <= max_leakage or not self.budget.covers(others)

        ratio, started_enough = FIRST_RATIO, is_enough(FIRST_RATIO)
        factor = BRACKET_FACTOR if started_enough else 1 / BRACKET_FACTOR
        while is_enough(ratio * factor) == started_enough:
            ratio *= factor
            if not RATIO_RANGE[0] < ratio * factor < RATIO_RANGE[1]:
                return
        noisy, clean = sorted([ratio, ratio * factor])
        for _ in range(BISECTIONS):
            middle = math.sqrt(noisy * clean)
            noisy, clean = (middle, clean) if is_enough(middle) else (noisy, middle)

    def _try_levels(self, share: float, max_leakage: float | None = None) -> float:
        """Go on to more rounds only while the last ones paid for what they lost. Returns the least cost."""

        def measure(level: int) -> Scores:
            candidate = self._with_task(Candidate(share=share, level=level))
            return self._measure(candidate) if max_leakage is None else self._judge(candidate, max_leakage)

        last, most = measure(0), self._config.max_level
        rounds = FIRST_ROUNDS if max_leakage is None else FIRST_ROUNDS_TO_TARGET
        first = min(most, 2 if self._config.single_pass else rounds)
        for wanted in sorted({first, most} - {0}):
            level = self._last_affordable(share, wanted)
            scores = measure(level)
            if level < wanted or self._cost(scores) > self._cost(last) - scores.error / 4:
                return min(self._cost(scores), self._cost(last))
            last = scores
        return self._cost(last)

    def _cost(self, scores: Scores) -> float:
        return cost(scores, average(self._trials[UNTOUCHED]))

    def _last_affordable(self, share: float, level: int) -> int:
        if not self._affords(Candidate(share=share)):
            return 0
        while level and not self._affords(Candidate(share=share, level=level)):
            level = 2 * level // 3
        return level

    def _affords(self, candidate: Candidate) -> bool:
        """By the budgets other than the task's, which `_with_task` sees to."""
        steps, evaluator = self._build(candidate, 0), self._fold(0).evaluator
        names = [name for name in self.budget.floors if name != "task"]
        return self.budget.covers({name: evaluator.kept(steps, name) for name in names})

    def _with_task(self, candidate: Candidate, n_folds: int = 1) -> Candidate:
        """Restore no more of the task's scores than its budget needs."""
        floor = self.budget.floors.get("task")
        if floor is None or not self.first_builder.basis.n_scores:
            return candidate
        if candidate not in self._restored:
            self._restored[candidate] = self._least_restored(candidate, floor, n_folds)
        return self._restored[candidate]

    def _least_restored(self, candidate: Candidate, floor: float, n_folds: int) -> Candidate:
        def task(variant: Candidate, number: int) -> float:
            score = self._fold(number).evaluator.kept(self._build(variant, number), "task")
            return self._on_first_scale({"task": score}, number)["task"]

        wanted = floor + TASK_RESERVE * (self._untouched[0]["task"] - floor)
        folds = [number for number in range(n_folds) if "task" in self._fold(number).evaluator.utilities]
        scores = {}
        for restored in RESTORED:
            variant = replace(candidate, restored=restored)
            scores[variant] = np.mean([task(variant, number) for number in folds])
            if scores[variant] >= wanted:
                return variant
        return next((variant for variant, score in scores.items() if score >= floor), candidate)

    @property
    def _n_target_folds(self) -> int:
        return min(len(self._held_masks), math.ceil(TARGET_HELD_ROWS / self._held_masks[0].sum()))

    def _judge(self, candidate: Candidate, max_leakage: float, thorough: bool = False) -> Scores:
        """Measure against a target, on more folds while the outcome is in doubt."""
        for number in range(self._n_target_folds):
            scores = self._measure(candidate, number, thorough)
            reach = CLEAR_ERRORS * scores.error
            # One class's figure is noisier than the average, so it takes more to rule a candidate out.
            too_high = (
                scores.leakage - scores.chance > max_leakage + reach
                or scores.excess > 2 * max_leakage + reach
            )
            if not thorough and (too_high or scores.excess < max_leakage - reach):
                break
        return scores

    def _measure(
        self, candidate: Candidate, number: int = 0, thorough: bool = False, attack_noise: bool = False
    ) -> Scores:
        trials = self._trials.get(candidate, [])
        if number >= len(trials) or (thorough and not trials[number].thorough):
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
        return average(self._trials[candidate])

    def _on_first_scale(self, kept: dict[str, float], number: int) -> dict[str, float]:
        """Folds differ in how hard they are, so each one's loss is taken from the first fold's scores."""
        if number not in self._untouched:
            evaluator = self._fold(number).evaluator
            self._untouched[number] = {name: evaluator.kept([], name) for name in evaluator.utilities}
        first, own = self._untouched[0], self._untouched[number]
        return {name: score - own[name] + first[name] for name, score in kept.items() if name in first}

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
            held, config = self._held_masks[number], self._config
            train = self._augmented(self._data[~held])
            builder = CandidateBuilder(train, config, self._seed)
            evaluator = CandidateEvaluator(train, self._data[held], config, builder.sketch(), self._seed)
            self._folds.append(_Fold(builder, evaluator))
        return self._folds[number]

    def _augmented(self, train: Dataset) -> Dataset:
        return with_pseudo_labels(train, self._unlabelled, self._config.backend, self._seed)
