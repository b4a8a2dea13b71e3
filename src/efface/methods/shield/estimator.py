"""Shield, and its ladder of erasers. `methods/ladder.py` has the procedure that climbs it."""

import inspect
import math
import time
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import norm

from efface._data.dataset import Dataset
from efface._numerics.backend import backend_for
from efface._numerics.linear_models import has_task
from efface._utils import checks
from efface.auditing.settings import AuditSettings
from efface.auditing.thresholds import DEFAULT_LIMIT
from efface.eraser.steps import Step
from efface.errors import InputError
from efface.methods.base import Estimator
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.fitting import Fit, FitInput, Trained
from efface.methods.ladder import MARGIN, Rung, Validation, fit_ladder, is_faint
from efface.methods.search import fit_for_search
from efface.methods.shield.continuous import ContinuousBuilder
from efface.methods.shield.single_pass import PENALTIES

STAGES = ("task", "transport", "rounds", "suppress", "codes")
NOT_FOR_SEARCH = (
    "min_task",
    "head",
    "min_neighbours",
    "time_limit",
    "single_pass",
    "rounds",
    "stages",
    "device",
)
MIN_ROWS = 8
AUTO_NEIGHBOURS_ALONE, AUTO_NEIGHBOURS = 0.45, 0.25  # the first when nothing else says what to keep
TASK_SPENT = 0.85  # of the loss that min_task allows, since a rung's score is only an estimate
RESTORED = (0.0, 0.2, 0.5, 1.0)
FIRST_ROUNDS = 20
SUPPRESSED, CAUTIOUS_SHARE = (0.1, 0.17, 0.25, 0.5), 0.25  # of the rows
CODES_AIM = 0.9  # of the target
MIN_ROWS_PER_CODE, MAX_CODES, FEWER_CODES = 25, 256, 1.5


class Shield(Estimator):
    """Builds erasers of rising strength, takes the first that meets a target, and audits it on reserved rows.

    That audit is `report_`. If it fails, `fit` raises `TargetNotMet`. If the rows are too few to tell, the
    eraser is a cautious one, and a warning and `eraser_.info["failure"]` say how many are needed.

    Parameters
    ----------
    max_leakage : float, "auto" or None
        The target, in points over chance. "auto" is 5, unless the goal is search. None keeps most of each vector,
        and promises nothing.
    goal : str
        "erase", or "search" for the eraser that gives the best search, whatever leakage it leaves.
    min_task : float or None
        The share to keep of the task's accuracy, given `y`, and of mean average precision, given `matches`.
        None sets no limit.
    head : model, path or None
        Your own model of the task, which `min_task` then applies to: anything with `predict`, or an ONNX file.
    min_neighbours : float, "auto" or None
        The share of each row's ten nearest neighbours to keep. None sets no limit. "auto" sets none with a
        target. Without one it is 0.45, or 0.25 with a task or matches.
    time_limit : float or None
        Seconds after which no more mild erasers are tried. The result then depends on the machine's speed.
    single_pass : bool
        Use one network in place of the rounds, so that applying takes a few matrix products.
    rounds : int
        The most rounds of IGBP.
    stages : sequence of str
        Which of "task", "transport", "rounds", "suppress" and "codes" to use. The last two need a target.
    """

    method = "shield"
    rules: ClassVar = {
        "max_leakage": checks.either(checks.NOT_NEGATIVE, checks.one_of("auto", None)),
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
        max_leakage: float | str | None = "auto",
        goal: str = "erase",
        min_task: float | None = 0.96,
        head: Any = None,
        min_neighbours: float | str | None = "auto",
        time_limit: float | None = None,
        single_pass: bool = False,
        rounds: int = 60,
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
        self.goal = goal
        self.min_task = min_task
        self.head = head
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

    def __sklearn_clone__(self) -> Self:
        """The head is frozen, so it must not be cloned into an unfitted one."""
        twin = copy(self)
        twin.head = None
        return Estimator.__sklearn_clone__(twin).set_params(head=self.head)

    def checked_settings(self) -> dict[str, Any]:
        settings = super().checked_settings()
        if self.goal == "search":
            defaults = inspect.signature(Shield).parameters
            stated = [
                name for name in NOT_FOR_SEARCH if not np.array_equal(settings[name], defaults[name].default)
            ]
            if self.max_leakage not in (None, "auto"):
                stated.insert(0, "max_leakage")
            if stated:
                raise InputError(
                    f"goal='search' does not hide the attribute, and takes no {stated[0]}. To erase to a target "
                    "and keep search, leave the goal out and give matches."
                )
        return settings | {"max_leakage": self._target}

    @property
    def audits(self) -> bool:
        return self.goal != "search"

    @property
    def _target(self) -> float | None:
        if isinstance(self.max_leakage, str):
            return DEFAULT_LIMIT if self.audits else None
        return None if self.max_leakage is None else float(self.max_leakage)

    def _fit(self, given: FitInput) -> Fit:
        given.check_labels()
        if (count := int(given.has_label.sum())) < MIN_ROWS:
            raise InputError(f"Shield needs at least {MIN_ROWS} labelled rows, and there are {count}.")
        if self.audits:
            settings = AuditSettings(
                max_leakage=self._target, head=self.head, device=self.device, verbose=self.verbose
            )
            return fit_ladder(given, self._ladder, settings, self._shares(given.rows.labels))
        data = given.for_training(given.load())
        return replace(fit_for_search(data, given.rng, self.combine), trained=Trained.of(data, self.combine))

    def _shares(self, train: Dataset) -> dict[str, float]:
        neighbours = self.min_neighbours
        if isinstance(neighbours, str):
            auto = AUTO_NEIGHBOURS if has_task(train) or train.matches is not None else AUTO_NEIGHBOURS_ALONE
            neighbours = auto if self.max_leakage is None else None
        shares = {
            "task" if self.head is None else "head": self.min_task,
            "search": self.min_task,
            "neighbours": neighbours,
        }
        return {name: share for name, share in shares.items() if share is not None}

    def _ladder(
        self, train: Dataset, validation: Validation | None, rng: np.random.Generator
    ) -> Iterator[Rung]:
        has_codes = self.max_leakage is not None and "codes" in self.stages
        deadline = time.monotonic() + (self.time_limit or math.inf)
        suppresses = self.max_leakage is not None and "suppress" in self.stages
        suppresses = suppresses and is_faint(train, int(rng.integers(2**31)))
        if validation or suppresses or not has_codes:
            for rung in self._mild_rungs(train, validation, suppresses, rng):
                yield rung
                if time.monotonic() > deadline:
                    break
        if has_codes:
            yield from self._code_rungs(train, validation, rng)

    def _mild_rungs(
        self, train: Dataset, validation: Validation | None, suppresses: bool, rng: np.random.Generator
    ) -> Iterator[Rung]:
        backend, levels = backend_for(self.device), self._levels()
        builder = ContinuousBuilder(train, self.stages, self.combine, self.single_pass, backend, rng)

        def rung(level: int, share: float = 0.0) -> Rung:
            steps = _with_task(partial(builder.steps, level, suppressed=share), validation)
            name = self._name(level) + f", {share:.0%} of rows suppressed" * bool(share)
            return Rung(
                name, steps, "cautious" if share >= CAUTIOUS_SHARE else "never" if suppresses else "plausible"
            )

        if validation is None:
            yield rung(levels[0], SUPPRESSED[-1] * suppresses)
            return
        yield Rung("LEACE", builder.linear(), "never" if suppresses else "plausible")
        for level in levels:
            yield (latest := rung(level))
            if level != levels[-1] and not validation.affords(
                {"neighbours": validation.kept(latest.steps, "neighbours")}
            ):
                break  # more rounds keep still fewer
        yield from (rung(levels[0], share) for share in SUPPRESSED if suppresses)

    def _levels(self) -> list[int]:
        """How many rounds, or phases of the single-pass network, each rung has."""
        if "rounds" not in self.stages:
            return [0]
        most = len(PENALTIES) if self.single_pass else self.rounds
        if self.max_leakage is None:
            return sorted({math.ceil(most * share) for share in (1 / 12, 1 / 3, 2 / 3, 1)})
        return [min(most, 2 if self.single_pass else FIRST_ROUNDS)]

    def _name(self, level: int) -> str:
        parts = ["transport"] * ("transport" in self.stages)
        parts += [f"network, phase {level}" if self.single_pass else f"{level} rounds"] * bool(level)
        return ", ".join(parts) or "no stage"

    def _code_rungs(
        self, train: Dataset, validation: Validation | None, rng: np.random.Generator
    ) -> Iterator[Rung]:
        assert self._target is not None
        share = None if self.min_task is None else 1 - TASK_SPENT * (1 - self.min_task)
        builder = CodeBuilder(
            train if "task" in self.stages or train.conditional else replace(train, task=None),
            self.combine,
            share,
            rng,
        )
        # The first rung aims below the target, and further below if the audit's own noise could carry it over.
        aim = min(
            CODES_AIM * self._target,
            self._target - (MARGIN / 2 * validation.error if validation else 0),
        )
        rows_per_code = max(MIN_ROWS_PER_CODE, (_cell_noise(train) / max(aim, 1)) ** 2)
        fewest = max(2, builder.n_labels)
        n_codes = int(np.clip(len(train) / rows_per_code, fewest, max(fewest, MAX_CODES)))
        while True:
            steps = builder.steps(n_codes)
            count = len(steps[-1].arrays()["codebook"])
            yield Rung(f"{count} codes", steps, "balanced")
            if min(count, n_codes) <= fewest:
                return
            n_codes = max(fewest, int(min(count, n_codes) / FEWER_CODES))


def _cell_noise(train: Dataset) -> float:
    """Cells that are balanced on m rows each leak about this many points over √m on new rows.

    An adversary picks each cell's commonest class, so that is the expected largest of the classes' sampling errors.
    """
    labels = replace(train.labels_only(), conditional=False)[train.attribute.known]
    n_classes = max(labels.n_classes, 2)
    largest = float(norm.ppf((n_classes - 0.375) / (n_classes + 0.25)))  # Blom's approximation
    rarity = np.mean(labels.weights**2) if len(labels) else 1  # a rare class is balanced on fewer rows
    return 100 * largest * math.sqrt(rarity / n_classes)


def _with_task(steps_for: partial[list[Step]], validation: Validation | None) -> list[Step]:
    """Restore no more of the task's scores than its budget needs."""
    name = next((each for each in ("head", "task") if validation and each in validation.floors), None)
    if validation is None or name is None:
        return steps_for(0.0)
    untouched = validation.untouched[name]
    wanted = untouched - TASK_SPENT * (untouched - validation.floors[name])
    for restored in RESTORED:
        if validation.kept(steps := steps_for(restored), name) >= wanted:
            break
    return steps
