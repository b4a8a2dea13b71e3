"""Judging Shield's candidates on held-out rows, and choosing among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from efface.dataset import Dataset
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Step
from efface.eraser.threads import one_core
from efface.measures.adversaries import LIGHT_ADVERSARIES, Adversary, linear
from efface.measures.leakage import attack, strongest
from efface.measures.utility import MAX_HEAD_ROWS, Neighbourhoods, TaskHead, has_task

ADVERSARIES = (*LIGHT_ADVERSARIES, Adversary("whitened_linear", linear, whitened=True))
SEEN_ROWS = 3_000
TIE = 1.0  # points of leakage that are not worth paying for


@dataclass(frozen=True)
class Budget:
    """The least that must be kept, in percent. None sets no limit."""

    task: float | None
    neighbours: float | None

    def covers_task(self, task: float | None) -> bool:
        return self.task is None or task is None or task >= self.task

    def covers_neighbours(self, neighbours: float) -> bool:
        return self.neighbours is None or neighbours >= self.neighbours


@dataclass(frozen=True)
class Point:
    """A candidate, as measured on held-out rows. `axes` is None for the one that changes nothing."""

    axes: int | None
    level: int
    restored: float
    leakage: float
    adversary: str
    mean_leakage: float  # over the adversaries; it tells points apart when the strongest cannot
    neighbours: float
    task: float | None


class Referee:
    def __init__(self, train: Dataset, held: Dataset, rng: np.random.Generator) -> None:
        self.held = held.with_rows(held.X.astype(np.float32))
        train = train.with_rows(train.X.astype(np.float32, copy=False))
        self._seen, self._head_rows = train.sample(SEEN_ROWS, rng), train.sample(MAX_HEAD_ROWS, rng)
        self._neighbourhoods, self._seed = Neighbourhoods(self.held.X), int(rng.integers(2**31))
        self._latest: tuple[list[Step], np.ndarray] = [], self.held.X
        self.has_task = has_task(self._head_rows) and has_task(held)
        self.untouched_task = next(self.tasks([], [[]]))

    def neighbours(self, steps: Sequence[Step]) -> float:
        """The search asks about ever longer erasers, so the rows before the last step are kept to go on from."""
        body = list(steps[:-1])
        done, rows = self._latest
        if body[: len(done)] != done:
            done, rows = [], self.held.X
        rows = run_steps(body[len(done) :], rows)
        self._latest = body, rows
        return self._neighbourhoods.kept(run_steps(steps[-1:], rows))

    def tasks(self, steps: Sequence[Step], exits: Sequence[Sequence[Step]]) -> Iterator[float | None]:
        """A refitted head's score, for each way of ending the steps."""
        if not self.has_task:
            yield from (None for _ in exits)
            return
        train, held = (_through(steps, data) for data in (self._head_rows, self.held))
        for ending in exits:
            with one_core():
                score = TaskHead(_through(ending, train)).score(_through(ending, held))
            yield score

    def leakage(self, steps: Sequence[Step]) -> tuple[float, str, float]:
        """The strongest score, its adversary, and the mean of each adversary's better score."""
        scores = attack(
            _through(steps, self.held), _through(steps, self._seen), ADVERSARIES, self._seed, folds=2
        )
        best = strongest(scores)
        each = [max(s.score for s in scores if s.adversary == adversary.name) for adversary in ADVERSARIES]
        return best.score, best.adversary, float(np.mean(each))


def _through(steps: Sequence[Step], data: Dataset) -> Dataset:
    return data.with_rows(run_steps(steps, data.X))


def choose(points: Sequence[Point], budget: Budget) -> Point:
    """The least leakage within the budget; of those that tie with it, the one that keeps most."""
    affordable = [
        point
        for point in points
        if point.axes is None
        or (budget.covers_task(point.task) and budget.covers_neighbours(point.neighbours))
    ]
    for figure in (attrgetter("leakage"), attrgetter("mean_leakage")):
        least = min(map(figure, affordable))
        affordable = [point for point in affordable if figure(point) <= least + TIE]
    return max(affordable, key=attrgetter("neighbours"))
