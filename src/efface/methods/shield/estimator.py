"""Shield, the default estimator, and its settings."""

import inspect
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.linear_models import has_task
from efface._utils import checks
from efface.auditing.settings import AuditSettings
from efface.auditing.thresholds import DEFAULT_LIMIT
from efface.errors import InputError
from efface.methods.base import Estimator
from efface.methods.fitting import Fit, FitInput, Trained
from efface.methods.ladder import LadderInput, Rung, fit_ladder
from efface.methods.search import fit_for_search
from efface.methods.shield.ladder import ShieldLadder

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
MIN_LABELLED_ROWS = 8
AUTO_NEIGHBOURS_ALONE, AUTO_NEIGHBOURS = 0.45, 0.25  # the first when nothing else says what to keep


@dataclass(kw_only=True, eq=False, repr=False)
class Shield(Estimator):
    """Builds erasers of rising strength, takes the first that meets a target, and audits it on reserved rows.

    That audit is `report_`. If it fails, `fit` raises `TargetNotMet`. With few rows it goes straight to codes,
    which a certificate can pass. If the audit cannot tell, a warning and `eraser_.record.failure` say why.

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
        Which of "task", "transport", "rounds", "suppress" and "codes" to use. The last two need a target:
        "suppress" gives codes to the rows that reveal most, and "codes" to all.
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

    max_leakage: float | str | None = "auto"
    goal: str = "erase"
    min_task: float | None = 0.96
    head: Any = None
    min_neighbours: float | str | None = "auto"
    time_limit: float | None = None
    single_pass: bool = False
    rounds: int = 60
    stages: Sequence[str] = STAGES
    max_rows: int | None = 100_000
    conditional: bool = False
    combine: bool = True
    attribute_type: str | None = None
    device: str | None = None
    verbose: bool | None = None
    random_state: Any = None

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
        if (count := int(given.has_label.sum())) < MIN_LABELLED_ROWS:
            raise InputError(
                f"Shield needs at least {MIN_LABELLED_ROWS} labelled rows, and there are {count}."
            )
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

    def _ladder(self, training: LadderInput) -> tuple[Iterator[Rung], Iterator[Rung]]:
        ladder = ShieldLadder(self, self._target, training)
        return ladder.mild_rungs(), ladder.code_rungs()
