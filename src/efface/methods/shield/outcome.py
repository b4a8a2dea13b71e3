"""What a Shield fit records and tells its user."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from efface._utils.messages import in_points
from efface.measures.kept import TITLES
from efface.methods.base import CHANGES_NOTHING
from efface.methods.shield.candidates import LINEAR, UNTOUCHED, Candidate
from efface.methods.shield.choice import TIE_ERRORS, Budget, is_readable, upper_excess
from efface.methods.shield.evaluator import Scores

NEAR_CHANCE = 5.0
MUCH_MORE_RETAINED = 1.5  # times the chosen point's variance
MAX_ERROR = 7.0  # with a larger standard error, the held-out rows say little


@dataclass(frozen=True)
class Outcome:
    """`points` run from the most leakage to the least."""

    points: dict[Candidate, Scores]
    chosen: Candidate
    budget: Budget
    max_leakage: float | None
    n_held: int
    out_of_time: bool

    @property
    def scores(self) -> Scores:
        return self.points[self.chosen]

    @property
    def target_met(self) -> bool:
        if self.max_leakage is None or self.chosen == UNTOUCHED:
            return False
        if self.scores.error > MAX_ERROR or not self.scores.thorough:
            return False
        return upper_excess(self.scores, self.max_leakage) <= self.max_leakage

    @property
    def needs_attention(self) -> bool:
        """Whether the user should be warned, although the fit did what was asked."""
        scores = self.scores
        much_left = self.max_leakage is None and scores.excess > NEAR_CHANCE
        unreadable = not is_readable(self.points[UNTOUCHED])
        side_effects = self._noise_is_removable or self.chosen.suppressed > 0
        in_doubt = scores.error > MAX_ERROR or bool(self._discounted_exposure() or self._cheaper_point())
        return much_left or unreadable or in_doubt or side_effects

    @property
    def _noise_is_removable(self) -> bool:
        return (self.scores.with_eraser or 0) > self.scores.leakage + 2 * self.scores.error

    def history(self, n_axes: dict[Candidate, int | None], refitted: bool) -> list[dict[str, Any]]:
        entries = []
        for index, (candidate, scores) in enumerate(self.points.items()):
            figures: dict[str, Any] = asdict(scores) | {"excess": upper_excess(scores, self.max_leakage)}
            del figures["most_exposed"]
            kept = dict.fromkeys(TITLES) | figures.pop("kept")
            figures["mean_leakage"] = figures.pop("mean_excess") + scores.chance
            build = {
                "axes": n_axes[candidate],
                **asdict(candidate),
                "refitted": refitted and candidate != UNTOUCHED,
            }
            entries.append({"point": index, **build, **figures, **kept})
        return entries

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "chance": self.scores.chance,
            "budget": dict.fromkeys(TITLES) | self.budget.floors,
            "budget_met": self.budget.covers(self.scores.kept),
            "point": list(self.points).index(self.chosen),
        }
        if self.max_leakage is not None:
            record["target"] = {"max_leakage": self.max_leakage, "met": self.target_met}
        if self.chosen == UNTOUCHED or (self.max_leakage is not None and not self.target_met):
            record["failure"] = self.explain()
        return record

    def explain(self) -> str:
        scores = self.scores
        subject = f" on {scores.attribute}" if scores.attribute != "the attribute" else ""
        sentences = [
            self._verdict(),
            f"On {self.n_held:,} held-out rows its adversaries scored {scores.leakage:.1f}%{subject}, "
            f"where chance is {scores.chance:.1f}%, and {scores.kept['retained']:.0f}% of the variance was retained.",
            self._discounted_exposure(),
        ]
        if self.chosen.suppressed:
            sentences.append(
                f"It suppresses about {self.chosen.suppressed:.0%} of the rows, those that give the attribute away "
                "most: each becomes a mean row, which keeps nothing but its predicted task label. To spread the "
                "cost over all rows, leave 'suppress' out of stages."
            )
        if self._noise_is_removable:
            sentences.append(
                f"An adversary with this eraser and labelled original vectors scored {scores.with_eraser:.1f}%, "
                "so keep the eraser from adversaries, or set public_eraser (--public-eraser)."
            )
        if scores.error > MAX_ERROR:
            sentences.append("Those rows are too few to judge by.")
        elif not is_readable(self.points[UNTOUCHED]):
            sentences.append("They found little before erasure either: check that the labels match the rows.")
        if self.out_of_time:
            sentences.append("The time limit ended the search.")
        return " ".join(filter(None, [*sentences, self._cheaper_point(), self._alternative()]))

    def _verdict(self) -> str:
        if self.chosen == UNTOUCHED:
            return f"{CHANGES_NOTHING} No candidate within the budget lowered the leakage."
        if self.max_leakage is None:
            partly = "Only LEACE was worth its cost. " if self.chosen == LINEAR else ""
            missed = f"The attribute could not be removed within this budget. {partly}".strip()
            return missed if self.scores.excess > NEAR_CHANCE and self.scores.error <= MAX_ERROR else ""
        excess = upper_excess(self.scores, self.max_leakage)
        outcome = "was not met, and this is the nearest eraser"
        if excess <= self.max_leakage:
            outcome = "was met" if self.target_met else "could not be confirmed"
        return (
            f"The target of {in_points(self.max_leakage)} over chance {outcome}: "
            f"the worst class or task label is estimated at {excess:.1f}."
        )

    def _discounted_exposure(self) -> str:
        """Name a class or task label that meets the target only with the allowance for luck."""
        exposed = self.scores.most_exposed
        if not self.target_met or exposed is None or exposed.measured <= (self.max_leakage or 0):
            return ""
        return (
            f"But {exposed.name!r} alone was read at {exposed.measured:.1f} points over chance. The estimate "
            "discounts that as luck among many figures. If it is real, an audit will fail."
        )

    def _cheaper_point(self) -> str:
        """Name a point that missed the target by little more than sampling error, if it retains much more."""
        scores = self.scores
        if not self.target_met:
            return ""
        close = {
            number: other
            for number, other in enumerate(self.points.values())
            if other.excess - scores.excess < TIE_ERRORS * math.hypot(other.error, scores.error)
            and other.kept["retained"] > MUCH_MORE_RETAINED * max(scores.kept["retained"], 1)
            and self.budget.covers(other.kept)
        }
        if not close:
            return ""
        number, other = max(close.items(), key=lambda item: item[1].kept["retained"])
        return (
            f"Point {number} did not meet the target, but its leakage is within sampling error of this one's, "
            f"and it retains {other.kept['retained']:.0f}% of the variance. "
            f"To take it, use eraser.at({number}) or efface pick."
        )

    def _alternative(self) -> str:
        """Name the point with the least leakage, if the chosen one leaves clearly more."""
        last = list(self.points.values())[-1]
        if self.target_met or last.excess > self.scores.excess - max(1, 2 * last.error):
            return ""
        remedy = "Set max_leakage (--max-leakage) to erase to a target."
        if self.max_leakage is not None or self.chosen == UNTOUCHED:
            remedy = "To allow more, lower min_neighbours or min_task, or erase conditionally."
        return (
            f"Point {len(self.points) - 1} reaches {last.leakage:.1f}% "
            f"and retains {last.kept['retained']:.0f}% of the variance. {remedy}"
        )
