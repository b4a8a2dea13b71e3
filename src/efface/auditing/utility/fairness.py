"""How differently a task head treats the attribute's groups."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._numerics.classifiers import task_score


@dataclass(frozen=True)
class LabelGap:
    """For one task label, in percent.

    `rates` are true-positive rates, and None for a group with no rows of the label. A selection rate is the
    share of a group that is given the label, and an impact ratio is that rate over the highest group's.
    """

    label: str
    rates: dict[str, float | None]
    rows: dict[str, int]
    gap: float | None
    gap_interval: tuple[float, float] | None
    parity: float
    selection_rates: dict[str, float | None] = field(default_factory=dict)
    impact_ratios: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class HeadResult:
    """`accuracy` is R² for a continuous task, which has no gaps."""

    accuracy: float
    gap: float | None
    parity: float | None
    labels: list[LabelGap]


def label_gaps(truth: Labels, predictions: np.ndarray, groups: Labels) -> list[LabelGap]:
    """TPR gap: max_z − min_z of P(Ŷ = y | Z = z, Y = y). Parity: the same spread of P(Ŷ = y | Z = z)."""
    count = len(groups.names)
    members = np.bincount(groups.values, minlength=count)
    gaps = []
    for number, label in enumerate(truth.names):
        has_label, predicted = truth.values == number, predictions == number
        rows = np.bincount(groups.values[has_label], minlength=count)
        hits = np.bincount(groups.values[has_label & predicted], minlength=count)
        selected = np.bincount(groups.values[predicted], minlength=count)
        selection = selected[members > 0] / members[members > 0]
        gap, interval = _spread(hits[rows > 0], rows[rows > 0])
        gaps.append(
            LabelGap(
                label=label,
                rates=_percentages(groups, hits, rows),
                rows=dict(zip(groups.names, rows.tolist(), strict=True)),
                gap=gap,
                gap_interval=interval,
                parity=100 * float(np.ptp(selection)),
                selection_rates=_percentages(groups, selected, members),
                impact_ratios=_percentages(groups, selected, members * selection.max()),
            )
        )
    return gaps


def _percentages(groups: Labels, counts: np.ndarray, totals: np.ndarray) -> dict[str, float | None]:
    return {
        name: 100 * float(count / total) if total else None
        for name, count, total in zip(groups.names, counts, totals, strict=True)
    }


def _spread(hits: np.ndarray, rows: np.ndarray) -> tuple[float | None, tuple[float, float] | None]:
    """The widest difference of rates, with a 95% interval that allows for the choice of the pair.

    Agresti and Caffo's intervals for all the pairs hold at once, by Bonferroni's correction. The widest
    true difference then lies between the highest of their lower ends and the highest of their upper ends.
    """
    if len(rows) < 2:
        return None, None
    first, second = np.triu_indices(len(rows), 1)
    smoothed = (hits + 1) / (rows + 2)
    variances = smoothed * (1 - smoothed) / (rows + 2)
    differences = np.abs(smoothed[first] - smoothed[second])
    reach = ndtri(1 - 0.025 / len(first)) * np.sqrt(variances[first] + variances[second])
    low, high = 100 * np.clip([(differences - reach).max(), (differences + reach).max()], 0, 1)
    return 100 * float(np.ptp(hits / rows)), (float(low), float(high))


def evaluate_head(data: Dataset, predictions: np.ndarray) -> HeadResult:
    """Accuracy, the RMS TPR gap (Iskander et al. 2023, equation 10) and the largest parity difference.

    A continuous attribute is grouped by quartile.
    """
    assert data.task is not None
    accuracy, known = task_score(data, predictions), data.task.known
    if data.task.is_continuous:
        return HeadResult(accuracy, None, None, [])
    labels = label_gaps(data.task[known], predictions[known], data.attribute.as_classes()[known])
    gaps = [label.gap for label in labels if label.gap is not None]
    rms = float(np.sqrt(np.mean(np.square(gaps)))) if gaps else None
    return HeadResult(accuracy, rms, max(label.parity for label in labels), labels)
