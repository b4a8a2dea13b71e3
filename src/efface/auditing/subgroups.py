"""Rows that an adversary can recognise without their labels, and reads far better than the others."""

from dataclasses import replace

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface.auditing.adversaries import targets
from efface.auditing.adversaries.targets import Outputs
from efface.auditing.exposure import critical_value, divergence
from efface.auditing.intervals import clustered_variance, effective_rows, wilson
from efface.auditing.scores import SUBGROUP, Score
from efface.auditing.thresholds import WHOLLY_EXPOSED

MIN_ROWS, MAX_SHARE, N_SIZES = 20, 0.2, 8
MIN_LEAD = 15.0  # points over the strongest adversary's score on all rows
MIN_SHIFT = 1.0  # standard deviations, for a coordinate to be said to set the rows apart
N_EXAMPLES = 8


def find_subgroup(data: Dataset, outputs: Outputs, n_attributes: int) -> list[Score]:
    """The rows of which an adversary is most confident, if it reads them clearly better than the others.

    Only a subgroup that is wholly exposed counts as significant, and is preferred. For a continuous attribute,
    the question is whether it lies above the median.
    """
    if not data.n_classes:
        data, outputs = _above_the_median(data, outputs)
    sizes = np.unique(
        np.geomspace(MIN_ROWS, max(MAX_SHARE * len(data), MIN_ROWS), N_SIZES).round().astype(int)
    )
    found, critical = [], critical_value(len(outputs) * len(sizes) * n_attributes)
    chances = 1 / np.maximum((data.cell_counts > 0).sum(1), 1)[data.conditions]
    all_rows = 1 / clustered_variance(data.group_ids, data.weights / data.weights.sum())
    usable = np.flatnonzero(data.weights > 0)
    overall = max(data.score(targets.predicted_classes(data, output)) for output in outputs.values())
    if overall >= WHOLLY_EXPOSED:  # all the rows are exposed, and not a subgroup
        return []
    for (adversary, protocol), output in outputs.items():
        scores = targets.possible_scores(data, output)
        hits = scores.argmax(1) == data.target
        second, first = np.partition(scores[usable], -2, axis=1)[:, -2:].T
        most_confident = usable[np.argsort(second - first)]
        for count in sizes[sizes <= len(usable)]:
            rows = most_confident[:count]
            weights = data.weights[rows]
            rate, chance = (float(np.average(each[rows], weights=weights)) for each in (hits, chances))
            # A few rows may lack a rare class by luck, so they count for no more than their share of all.
            size = min(
                effective_rows(hits[rows], weights, data.group_ids[rows]), all_rows * count / len(data)
            )
            statistic = 2 * size * divergence(rate, chance)
            counts = 100 * rate >= WHOLLY_EXPOSED
            leads = 100 * rate - max(overall, 100 * chance) >= MIN_LEAD
            if (counts or leads) and rate > chance and statistic > critical**2:
                figures = 100 * rate, wilson(rate, size, critical), 100 * chance, len(rows), counts, counts
                found.append(((counts, statistic), rows, Score(SUBGROUP, adversary, protocol, *figures)))
    if not found:
        return []
    _, rows, score = max(found, key=lambda each: each[0])
    share, coordinate = 100 * len(rows) / len(data), _telling_coordinate(data.X, rows)
    return [replace(score, share=share, coordinate=coordinate, examples=rows[:N_EXAMPLES].tolist())]


def _above_the_median(data: Dataset, outputs: Outputs) -> tuple[Dataset, Outputs]:
    is_above = targets.targets(data)[:, targets.RANK] > 0
    halves = replace(data, attribute=Labels(is_above.astype(int), ("below", "above")))
    return halves, {key: output[:, [targets.RANK]] * [-1, 1] for key, output in outputs.items()}


def _telling_coordinate(X: np.ndarray, rows: np.ndarray) -> int | None:
    if not X.size:
        return None
    deviation = X.std(0, dtype=np.float64)
    shift = np.abs(X[rows].mean(0, dtype=np.float64) - X.mean(0, dtype=np.float64))
    shift /= np.where(deviation > 0, deviation, np.inf)
    return int(shift.argmax()) if shift.max() >= MIN_SHIFT else None
