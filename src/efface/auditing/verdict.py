"""The verdict: whether a table of scores passes a limit on leakage, and why. `thresholds.py` has its constants."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from efface._utils.messages import some
from efface.auditing.intervals import effective_size_at
from efface.auditing.scores import (
    ALL,
    CLASS,
    CLASSES,
    EXPOSURES,
    FITTED_ROWS,
    RANGE,
    RECURRING,
    SUBGROUP,
    TASK_LABEL,
    UNMERGED,
    AttributeAudit,
    Score,
    ScoreTable,
    Unlabelled,
)
from efface.auditing.thresholds import (
    MAX_CLASS_RESOLUTION,
    MAX_RESOLUTION,
    SMALLEST_SEEN_SUBGROUP,
    UNMERGED_LIMIT_FACTOR,
    WHOLLY_EXPOSED,
)

PASSED, FAILED, INCONCLUSIVE = "passed", "failed", "inconclusive"
SINGLE_ROWS = "This verdict is about single rows from sources like these."
MAX_USEFUL_LIMIT = 30  # a looser limit is not worth suggesting
DESCRIPTIONS = {
    ALL: "{attribute} was read at {score}",
    CLASS: "the class {name!r} of {attribute} was told from the rest at {score}",
    CLASSES: "the average class of {attribute} was told from the rest at {score}",
    RANGE: "the {name} of {attribute} was told from the rest at {score}",
    TASK_LABEL: "within the task label {name!r}, {attribute} was read at {score}",
    SUBGROUP: "{attribute} was read at {score} in a subgroup of {rows:,} {unit}",
    UNMERGED: "in the {rows:,} rows that were not merged with others, which may leak twice the limit, "
    "{attribute} was read at {score}",
    FITTED_ROWS: "in the rows that the eraser was fitted on, {attribute} was read at {score}",
}


@dataclass(frozen=True)
class AuditWarning:
    """One that `blocks` shows a broken experiment, which no limit passes."""

    code: str
    message: str
    blocks: bool = False


@dataclass(frozen=True)
class Gate:
    """A verdict on a limit.

    Parameters
    ----------
    threshold : float
        The limit, in points over chance.
    certified : bool
        Whether it was applied to the bound on every adversary.
    verdict : str
        "passed", "failed" or "inconclusive". Only the first is a pass.
    code : str
        The cause: "within_limit", "leakage", "bound", "no_bound", "too_few_rows", "recurring_rows",
        "unlabelled_rows", or a warning's code.
    reason : str
        The cause in plain words.
    rows_needed : int or None
        If the rows are too few to tell, about how many would be enough.
    passing_limit : int or None
        If it did not pass, the least limit up to 30 that would.
    conditional : bool
        Whether only what the task label does not explain was counted.
    """

    threshold: float
    certified: bool
    verdict: str
    code: str
    reason: str
    rows_needed: int | None = None
    passing_limit: int | None = None
    conditional: bool = False

    @property
    def passed(self) -> bool:
        return self.verdict == PASSED


class _Doubt(NamedTuple):
    code: str
    reason: str
    rows_needed: int | None = None


def decide(
    attributes: Sequence[AttributeAudit],
    warnings: Sequence[AuditWarning],
    limit: float,
    certified: bool = False,
) -> Gate:
    """Leakage beyond the limit by more than noise fails. If anything else is in doubt, it is inconclusive."""
    gate = _gate(attributes, warnings, float(limit), bool(certified))
    if gate.passed:
        return replace(gate, reason=" ".join(_scope(attributes, limit)))
    looser = range(math.floor(limit) + 1, MAX_USEFUL_LIMIT + 1)
    passing = next((each for each in looser if _gate(attributes, warnings, each, certified).passed), None)
    if passing is None:
        return gate
    return replace(gate, reason=f"{gate.reason} A limit of {passing} would pass.", passing_limit=passing)


def _gate(
    attributes: Sequence[AttributeAudit], warnings: Sequence[AuditWarning], limit: float, certified: bool
) -> Gate:
    scores = [score for each in attributes for score in each.after.entries]
    if leaks := [each for each in scores if each.significant and each.proven_excess > _allowed(each, limit)]:
        worst = max(leaks, key=lambda each: (each.kind in (ALL, *EXPOSURES), round(each.excess, 6)))
        reason = f"Leakage is {worst.excess:.1f} points from chance: {describe(worst)}."
        return Gate(limit, certified, FAILED, "leakage", reason)
    doubts = [_Doubt(each.code, each.message) for each in warnings if each.blocks]
    doubts += [doubt for each in attributes for doubt in _doubts(each, limit, certified)]
    if doubts:
        return Gate(limit, certified, INCONCLUSIVE, *doubts[0])
    return Gate(limit, certified, PASSED, "within_limit", "")


def _allowed(score: Score, limit: float) -> float:
    return UNMERGED_LIMIT_FACTOR * limit if score.kind == UNMERGED else limit


def describe(score: Score) -> str:
    metric = "balanced accuracy" if score.chance else "R²"
    figures = {"score": f"{score.score:.1f}% {metric}", "unit": "people" if score.people else "rows"}
    found = (
        f"{DESCRIPTIONS[score.kind].format_map(vars(score) | figures)}, where chance is {score.chance:.1f}%"
    )
    return f"from all of a person's rows, {found}" if score.people else found


def is_proved(attribute: AttributeAudit, limit: float) -> bool:
    """Whether a certificate puts every adversary of single rows within the limit, however few the rows."""
    return attribute.certificate is not None and attribute.certificate.passes(limit)


def unproved_levels(attribute: AttributeAudit, limit: float) -> list[ScoreTable]:
    """The views, of single rows and of people, whose verdict rests on the adversaries."""
    return attribute.after.levels[1:] if is_proved(attribute, limit) else attribute.after.levels


def _doubts(attribute: AttributeAudit, limit: float, certified: bool) -> Iterator[_Doubt]:
    name, certificate, proved = attribute.name, attribute.certificate, is_proved(attribute, limit)
    bound = ""
    if certificate is not None and certificate.excess is not None and certificate.bound != 100:
        bound = f" The bound on every adversary of {name} is {certificate.excess:.2f} points from chance."
    if certified and certificate is not None and not proved:
        if certificate.bound is None:
            yield _Doubt("no_bound", f"There is no bound for {name}. {certificate.reason}")
        yield _Doubt("bound", bound.strip() or f"The rows are too few to bound {name}.")
    for level in unproved_levels(attribute, limit):
        if (needed := rows_needed(attribute, level)) is not None:
            yield _Doubt("too_few_rows", too_few_rows(attribute, level) + bound, needed)
    for score in sorted(attribute.after.entries, key=lambda each: -each.excess):
        is_settled = proved and not score.people and (score.kind == ALL or not score.significant)
        if is_settled or not (score.suspected or score.significant) or score.excess <= _allowed(score, limit):
            continue
        if score.kind == RECURRING:
            yield _Doubt(
                "recurring_rows",
                f"Looking rows up among their duplicates reads {name} at {score.score:.1f}%. If such rows recur in "
                "new data, as stock phrases do, that is leakage. If they are copies of one record, drop them, or "
                "name the record with groups (--group-column).",
            )
            continue
        low, high = score.interval
        needed = _scaled_rows(attribute, max(2, (score.resolution / max(limit, score.excess / 2)) ** 2))
        yield _Doubt(
            "too_few_rows",
            f"There are too few rows to tell: {describe(score)}. That is over the limit by what may be noise "
            f"(interval {low:.1f} to {high:.1f}). {_more(attribute, score.people, needed)}.{bound}",
            needed,
        )
    if (unlabelled := attribute.unlabelled) is not None and _could_hide(unlabelled, attribute.chance) > limit:
        yield _Doubt(
            "unlabelled_rows",
            f"{unlabelled.rows:,} rows lack a label for {name}, and are unlike the others: adversaries tell them "
            f"apart at {unlabelled.score:.1f}%. They could not be scored, and may leak. Label some of them, or "
            "leave them out of what is served.",
        )
    if not attribute.complete:
        yield _Doubt(
            "lower_bound",
            f"Only the fast adversaries attacked {name}, so that figure is a lower bound. Audit again with "
            f"max_leakage={limit:g} (--max-leakage).",
        )


def _could_hide(unlabelled: Unlabelled, chance: float) -> float:
    """The points that these rows would add to the leakage, if those that look different were wholly exposed."""
    different = max(2 * unlabelled.at_least / 100 - 1, 0)
    is_subgroup = unlabelled.score >= WHOLLY_EXPOSED
    return (1 if is_subgroup else unlabelled.share / 100) * different * (100 - chance)


def _thin_classes(level: ScoreTable) -> list[Score]:
    return [each for each in level.of_kind(CLASS) if each.resolution > MAX_CLASS_RESOLUTION]


def rows_needed(attribute: AttributeAudit, level: ScoreTable) -> int | None:
    """About how many rows like these adversaries need. None if these are enough."""
    power = 2 if attribute.classes else 1  # the resolution of R² falls with the rows, not with their root
    factors = [(level.resolution / MAX_RESOLUTION) ** power]
    factors += [(each.resolution / MAX_CLASS_RESOLUTION) ** 2 for each in _thin_classes(level)]
    return _scaled_rows(attribute, max(factors)) if level.required and max(factors) > 1 else None


def _scaled_rows(attribute: AttributeAudit, factor: float) -> int:
    """Rounded up to two digits."""
    needed = factor * attribute.rows
    step = 10 ** max(0, int(math.log10(needed)) - 1)
    return int(math.ceil(needed / step) * step)


def _more(attribute: AttributeAudit, people: bool, needed: int) -> str:
    if people:
        return f"About {needed:,} labelled rows are needed, from {needed / attribute.rows:.1f} times as many people"
    if attribute.groups < attribute.rows:
        return f"About {needed:,} labelled rows like these are needed (duplicates, and a group's rows, count for less)"
    return f"About {needed:,} labelled rows like these are needed"


def too_few_rows(attribute: AttributeAudit, level: ScoreTable) -> str:
    more = _more(attribute, level.people, rows_needed(attribute, level) or attribute.rows)
    if level.resolution <= MAX_RESOLUTION:
        thin = some([each.name for each in _thin_classes(level)], 5)
        return (
            f"There are too few rows to tell whether these classes of {attribute.name} are exposed: {thin}. "
            f"{more}. Adding rows of those classes, or merging them, also helps."
        )
    subject = f"{level.rows:,} people" if level.people else f"{level.rows:,} rows"
    remedy = f"{more}, or fewer with more of the rarest class" if attribute.classes else more
    # A certificate is about single rows, so it says nothing of a person's pooled ones.
    way_out = "" if level.people else ", so only a certificate within the limit could pass"
    return (
        f"There are too few rows to tell: adversaries learn little of {attribute.name} from {subject}{way_out}. "
        f"{remedy}."
    )


def _scope(attributes: Sequence[AttributeAudit], limit: float) -> Iterator[str]:
    """What a pass rests on, and what it does not cover."""
    required = [each for each in attributes if each.required]
    certificates = {
        each.name: each.certificate for each in required if each.certificate and is_proved(each, limit)
    }
    yield (
        f"These adversaries read at most {max(0, *(each.excess for each in attributes)):.1f} points from chance, "
        "overall and in each class or task label that is significantly exposed."
    )
    for name, certificate in certificates.items():
        yield f"The bound on every adversary of {name} is {certificate.excess:.2f} points from chance."
        worst, bound = max(certificate.by_class.items(), key=lambda item: item[1], default=("", 50.0))
        if bound - 50 > limit:
            yield f"For its class {worst!r} against the rest, the bound is {math.ceil(10 * bound) / 10:.1f}%."
    if labels := [each.labels for each in required if each.name not in certificates]:
        yield f"The adversaries had {min(labels):,} labelled rows, and one with more may read more."
    if not all(each.after.pooled and each.after.pooled.required for each in required):
        yield SINGLE_ROWS
    levels = [level for each in attributes for level in unproved_levels(each, limit)]
    overall = max((each.resolution for each in levels if each.required), default=0)
    in_parts = max(
        (each.resolution for level in levels for each in level.of_kind(CLASS, TASK_LABEL)), default=0
    )
    sizes = {"overall": overall, "in the smallest class or task label": min(in_parts, 50)}
    if missed := [f"{size:.0f} points {where}" for where, size in sizes.items() if size > limit + 0.5]:
        yield f"With these rows, up to about {', and '.join(missed)} could go unnoticed."
    if effective := [
        effective_size_at(each.noise, each.chance) for each in levels if each.required and each.noise
    ]:
        share = math.ceil(100 * SMALLEST_SEEN_SUBGROUP / min(effective))
        yield f"An exposed subgroup of under about {share}% of the rows would be too small to show."
    for each in attributes:
        if (subgroup := each.after.subgroup) is not None:
            yield f"In {subgroup.share:.0f}% of the rows, {each.name} was read at {subgroup.score:.1f}%."
        if each.unlabelled is not None:
            yield f"{each.unlabelled.rows:,} rows lack a label for {each.name}, and were not scored."
