"""Shield's erasers, from the mildest to the strongest. `methods/ladder.py` climbs them."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from efface._numerics.backend import backend_for
from efface.auditing.thresholds import DEFAULT_LIMIT, UNMERGED_LIMIT_FACTOR, WHOLLY_EXPOSED
from efface.eraser.steps import Step
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.codebook.sizes import codes_for_few_rows, codes_leaking, codes_rung
from efface.methods.ladder import LadderInput, Rung, Validation
from efface.methods.shield.continuous import ContinuousBuilder
from efface.methods.shield.dial import Dial
from efface.methods.shield.single_pass import PENALTIES

if TYPE_CHECKING:
    from efface.methods.shield.estimator import Shield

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


class ShieldLadder:
    """Each rung is built when it is asked for."""

    def __init__(self, shield: "Shield", target: float | None, training: LadderInput) -> None:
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
