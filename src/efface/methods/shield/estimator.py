"""Shield: builds erasers from stages, measures them on held-out rows, and keeps the best."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.backend import backend_for
from efface._utils import checks
from efface._utils.progress import progress_bar
from efface.errors import InputError, warn
from efface.measures.duplicates import with_copies_grouped
from efface.measures.kept.search import with_matches_grouped
from efface.methods.base import Estimator, Fit
from efface.methods.shield.candidates import Candidate, ShieldConfig
from efface.methods.shield.measurements import Measurements, OutOfTime
from efface.methods.shield.outcome import Outcome
from efface.methods.shield.retrieval import fit_for_search
from efface.methods.shield.search import Search
from efface.methods.shield.target import TargetSearch

STAGES = ("task", "narrow", "transport", "rounds", "suppress", "noise")
MIN_ROWS = 8
SEARCH_SHARE = 0.75  # of a time limit; the rest is for refitting
AUTO_NEIGHBOURS_ALONE, AUTO_NEIGHBOURS = 0.55, 0.25  # the first when nothing else says what to keep


class Shield(Estimator):
    """Builds erasers from stages, measures them on held-out rows, and keeps the best that the budget allows.

    `eraser_.history` lists the trade-off that was measured, and `eraser_.at(i)` is any point on it.
    If the fit could not do what was asked, `eraser_.info["failure"]` says so, as does a warning.

    Parameters
    ----------
    max_leakage : float or None
        A target, in points over chance. Of the erasers that meet it, the one that retains most variance
        is kept. None asks for the least leakage that the budget allows without noise.
    public_eraser : bool
        Whether the target must also hold against an adversary who has the eraser and labelled original
        vectors, and so can see through its noise. That costs much more variance.
    goal : str
        "erase", or "search" for the eraser that gives the best search, whatever leakage it leaves.
    min_task : float or None
        The share to keep of the task's accuracy, given `y`, and of mean average precision, given `matches`.
        None sets no limit.
    min_neighbours : float, "auto" or None
        The share of each row's ten nearest neighbours to keep. None sets no limit. "auto" is 0.55,
        or 0.25 with a task or matches, or no limit with a target.
    time_limit : float or None
        Seconds that the fit may take. The result then depends on the machine's speed.
    single_pass : bool
        Use one network in place of the rounds, so that applying takes a few matrix products.
    rounds : int
        The most rounds of IGBP.
    stages : sequence of str
        Which of "task", "narrow", "transport", "rounds", "suppress" and "noise" to use.
    """

    method = "shield"
    rules: ClassVar = {
        "max_leakage": checks.optional(checks.NOT_NEGATIVE),
        "public_eraser": checks.SWITCH,
        "goal": checks.one_of("erase", "search"),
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
        max_leakage: float | None = None,
        public_eraser: bool = False,
        goal: str = "erase",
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
        self.max_leakage = max_leakage
        self.public_eraser = public_eraser
        self.goal = goal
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

    def _fit_all(self, data: Dataset, unlabelled: Dataset, rng: np.random.Generator) -> Fit:
        if len(data) < MIN_ROWS:
            raise InputError(f"Shield needs at least {MIN_ROWS} labelled rows, and there are {len(data)}.")
        if self.goal == "search":
            if self.max_leakage is not None:
                raise InputError(
                    "goal='search' does not hide the attribute, so it takes no max_leakage. To erase to a "
                    "target and keep search, leave the goal out and give matches."
                )
            return fit_for_search(data, rng, self.combine)
        data = with_matches_grouped(with_copies_grouped(data.with_binned_conditions()))
        started, limit = time.monotonic(), self.time_limit or math.inf
        search = self._search(data, unlabelled, started + SEARCH_SHARE * limit, rng)
        measurements = search.measurements
        with progress_bar("Shield", 5, self.verbose) as measurements.advance:
            chosen, finished, out_of_time = self._run(search)
            points = dict(sorted(measurements.points.items(), key=lambda item: -item[1].excess))
            builder = measurements.first_builder
            n_axes = {each: builder.n_axes(each.share) if each.kind == "staged" else None for each in points}
            routes = {each: builder.steps(each) for each in points}
            refit = finished and time.monotonic() + 1.3 * measurements.seconds_building < started + limit
            if refit:
                measurements.advance(0, note="refitting on all the rows")
                try:
                    builder = measurements.final_builder()
                    routes = {each: builder.steps(each) for each in points}
                except KeyboardInterrupt:
                    finished = refit = False
            measurements.advance(5)

        outcome = Outcome(points, chosen, search.budget, self.max_leakage, measurements.n_held, out_of_time)
        record = outcome.record()
        if finished and "failure" not in record and outcome.needs_attention:
            warn(outcome.explain())
        stopped = outcome.explain() if finished else "It was interrupted."
        return Fit(
            routes[chosen], stopped, outcome.history(n_axes, refit), finished, list(routes.values()), record
        )

    def _search(
        self, data: Dataset, unlabelled: Dataset, deadline: float, rng: np.random.Generator
    ) -> Search:
        stages, backend = tuple(self.stages), backend_for(self.device)
        config = ShieldConfig(
            stages, self.single_pass, self.rounds, self.combine, self.public_eraser, backend
        )
        if self.max_leakage is None:
            return Search(Measurements(data, unlabelled, config, Dataset.folds, deadline, rng))
        measurements = Measurements(data, unlabelled, config, Dataset.block_folds, deadline, rng)
        return TargetSearch(measurements, self.max_leakage)

    def _run(self, search: Search) -> tuple[Candidate, bool, bool]:
        """Returns the choice, whether the search ran without interruption, and whether the time limit ended it."""
        search.start(self._shares)
        out_of_time = False
        try:
            try:
                search.explore()
            except OutOfTime:
                out_of_time = True
            return search.check_whole_rows(), True, out_of_time
        except KeyboardInterrupt:
            return search.choose(), False, out_of_time

    def _shares(self, untouched: Mapping[str, float]) -> dict[str, float]:
        """The share to keep of each utility that applies."""
        neighbours = self.min_neighbours
        if isinstance(neighbours, str):
            alone = not {"task", "search"} & untouched.keys()
            neighbours = AUTO_NEIGHBOURS_ALONE if alone else AUTO_NEIGHBOURS
            neighbours = neighbours if self.max_leakage is None else None
        shares = {"task": self.min_task, "search": self.min_task, "neighbours": neighbours}
        return {name: share for name, share in shares.items() if share is not None and name in untouched}
