"""Shield's search: grow erasers at a few widths, and measure some of them."""

import itertools
import time
from collections.abc import Sequence

import numpy as np

from efface._data.dataset import Dataset
from efface._utils.progress import Advance
from efface.eraser.steps import Step
from efface.methods.shield.evaluator import Budget, CandidateEvaluator, Point
from efface.methods.shield.stages import ShieldConfig, grow
from efface.methods.shield.task_basis import TaskBasis

WIDTH_SHARES = (1, 1 / 3, 1 / 8)
MIN_AXES = 8
RESTORED = (0.0, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
WATCH_EVERY = 5  # rounds between looks at the neighbours, which cost little
MEASURED_ROUNDS = (0, 20)  # and the last that the budget covers, and the first that it does not


class Search:
    """Holds each measured point with its steps, so that an interruption loses none of them."""

    def __init__(
        self,
        evaluator: CandidateEvaluator,
        budget: Budget,
        config: ShieldConfig,
        deadline: float,
        advance: Advance,
    ) -> None:
        self.evaluator, self.budget, self.config = evaluator, budget, config
        self.deadline, self.advance = deadline, advance
        self.found: dict[Point, list[Step]] = {}
        self.seconds_growing: dict[int, float] = {}
        self.out_of_time = False

    def run(self, train: Dataset, rng: np.random.Generator) -> None:
        self._record(None, 0, 0.0, [])
        basis = TaskBasis.of(train, rng, "task" in self.config.stages)
        shares = WIDTH_SHARES if "narrow" in self.config.stages else (1,)
        widths = {max(round(basis.n_axes * share), min(MIN_AXES, basis.n_axes)) for share in shares}
        for axes in sorted(widths, reverse=True):
            first_was_affordable = self._explore(train, basis, axes, rng)
            if self.out_of_time or not first_was_affordable:
                break

    def _explore(self, train: Dataset, basis: TaskBasis, axes: int, rng: np.random.Generator) -> bool:
        """Grow until the neighbours' budget is spent. Narrower spaces keep fewer still."""
        levels: list[list[Step]] = []
        last_covered, started, ending = None, time.monotonic(), basis.exit(axes, 0)
        for level, steps in enumerate(grow(train, basis, axes, self.config, rng)):
            levels.append(steps)
            self.advance(0, note=f"{axes} axes, level {level}")
            self.out_of_time = time.monotonic() > self.deadline
            watched = self.config.single_pass or level % WATCH_EVERY == 0 or level == self.config.rounds
            if watched or self.out_of_time:
                covered = self.budget.covers(self.evaluator.kept([*steps, ending], ["neighbours"]))
                last_covered = level if covered else last_covered
                if not covered or self.out_of_time:
                    break
        self.seconds_growing[axes] = time.monotonic() - started
        usual: Sequence[int] = (0, 2) if self.config.single_pass else MEASURED_ROUNDS
        chosen = [last_covered or 0, len(levels) - 1, *(level for level in usual if level < len(levels))]
        for level in dict.fromkeys(chosen):
            self._measure(basis, axes, level, levels[level])
            self.out_of_time = time.monotonic() > self.deadline
            if self.out_of_time:
                break
        self.advance(1)
        return last_covered is not None

    def _measure(self, basis: TaskBasis, axes: int, level: int, steps: list[Step]) -> None:
        """Restore no more of the task's scores than its budget needs."""
        shares = RESTORED if basis.n_scores else RESTORED[:1]
        for share in shares:
            candidate = [*steps, basis.exit(axes, share)]
            if self.budget.covers(self.evaluator.kept(candidate, ["task"])):
                self._record(axes, level, share, candidate)
                return
        self._record(axes, level, 0.0, [*steps, basis.exit(axes, 0.0)])

    def _record(self, axes: int | None, level: int, restored: float, steps: list[Step]) -> None:
        leakage = self.evaluator.leakage(steps)
        self.found[Point(axes, level, restored, *leakage, self.evaluator.kept(steps))] = steps

    def refit(self, data: Dataset, axes: int, rng: np.random.Generator) -> None:
        """Grow one width again on all the rows: much of what leaks is error in estimating from too few."""
        basis = TaskBasis.of(data, rng, "task" in self.config.stages)
        points = [point for point in self.found if point.axes == axes]
        widest = max(point.axes or 0 for point in self.found)
        width = basis.n_axes if axes == widest else min(axes, basis.n_axes)
        grown = grow(data, basis, width, self.config, rng)
        levels = list(itertools.islice(grown, max(point.level for point in points) + 1))
        self.found |= {
            point: [*levels[min(point.level, len(levels) - 1)], basis.exit(width, point.restored)]
            for point in points
        }
