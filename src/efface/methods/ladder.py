"""Fitting to a target. Shield and Codebook differ only in their ladders.

1. Hold out validation rows, and reserve others for the audit. Groups and copies stay together.
2. Build erasers on the rest, from the mildest to the strongest.
3. Climb to the first rung that the validation rows accept.
4. Audit that very eraser on the reserved rows. If a mild one does not pass, climb on.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from efface._data.dataset import Dataset, check_columns
from efface._data.reader import Rows
from efface._numerics.classifiers import has_task
from efface._utils.progress import Advance, progress_bar
from efface.auditing.adversaries.lineup import ADVERSARIES
from efface.auditing.auditor import Auditor
from efface.auditing.certificate import compute_bound
from efface.auditing.intervals import noise_level, resolution, standard_error
from efface.auditing.protocols import MAX_ROWS
from efface.auditing.result import Audit
from efface.auditing.sampling import EXTRA_ROWS_FACTOR, check_size, for_fitting, independent_units, people_of
from efface.auditing.scores import FITTED_ROWS, UNMERGED, AttributeAudit
from efface.auditing.settings import AuditSettings
from efface.auditing.thresholds import DEFAULT_LIMIT, MAX_RESOLUTION, UNMERGED_LIMIT_FACTOR
from efface.eraser import Eraser
from efface.eraser.grid import jitter_for, with_jitter
from efface.eraser.steps import Quantize, Step
from efface.errors import InputError, warn
from efface.methods import outcome
from efface.methods.fitting import Fit, FitInput, Trained

MARGIN = 1.0  # standard errors by which a mild eraser must clear the limit. Codes are sized to leave one.
MAX_MILD_AUDITS = 3  # each look at the reserved rows is another chance of a lucky pass

# Dividing the rows
FOLDS = 20
VALIDATION_FOLDS, RESERVED_FOLDS, MAX_RESERVED_FOLDS = 3, 4, 7
# The share that gives about the tightest certificate. More would leave the codes too few rows to be balanced on.
CERTIFICATE_FOLDS = 12
FEWEST_TO_CERTIFY = 125  # rows; fewer would leave too few for two codes
MANY_ROWS = 5_000  # from here on, a fit without a target holds out one fold fewer
# Validation rows whose noise is above this many times the target could not check a mild eraser.
MAX_NOISE = 2.0
SCORES = 2 * len(ADVERSARIES)  # about, since most are trained on two sets of rows
SLACK = 0.95  # copies and rounding make the reserved rows worth a little less than expected

# Warning of a target that is out of reach
AUDITED_SHARE = MAX_RESERVED_FOLDS / FOLDS  # the most of the rows that a fit reserves for adversaries
MAX_IMBALANCE = 1.5  # the factor by which unequal classes may shrink the effective number of rows, unremarked
MIN_AUDITED_CLASS_ROWS = 25


@dataclass(frozen=True)
class Parts:
    """`used` are the training and the validation rows. Few rows give no validation rows, and fewer no reserved ones."""

    train: Dataset
    used: Dataset
    validation: Dataset | None = None
    reserved: Dataset | None = None


def hold_out(data: Dataset, target: float | None, rng: np.random.Generator) -> Parts:
    """Without a target there is no verdict, so the validation rows serve for the audit too."""
    units = independent_units(data)
    n_labelled = int(data.is_labelled.sum())
    without_target = 0, VALIDATION_FOLDS - (n_labelled >= MANY_ROWS)
    n_reserved, n_validation = without_target if target is None else _sizes(units, target)
    # Large inputs need no more rows than an audit scores.
    limit = MAX_ROWS * (1 if units.groups is None else EXTRA_ROWS_FACTOR)
    fold = units.folds(max(FOLDS, RESERVED_FOLDS * n_labelled // limit), rng)
    is_reserved, is_held = fold < n_reserved, fold < n_reserved + n_validation
    data = replace(data, linked=units.linked)
    train, validation = data[~is_held], data[is_held & ~is_reserved] if n_validation else None
    reserved = validation if target is None else data[is_reserved]
    if not all(_can_be_audited(part) for part in (train, validation, reserved) if part is not None):
        return Parts(data, data)
    return Parts(train, train if target is None else data[~is_reserved], validation, reserved)


def _sizes(data: Dataset, target: float) -> tuple[int, int]:
    """How many folds to reserve, and how many to validate on. Few rows get no validation, and go to codes."""
    columns = list(data.labelled_columns().values())
    columns += list(filter(None, map(people_of, columns)))

    def sizes(n_folds: int) -> list[tuple[Dataset, float]]:
        return [(each, n_folds / FOLDS * len(each) / np.mean(each.weights**2)) for each in columns]

    def noise(n_folds: int) -> float:
        return max(noise_level(each, size) for each, size in sizes(n_folds))

    def suit_adversaries(n_folds: int) -> bool:
        return all(resolution(each, SLACK * size, SCORES) <= MAX_RESOLUTION for each, size in sizes(n_folds))

    if len(columns[0]) < FEWEST_TO_CERTIFY:
        return RESERVED_FOLDS, 0
    if noise(VALIDATION_FOLDS) > MAX_NOISE * target or not suit_adversaries(MAX_RESERVED_FOLDS):
        larger = range(MAX_RESERVED_FOLDS + 1, CERTIFICATE_FOLDS)
        return next(filter(suit_adversaries, larger), CERTIFICATE_FOLDS), 0
    counts = range(RESERVED_FOLDS, MAX_RESERVED_FOLDS)
    enough = (count for count in counts if noise(count) <= 0.9 * target and suit_adversaries(count))
    return next(enough, MAX_RESERVED_FOLDS), VALIDATION_FOLDS


def _can_be_audited(part: Dataset) -> bool:
    try:
        check_size(part)
        check_columns(part)
    except InputError:
        return False
    return True


def warn_of_tied_task(labels: Dataset, name: str, target: float) -> float | None:
    """If the task label alone gives the attribute away beyond the target, say so, and return those points."""
    if labels.conditional or not has_task(labels):
        return None
    points, name = max(
        (_task_leakage(each), column or name) for column, each in labels.by_attribute().items()
    )
    if points <= target:
        return None
    warn(
        f"The task label alone gives {name} away by {points:.0f} points over chance, and the target is {target:g}. "
        "An eraser that keeps the task keeps that too. Erase only what the task does not explain (--conditional), "
        "or let the task lose more (--min-task)."
    )
    return points


def _task_leakage(data: Dataset) -> float:
    """The best adversary's points over chance, less what noise would give."""
    assert data.task is not None
    data = data[data.attribute.known & data.task.known]
    if data.task is None or len(data) < 2:
        return 0.0
    task = data.task.as_classes().values
    if data.n_classes:
        return compute_bound(task, data, data.group_ids).signal
    sizes = np.bincount(task)
    explained = np.square(np.bincount(task, data.target)) @ (1 / sizes.clip(1))
    return 100 * float(explained - np.count_nonzero(sizes) + 1) / len(data)


def warn_of_rare_cell(labels: Dataset, name: str, target: float) -> None:
    """Name the rarest class, or class within a task label, if it leaves the audit too few rows."""
    for column, each in labels.labelled_columns().items():
        if not each.n_classes:
            continue
        rarest, imbalance = each.weights.argmax(), float(np.mean(each.weights**2))
        condition, number = each.conditions[rarest], each.attribute.values[rarest]
        count = int(each.cell_counts[condition, number])
        is_noisy = noise_level(each, AUDITED_SHARE * len(each) / imbalance) > target
        if imbalance > MAX_IMBALANCE and (is_noisy or AUDITED_SHARE * count < MIN_AUDITED_CLASS_ROWS):
            within = ""
            if each.conditional and each.task:
                within = f" and the task label {each.task.names[condition]!r}"
            warn(
                f"Only {count:,} rows have {column or name} {each.attribute.names[number]!r}{within}. They weigh as "
                f"much as any other class, so a target of {target:g} may be out of reach. Add such rows, merge "
                "classes, or raise max_leakage (--max-leakage)."
            )


@dataclass(frozen=True)
class Rung:
    """An eraser on a ladder, with more for its `info`, and how it falls short if it does."""

    name: str
    steps: Sequence[Step]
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
        # The last audit scores these same fitted rows, diluted by the validation rows, so they need no margin.
        self._fitted_limit = self.limit * len(parts.used) / len(parts.train)
        self._auditor = _auditor(given, parts.validation, parts.train, settings)
        self._jitter = jitter_for(parts.train.X)
        self.untouched = self._auditor.untouched
        self.floors = outcome.floors_of(shares, self.untouched)
        self.before = self._auditor.scorer.before()
        required = [each.after for each in self.before if each.required]
        self.noise = max(each.noise for each in required)
        self.error = max(standard_error(each.noise, each.chance, self.limit) for each in required)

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

    def accepts(self, report: Audit, margin: float) -> bool:
        """Whether all the leakage is this many standard errors within the limit, or no more than noise."""
        limit = self.limit - margin * self.error
        allowed = {UNMERGED: UNMERGED_LIMIT_FACTOR * limit, FITTED_ROWS: self._fitted_limit}
        if any(each.significant and each.excess > allowed.get(each.kind, limit) for each in report.scores):
            return False
        levels = [level for each in report.attributes for level in each.after.levels]
        return all(each.excess <= max(limit, each.noise) for each in levels)


@dataclass(frozen=True)
class LadderInput:
    """What a ladder is built from. `rows` are the `labelled` ones and any others."""

    rows: Dataset
    labelled: Dataset
    validation: Validation | None
    n_reserved: int
    rng: np.random.Generator


# Gives the mild rungs and the rungs of codes, each from the mildest. Without validation rows, the first is taken.
Ladder = Callable[[LadderInput], tuple[Iterator[Rung], Iterator[Rung]]]


def fit_ladder(given: FitInput, ladder: Ladder, settings: AuditSettings, shares: dict[str, float]) -> Fit:
    """`settings` have the target, the head and the device. `shares` are what to keep of each utility."""
    target, labels, task_leakage = settings.max_leakage, given.rows.labels, None
    data = given.load()
    if target is not None:
        warn_of_rare_cell(labels, given.rows.name, target)
        if shares.keys() & {"task", "head"}:
            task_leakage = warn_of_tied_task(labels, given.rows.name, target)
    parts = hold_out(data, target, given.rng)
    rows = for_fitting(parts.train.with_binned_conditions(data.task))
    labelled = given.for_training(rows)
    if given.model_labelled or len(labelled) == len(rows):
        rows = labelled
    validation = None if parts.validation is None else Validation(given, parts, settings, shares)
    mild, codes = ladder(LadderInput(rows, labelled, validation, len(parts.reserved or ()), given.rng))
    # A task says which rows must stay apart, so other clusters may merge.
    trained = Trained.of(parts.used, given.combine, check_types=not has_task(labelled))
    audit = None if parts.reserved is None else _auditor(given, parts.reserved, parts.used, settings).run
    common = Fit(
        [], "", trained=trained, audit=audit, target=target, shares=shares, task_leakage=task_leakage
    )
    if validation is None:
        rung = next(mild, None) or next(codes)
        return replace(common, steps=rung.steps, extra=rung.record, failure=rung.failure)
    return _Climb(mild, codes, validation, common, settings.verbose).next_fit()


def _auditor(given: FitInput, audited: Dataset, fitted: Dataset, settings: AuditSettings) -> Auditor:
    rows = given.rows
    settings = replace(settings, seed=given.seed, quick=True, verbose=False, population=rows.labels)
    return Auditor(rows.with_data(audited), Rows.of(fitted), settings)


class _Climb:
    """The rungs that have been measured so far. `common` is what the fits of all of them share."""

    def __init__(
        self,
        mild: Iterator[Rung],
        codes: Iterator[Rung],
        validation: Validation,
        common: Fit,
        verbose: bool | None,
    ) -> None:
        self._mild, self._codes, self._validation = mild, codes, validation
        self._common, self._verbose = common, verbose
        self._rungs, self._audited = [Rung("untouched", [])], list[int]()
        self._history = [self._entry(0, validation.before, validation.untouched)]

    def next_fit(self) -> Fit:
        """The first rung within the budget that is accepted, or else the best that can be had."""
        try:
            with progress_bar("Fitting", 1, self._verbose) as advance:
                fit = self._climbed(advance)
                advance()
        except KeyboardInterrupt:
            if self._common.target is not None or not (point := self._best(len(self._rungs))):
                raise
            return replace(self._fit(point), finished=False)
        return fit

    def _climbed(self, advance: Advance) -> Fit:
        may_be_mild = len(self._audited) < MAX_MILD_AUDITS
        if may_be_mild and (point := self._first_accepted(self._mild, MARGIN, advance)):
            self._audited.append(point)
            return replace(self._fit(point), fallback=self._after_audit)
        first_codes = len(self._rungs)
        return self._fit(self._first_accepted(self._codes, 0, advance) or self._best(first_codes))

    def _after_audit(self, report: Audit) -> Fit | None:
        """Another mild eraser that is accepted, or codes. A rung that validation rejected would be no safer."""
        point = self._audited[-1]
        self._history[point] = self._entry(point, report.attributes, report.after.utility)
        fit = self.next_fit()
        return fit if fit.fallback or any(isinstance(step, Quantize) for step in fit.steps) else None

    def _first_accepted(self, rungs: Iterator[Rung], margin: float, advance: Advance) -> int | None:
        for rung in rungs:
            advance(0, note=rung.name)
            report, point = self._validation.audit(rung.steps), len(self._rungs)
            self._rungs.append(rung)
            self._history.append(self._entry(point, report.attributes, report.after.utility))
            if self._validation.affords(report.after.utility) and self._validation.accepts(report, margin):
                return point
        return None

    def _best(self, first_codes: int) -> int:
        """The strongest rung within the budget. A gain that may be noise is not worth fewer codes."""
        affordable = [each for each in self._history if self._validation.affords(each)]
        if not (codes := [each for each in affordable if each["point"] >= first_codes]):
            return int(affordable[-1]["point"])
        near = min(each["leakage"] for each in codes) + self._validation.noise / 2
        return next(int(each["point"]) for each in codes if each["leakage"] <= near)

    def _entry(
        self, point: int, attributes: Sequence[AttributeAudit], kept: dict[str, float]
    ) -> dict[str, Any]:
        """Of the eraser's history. With "at_least", the attack stopped early, and the rung may leak more."""
        worst = max(attributes, key=lambda each: each.excess)
        figures = {"leakage": worst.after.leakage, "chance": worst.chance, "excess": worst.excess}
        attack = {"adversary": worst.after.adversary, "at_least": not worst.complete}
        return {"point": point, "name": self._rungs[point].name, **attack, **figures, **kept}

    def _fit(self, point: int) -> Fit:
        rung, points = self._rungs[point], [each.steps for each in self._rungs]
        extra = {"point": point, "chance": self._history[point]["chance"], "budget": self._validation.floors}
        fit = replace(self._common, steps=rung.steps, failure=rung.failure, extra=extra | rung.record)
        return replace(fit, history=self._history, points=points)
