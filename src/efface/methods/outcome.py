"""How a fit ended: its record, from what the method found, from checks of the eraser and from the audit."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import squareform
from sklearn.metrics import euclidean_distances

from efface._data.dataset import Dataset
from efface._numerics.neighbours import search
from efface._utils.linalg import centred_and_scaled
from efface._utils.messages import in_points
from efface.auditing.result import Audit
from efface.auditing.utility import floor_for
from efface.auditing.verdict import FAILED, SINGLE_ROWS, Gate
from efface.eraser.record import FitRecord
from efface.eraser.steps import Step, run_steps
from efface.methods.fitting import Fit

LOSSES = {
    "task": "the task's score",
    "head": "your head's score",
    "search": "search's mean average precision",
}
RETRAIN = "Retrain the head on erased vectors, and fit without head (--head)."
ALL_ALIKE = "The eraser makes all rows alike."
FEWEST_USEFUL_ROWS = 4_000  # for a limit of 5
COLLAPSE_ROWS = 256  # enough to see that an eraser gives every row the same output
COLLAPSED = 1e-9  # of the input's variance; what is left below this is rounding

# Finding merged types
CHECKED_ROWS, MAX_TYPES, N_VOTERS = 1_000, 12, 10
MIN_TYPE_ROWS = 30
APART, MERGED = 0.97, 0.75  # shares of a type's voters that are of that type


def record_of(fit: Fit, report: Audit | None) -> FitRecord:
    assert fit.trained is not None
    if not fit.finished:
        return FitRecord(fit.stopped or "It was interrupted.", finished=False)
    stopped, failure, labelled = fit.stopped or _summary(fit, report), fit.failure, fit.trained.labelled
    if failure is None and not fit.steps:
        failure = f"The eraser changes nothing. {fit.stopped}".strip()
    elif failure is None and _collapses(fit.steps, fit.trained.X):
        failure = f"{ALL_ALIKE} {fit.stopped}".strip()
    merged = merged_types(fit.steps, labelled) if fit.steps and labelled is not None else None
    missed = []
    if report is not None:
        floors = floors_of(fit.shares, report.before.utility)
        missed = shortfalls(report.after.utility, floors, report.rows["scored"])
    gate = report.gate if report else None
    failures = [*_target_failure(fit, report), failure, merged]
    failures += [f"It keeps less of {LOSSES[name]} than min_task asks." for name in missed if name in LOSSES]
    if "head" in missed or ("head" in fit.shares and gate is not None and gate.verdict == FAILED):
        failures.append(RETRAIN)
    return FitRecord(
        stopped=stopped,
        failure=" ".join(filter(None, failures)) or None,
        target=fit.target,
        target_met=None if fit.target is None else gate is not None and gate.passed,
        budget_met=None if report is None else not missed,
        merged_types=merged,
        task_leakage=fit.task_leakage,
    )


def floors_of(shares: Mapping[str, float], untouched: Mapping[str, float]) -> dict[str, float]:
    return {name: floor_for(share, untouched[name]) for name, share in shares.items() if name in untouched}


def shortfalls(kept: Mapping[str, float], floors: Mapping[str, float], n_rows: int) -> list[str]:
    """The utilities below their floors. A task's or search's score may miss by about its standard error."""
    slack = dict.fromkeys(LOSSES, 25 / math.sqrt(n_rows))
    return [name for name, floor in floors.items() if kept.get(name, floor) < floor - slack.get(name, 0)]


def figures_of(report: Audit | None) -> dict[str, Any]:
    """The audit's entry in the eraser's `info`."""
    if report is None:
        return {}
    after, gate = report.after, report.gate
    figures = {
        "verdict": gate and gate.verdict,
        "reason": gate and gate.reason,
        "rows": report.rows["scored"],
        "conditional": report.conditional,
        "chance": report.chance,
        "before": report.before.leakage,
        "leakage": after.leakage,
        "adversary": after.adversary,
        "pooled": after.pooled,
        "bound": after.bound,
        "kept": after.utility,
    }
    return {"audit": figures}


def _collapses(steps: Sequence[Step], X: np.ndarray) -> bool:
    sample = X[:: max(1, len(X) // COLLAPSE_ROWS)].astype(np.float64)
    return bool(run_steps(steps, sample, np.float64).var(0).sum() < COLLAPSED * sample.var(0).sum())


def _summary(fit: Fit, report: Audit | None) -> str:
    """What the audit found, and what the eraser lost."""
    if report is None:
        return "There are too few labelled rows or groups to hold some out, so nothing was measured."
    sentences = [*_found(report), *_lost(report)]
    if report.gate is None:
        sentences.append("It has no target, and promises nothing.")
    elif report.gate.passed:
        sentences.insert(0, f"{_subject(report.gate)} passed.")
        if report.after.pooled is None:
            sentences.insert(1, SINGLE_ROWS)
    return " ".join(sentences)


def _subject(gate: Gate) -> str:
    subject = f"The audit of the target of {in_points(gate.threshold)} over chance"
    return f"{subject}, conditional on the task," if gate.conditional else subject


def _found(report: Audit) -> Iterator[str]:
    after = report.after
    pooled = "" if after.pooled is None else f", and {after.pooled:.1f}% from all of a person's rows"
    scored = report.rows["scored"]
    yield f"On {scored:,} held-out rows, adversaries read {report.worst} at {after.leakage:.1f}%{pooled}."
    yield f"Before erasure they read {report.before.leakage:.1f}%, and chance is {report.chance:.1f}%."
    if (plain := report.worst_attribute.after.unconditional) is not None:
        yield f"That is beyond what the task label explains. With that included, they read at least {plain.score:.1f}%."


def _lost(report: Audit) -> Iterator[str]:
    before, after, kept = report.before.utility, report.after.utility, report.kept
    assert kept is not None
    yield (
        f"It lost {100 - max(kept.retained, 0):.0f}% of the variance and {100 - kept.neighbours:.0f}% of each row's "
        f"nearest neighbours among {kept.neighbours_among:,} rows."
    )
    for name, title in LOSSES.items():
        if name in after:
            yield f"{title.capitalize()} went from {before[name]:.1f}% to {after[name]:.1f}%."
    yield from (each.message for each in report.warnings if each.code == "merged_rows")


def _target_failure(fit: Fit, report: Audit | None) -> Iterator[str]:
    assert fit.trained is not None
    if fit.target is None:
        return
    if report is None or (gate := report.gate) is None:
        rows = math.ceil(FEWEST_USEFUL_ROWS * (5 / max(fit.target, 1)) ** 2 / 100) * 100
        yield f"{_summary(fit, None)} This is a cautious eraser. To check it, give about {rows:,} labelled rows."
    elif gate.verdict == FAILED:
        yield f"{_subject(gate)} failed. {gate.reason}"
        yield from list(_remedies(fit, report)) or ["Fit on more rows, or raise max_leakage (--max-leakage)."]
    elif not gate.passed:
        yield f"{_subject(gate)} was inconclusive. {gate.reason}"
        if gate.rows_needed is not None:
            audited = report.rows["given"]
            total = float(f"{gate.rows_needed * (audited + fit.trained.count) / audited:.2g}")
            yield f"The audit gets only a part of the rows, so give the fit about {total:,.0f}."


def _remedies(fit: Fit, report: Audit) -> Iterator[str]:
    budgets = fit.shares.keys() & report.after.utility.keys()
    if budgets & {"task", "head"}:
        if not report.conditional:
            yield "If the task is tied to the attribute, erase only what it does not explain (--conditional)."
        yield "To let the task lose more, lower min_task (--min-task)."
    if "search" in budgets:
        yield "To let search lose more, lower min_task (--min-task), or see goal='search' (--goal search)."
    if "neighbours" in budgets:
        yield "To let neighbours go, lower min_neighbours (--min-neighbours)."


def merged_types(steps: Sequence[Step], data: Dataset) -> str | None:
    """What to tell the user if these steps merge types of row, as erasing batches of unequal make-up does.

    The types need no labels. They are the clusters that lie clearly apart, and that several classes share.
    """
    sample = data[np.random.default_rng(0).permutation(len(data))[:CHECKED_ROWS]]
    if len(sample) < 2 * MIN_TYPE_ROWS or not sample.n_classes:
        return None
    X = sample.X.astype(np.float64)
    before = centred_and_scaled(X)
    tree, everyone = ward(squareform(euclidean_distances(before), checks=False)), np.arange(len(X))
    columns = [each.attribute.as_classes().values for each in sample.by_attribute().values()]
    columns = [
        each for each in columns if len(each) - np.unique(each, return_counts=True)[1].max() >= N_VOTERS
    ]
    if not columns:
        return None
    # A type spans the classes of every column. A cluster that one column makes is meant to be merged.
    voters = [_voters(before, sets) for sets in (everyone, *columns)]
    voters_after = None
    for count in range(MAX_TYPES, 1, -1):
        types = fcluster(tree, count, "maxclust")
        is_type = np.all([_agreement(types, each) >= APART for each in voters], axis=0)
        is_type &= np.bincount(types) >= MIN_TYPE_ROWS
        if is_type.sum() < 2:
            continue
        if voters_after is None:
            after = centred_and_scaled(run_steps(steps, X, np.float64))
            voters_after = [_voters(after, classes) for classes in columns]
        if (kept := min(_agreement(types, each)[is_type].mean() for each in voters_after)) < MERGED:
            return (
                f"The eraser merges types of row. The classes share {is_type.sum()} clusters that lay apart, "
                f"and now only {kept:.0%} of a row's neighbours from other classes are of its own. If the "
                "attribute is a batch, such as a site or donor, use Align (--method align). If not, give the "
                "types as the task, and erase only what they do not explain (--task COL --conditional)."
            )
    return None


def _voters(X: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Each row's nearest rows outside its own set."""
    return search(X, X, N_VOTERS, (sets, sets), euclidean=True)[0]


def _agreement(types: np.ndarray, voters: np.ndarray) -> np.ndarray:
    """For each type, the share of its rows' voters that are of that type."""
    return np.asarray(
        np.bincount(types, (types[voters] == types[:, None]).mean(1)) / np.bincount(types).clip(1)
    )
