"""The table of scores. The headline, the verdict and the reports are views of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from efface.auditing.certificate import Certificate

# The parts of the rows that a score can be about.
ALL = "all"
CLASS, CLASSES, RANGE, TASK_LABEL = EXPOSURES = "class", "classes", "range", "task_label"
SUBGROUP, UNMERGED, FITTED_ROWS = "subgroup", "unmerged", "fitted"
RECURRING = "recurring"  # all rows, if an adversary may also look a row up among its duplicates
UNCONDITIONAL = "unconditional"  # all rows, with what the task label explains; no verdict rests on it
NEED_ERASER = ("copies_match", "denoised_vote", "informed_mlp")


@dataclass(frozen=True)
class Score:
    """How well an adversary reads an attribute from a part of the rows: balanced accuracy or R², in percent.

    Parameters
    ----------
    kind, name : str
        The part of the rows, and which class, quartile or task label it is.
    adversary, protocol : str
        The adversary, and which rows it was trained on. Empty where each fold chose its own.
    score, interval, chance : float, pair of floats and float
        The interval allows for trying many adversaries.
    rows : int
        How many rows, or people, were scored.
    significant : bool
        Whether it is too far from chance to be noise. A significant score can fail a verdict.
    suspected : bool
        Whether it prevents a pass when it is over the limit, although it may be noise.
    resolution, noise : float
        The least leakage that these rows can show, and about the most that pure noise would score.
    attribute : str
        The attribute's name.
    people : bool
        Whether the adversary had all of a person's rows.
    on_ranks : bool
        Whether the R² is that of the attribute's ranks, because it was higher than that of its values.
    share, coordinate, examples : float, int and list of int
        For a subgroup: its share of the rows, the coordinate that sets it apart if any does, and some rows.
    """

    kind: str
    adversary: str
    protocol: str
    score: float
    interval: tuple[float, float]
    chance: float
    rows: int
    significant: bool = False
    suspected: bool = False
    resolution: float = 0.0
    noise: float = 0.0
    name: str = ""
    attribute: str = ""
    people: bool = False
    on_ranks: bool = False
    share: float | None = None
    coordinate: int | None = None
    examples: list[int] = field(default_factory=list)

    @property
    def is_below_chance(self) -> bool:
        """Significantly so. That is leakage too, since an adversary can predict the opposite."""
        return self.significant and self.score < self.chance

    @property
    def excess(self) -> float:
        """The points of leakage."""
        return self.chance - self.score if self.is_below_chance else self.score - self.chance

    @property
    def proven_excess(self) -> float:
        """The points of leakage at the interval's nearer end."""
        return self.chance - self.interval[1] if self.is_below_chance else self.interval[0] - self.chance


def strongest(scores: Iterable[Score]) -> Score:
    return max(scores, key=lambda each: each.score)


@dataclass(frozen=True)
class ScoreTable:
    """One attribute's scores, before erasure or after it. Its views are of single rows, and `pooled`'s of people."""

    json_keys: ClassVar = (
        *(
            "leakage",
            "interval",
            "adversary",
            "protocol",
            "chance",
            "rows",
            "required",
            "resolution",
            "noise",
        ),
        *("excess", "found", "scores", "below_chance", "exposures", "subgroup", "with_eraser", "recurring"),
        *("unmerged", "fitted", "unconditional", "pooled"),
    )

    entries: tuple[Score, ...]
    people: bool = False

    def __add__(self, more: Iterable[Score]) -> "ScoreTable":
        return ScoreTable((*self.entries, *(replace(each, attribute=self.best.attribute) for each in more)))

    def of_kind(self, *kinds: str) -> list[Score]:
        return [each for each in self.entries if each.kind in kinds and each.people == self.people]

    def _strongest_of(self, kind: str) -> Score | None:
        return max(self.of_kind(kind), key=lambda each: each.excess, default=None)

    @property
    def scores(self) -> list[Score]:
        """Each adversary's, on all the rows."""
        return self.of_kind(ALL)

    @property
    def best(self) -> Score:
        return strongest(self.scores)

    def __getattr__(self, name: str) -> Any:
        if name in ("interval", "adversary", "protocol", "chance", "rows", "resolution", "noise"):
            return getattr(self.best, name)
        raise AttributeError(name)

    @property
    def leakage(self) -> float:
        return self.best.score

    @property
    def required(self) -> bool:
        """Whether too few rows prevent a pass. If not, only significant scores count."""
        return self.best.suspected

    @property
    def excess(self) -> float:
        """The most points from chance: overall, or in a class or task label that is significantly exposed."""
        counted = [each.excess for each in self.of_kind(ALL, *EXPOSURES) if each.significant]
        return max([self.best.excess if self.required else 0.0, *counted])

    @property
    def found(self) -> bool:
        """Whether anything is significantly above chance, or below it."""
        return bool(self.subgroup) or any(
            each.significant for each in self.of_kind(ALL, UNMERGED, *EXPOSURES)
        )

    @property
    def below_chance(self) -> list[Score]:
        return [each for each in self.scores if each.is_below_chance]

    @property
    def exposures(self) -> list[Score]:
        return self.of_kind(*EXPOSURES)

    @property
    def with_eraser(self) -> Score | None:
        """The strongest of the attacks that call the eraser."""
        informed = [each for each in self.scores if each.adversary in NEED_ERASER]
        return strongest(informed) if informed else None

    @property
    def subgroup(self) -> Score | None:
        return self._strongest_of(SUBGROUP)

    @property
    def recurring(self) -> Score | None:
        return self._strongest_of(RECURRING)

    @property
    def unmerged(self) -> Score | None:
        return self._strongest_of(UNMERGED)

    @property
    def fitted(self) -> Score | None:
        return self._strongest_of(FITTED_ROWS)

    @property
    def unconditional(self) -> Score | None:
        return self._strongest_of(UNCONDITIONAL)

    @property
    def pooled(self) -> "ScoreTable | None":
        has_people = not self.people and any(each.people for each in self.entries)
        return ScoreTable(self.entries, people=True) if has_people else None

    @property
    def levels(self) -> list["ScoreTable"]:
        """The views of single rows and, with groups, of people."""
        return [self] if self.pooled is None else [self, self.pooled]


@dataclass(frozen=True)
class Unlabelled:
    """The rows that could not be scored, their `share` of all, and how well adversaries tell them from the others.

    `score` is balanced accuracy, and `at_least` the lower end of its interval. All three are in percent.
    """

    rows: int
    share: float
    score: float
    at_least: float


@dataclass(frozen=True)
class AttributeAudit:
    """What the adversaries read of one attribute.

    One that is not `required` is a second interpretation of the labels, such as ages taken as classes.
    """

    name: str
    classes: list[str]
    metric: str
    chance: float
    rows: int
    groups: int  # of rows that are independent of each other
    labels: int  # the most labelled rows that an adversary could learn from
    required: bool
    before: ScoreTable
    after: ScoreTable
    certificate: Certificate | None = None
    unlabelled: Unlabelled | None = None
    complete: bool = True  # false if the costlier adversaries were left out, so that `after` is a lower bound

    @property
    def excess(self) -> float:
        return max(level.excess for level in self.after.levels)

    @property
    def was_readable(self) -> bool:
        return any(level.found for level in self.before.levels)


@dataclass(frozen=True)
class CurvePoint:
    """A score, against a number of rows: those that an adversary is trained on, or those that it pools."""

    rows: int
    score: float
    interval: tuple[float, float]
