"""The verdict: whether the judge's findings pass a limit on leakage, and why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from efface._utils.messages import some
from efface.auditing.exposure import Exposure
from efface.auditing.judge import Finding
from efface.auditing.reading import Reading

PASSED, FAILED, INCONCLUSIVE = "passed", "failed", "inconclusive"
# Rows that cannot show this many points of leakage are too few to tell.
MAX_RESOLUTION, MAX_CLASS_RESOLUTION = 10.0, 25.0
SINGLE_ROWS = "This verdict is about single rows from sources like these."


@dataclass(frozen=True)
class AuditWarning:
    """A warning. One that `blocks` shows a broken experiment, which no gate passes."""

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
    """

    threshold: float
    certified: bool
    verdict: str
    code: str
    reason: str
    rows_needed: int | None = None

    @property
    def passed(self) -> bool:
        return self.verdict == PASSED


def decide(
    findings: Sequence[Finding], cautions: Sequence[AuditWarning], threshold: float, certified: bool = False
) -> Gate:
    """Significant leakage fails. A broken experiment, or one too small to tell, is inconclusive."""
    gate = partial(Gate, float(threshold), bool(certified))
    overall = [each for finding in findings for each in _significant(finding, threshold * certified)]
    for significant in (overall, [each for finding in findings for each in _exposed_subgroups(finding)]):
        excess, where = max(significant, key=lambda each: round(each[0], 6), default=(0.0, ""))
        if excess > threshold:
            return gate(FAILED, "leakage", f"Leakage is {excess:.1f} points from chance: {where}.")
    for caution in cautions:
        if caution.blocks:
            return gate(INCONCLUSIVE, caution.code, caution.message)
    if certified:
        verdict, code, reason = _by_bound([each for each in findings if each.required], threshold)
        if verdict != PASSED:
            return gate(verdict, code, reason)
    else:
        reason = (
            f"Leakage is {max(0, *(each.excess for each in findings)):.1f} points from chance, and no class, "
            "task label or subgroup is significantly exposed beyond the limit."
        )
    for finding in findings:
        for doubt in _doubts(finding, threshold, certified):
            return gate(INCONCLUSIVE, *doubt)
    return gate(PASSED, "within_limit", " ".join([reason, *_reservations(findings, threshold, certified)]))


def _significant(finding: Finding, slack: float) -> Iterator[tuple[float, str]]:
    """Each figure that is not noise, with its excess. A score on single rows must clear chance by `slack` too."""
    for reading in finding.readings:
        is_pooled, chance = reading is not finding.after, reading.chance
        source, room = ("from all of a person's rows, ", 0.0) if is_pooled else ("", slack)
        clear = [score for score in reading.scores if score.interval[0] > chance + room]
        for score in clear + [each for each in reading.below_chance if each.interval[1] < chance - room]:
            found = f"{source}{finding.name} was read at {score.score:.1f}% {finding.metric}"
            yield abs(score.score - chance), f"{found}, where chance is {chance:.1f}%"
        for exposure in reading.exposures:
            if exposure.significant:
                yield exposure.excess, source + describe_exposure(finding, exposure)


def _exposed_subgroups(finding: Finding) -> Iterator[tuple[float, str]]:
    for reading, unit in zip(finding.readings, ("rows", "people"), strict=False):
        if (subgroup := reading.subgroup) is not None and subgroup.counts:
            found = (
                f"{finding.name} was read at {subgroup.score:.1f}% in a subgroup of {subgroup.rows:,} {unit}"
            )
            yield subgroup.score - subgroup.chance, f"{found}, where chance is {subgroup.chance:.1f}%"


def _doubts(finding: Finding, threshold: float, certified: bool) -> Iterator[tuple[str, str, int | None]]:
    """Why findings within the limit may still not pass. The bound settles those about single rows."""
    for reading in finding.readings[certified:]:
        if reading.required and (needed := rows_needed(finding, reading)) is not None:
            yield "too_few_rows", too_few_rows(finding, reading), needed
    for reading in finding.readings[certified:]:
        if reading.excess > threshold:
            needed = rows_needed(finding, reading, max(threshold, reading.excess / 2)) or 2 * finding.rows
            found = f"{finding.name} was read {reading.excess:.1f} points from chance"
            source = "" if reading is finding.after else " from all of a person's rows"
            remedy = _more(finding, reading, needed)
            yield (
                "too_few_rows",
                f"There are too few rows to tell: {found}{source}, which may be noise. {remedy}.",
                needed,
            )
        for exposure in reading.exposures:
            if exposure.suspected and exposure.excess > threshold:
                found, remedy = (
                    describe_exposure(finding, exposure),
                    _more(finding, reading, 2 * finding.rows),
                )
                yield (
                    "too_few_rows",
                    f"There are too few rows to tell: {found}, which may be noise. {remedy}.",
                    2 * finding.rows,
                )
    recurring = finding.after.recurring
    if not certified and finding.required and recurring and recurring.score - finding.chance > threshold:
        reason = (
            f"Looking rows up among their duplicates reads {finding.name} at {recurring.score:.1f}%. If such rows "
            "recur in new data, as stock phrases do, that is leakage. If they are copies of one record, drop "
            "them, or name the record with groups (--group-column)."
        )
        yield "recurring_rows", reason, None
    if (unlabelled := finding.unlabelled) is not None and unlabelled.could_hide(finding.chance) > threshold:
        reason = (
            f"{unlabelled.rows:,} rows lack a label for {finding.name}, and are unlike the others: adversaries tell "
            f"them apart at {unlabelled.score:.1f}%. They could not be scored, and may leak. Label some of them, "
            "or leave them out of what is served."
        )
        yield "unlabelled_rows", reason, None


def _thin_classes(reading: Reading) -> list[Exposure]:
    return [
        each for each in reading.exposures if each.kind == "class" and each.resolution > MAX_CLASS_RESOLUTION
    ]


def rows_needed(finding: Finding, reading: Reading, points: float = MAX_RESOLUTION) -> int | None:
    """About how many rows like these would let this reading show so many points. None if these are enough."""
    power = 2 if finding.classes else 1  # the resolution of R² falls with the rows, not with their root
    factors = [(reading.resolution / points) ** power]
    factors += [(each.resolution / MAX_CLASS_RESOLUTION) ** 2 for each in _thin_classes(reading)]
    if max(factors) <= 1:
        return None
    needed = max(factors) * finding.rows
    step = 10 ** max(0, int(math.log10(needed)) - 1)
    return int(math.ceil(needed / step) * step)


def _more(finding: Finding, reading: Reading, needed: int) -> str:
    if reading is not finding.after:
        return f"About {needed:,} labelled rows are needed, from {needed / finding.rows:.1f} times as many people"
    note = " (duplicates, and the rows of one group, count for less)" if finding.groups < finding.rows else ""
    return f"About {needed:,} labelled rows like these are needed{note}"


def too_few_rows(finding: Finding, reading: Reading) -> str:
    needed = _more(finding, reading, rows_needed(finding, reading) or finding.rows)
    if reading.resolution > MAX_RESOLUTION:
        source = "" if reading is finding.after else ", from all of a person's rows,"
        return (
            f"There are too few rows to tell: leakage of {finding.name}{source} of up to "
            f"{min(reading.resolution, 100):.0f} points could pass unnoticed. {needed}"
            f"{', or fewer with more of the rarest class' if finding.classes else ''}."
        )
    thin = some([exposure.name for exposure in _thin_classes(reading)], 5)
    return (
        f"There are too few rows to tell whether these classes of {finding.name} are exposed: {thin}. "
        f"{needed}. Adding rows of those classes, or merging them, also helps."
    )


def _reservations(findings: Sequence[Finding], threshold: float, certified: bool) -> Iterator[str]:
    """What a pass does not cover."""
    readings = [reading for each in findings for reading in each.readings[certified:]]
    if not all(each.after.pooled and each.after.pooled.required for each in findings if each.required):
        yield SINGLE_ROWS
    overall = max((each.resolution for each in readings if each.required), default=0)
    parts = [found.resolution for each in readings for found in each.exposures if found.kind != "range"]
    limits = [f"{overall:.0f} points overall"] if overall > threshold + 0.5 else []
    if max(parts, default=0) > threshold + 0.5:
        limits.append(f"{min(max(parts), 50):.0f} points in the smallest class or task label")
    if limits:
        yield f"With these rows, up to about {', and '.join(limits)} could go unnoticed."
    for finding in findings:
        if (subgroup := finding.after.subgroup) is not None:
            yield f"In {subgroup.share:.0f}% of the rows, {finding.name} was read at {subgroup.score:.1f}%."
        if finding.unlabelled is not None:
            yield f"{finding.unlabelled.rows:,} rows lack a label for {finding.name}, and were not scored."


def describe_exposure(finding: Finding, exposure: Exposure) -> str:
    name, score = finding.name, f"{exposure.score:.1f}%"
    found = {
        "class": f"the class {exposure.name!r} of {name} was told from the rest at {score} balanced accuracy",
        "classes": f"the average class of {name} was told from the rest at {score} balanced accuracy",
        "range": f"the {exposure.name} of {name} was told from the rest at {score} R²",
        "task_label": f"within the task label {exposure.name!r}, {name} was read at {score} {finding.metric}",
    }
    return f"{found[exposure.kind]}, where chance is {exposure.chance:.1f}%"


def _by_bound(findings: Sequence[Finding], threshold: float) -> tuple[str, str, str]:
    excesses = []
    for finding in findings:
        certificate = finding.certificate
        assert certificate is not None
        if certificate.bound is None or certificate.chance is None:
            return INCONCLUSIVE, "no_bound", f"There is no bound for {finding.name}. {certificate.reason}"
        excesses.append((certificate.bound - certificate.chance, finding.name))
    excess, name = max(excesses)
    reason = f"The bound on every adversary of {name} is {excess:.2f} points from chance."
    if all(each.certificate and each.certificate.passes(threshold) for each in findings):
        return PASSED, "within_limit", " ".join([reason, *_loose_class_bounds(findings, threshold)])
    return FAILED, "bound", reason


def _loose_class_bounds(findings: Sequence[Finding], threshold: float) -> Iterator[str]:
    for finding in findings:
        bounds = finding.certificate.by_class if finding.certificate else {}
        name, bound = max(bounds.items(), key=lambda item: item[1], default=("", 50.0))
        if bound - 50 > threshold:
            yield (
                f"That is the overall score. For the class {name!r} of {finding.name} against the rest, the "
                f"bound is {math.ceil(10 * bound) / 10:.1f}%."
            )
