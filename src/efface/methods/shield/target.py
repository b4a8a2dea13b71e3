"""Shield's search for the eraser that meets a target and retains most."""

import math
from bisect import bisect_left
from dataclasses import replace
from itertools import product

from efface.methods.shield.candidates import LINEAR, UNTOUCHED, Candidate
from efface.methods.shield.choice import Points, choose_for_target, upper_excess
from efface.methods.shield.evaluator import Scores
from efface.methods.shield.measurements import Measurements
from efface.methods.shield.search import Search

HELD_ROWS = 4_000  # a target is judged on more folds, until they hold this many rows
TIGHT_TARGET, MAX_ROWS_FACTOR = 5.0, 3.0  # a tighter target needs more rows, up to this many times
CLEAR_ERRORS = 2.5  # a candidate this far from the target needs no more folds
FIRST_RATIO, RATIO_RANGE = 0.5, (0.01, 100.0)  # signal-to-noise ratios at which a target is sought
BRACKET_FACTOR, BISECTIONS = 3.0, 2
CONFIRMATIONS, RETRY_FACTOR = 4, 1.5
OVERCORRECTED = (-0.35, -0.2, -0.1)  # values of `restored`
SUPPRESSED = (0.01, 0.02, 0.04, 0.06, 0.09, 0.12, 0.15, 0.18, 0.22, 0.26, 0.3)  # shares of the rows
GAP_LEFT = 0.25  # of the way to the target, which rounds may yet make up
# Rounds are tried only in so few dimensions, or within so many points of the target.
MAX_ROUNDS_AXES, NEAR_TARGET = 64, 7.0


def held_rows_for(max_leakage: float) -> int:
    factor = TIGHT_TARGET / max(max_leakage, TIGHT_TARGET / MAX_ROWS_FACTOR)
    return round(HELD_ROWS * max(factor, 1))


class TargetSearch(Search):
    """Suppression and noise are used only if no eraser meets the target without them.

    Only a thorough trial can confirm that a candidate meets it.
    """

    first_rounds = 20  # noise does most of the work

    def __init__(self, measurements: Measurements, max_leakage: float) -> None:
        super().__init__(measurements)
        self._max_leakage = max_leakage
        self._n_folds = measurements.n_folds_holding(held_rows_for(max_leakage))

    def explore(self) -> None:
        scores = self._measure(self._with_task(Candidate()))
        n_axes = self.measurements.first_builder.n_axes(1)
        if n_axes <= MAX_ROUNDS_AXES or scores.excess < self._max_leakage + NEAR_TARGET:
            self._try_levels(1.0)
        self._measure(LINEAR)
        self.measurements.advance(1)
        if self._confirm():
            return
        if "suppress" in self._config.stages and self._leakage_is_concentrated(scores):
            self._seek_suppression()
        self.measurements.advance(1)
        if "noise" in self._config.stages:
            self._seek_noise()

    def _best_of(self, points: Points) -> Candidate:
        return choose_for_target(points, self.budget, self._max_leakage)

    def _meets_target(self, scores: Scores) -> bool:
        return upper_excess(scores, self._max_leakage) <= self._max_leakage

    def _measure(self, candidate: Candidate, thorough: bool = False) -> Scores:
        """On more folds while the outcome is in doubt."""
        target = self._max_leakage
        for number in range(self._n_folds):
            scores = self.measurements.measure(candidate, number, thorough)
            reach = CLEAR_ERRORS * scores.error
            # One class's figure is noisier than the average, so it takes more to rule a candidate out.
            too_high = scores.leakage - scores.chance > target + reach or scores.excess > 2 * target + reach
            if not thorough and (too_high or scores.excess < target - reach):
                break
        return scores

    def _confirm(self) -> bool:
        """Try thoroughly whichever candidate seems to meet the target best, until one does or none seems to."""
        while True:
            chosen = self.choose()
            scores = self.measurements[chosen]
            if chosen == UNTOUCHED or not self._meets_target(scores):
                return False
            if scores.thorough:
                return True
            self._measure(chosen, thorough=True)

    def _leakage_is_concentrated(self, unsuppressed: Scores) -> bool:
        """Whether suppressing the largest share of the rows goes most of the way to the target."""
        share, gap = SUPPRESSED[-1], unsuppressed.excess - self._max_leakage
        # An accuracy cannot fall by more than the suppressed rows' part in it. An R², whose chance is 0, can.
        if unsuppressed.chance and gap > share * (100 - unsuppressed.chance):
            return False
        candidate = Candidate(suppressed=share)
        scores = self.measurements.measure(candidate)
        self.measurements.forget(candidate)
        return scores.excess - self._max_leakage < max(GAP_LEFT * gap, scores.error)

    def _seek_suppression(self) -> None:
        """Bisect for the least share that meets the target, and raise it until a thorough trial agrees."""
        base = self._with_task(Candidate(level=self._first_level), self._n_folds)
        candidates = [replace(base, suppressed=share) for share in SUPPRESSED]
        least = bisect_left(candidates, True, key=lambda each: self._meets_target(self._measure(each)))
        for candidate in candidates[least : least + CONFIRMATIONS]:
            if self._meets_target(self._measure(candidate)) and self._confirm():
                return

    def _seek_noise(self) -> None:
        """If the thorough trial refutes the noise that seemed enough, it is raised and tried again."""
        points = self.measurements.points
        bases = [each for each in points if each.kind == "staged" and not each.suppressed]
        level = min(bases, key=lambda each: self._cost(points[each])).level
        noisy, best = Candidate(level=level, signal_to_noise=FIRST_RATIO), points[self.choose()]
        if best.thorough and self._meets_target(best):  # noise will seldom beat it, so it gets less time
            candidate, to_beat = self._with_task(noisy), best.kept["retained"]
        else:
            candidate, to_beat = self._overcorrected(self._with_task(noisy, self._n_folds)), None
        self._bisect_noise(candidate, to_beat)
        self.measurements.advance(1)
        ratio = math.inf
        for _ in range(CONFIRMATIONS):
            if self._confirm():
                return
            points = self.measurements.points
            refuted = [each.signal_to_noise for each, scores in points.items() if scores.thorough]
            ratio = min(ratio, min(filter(None, refuted), default=0)) / RETRY_FACTOR
            if ratio < RATIO_RANGE[0]:
                break
            self._measure(replace(candidate, signal_to_noise=ratio))
        while not self.measurements[chosen := self.choose()].thorough:
            self._measure(chosen, thorough=True)

    def _overcorrected(self, candidate: Candidate) -> Candidate:
        """Move the task's scores further than the transport did, if the budget allows it and that leaks less.

        A head's errors differ more between the classes on new rows than on the fitted ones. Noise spares the
        task, so it cannot hide that.
        """
        if candidate.restored or not self._protects_task:
            return candidate
        measurements, wanted = self.measurements, self._task_floor_with_reserve(self._n_folds)
        variants = (replace(candidate, restored=restored) for restored in OVERCORRECTED)
        affordable = (each for each in variants if measurements.kept(each, "task", self._n_folds) >= wanted)
        if (variant := next(affordable, None)) is None:
            return candidate
        for number, each in product(range(self._n_folds), (candidate, variant)):
            measurements.measure(each, number)
        better, worse = sorted((candidate, variant), key=lambda each: measurements[each].mean_excess)
        measurements.forget(worse)
        return better

    def _bisect_noise(self, candidate: Candidate, to_beat: float | None) -> None:
        """Bracket the least noise that meets the target, and then bisect. `to_beat` is a retained variance."""

        def is_enough(ratio: float) -> bool:
            """Whether more noise than this would be useless."""
            noisy = replace(candidate, signal_to_noise=ratio)
            if to_beat is not None and self.measurements.kept(noisy, "retained") < to_beat:
                return True
            scores = self._measure(noisy)
            # Noise spares the task, so only the other budgets limit it.
            others = {name: score for name, score in scores.kept.items() if name != "task"}
            return self._meets_target(scores) or not self.budget.covers(others)

        self.measurements.measure(candidate)  # listed in any case, to show the way to chance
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
