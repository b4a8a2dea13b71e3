"""Shield's search: grow erasers at a few widths, and measure some of them."""

import itertools
import time
from collections.abc import Sequence

import numpy as np

from efface.dataset import Dataset
from efface.eraser.steps import Step
from efface.methods.latent import Latent
from efface.methods.referee import Budget, Point, Referee
from efface.methods.stages import Plan, grow
from efface.progress import Advance

WIDTH_SHARES = (1, 1 / 3, 1 / 8)
MIN_AXES = 8
RESTORED = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
WATCH_EVERY = 5  # rounds between looks at the neighbours, which cost little
MEASURED_ROUNDS = (0, 20)  # and the last that the budget covers, and the first that it does not


class Search:
    """Holds each measured point with its steps, so that an interruption loses none of them."""

    def __init__(
        self, referee: Referee, budget: Budget, plan: Plan, deadline: float, advance: Advance
    ) -> None:
        self.referee, self.budget, self.plan = referee, budget, plan
        self.deadline, self.advance = deadline, advance
        self.found: dict[Point, list[Step]] = {}
        self.seconds_growing: dict[int, float] = {}
        self.out_of_time = False

    def run(self, train: Dataset, rng: np.random.Generator) -> None:
        self._record(None, 0, 0.0, [], self.referee.untouched_task)
        latent = Latent.of(train, rng, "task" in self.plan.stages)
        shares = WIDTH_SHARES if "narrow" in self.plan.stages else (1,)
        widths = {max(round(latent.n_axes * share), min(MIN_AXES, latent.n_axes)) for share in shares}
        for axes in sorted(widths, reverse=True):
            first_was_affordable = self._explore(train, latent, axes, rng)
            if self.out_of_time or not first_was_affordable:
                break

    def _explore(self, train: Dataset, latent: Latent, axes: int, rng: np.random.Generator) -> bool:
        """Grow until the neighbours' budget is spent. Narrower spaces keep fewer still."""
        levels: list[list[Step]] = []
        last_covered, started, ending = None, time.monotonic(), latent.exit(axes, 0)
        for level, steps in enumerate(grow(train, latent, axes, self.plan, rng)):
            levels.append(steps)
            self.advance(0, note=f"{axes} axes, level {level}")
            self.out_of_time = time.monotonic() > self.deadline
            watched = self.plan.single_pass or level % WATCH_EVERY == 0 or level == self.plan.rounds
            if watched or self.out_of_time:
                covered = self.budget.covers_neighbours(self.referee.neighbours([*steps, ending]))
                last_covered = level if covered else last_covered
                if not covered or self.out_of_time:
                    break
        self.seconds_growing[axes] = time.monotonic() - started
        usual: Sequence[int] = (0, 2) if self.plan.single_pass else MEASURED_ROUNDS
        chosen = [last_covered or 0, len(levels) - 1, *(level for level in usual if level < len(levels))]
        for level in dict.fromkeys(chosen):
            self._measure(latent, axes, level, levels[level])
            self.out_of_time = time.monotonic() > self.deadline
            if self.out_of_time:
                break
        self.advance(1)
        return last_covered is not None

    def _measure(self, latent: Latent, axes: int, level: int, steps: list[Step]) -> None:
        """Restore no more of the task's scores than its budget needs."""
        shares = RESTORED if latent.n_scores else RESTORED[:1]
        exits = [[latent.exit(axes, share)] for share in shares]
        for share, ending, task in zip(shares, exits, self.referee.tasks(steps, exits), strict=True):
            if self.budget.covers_task(task):
                self._record(axes, level, share, [*steps, *ending], task)
                return
            if share == 0:
                unrestored = task
        self._record(axes, level, 0.0, [*steps, *exits[0]], unrestored)

    def _record(
        self, axes: int | None, level: int, restored: float, steps: list[Step], task: float | None
    ) -> None:
        leakage = self.referee.leakage(steps)
        self.found[Point(axes, level, restored, *leakage, self.referee.neighbours(steps), task)] = steps

    def refit(self, data: Dataset, axes: int, rng: np.random.Generator) -> None:
        """Grow one width again on all the rows: much of what leaks is error in estimating from too few."""
        latent = Latent.of(data, rng, "task" in self.plan.stages)
        points = [point for point in self.found if point.axes == axes]
        widest = max(point.axes or 0 for point in self.found)
        width = latent.n_axes if axes == widest else min(axes, latent.n_axes)
        grown = grow(data, latent, width, self.plan, rng)
        levels = list(itertools.islice(grown, max(point.level for point in points) + 1))
        self.found |= {
            point: [*levels[min(point.level, len(levels) - 1)], latent.exit(width, point.restored)]
            for point in points
        }
