"""What the labels alone say of a target, before any eraser is fitted."""

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._numerics.linear_models import has_task
from efface.auditing.bound import compute_bound
from efface.auditing.intervals import noise_level
from efface.errors import warn

AUDITED_SHARE = 0.35  # about the most of the rows that a fit reserves for adversaries
MAX_IMBALANCE = 1.5  # the factor by which unequal classes may shrink the effective number of rows, unremarked
MIN_AUDITED_CLASS_ROWS = 25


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
    for column, each in labels.with_binned_conditions().by_attribute().items():
        each = each[labelled_mask(each)]
        if not each.n_classes:
            continue
        rarest, imbalance = each.weights.argmax(), float(np.mean(each.weights**2))
        condition, number = each.conditions[rarest], each.attribute.values[rarest]
        count = int(each.cell_counts[condition, number])
        is_noisy = noise_level(each, AUDITED_SHARE * len(each) / imbalance) > target
        if imbalance > MAX_IMBALANCE and (is_noisy or AUDITED_SHARE * count < MIN_AUDITED_CLASS_ROWS):
            within = (
                f" and the task label {each.task.names[condition]!r}"
                if each.conditional and each.task
                else ""
            )
            warn(
                f"Only {count:,} rows have {column or name} {each.attribute.names[number]!r}{within}. They weigh as "
                f"much as any other class, so a target of {target:g} may be out of reach. Add such rows, merge "
                "classes, or raise max_leakage (--max-leakage)."
            )
