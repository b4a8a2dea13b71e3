"""The search for a target, on scripted measurements."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from efface.methods.shield.candidates import UNTOUCHED, Candidate
from efface.methods.shield.choice import Budget
from efface.methods.shield.evaluator import MeanExposure, Scores
from efface.methods.shield.outcome import Outcome
from efface.methods.shield.target import TargetSearch, held_rows_for


def scores_of(excess, retained, thorough=True, **kept):
    kept |= {"retained": retained, "neighbours": 50}
    return Scores("z", 50 + excess, 50, "vote", excess, 1, excess, None, thorough, True, kept)


class Scripted:
    """Only signal-to-noise ratios up to `enough` meet a target of 5. A usual trial at 0.5 meets it by luck."""

    config = SimpleNamespace(stages=("transport", "noise"))
    first_builder = SimpleNamespace(n_axes=lambda share: 300)

    def __init__(self, enough):
        self.enough, self.points = enough, {}

    def forget(self, candidate):
        del self.points[candidate]

    def __getitem__(self, candidate):
        return self.points[candidate]

    def n_folds_holding(self, n_rows):
        return 1

    def advance(self, steps):
        pass

    def measure(self, candidate, number=0, thorough=False):
        ratio = candidate.signal_to_noise or 100
        lucky = ratio == 0.5 and not thorough
        excess = 2 if ratio <= self.enough or lucky else 20
        self.points[candidate] = scores_of(excess, 100 * ratio / (1 + ratio), thorough)
        return self.points[candidate]


class ScriptedTask(Scripted):
    """The task's scores leak 7 points whatever the noise, and `slope` more for each unit of `restored`."""

    first_builder = SimpleNamespace(n_axes=lambda share: 300, basis=SimpleNamespace(n_scores=1))

    def __init__(self, slope):
        self.slope, self.points = slope, {}

    def kept(self, candidate, name, n_folds=1):
        return 100 if candidate == UNTOUCHED else 98 + 4 * candidate.restored

    def measure(self, candidate, number=0, thorough=False):
        ratio = candidate.signal_to_noise or 100
        excess = 7 + self.slope * candidate.restored if ratio <= 0.5 else 20
        task = self.kept(candidate, "task")
        self.points[candidate] = scores_of(excess, 100 * ratio / (1 + ratio), thorough, task=task)
        return self.points[candidate]


@pytest.mark.parametrize("enough", [0.4, 0.25, 0.11])
def test_noise_is_raised_until_a_thorough_trial_meets_the_target(enough):
    measurements = Scripted(enough)
    search = TargetSearch(measurements, max_leakage=5)
    search.start(lambda untouched: {})
    search.explore()
    chosen = search.choose()
    assert enough / 1.5 < chosen.signal_to_noise <= enough
    assert measurements[chosen].thorough


@pytest.mark.parametrize(("slope", "restored"), [(20, -0.2), (-20, 0)])
def test_task_scores_are_overcorrected_within_the_budget_and_only_if_that_leaks_less(slope, restored):
    search = TargetSearch(ScriptedTask(slope), max_leakage=5)
    search.start(lambda untouched: {"task": 0.96})
    search.explore()
    assert search.choose().restored == restored


def test_a_tighter_target_is_judged_on_more_rows():
    assert [held_rows_for(target) for target in (10, 5, 2.5, 1, 0)] == [4_000, 4_000, 8_000, 12_000, 12_000]


@pytest.mark.parametrize(("excess", "retained", "named"), [(5.2, 35, True), (8, 35, False), (5.2, 12, False)])
def test_a_much_cheaper_point_within_sampling_error_is_named(excess, retained, named):
    cheaper, chosen = Candidate(signal_to_noise=0.5), Candidate(signal_to_noise=0.05)
    points = {UNTOUCHED: scores_of(50, 100), cheaper: scores_of(excess, retained), chosen: scores_of(4, 10)}
    outcome = Outcome(points, chosen, Budget({}), 5, 4_000, out_of_time=False)
    assert outcome.target_met
    assert outcome.needs_attention == named
    assert ("eraser.at(1)" in outcome.explain()) == named


@pytest.mark.parametrize(("measured", "named"), [(6.5, True), (4.5, False)])
def test_a_class_that_meets_the_target_only_with_the_allowance_for_luck_is_named(measured, named):
    chosen = Candidate(signal_to_noise=0.05)
    scores = replace(scores_of(3, 10), most_exposed=MeanExposure("hindi", measured, measured - 3.5))
    outcome = Outcome({UNTOUCHED: scores_of(50, 100), chosen: scores}, chosen, Budget({}), 5, 4_000, False)
    assert outcome.needs_attention == named
    assert ("'hindi' alone was read at 6.5" in outcome.explain()) == named
