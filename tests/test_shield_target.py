"""The search for a target, on scripted measurements."""

from types import SimpleNamespace

import pytest

from efface.methods.shield.evaluator import Scores
from efface.methods.shield.target import TargetSearch


class Scripted:
    """Only signal-to-noise ratios up to `enough` meet a target of 5. A usual trial at 0.5 meets it by luck."""

    config = SimpleNamespace(stages=("transport", "noise"))
    first_builder = SimpleNamespace(n_axes=lambda share: 300)

    def __init__(self, enough):
        self.enough, self.points = enough, {}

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
        kept = {"retained": 100 * ratio / (1 + ratio), "neighbours": 50}
        self.points[candidate] = Scores(
            "z", 50 + excess, 50, "vote", excess, 1, excess, None, thorough, True, kept
        )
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
