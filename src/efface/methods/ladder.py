"""Fitting to a target. Shield and Codebook differ only in their ladders.

1. Hold out validation rows, and reserve others for the audit. Groups and copies stay together.
2. Build erasers on the rest, from the mildest to the strongest.
3. Climb to the first rung that the judge passes on the validation rows, with a margin.
4. Audit that very eraser on the reserved rows. Return it with its report, or raise `TargetNotMet`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._data.split import Split
from efface._numerics.backend import Backend, backend_for
from efface._numerics.linear_models import has_task
from efface._utils.progress import progress_bar
from efface.auditing.audit import rows_in_memory
from efface.auditing.auditor import WHOLE_BEFORE, Auditor, Settings
from efface.auditing.intervals import standard_error
from efface.auditing.judge import Finding, Judge
from efface.auditing.protocols import MAX_ROWS
from efface.auditing.result import Audit
from efface.auditing.rows import draw_sample
from efface.auditing.utility import floor_for, utilities_for
from efface.auditing.utility.head import as_head
from efface.auditing.verdict import FAILED, AuditWarning, decide
from efface.eraser import Eraser
from efface.eraser.steps import Step
from efface.errors import TargetNotMet, warn
from efface.methods import outcome
from efface.methods.base import Estimator, Fit, Rows
from efface.methods.holdout import Parts, can_be_judged, hold_out

DEFAULT_LEAKAGE = 5.0
MARGIN = 1.5  # standard errors
FAINTNESS_ROWS = 3_000


@dataclass(frozen=True)
class Rung:
    """An eraser on a ladder. Its `trust` says when to take it, although the rows are too few to pass it.

    "never"      The next rungs cost little more, so the doubt is not worth it.
    "plausible"  If its leakage is within the rows' noise.
    "balanced"   If its leakage is within the target. Codes leak little by their construction.
    "cautious"   Unless it fails, since the next rungs cost far more.
    """

    name: str
    steps: Sequence[Step]
    trust: Literal["never", "plausible", "balanced", "cautious"] = "plausible"
    record: dict[str, Any] = field(default_factory=dict)


class Validation:
    """Measures rungs on the validation rows: what the judge finds, and what they keep."""

    def __init__(
        self, parts: Parts, limit: float, shares: dict[str, float], head: Any, backend: Backend, seed: int
    ) -> None:
        assert parts.validation is not None
        self.limit, self.rows = limit, parts.validation
        held, train = rows_in_memory(parts.validation), rows_in_memory(parts.train)
        self._sample = draw_sample(held, train, None, MAX_ROWS, seed).before
        self._judge = Judge(self._sample, outcome.UNNAMED, seed, backend)
        self._kept_rows = parts.for_utilities(seed)
        self._utilities = utilities_for(self._kept_rows, seed, None if head is None else as_head(head))
        self.untouched = {
            name: 100.0 if name in WHOLE_BEFORE else each.measure(self._kept_rows).score
            for name, each in self._utilities.items()
        }
        self.floors = {
            name: floor_for(share, self.untouched[name])
            for name, share in shares.items()
            if name in self.untouched
        }
        self.before = self._judge.before()
        self.error = max(
            standard_error(each.after.noise, each.chance, limit) for each in self.before if each.required
        )

    def _eraser(self, steps: Sequence[Step]) -> Eraser:
        return Eraser(steps, self.rows.X.shape[1])

    def kept(self, steps: Sequence[Step], only: str = "") -> dict[str, float]:
        erased: Split = self._kept_rows.mapped(self._eraser(steps))
        return {
            name: each.measure(erased).score for name, each in self._utilities.items() if only in ("", name)
        }

    def affords(self, kept: dict[str, float]) -> bool:
        return not outcome.shortfalls(kept, self.floors, len(self.rows))

    def examine(self, steps: Sequence[Step]) -> list[Finding]:
        eraser = self._eraser(steps)
        cases = self._judge.examine(self._sample.mapped(eraser), eraser, stop_above=self.limit)
        return [case.finding for case in cases]

    def passes(self, findings: list[Finding]) -> bool:
        """With a margin, which shrinks as the rows grow."""
        return decide(findings, [], max(self.limit - MARGIN * self.error, 0)).passed

    def cannot_rule_out(self, rung: Rung, findings: list[Finding]) -> bool:
        """Whether to settle for a rung that these rows are too few to pass with a margin."""
        if decide(findings, [], self.limit).code not in ("within_limit", "too_few_rows"):
            return False
        readings = [reading for each in findings for reading in each.readings]
        if rung.trust == "plausible":
            return all(each.excess <= each.noise for each in readings)
        if rung.trust == "balanced":
            return all(each.excess <= self.limit for each in readings)
        return rung.trust == "cautious"


def is_faint(data: Dataset, seed: int) -> bool:
    """Whether single rows are surely read less than halfway from chance to 100%."""
    if not can_be_judged(data):
        return False
    sample = draw_sample(rows_in_memory(data), None, None, FAINTNESS_ROWS, seed).before.test
    findings = Judge(
        Split(replace(sample, groups=None, linked=sample.group_ids)), outcome.UNNAMED, seed
    ).before()
    return all(each.after.interval[1] < (100 + each.chance) / 2 for each in findings if each.required)


class LadderEstimator(Estimator):
    """A method that offers a ladder of erasers. `report_` is the audit of the one that it takes."""

    def _target(self) -> float | None:
        raise NotImplementedError

    def _shares(self, train: Dataset) -> dict[str, float]:
        """The share to keep of each utility."""
        return {}

    def _ladder(
        self, train: Dataset, validation: Validation | None, rng: np.random.Generator
    ) -> Iterator[Rung]:
        """Without validation rows, the first rung is taken, so it must be a cautious one."""
        raise NotImplementedError

    def _fit_rows(self, rows: Rows) -> None:
        (self._fit_ladder if self.audits else super()._fit_rows)(rows)

    def _fit_ladder(self, rows: Rows) -> None:
        target, head, device = self._target(), getattr(self, "head", None), getattr(self, "device", None)
        parts = hold_out(rows.data, target, rows.rng)
        train, labelling = rows.for_training(parts.train.with_binned_conditions(rows.data.task))
        with progress_bar(type(self).__name__, 2, getattr(self, "verbose", None)) as advance:
            validation = None
            if parts.validation is not None:
                limit = DEFAULT_LEAKAGE if target is None else target
                validation = Validation(
                    parts, limit, self._shares(train), head, backend_for(device), rows.seed
                )
            fit = _climb(self._ladder(train, validation, rows.rng), validation, target is not None, advance)
            fit.extra |= labelling
            eraser = self._eraser_of(fit, rows, parts.used, keeps_task=has_task(train))
            advance(note="auditing")
            report = None
            if parts.reserved is not None and fit.finished:
                settings = Settings(
                    rows.name,
                    rows.seed,
                    quick=True,
                    max_leakage=target,
                    head=head,
                    device=device,
                    verbose=False,
                )
                report = Auditor(
                    rows_in_memory(parts.reserved), rows_in_memory(parts.used), eraser, settings
                ).run()
                report = _doubting_absent_classes(report, parts)
            advance()

        eraser = eraser.with_info(
            **outcome.record(eraser.info, report, target, self._shares(train), rows.data)
        )
        report = report and outcome.attached(report, eraser)
        if report and report.gate and report.gate.verdict == FAILED:
            raise TargetNotMet(eraser.info["failure"], eraser, report)
        self.report_ = report
        self._keep(eraser)
        if target is None and "failure" not in eraser.info and (report is None or report.after.found):
            warn(eraser.info["stopped"])


def _climb(ladder: Iterator[Rung], validation: Validation | None, has_target: bool, advance: Any) -> Fit:
    """The first rung within the budget that passes, or else the best that can be had."""
    if validation is None:
        rung = next(ladder)
        return Fit(rung.steps, "", extra=rung.record)
    rungs, affordable, taken, finished = [Rung("untouched", [])], [0], False, True
    history = [outcome.point(0, rungs[0].name, validation.before, validation.untouched)]
    try:
        for rung in ladder:
            advance(0, note=rung.name)
            kept, findings = validation.kept(rung.steps), validation.examine(rung.steps)
            history.append(outcome.point(len(rungs), rung.name, findings, kept))
            rungs.append(rung)
            if validation.affords(kept):
                affordable.append(len(rungs) - 1)
                if taken := validation.passes(findings) or validation.cannot_rule_out(rung, findings):
                    break
    except KeyboardInterrupt:
        if has_target or len(affordable) == 1:
            raise
        finished = False
    chosen = affordable[-1]
    if not taken and (codes := [each for each in affordable if rungs[each].trust == "balanced"]):
        # A gain that the rows cannot tell from noise is not worth fewer codes.
        least = min(history[each]["leakage"] for each in codes)
        near = least + min(each.after.noise for each in validation.before) / 2
        chosen = next(each for each in codes if history[each]["leakage"] <= near)
    extra = {"point": chosen, "chance": history[chosen]["chance"], "budget": validation.floors}
    points = [rung.steps for rung in rungs]
    return Fit(points[chosen], "", history, finished, points, extra | rungs[chosen].record)


def _doubting_absent_classes(report: Audit, parts: Parts) -> Audit:
    """A class that is too rare to reach the reserved rows was not judged."""
    assert parts.reserved is not None
    columns = zip(parts.used.by_attribute().values(), parts.reserved.by_attribute().values(), strict=True)
    absent = [
        used.attribute.names[number]
        for used, reserved in columns
        if used.n_classes
        for number in np.setdiff1d(used.attribute.values[labelled_mask(used)], reserved.attribute.values)
    ]
    if not absent or (gate := report.gate) is None:
        return report
    message = f"There are too few rows to tell whether the class {absent[0]!r} is exposed. Add rows of it, or merge it."
    report = replace(report, warnings=[*report.warnings, AuditWarning("too_few_rows", message, blocks=True)])
    return replace(report, gate=report.verdict(gate.threshold))
