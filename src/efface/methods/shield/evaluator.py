"""Judging Shield's candidates on held-out rows, and choosing among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Split
from efface._numerics.linear_models import MAX_HEAD_ROWS
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Step
from efface.measures.adversaries import LIGHT_ADVERSARIES, Adversary, linear
from efface.measures.kept import utilities_for
from efface.measures.leakage import attack, strongest

ADVERSARIES = (*LIGHT_ADVERSARIES, Adversary("whitened_linear", linear, whitened=True))
SEEN_ROWS = 3_000
TIE = 1.0  # points of leakage that are not worth paying for


@dataclass(frozen=True)
class Budget:
    """The least score of each utility that must be kept, in percent. The others have no limit."""

    floors: dict[str, float]

    def covers(self, kept: Mapping[str, float]) -> bool:
        return all(kept[name] >= floor for name, floor in self.floors.items() if name in kept)


@dataclass(frozen=True, eq=False)
class Point:
    """A candidate, as measured on held-out rows. `axes` is None for the one that changes nothing."""

    axes: int | None
    level: int
    restored: float
    leakage: float
    adversary: str
    mean_leakage: float  # over the adversaries; it tells points apart when the strongest cannot
    kept: dict[str, float]


class CandidateEvaluator:
    def __init__(self, train: Dataset, held: Dataset, rng: np.random.Generator) -> None:
        held = held.with_rows(held.X.astype(np.float32))
        train = train.with_rows(train.X.astype(np.float32, copy=False))
        self._seen = train.sample(SEEN_ROWS, rng)
        self._rows = Split(held, train.sample(MAX_HEAD_ROWS, rng))
        self._seed = int(rng.integers(2**31))
        self.utilities = utilities_for(self._rows, self._seed)
        self._latest: tuple[list[Step], Split] = [], self._rows
        self.untouched = self.kept([])

    def kept(self, steps: Sequence[Step], names: Sequence[str] | None = None) -> dict[str, float]:
        """The search asks about ever longer erasers, so the rows before the last step are cached."""
        body = list(steps[:-1])
        done, rows = self._latest
        if body[: len(done)] != done:
            done, rows = [], self._rows
        rows = rows.mapped(partial(run_steps, body[len(done) :]))
        self._latest = body, rows
        erased = rows.mapped(partial(run_steps, steps[-1:]))
        wanted = [name for name in self.utilities if names is None or name in names]
        return {name: self.utilities[name].measure(erased).score for name in wanted}

    def leakage(self, steps: Sequence[Step]) -> tuple[float, str, float]:
        """The strongest score, its adversary, and the mean of each adversary's better score."""
        erased = Split(self._rows.test, self._seen).mapped(partial(run_steps, steps))
        scores = attack(erased.test, erased.train, ADVERSARIES, self._seed, folds=2)
        best = strongest(scores)
        each = [max(s.score for s in scores if s.adversary == adversary.name) for adversary in ADVERSARIES]
        return best.score, best.adversary, float(np.mean(each))


def choose(points: Sequence[Point], budget: Budget) -> Point:
    """The least leakage within the budget; of those that tie with it, the one that keeps most."""
    affordable = [point for point in points if point.axes is None or budget.covers(point.kept)]
    for figure in (attrgetter("leakage"), attrgetter("mean_leakage")):
        least = min(map(figure, affordable))
        affordable = [point for point in affordable if figure(point) <= least + TIE]
    return max(affordable, key=lambda point: point.kept["neighbours"])
