"""Fitting to a target. Shield and Codebook differ only in their ladders.

1. Hold out validation rows, and reserve others for the audit. Groups and copies stay together.
2. Build erasers on the rest, from the mildest to the strongest.
3. Climb to the first rung that the audit passes on the validation rows, with a margin.
4. Audit that very eraser on the reserved rows. Return it with its report, or raise `TargetNotMet`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from efface._data.dataset import Dataset
from efface._data.reader import Rows
from efface._data.split import Split
from efface._numerics.linear_models import has_task
from efface._utils.progress import progress_bar
from efface.auditing.auditor import Auditor
from efface.auditing.intervals import standard_error
from efface.auditing.result import Audit
from efface.auditing.sample import draw_sample
from efface.auditing.scorer import Scorer
from efface.auditing.scores import AttributeAudit
from efface.auditing.settings import AuditSettings
from efface.auditing.thresholds import DEFAULT_LIMIT
from efface.eraser import Eraser
from efface.eraser.grid import jitter_for, with_jitter
from efface.eraser.steps import Step
from efface.methods import outcome
from efface.methods.feasibility import warn_of_rare_cell, warn_of_tied_task
from efface.methods.fitting import Fit, FitInput, Trained
from efface.methods.holdout import Parts, can_be_judged, hold_out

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
    failure: str | None = None


class Validation:
    """Audits rungs on the validation rows, as the fit's last audit will on the reserved ones."""

    def __init__(
        self, given: FitInput, parts: Parts, settings: AuditSettings, shares: dict[str, float]
    ) -> None:
        assert parts.validation is not None
        self.rows = parts.validation
        self.limit = DEFAULT_LIMIT if settings.max_leakage is None else settings.max_leakage
        self._auditor = _auditor(given, parts.validation, parts.train, settings)
        self._jitter = jitter_for(parts.train.X)
        self.untouched = self._auditor.untouched
        self.floors = outcome.floors_of(shares, self.untouched)
        self.before = self._auditor.scorer.before()
        self.error = max(
            standard_error(each.after.noise, each.chance, self.limit) for each in self.before if each.required
        )

    def _eraser(self, steps: Sequence[Step]) -> Eraser:
        return Eraser(with_jitter(steps, self._jitter), self.rows.X.shape[1])

    def kept(self, steps: Sequence[Step], name: str) -> float:
        """One utility, without the attack."""
        return self._auditor.kept(self._eraser(steps), name)

    def affords(self, kept: dict[str, float]) -> bool:
        return not outcome.shortfalls(kept, self.floors, len(self.rows))

    def audit(self, steps: Sequence[Step]) -> Audit:
        """The costlier adversaries are left out once the cheaper ones have ruled the rung out."""
        return self._auditor.run(self._eraser(steps), stop_above=self.limit)

    def passes(self, report: Audit) -> bool:
        """With a margin, which shrinks as the rows grow."""
        return report.passes(max(self.limit - MARGIN * self.error, 0))

    def cannot_rule_out(self, rung: Rung, report: Audit) -> bool:
        """Whether to settle for a rung that these rows are too few to pass with a margin."""
        levels = [level for each in report.attributes for level in each.after.levels]
        if any(each.significant and each.excess > self.limit for each in report.scores):
            return False
        if rung.trust == "plausible":
            return all(each.excess <= each.noise for each in levels)
        if rung.trust == "balanced":
            return all(each.excess <= self.limit for each in levels)
        return rung.trust == "cautious"


def is_faint(data: Dataset, seed: int) -> bool:
    """Whether single rows are surely read less than halfway from chance to 100%."""
    if not can_be_judged(data):
        return False
    sample = draw_sample(Rows.of(data), None, FAINTNESS_ROWS, seed).before.test
    found = Scorer(Split(replace(sample, groups=None, linked=sample.group_ids)), "", seed).before()
    return all(each.after.interval[1] < (100 + each.chance) / 2 for each in found if each.required)


# Gives the rungs from the mildest. Without validation rows, the first is taken, so it must be a cautious one.
Ladder = Callable[[Dataset, Validation | None, np.random.Generator], Iterator[Rung]]


def fit_ladder(given: FitInput, ladder: Ladder, settings: AuditSettings, shares: dict[str, float]) -> Fit:
    """`settings` have the target, the head and the device. `shares` are what to keep of each utility."""
    target, labels, task_leakage = settings.max_leakage, given.rows.labels, None
    data = given.load()
    if target is not None:
        warn_of_rare_cell(labels, given.rows.name, target)
        if shares.keys() & {"task", "head"}:
            task_leakage = warn_of_tied_task(labels, given.rows.name, target)
    parts = hold_out(data, target, given.rng)
    train = given.for_training(parts.train.with_binned_conditions(data.task))
    with progress_bar("Fitting", 1, settings.verbose) as advance:
        validation = None if parts.validation is None else Validation(given, parts, settings, shares)
        fit = _climb(ladder(train, validation, given.rng), validation, target is not None, advance)
        advance()
    # A task says which rows must stay apart, so other clusters may merge.
    fit.trained = Trained.of(parts.used, given.combine, check_types=not has_task(train))
    fit.target, fit.shares, fit.task_leakage = target, shares, task_leakage
    if parts.reserved is not None:
        fit.audit = _auditor(given, parts.reserved, parts.used, settings).run
    return fit


def _auditor(given: FitInput, audited: Dataset, fitted: Dataset, settings: AuditSettings) -> Auditor:
    rows = given.rows
    settings = replace(settings, seed=given.seed, quick=True, verbose=False, population=rows.labels)
    own = Rows.of(audited, columns=rows.columns, origin=rows.origin, by_position=rows.by_position)
    return Auditor(own, Rows.of(fitted), settings)


def _point(
    number: int, name: str, attributes: Sequence[AttributeAudit], kept: dict[str, float]
) -> dict[str, Any]:
    """An entry of the eraser's history. With "at_least", the attack stopped early, and the rung may leak more."""
    worst = max(attributes, key=lambda each: each.excess)
    figures = {"leakage": worst.after.leakage, "chance": worst.chance, "excess": worst.excess}
    attack = {"adversary": worst.after.adversary, "at_least": not worst.complete}
    return {"point": number, "name": name, **attack, **figures, **kept}


def _climb(ladder: Iterator[Rung], validation: Validation | None, has_target: bool, advance: Any) -> Fit:
    """The first rung within the budget that passes, or else the best that can be had."""
    if validation is None:
        rung = next(ladder)
        return Fit(rung.steps, "", extra=rung.record, failure=rung.failure)
    rungs, affordable, taken, finished = [Rung("untouched", [])], [0], False, True
    history = [_point(0, rungs[0].name, validation.before, validation.untouched)]
    try:
        for rung in ladder:
            advance(0, note=rung.name)
            report = validation.audit(rung.steps)
            kept = report.after.utility
            history.append(_point(len(rungs), rung.name, report.attributes, kept))
            rungs.append(rung)
            if validation.affords(kept):
                affordable.append(len(rungs) - 1)
                if taken := validation.passes(report) or validation.cannot_rule_out(rung, report):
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
    return Fit(
        points[chosen], "", history, finished, points, extra | rungs[chosen].record, rungs[chosen].failure
    )
