"""Shield's budget, and its rules for choosing among measured candidates."""

from collections.abc import Mapping
from dataclasses import dataclass

from efface.methods.shield.candidates import LINEAR, UNTOUCHED, Candidate
from efface.methods.shield.evaluator import Scores

Points = Mapping[Candidate, Scores]
LOSS_PENALTY = 0.003  # each point of neighbours or variance lost must buy this share of the leakage
MIN_LEAKAGE = 5.0
GROWTH, MAX_MARGIN_SHARE = 0.25, 0.2  # of the excess, and of the target
TIE_ERRORS = 1.5  # a difference of fewer standard errors is not worth paying for


@dataclass(frozen=True)
class Budget:
    """The least score of each utility that must be kept, in percent. The others have no limit."""

    floors: dict[str, float]

    def covers(self, kept: Mapping[str, float]) -> bool:
        return all(kept[name] >= floor for name, floor in self.floors.items() if name in kept)


def upper_excess(scores: Scores, max_leakage: float | None) -> float:
    """With a target, the excess plus a margin.

    A later audit has more labelled rows than a fold has, so what is more than luck will grow there.
    """
    real = max(scores.excess - 2 * scores.error, 0)
    return scores.excess + min(GROWTH * real, MAX_MARGIN_SHARE * (max_leakage or 0))


def cost(scores: Scores, before: Scores) -> float:
    """Leakage, by the strongest adversary and by the average one, plus a penalty for what was lost."""
    lost = 200 - scores.kept["neighbours"] - scores.kept["retained"]
    return (scores.excess + scores.mean_excess) / 2 + LOSS_PENALTY * max(before.excess, MIN_LEAKAGE) * lost


def is_readable(scores: Scores) -> bool:
    return scores.excess > 3 * scores.error


def lowers(scores: Scores, before: Scores) -> bool:
    return scores.excess < before.excess - scores.error


def _affordable(points: Points, budget: Budget) -> dict[Candidate, Scores]:
    return {
        each: scores for each, scores in points.items() if each != UNTOUCHED and budget.covers(scores.kept)
    }


def choose_within_budget(points: Points, budget: Budget) -> Candidate:
    """The least cost without noise; of those that tie with it, the one that keeps most neighbours.

    The transport leaves a trace that a network learns from more rows than a trial has, and rounds remove it.
    So the transport alone is only a fallback, for when the budget allows no rounds.
    """
    before = points[UNTOUCHED]
    useful = {
        each: scores
        for each, scores in _affordable(points, budget).items()
        if each.signal_to_noise is None
        # Whole rows may leak more than a sketch, so a sketch of the untouched rows cannot rule them out.
        and (lowers(scores, before) or not is_readable(before) or (scores.whole and not before.whole))
    }
    if not useful:
        return UNTOUCHED
    with_rounds = {each.share for each in useful if each.level}
    costs = {
        each: cost(scores, before)
        for each, scores in useful.items()
        if each == LINEAR or each.level or each.share not in with_rounds
    }
    best = min(costs, key=costs.__getitem__)
    tied = [each for each in costs if costs[each] <= costs[best] + useful[best].error / 4]
    return max(tied, key=lambda each: useful[each].kept["neighbours"])


def choose_for_target(points: Points, budget: Budget, max_leakage: float) -> Candidate:
    """Of those that meet the target, or else tie for the nearest to it, the one that retains most."""
    affordable = _affordable(points, budget)
    if not affordable:
        return UNTOUCHED
    good = [each for each, scores in affordable.items() if upper_excess(scores, max_leakage) <= max_leakage]
    if not good:
        nearest = min(affordable.values(), key=lambda scores: scores.excess)
        limit = nearest.excess + TIE_ERRORS * nearest.error
        good = [each for each, scores in affordable.items() if scores.excess <= limit]
    return max(good, key=lambda each: affordable[each].kept["retained"])
