"""Shield: the least leakage that a search over stages finds within a budget. See docs/shield.md."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.backend import backend_for
from efface._utils import checks
from efface._utils.progress import progress_bar
from efface.errors import InputError, warn
from efface.measures.kept import TITLES, floor_for
from efface.measures.leakage import resolution
from efface.methods.base import Estimator, Fit
from efface.methods.shield.evaluator import Budget, CandidateEvaluator, Point, choose
from efface.methods.shield.search import WIDTH_SHARES, Search
from efface.methods.shield.stages import ShieldConfig

STAGES = ("task", "narrow", "transport", "rounds")
HELD_SHARE, MAX_HELD_ROWS = 0.25, 4_000
MIN_ROWS = 8
SEARCH_SHARE = 0.6  # of a time limit; the rest is for refitting
AUTO_NEIGHBOURS = {False: 0.55, True: 0.25}  # without a task, neighbours are all that says what to keep
NEAR_CHANCE = 5.0


class Shield(Estimator):
    """Builds erasers from stages, judges them on held-out rows, and keeps the best that the budget allows.

    Parameters
    ----------
    min_task : with `y`, the share of the task's original accuracy to keep. None sets no limit.
    min_neighbours : the share of each row's ten nearest neighbours to keep. None sets no limit.
        "auto" is 0.55, or 0.25 when there is a task to keep.
    time_limit : seconds after which no new work starts. The fit then depends on the machine's speed.
    single_pass : one network in place of the rounds, so that applying takes a few matrix products.
    rounds : the most rounds of IGBP at each width.
    stages : which of "task", "narrow", "transport" and "rounds" to use.
    max_rows : larger inputs are sampled.
    conditional : erase only what the task label does not explain.
    device : a torch device such as "cuda" for training the networks. None trains in NumPy.

    `eraser_.history` lists the trade-off that was measured, and `eraser_.at(i)` is any point on it.
    """

    method = "shield"
    rules: ClassVar = {
        "min_task": checks.optional(checks.SHARE),
        "min_neighbours": checks.either(checks.SHARE, checks.one_of("auto", None)),
        "time_limit": checks.optional(checks.POSITIVE),
        "single_pass": checks.SWITCH,
        "rounds": checks.COUNT,
        "stages": (
            lambda given: isinstance(given, list | tuple) and set(given) <= set(STAGES),
            f"some of {STAGES}",
        ),
    }

    def __init__(
        self,
        *,
        min_task: float | None = 0.96,
        min_neighbours: float | str | None = "auto",
        time_limit: float | None = None,
        single_pass: bool = False,
        rounds: int = 80,
        stages: Sequence[str] = STAGES,
        max_rows: int | None = 100_000,
        conditional: bool = False,
        combine: bool = True,
        attribute_type: str | None = None,
        device: str | None = None,
        verbose: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.min_task = min_task
        self.min_neighbours = min_neighbours
        self.time_limit = time_limit
        self.single_pass = single_pass
        self.rounds = rounds
        self.stages = stages
        self.max_rows = max_rows
        self.conditional = conditional
        self.combine = combine
        self.attribute_type = attribute_type
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def _fit(self, data: Dataset, rng: np.random.Generator) -> Fit:
        if len(data) < MIN_ROWS:
            raise InputError(f"Shield needs at least {MIN_ROWS} labelled rows, and there are {len(data)}.")
        started, limit = time.monotonic(), self.time_limit or math.inf
        config = ShieldConfig(tuple(self.stages), self.single_pass, self.rounds, backend_for(self.device))
        train, held = data.split(min(HELD_SHARE, MAX_HELD_ROWS / len(data)), rng)
        evaluator = CandidateEvaluator(train, held, rng)
        budget = self._budget(evaluator)
        finished, refitted = True, None
        with progress_bar("Shield", len(WIDTH_SHARES) + 1, self.verbose) as advance:
            search = Search(evaluator, budget, config, started + SEARCH_SHARE * limit, advance)
            try:
                search.run(train, rng)
                axes = choose(list(search.found), budget).axes
                if (
                    axes is not None
                    and time.monotonic() + 1.3 * search.seconds_growing[axes] < started + limit
                ):
                    advance(0, note="refitting on all the rows")
                    search.refit(data, axes, rng)
                    refitted = axes
                advance(len(WIDTH_SHARES) + 1)
            except KeyboardInterrupt:
                if len(search.found) < 2:
                    raise
                finished = False

        points = sorted(search.found, key=lambda point: -point.leakage)
        best = choose(points, budget)
        history = [_entry(index, point, refitted) for index, point in enumerate(points)]
        floors = dict.fromkeys(TITLES) | budget.floors
        extra = {"chance": held.chance, "budget": floors, "point": points.index(best)}
        stopped = _explain(best, points, held, search.out_of_time) if finished else "It was interrupted."
        return Fit(
            search.found[best], stopped, history, finished, [search.found[point] for point in points], extra
        )

    def _budget(self, evaluator: CandidateEvaluator) -> Budget:
        untouched, neighbours = evaluator.untouched, self.min_neighbours
        if isinstance(neighbours, str):
            neighbours = AUTO_NEIGHBOURS["task" in untouched]
        shares = {"task": self.min_task, "neighbours": neighbours}
        return Budget(
            {
                name: floor_for(share, untouched[name])
                for name, share in shares.items()
                if share is not None and name in untouched
            }
        )


def _entry(index: int, point: Point, refitted_axes: int | None) -> dict[str, Any]:
    entry = asdict(point)
    kept = dict.fromkeys(TITLES) | entry.pop("kept")
    refitted = refitted_axes is not None and point.axes == refitted_axes
    return {"point": index, **entry, **kept, "refitted": refitted}


def _explain(best: Point, points: list[Point], held: Dataset, out_of_time: bool) -> str:
    """Say what is left, and warn if that is much."""
    found = (
        f"On held-out rows its adversaries scored {best.leakage:.1f}%, where chance is {held.chance:.1f}%."
    )
    if out_of_time:
        found += " The time limit ended the search."
    if resolution(held, 1) > 4 * NEAR_CHANCE:
        found += f" {len(held)} held-out rows are too few to judge by."
    elif best.leakage > held.chance + NEAR_CHANCE:
        found = f"The attribute could not be removed within this budget. {found}"
        if points[-1].leakage < best.leakage - 1:
            found += f" Point {len(points) - 1} reaches {points[-1].leakage:.1f}% at a higher price."
    else:
        return found
    warn(found)
    return found
