"""Shield's search within a budget: which candidates to measure, and in which order."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from efface.measures.kept import floor_for
from efface.methods.shield.candidates import LINEAR, UNTOUCHED, Candidate
from efface.methods.shield.choice import Budget, Points, choose_within_budget, cost, lowers
from efface.methods.shield.evaluator import Scores
from efface.methods.shield.measurements import Measurements, OutOfTime

NARROW_SHARES = (1 / 3, 1 / 8)
RESTORED = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
TASK_RESERVE = 0.25  # of the loss that min_task allows, left unspent since it is only an estimate
LISTED_NOISE = (1.0, 0.2)  # these signal-to-noise ratios show the way to chance


class Search:
    """Looks for the least leakage that is worth its cost. Call `start`, `explore` and `check_whole_rows`."""

    first_rounds = 40

    def __init__(self, measurements: Measurements) -> None:
        self.measurements, self._config = measurements, measurements.config
        self._restored: dict[Candidate, Candidate] = {}
        self.budget = Budget({})

    def start(self, shares: Callable[[Mapping[str, float]], dict[str, float]]) -> None:
        """Measure the untouched rows and LEACE. `shares` says how much of the untouched scores to keep."""
        untouched = self.measurements.measure(UNTOUCHED).kept
        self.budget = Budget(
            {name: floor_for(share, untouched[name]) for name, share in shares(untouched).items()}
        )
        self.measurements.measure(LINEAR)

    def explore(self) -> None:
        """Fewer axes leak less and keep less, so narrowing stops where the budget does."""
        shares = (1.0, *NARROW_SHARES) if "narrow" in self._config.stages else (1.0,)
        sizes = {self.measurements.first_builder.n_axes(share): share for share in reversed(shares)}
        best = math.inf
        for share in sorted(sizes.values(), reverse=True):
            if share < 1 and not self._affords(Candidate(share=share)):
                break
            scores = self._measure(self._with_task(Candidate(share=share)))
            if self._cost(scores) > best + scores.error:
                break
            best = min(best, self._try_levels(share))
            self.measurements.advance(1)
        if "noise" in self._config.stages:
            noisy = self._with_task(Candidate(signal_to_noise=LISTED_NOISE[0]))
            for ratio in LISTED_NOISE:
                self.measurements.measure(replace(noisy, signal_to_noise=ratio), attack_noise=True)

    def choose(self) -> Candidate:
        """The best so far, although it may have been measured on a sketch alone."""
        return self._best_of(self.measurements.points)

    def check_whole_rows(self) -> Candidate:
        """The best of the candidates whose figures do not rest on a sketch.

        Erasers that pass the rest of each row through share its leaks, so checking one within the budget is enough.
        """
        measurements = self.measurements
        while (chosen := self.choose()) != UNTOUCHED and not measurements[chosen].whole:
            sketched, whole = measurements[chosen], measurements.measure_whole_rows(chosen)
            if chosen != LINEAR and whole.excess > sketched.excess + 2 * sketched.error:
                with suppress(OutOfTime):
                    if self._affords(dropped := replace(chosen, drops_rest=True)):
                        measurements.measure(dropped)
            if self.budget.covers(whole.kept) or not measurements.has_time_for_whole_rows:
                break
        before, after = measurements[UNTOUCHED], measurements[self._best_on_whole_rows()]
        if not before.whole and not lowers(after, before) and measurements.has_time_for_whole_rows:
            measurements.measure_whole_rows(UNTOUCHED)
        return self._best_on_whole_rows()

    def _best_on_whole_rows(self) -> Candidate:
        points = self.measurements.points.items()
        return self._best_of({each: scores for each, scores in points if scores.whole or each == UNTOUCHED})

    def _best_of(self, points: Points) -> Candidate:
        return choose_within_budget(points, self.budget)

    def _measure(self, candidate: Candidate) -> Scores:
        return self.measurements.measure(candidate)

    @property
    def _first_level(self) -> int:
        return min(self._config.max_level, 2 if self._config.single_pass else self.first_rounds)

    def _try_levels(self, share: float) -> float:
        """Go on to more rounds only while the last ones paid for what they lost. Returns the least cost."""

        def measure(level: int) -> Scores:
            return self._measure(self._with_task(Candidate(share=share, level=level)))

        last = measure(0)
        for wanted in sorted({self._first_level, self._config.max_level} - {0}):
            level = self._last_affordable(share, wanted)
            scores = measure(level)
            if level < wanted or self._cost(scores) > self._cost(last) - scores.error / 4:
                return min(self._cost(scores), self._cost(last))
            last = scores
        return self._cost(last)

    def _cost(self, scores: Scores) -> float:
        return cost(scores, self.measurements[UNTOUCHED])

    def _last_affordable(self, share: float, level: int) -> int:
        if not self._affords(Candidate(share=share)):
            return 0
        while level and not self._affords(Candidate(share=share, level=level)):
            level = 2 * level // 3
        return level

    def _affords(self, candidate: Candidate) -> bool:
        """By the budgets other than the task's, which `_with_task` sees to."""
        names = [name for name in self.budget.floors if name != "task"]
        return self.budget.covers({name: self.measurements.kept(candidate, name) for name in names})

    @property
    def _protects_task(self) -> bool:
        return "task" in self.budget.floors and self.measurements.first_builder.basis.n_scores > 0

    def _task_floor_with_reserve(self, n_folds: int) -> float:
        """The reserve shrinks as the estimate's standard error does."""
        floor, untouched = self.budget.floors["task"], self.measurements[UNTOUCHED].kept["task"]
        return floor + TASK_RESERVE / math.sqrt(n_folds) * (untouched - floor)

    def _with_task(self, candidate: Candidate, n_folds: int = 1) -> Candidate:
        """Restore no more of the task's scores than its budget needs."""
        if not self._protects_task:
            return candidate
        if candidate not in self._restored:
            self._restored[candidate] = self._least_restored(candidate, n_folds)
        return self._restored[candidate]

    def _least_restored(self, candidate: Candidate, n_folds: int) -> Candidate:
        floor, wanted = self.budget.floors["task"], self._task_floor_with_reserve(n_folds)
        scores = {}
        for restored in RESTORED:
            variant = replace(candidate, restored=restored)
            scores[variant] = self.measurements.kept(variant, "task", n_folds)
            if scores[variant] >= wanted:
                return variant
        return next((variant for variant, score in scores.items() if score >= floor), candidate)
