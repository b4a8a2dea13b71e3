"""What a fit on a ladder records, and tells its user."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from efface._data.dataset import Dataset
from efface._numerics.linear_models import has_task
from efface._utils.messages import in_points
from efface.auditing.fit_record import eraser_record, fit_outcome
from efface.auditing.judge import Finding
from efface.auditing.result import Audit
from efface.auditing.utility import floor_for
from efface.auditing.verdict import FAILED, PASSED, SINGLE_ROWS
from efface.eraser import Eraser

UNNAMED = "the attribute"
LOSSES = {
    "task": "the task's score",
    "head": "your head's score",
    "search": "search's mean average precision",
}
RETRAIN = "Retrain the head on erased vectors, and fit without head (--head)."
FEWEST_USEFUL_ROWS = 4_000


def point(number: int, name: str, findings: Sequence[Finding], kept: dict[str, float]) -> dict[str, Any]:
    """An entry of the eraser's history. A rung that was ruled out early may leak more than it says."""
    worst = max(findings, key=lambda each: each.excess)
    figures = {"leakage": worst.after.leakage, "chance": worst.chance, "excess": worst.excess}
    return {"point": number, "name": name, "adversary": worst.after.adversary, **figures, **kept}


def shortfalls(kept: dict[str, float], floors: dict[str, float], n_rows: int) -> list[str]:
    """The utilities below their floors. A task's or search's score may miss by about its standard error."""
    slack = dict.fromkeys(LOSSES, 25 / math.sqrt(n_rows))
    return [name for name, floor in floors.items() if kept.get(name, floor) < floor - slack.get(name, 0)]


def record(
    info: dict[str, Any], report: Audit | None, target: float | None, shares: dict[str, float], data: Dataset
) -> dict[str, Any]:
    """Entries for the eraser's record. "stopped" says what was found and lost, and "failure" what fell short."""
    entries: dict[str, Any] = {} if target is None else {"target": {"max_leakage": target, "met": False}}
    if not info["finished"]:
        return {"stopped": "It was interrupted."}
    if report is None:
        stopped = "There are too few labelled rows or groups to hold some out, so nothing was measured."
        if target is not None:
            rows = math.ceil(FEWEST_USEFUL_ROWS * (5 / max(target, 1)) ** 2 / 100) * 100
            entries["failure"] = (
                f"{stopped} This is a cautious eraser. To check it, give about {rows:,} labelled rows."
            )
        return entries | {"stopped": stopped}

    floors = {
        name: floor_for(shares[name], score)
        for name, score in report.before.utility.items()
        if name in shares
    }
    missed = shortfalls(report.after.utility, floors, report.rows["scored"])
    entries |= {"audit": _figures(report), "budget_met": not missed}
    sentences, failures = [_found(report), _lost(report)], [info.get("failure")]
    if (gate := report.gate) is not None:
        entries["target"]["met"] = gate.passed
        subject = f"The audit of the target of {in_points(gate.threshold)} over chance"
        if gate.verdict == PASSED:
            sentences[:0] = [f"{subject} passed.", *[SINGLE_ROWS] * (SINGLE_ROWS in gate.reason)]
        elif gate.verdict == FAILED:
            failures.insert(0, f"{subject} failed. {gate.reason} {_remedy(data, shares)}")
        else:
            failures.insert(0, f"{subject} was inconclusive. {_why_inconclusive(report, len(data))}")
    else:
        sentences.append("It has no target, and promises nothing.")
    failures += [f"It keeps less of {LOSSES[name]} than min_task asks." for name in missed if name in LOSSES]
    failures += [RETRAIN] * ("head" in missed and RETRAIN not in str(failures))
    entries["stopped"] = " ".join(sentences)
    return entries | ({"failure": " ".join(filter(None, failures))} if any(failures) else {})


def _figures(report: Audit) -> dict[str, Any]:
    after, gate = report.after, report.gate
    return {
        "verdict": gate and gate.verdict,
        "reason": gate and gate.reason,
        "rows": report.rows["scored"],
        "chance": report.chance,
        "before": report.before.leakage,
        "leakage": after.leakage,
        "adversary": after.adversary,
        "pooled": after.pooled,
        "kept": after.utility,
    }


def _found(report: Audit) -> str:
    pooled = (
        "" if report.after.pooled is None else f", and {report.after.pooled:.1f}% from all of a person's rows"
    )
    return (
        f"On {report.rows['scored']:,} held-out rows, adversaries read {report.worst} at {report.after.leakage:.1f}%"
        f"{pooled}. Before erasure they read {report.before.leakage:.1f}%, and chance is {report.chance:.1f}%."
    )


def _lost(report: Audit) -> str:
    before, after = report.before.utility, report.after.utility
    sentences = [
        f"It lost {100 - max(after['retained'], 0):.0f}% of the variance and {100 - after['neighbours']:.0f}% of "
        "each row's nearest neighbours."
    ]
    sentences += [
        f"{title.capitalize()} went from {before[name]:.1f}% to {after[name]:.1f}%."
        for name, title in LOSSES.items()
        if name in after
    ]
    return " ".join(sentences + [each.message for each in report.warnings if each.code == "merged_rows"])


def _remedy(data: Dataset, shares: dict[str, float]) -> str:
    remedies = []
    if has_task(data) and {"task", "head"} & shares.keys():
        if not data.conditional:
            remedies.append(
                "If the task is tied to the attribute, erase only what it does not explain (--conditional)."
            )
        remedies.append("To let the task lose more, lower min_task (--min-task).")
        remedies += [RETRAIN] * ("head" in shares)
    if data.matches is not None and "search" in shares:
        remedies.append(
            "To let search lose more, lower min_task (--min-task), or see goal='search' (--goal search)."
        )
    if "neighbours" in shares:
        remedies.append("To let neighbours go, lower min_neighbours (--min-neighbours).")
    return " ".join(remedies or ["Fit on more rows, or raise max_leakage (--max-leakage)."])


def _why_inconclusive(report: Audit, n_rows: int) -> str:
    assert report.gate is not None
    if (needed := report.gate.rows_needed) is None:
        return report.gate.reason
    total = float(f"{needed * n_rows / report.rows['given']:.2g}")
    return f"{report.gate.reason} That is for the audit alone, so give the fit about {total:,.0f} rows."


def attached(report: Audit, eraser: Eraser) -> Audit:
    """The report, with the record and the hash of the file that this eraser saves. Its steps are those audited."""
    hashes = report.provenance["sha256"] | {"eraser": hashlib.sha256(eraser.to_bytes()).hexdigest()}
    provenance = report.provenance | {"sha256": hashes}
    return replace(report, eraser=eraser_record(eraser), fit=fit_outcome(eraser), provenance=provenance)
