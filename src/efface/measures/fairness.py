"""How differently a task head treats the attribute's groups."""

from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._numerics.linear_models import task_score


@dataclass(frozen=True)
class LabelGap:
    """For one task label, in percent. A group with no rows of the label has the rate None."""

    label: str
    rates: dict[str, float | None]
    rows: dict[str, int]
    gap: float | None
    gap_interval: tuple[float, float] | None
    parity: float


@dataclass(frozen=True)
class HeadResult:
    """`accuracy` is R² for a task that is a quantity, which has no gaps."""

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
        has, given = truth.values == number, predictions == number
        rows = np.bincount(groups.values[has], minlength=count)
        hits = np.bincount(groups.values[has & given], minlength=count)
        chosen = np.bincount(groups.values[given], minlength=count)[members > 0] / members[members > 0]
        rates = [100 * float(hit / size) if size else None for hit, size in zip(hits, rows, strict=True)]
        gap, interval = _spread(hits[rows > 0], rows[rows > 0])
        group_rates = dict(zip(groups.names, rates, strict=True))
        group_rows = dict(zip(groups.names, rows.tolist(), strict=True))
        gaps.append(LabelGap(label, group_rates, group_rows, gap, interval, 100 * float(np.ptp(chosen))))
    return gaps


def _spread(hits: np.ndarray, rows: np.ndarray) -> tuple[float | None, tuple[float, float] | None]:
    """The widest difference of rates, with Agresti and Caffo's 95% interval for that pair."""
    if len(rows) < 2:
        return None, None
    pair = np.argsort(hits / rows)[[0, -1]]
    smoothed = (hits[pair] + 1) / (rows[pair] + 2)
    centre = smoothed[1] - smoothed[0]
    reach = 1.96 * np.sqrt((smoothed * (1 - smoothed) / (rows[pair] + 2)).sum())
    low, high = 100 * np.clip([centre - reach, centre + reach], 0, 1)
    return 100 * float(np.ptp(hits / rows)), (float(low), float(high))


def evaluate_head(data: Dataset, predictions: np.ndarray) -> HeadResult:
    """Accuracy, the RMS TPR gap (Iskander et al. 2023, equation 10) and the largest parity difference.

    An attribute that is a quantity is grouped by quartile.
    """
    assert data.task is not None
    accuracy, known = task_score(data, predictions), data.task.known
    if data.task.is_continuous:
        return HeadResult(accuracy, None, None, [])
    labels = label_gaps(data.task[known], predictions[known], data.attribute.as_classes()[known])
    gaps = [label.gap for label in labels if label.gap is not None]
    rms = float(np.sqrt(np.mean(np.square(gaps)))) if gaps else None
    return HeadResult(accuracy, rms, max(label.parity for label in labels), labels)
