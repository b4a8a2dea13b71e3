"""An audit's result: plain data, which docs/audit.md describes field by field."""

from dataclasses import dataclass
from typing import Any, ClassVar

from efface.measures.fairness import HeadResult
from efface.measures.leakage import Score
from efface.measures.maps import Map
from efface.measures.result import Result


@dataclass(frozen=True)
class Side:
    """The rows before erasure, or after. `leakage` is the strongest adversary's score."""

    leakage: float
    interval: tuple[float, float]
    adversary: str
    protocol: str
    found: bool  # whether any adversary's interval lies wholly above chance
    scores: list[Score]
    compression: float | None
    task: HeadResult | None  # a head fitted on these rows
    utility: dict[str, float]  # the score of each kind of utility that applies


@dataclass(frozen=True)
class Kept:
    neighbours: float
    retained: float
    movement: dict[str, float] | None
    frozen_task: HeadResult | None  # a head trained before erasure, given erased rows


@dataclass(frozen=True)
class CurvePoint:
    """The eraser cut to some rounds, as the light adversaries score it."""

    rounds: int
    leakage: float
    neighbours: float
    accuracy: float | None
    gap: float | None


@dataclass(frozen=True)
class Caution:
    code: str
    message: str


@dataclass(frozen=True)
class Audit(Result):
    kind: ClassVar[str] = "audit"
    attribute: str
    classes: list[str]
    metric: str
    conditional: bool
    chance: float
    resolution: float
    conclusive: bool
    erased: bool  # without an eraser, `after` repeats `before`
    rows: dict[str, int]
    before: Side
    after: Side
    kept: Kept | None
    warnings: list[Caution]
    curve: list[CurvePoint]
    maps: list[Map]
    eraser: dict[str, Any] | None
    provenance: dict[str, Any]

    @property
    def excess(self) -> float:
        """Points of leakage beyond chance. A score clearly below chance counts: guess the opposite."""
        inverted = [self.chance - score.score for score in below_chance(self.after, self.chance)]
        return max([self.after.leakage - self.chance, *inverted])

    def passes(self, max_leakage: float) -> bool:
        """Whether the adversaries stayed within so many points of chance, on enough rows to tell."""
        return self.conclusive and self.excess <= max_leakage


def below_chance(side: Side, chance: float) -> list[Score]:
    """A negative R², where chance is 0, is only a poor fit."""
    return [score for score in side.scores if chance > 0 and score.interval[1] < chance]
