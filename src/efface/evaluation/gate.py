"""The verdict: whether an audit passes a limit on leakage, and why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from efface.evaluation.attribute import AttributeResult
from efface.evaluation.cautions import Caution, too_few_rows
from efface.measures.exposure import Exposure
from efface.measures.leakage import below_chance

PASSED, FAILED, INCONCLUSIVE = "passed", "failed", "inconclusive"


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
        The cause: "within_limit", "leakage", "bound", "no_bound", "too_few_rows", or a warning's code.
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
    attributes: Sequence[AttributeResult], cautions: Sequence[Caution], threshold: float, certified: bool
) -> Gate:
    """Significant leakage fails. A broken experiment, or one too small to tell, is inconclusive."""
    gate = partial(Gate, float(threshold), bool(certified))
    findings = [found for each in attributes for found in _significant(each, threshold if certified else 0)]
    excess, where = max(findings, key=lambda finding: round(finding[0], 6), default=(0.0, ""))
    if excess > threshold:
        return gate(FAILED, "leakage", f"Leakage is {excess:.1f} points from chance: {where}.")
    for caution in cautions:
        if caution.blocks:
            return gate(INCONCLUSIVE, caution.code, caution.message)
    required = [each for each in attributes if each.required]
    if certified:
        return gate(*_by_bound(required, threshold))
    for each in required:
        if (needed := each.rows_needed()) is not None:
            return gate(INCONCLUSIVE, "too_few_rows", too_few_rows(each), needed)
    worst = max(attributes, key=lambda each: each.after.excess)
    excess = worst.after.excess
    if excess > threshold:
        needed = worst.rows_needed(max(threshold, excess / 2)) or 2 * worst.rows
        reason = (
            f"There are too few rows to tell: {worst.name} was read {excess:.1f} points from chance, which may "
            f"be noise. About {needed:,} labelled rows are needed."
        )
        return gate(INCONCLUSIVE, "too_few_rows", reason, needed)
    reason = (
        f"Leakage is {max(excess, 0):.1f} points from chance, and no class or task label is significantly "
        "exposed beyond the limit."
    )
    return gate(PASSED, "within_limit", " ".join([reason, *_reservations(attributes, threshold)]))


def _reservations(attributes: Sequence[AttributeResult], threshold: float) -> Iterator[str]:
    """What a pass does not cover."""
    overall = max(each.after.resolution for each in attributes if each.required)
    parts = [
        found.resolution for each in attributes for found in each.after.exposures if found.kind != "range"
    ]
    limits = [f"{overall:.0f} points overall"] if overall > threshold + 0.5 else []
    if max(parts, default=0) > threshold + 0.5:
        limits.append(f"{min(max(parts), 50):.0f} points in the smallest class or task label")
    if limits:
        yield f"With these rows, up to about {', and '.join(limits)} could go unnoticed."
    for attribute in attributes:
        if (subgroup := attribute.after.subgroup) is not None:
            yield (
                f"The gate does not count subgroups: {attribute.name} was read at {subgroup.score:.1f}% in "
                f"{subgroup.share:.0f}% of the rows."
            )
        score = attribute.after.with_eraser
        if attribute.required and score is not None and score.score - attribute.chance > threshold:
            yield (
                "It passes only if the eraser's file is kept from adversaries: with it, and labelled vectors from "
                f"before erasure, an attack reads {attribute.name} at {score.score:.1f}%."
            )


def _significant(attribute: AttributeResult, slack: float) -> Iterator[tuple[float, str]]:
    """Each figure that is not noise, with its excess. An overall score must clear chance by `slack` too."""
    after, chance = attribute.after, attribute.chance
    clear = [score for score in after.scores if score.interval[0] > chance + slack]
    for score in clear + below_chance(after.scores, chance - slack):
        found = f"{attribute.name} was read at {score.score:.1f}% {attribute.metric}"
        yield abs(score.score - chance), f"{found}, where chance is {chance:.1f}%"
    for exposure in after.exposures:
        if exposure.significant:
            yield exposure.excess, describe_exposure(attribute, exposure)


def describe_exposure(attribute: AttributeResult, exposure: Exposure) -> str:
    name, score = attribute.name, f"{exposure.score:.1f}%"
    found = {
        "class": f"the class {exposure.name!r} of {name} was told from the rest at {score} balanced accuracy",
        "classes": f"the average class of {name} was told from the rest at {score} balanced accuracy",
        "range": f"the {exposure.name} of {name} was told from the rest at {score} R²",
        "task_label": f"within the task label {exposure.name!r}, {name} was read at {score} {attribute.metric}",
    }
    return f"{found[exposure.kind]}, where chance is {exposure.chance:.1f}%"


def _by_bound(attributes: Sequence[AttributeResult], threshold: float) -> tuple[str, str, str]:
    excesses = []
    for attribute in attributes:
        certificate = attribute.certificate
        assert certificate is not None
        if certificate.bound is None or certificate.chance is None:
            return INCONCLUSIVE, "no_bound", f"There is no bound for {attribute.name}. {certificate.reason}"
        excesses.append((certificate.bound - certificate.chance, attribute.name))
    excess, name = max(excesses)
    reason = f"The bound on every adversary of {name} is {excess:.2f} points from chance."
    if all(each.certificate and each.certificate.passes(threshold) for each in attributes):
        return PASSED, "within_limit", " ".join([reason, *_loose_class_bounds(attributes, threshold)])
    return FAILED, "bound", reason


def _loose_class_bounds(attributes: Sequence[AttributeResult], threshold: float) -> Iterator[str]:
    for attribute in attributes:
        bounds = attribute.certificate.by_class if attribute.certificate else {}
        name, bound = max(bounds.items(), key=lambda item: item[1], default=("", 50.0))
        if bound - 50 > threshold:
            yield (
                f"That is the overall score. For the class {name!r} of {attribute.name} against the rest, the "
                f"bound is {math.ceil(10 * bound) / 10:.1f}%."
            )
