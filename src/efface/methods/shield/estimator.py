"""Shield, the default estimator, and its ladder of erasers, which `methods/ladder.py` climbs."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.classifiers import has_task
from efface._numerics.networks import backend_for
from efface._utils import checks
from efface.auditing.settings import AuditSettings
from efface.auditing.thresholds import DEFAULT_LIMIT, UNMERGED_LIMIT_FACTOR, WHOLLY_EXPOSED
from efface.eraser.steps import Step
from efface.errors import InputError
from efface.methods.base import Estimator
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.codebook.sizes import codes_for_few_rows, codes_leaking, codes_rung
from efface.methods.fitting import Fit, FitInput, Trained
from efface.methods.ladder import LadderInput, Rung, Validation, fit_ladder
from efface.methods.search import fit_for_search
from efface.methods.shield.continuous import ContinuousBuilder
from efface.methods.shield.dial import Dial
from efface.methods.shield.single_pass import PENALTIES

STAGES = ("task", "transport", "rounds", "suppress", "codes")
# The settings that a fit for search takes.
FOR_SEARCH = ("goal", "max_rows", "conditional", "combine", "attribute_type", "verbose", "random_state")
MIN_LABELLED_ROWS = 8
AUTO_NEIGHBOURS_ALONE, AUTO_NEIGHBOURS = 0.45, 0.25  # the first when nothing else says what to keep

# The ladder
TASK_SPENT = 0.85  # of the loss that min_task allows, since a rung's score is only an estimate
RESTORED = (0.0, 0.2, 0.5, 1.0)
FIRST_ROUNDS = 20
CODED_SHARES = np.arange(0.9, 0.05, -0.05)
NOTCHES = (0, 1, 3, 6, 10, 15)  # from the boldest setting; each miss is followed by a longer step
BOLDNESS = 1.3  # times the limit, for a forecast that gives the mild eraser no credit
MAX_SUREST = WHOLLY_EXPOSED - 2  # the best of many adversaries reads a few rows better than the truth
MIN_GAIN = 5.0  # points of variance, for which it is worth giving up the certificate
FEWER_CODES = 1.5
CODES_AIM = 0.9  # of the target
CODES_MARGIN = 0.75  # standard errors, so that the audit's own noise seldom carries codes over the limit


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
            unused = settings | {"max_leakage": "auto" if self.max_leakage is None else self.max_leakage}
            changed = [
                name for name, value in vars(Shield()).items() if not np.array_equal(unused[name], value)
            ]
            if stated := [name for name in changed if name not in FOR_SEARCH]:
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
        given.check_labels(MIN_LABELLED_ROWS)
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


class ShieldLadder:
    """Each rung is built when it is asked for."""

    def __init__(self, shield: Shield, target: float | None, training: LadderInput) -> None:
        self._shield, self._target, self._training = shield, target, training
        self._deadline = time.monotonic() + (shield.time_limit or math.inf)
        self._mild_rng, self._codes_rng = training.rng.spawn(2)

    @cached_property
    def _mild(self) -> ContinuousBuilder:
        shield = self._shield
        options = shield.stages, shield.combine, shield.single_pass, backend_for(shield.device)
        return ContinuousBuilder(self._training.labelled, *options, self._mild_rng)

    def _uses(self, stage: str) -> bool:
        return self._target is not None and stage in self._shield.stages

    def mild_rungs(self) -> Iterator[Rung]:
        """LEACE, the transport with more and more rounds, and then the dial."""
        validation, levels = self._training.validation, self._levels()
        if validation is None:
            if not self._uses("codes"):
                yield Rung(self._name(levels[0]), self._mild.steps(levels[0]))
            return
        for rung in self._validated_rungs(levels, validation):
            yield rung
            if time.monotonic() > self._deadline:
                return

    def _validated_rungs(self, levels: list[int], validation: Validation) -> Iterator[Rung]:
        yield Rung("LEACE", self._mild.linear())
        for level in levels:
            yield Rung(self._name(level), steps := self._with_task(level, validation))
            # More rounds keep still fewer neighbours.
            floor = validation.floors.get("neighbours")
            if floor and level != levels[-1] and validation.kept(steps, "neighbours") < floor:
                break
        if self._uses("suppress"):
            yield from self._dial_rungs(steps, validation)

    def _levels(self) -> list[int]:
        """How many rounds, or phases of the single-pass network, each rung has."""
        shield = self._shield
        if "rounds" not in shield.stages:
            return [0]
        most = len(PENALTIES) if shield.single_pass else shield.rounds
        if self._target is None:
            return sorted({math.ceil(most * share) for share in (1 / 12, 1 / 3, 2 / 3, 1)})
        return [min(most, 2 if shield.single_pass else FIRST_ROUNDS)]

    def _name(self, level: int) -> str:
        parts = ["transport"] if "transport" in self._shield.stages else []
        if level:
            parts.append(f"network, phase {level}" if self._shield.single_pass else f"{level} rounds")
        return ", ".join(parts) or "no stage"

    def _with_task(self, level: int, validation: Validation) -> list[Step]:
        """Restore no more of the task's scores than its budget needs."""
        name = next((each for each in ("head", "task") if each in validation.floors), None)
        if name is None:
            return self._mild.steps(level)
        untouched = validation.untouched[name]
        wanted = untouched - TASK_SPENT * (untouched - validation.floors[name])
        for restored in RESTORED:
            if validation.kept(steps := self._mild.steps(level, restored), name) >= wanted:
                break
        return steps

    def _dial_rungs(self, mild: Sequence[Step], validation: Validation) -> Iterator[Rung]:
        """From the fewest coded rows that the router's forecast allows, to the most that are worth it."""
        limit = validation.limit
        # The mild eraser gets no credit for the uncoded rows, since an adversary with more labels can undo it.
        allowed = UNMERGED_LIMIT_FACTOR * limit

        def is_plausible(dial: Dial) -> bool:
            excess, surest = dial.forecast()
            is_within = excess <= min(allowed, BOLDNESS * limit / (1 - dial.share))
            return bool(is_within and surest < MAX_SUREST and dial.is_coded.any())

        dials = list(itertools.takewhile(is_plausible, (Dial.at(each, self._codes) for each in CODED_SHARES)))
        least = -math.inf
        if dials and self._uses("codes"):
            least = validation.kept(self._most_codes.steps, "retained") + MIN_GAIN
        # A point of leakage buys far more when it is spent on uncoded rows, so the codes are few.
        n_codes = codes_leaking(min(limit / 2, DEFAULT_LIMIT), self._training.labelled)
        for dial in (dials[-1 - notch] for notch in NOTCHES if notch < len(dials)):
            steps = dial.steps(mild, max(2, round(dial.share * n_codes)))
            if validation.kept(steps, "retained") < least:
                return
            yield Rung(f"codes for {dial.share:.0%} of rows", steps)

    @cached_property
    def _codes(self) -> CodeBuilder:
        shield, rows = self._shield, self._training.rows
        if "task" not in shield.stages and not rows.conditional:
            rows = replace(rows, task=None)
        share = None if shield.min_task is None else 1 - TASK_SPENT * (1 - shield.min_task)
        return CodeBuilder.of(rows, shield.combine, share, self._codes_rng)

    @cached_property
    def _most_codes(self) -> Rung:
        training, target = self._training, self._target
        assert target is not None
        if training.validation is None:
            return codes_for_few_rows(self._codes, training, self._shield.combine, target)
        aim = min(CODES_AIM * target, target - CODES_MARGIN * training.validation.error)
        return codes_rung(self._codes.steps(codes_leaking(aim, training.labelled)))

    def code_rungs(self) -> Iterator[Rung]:
        """Codes for every row, fewer on each rung."""
        if not self._uses("codes"):
            return
        yield (rung := self._most_codes)
        count = rung.record["codes"]
        while count > self._codes.fewest_codes:
            count = max(self._codes.fewest_codes, int(count / FEWER_CODES))
            yield codes_rung(self._codes.steps(count))
