"""Who is exposed: each class against the rest, the rows of each task label, and subgroups that need no label.

An average over all rows can hide them. Each figure here is that of the adversary that suits it best.
The adversary is chosen on other rows than it is scored on, so the figure is not inflated by the choice.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, rel_entr

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface.auditing.adversaries import targets
from efface.auditing.adversaries.targets import Outputs
from efface.auditing.intervals import clustered_variance, effective_rows, r_squared, wilson
from efface.auditing.scores import CLASS, CLASSES, RANGE, SUBGROUP, TASK_LABEL, UNMERGED, Score
from efface.auditing.thresholds import FALSE_ALARM_RATE, WHOLLY_EXPOSED

# In cross-validation each row is both trained on and tested. That widens a thresholded score's error this much.
CROSS_VALIDATION_FACTOR = math.sqrt(1 + 2 / math.pi)
# The shares of the rows that an adversary may claim for one class.
FLAGGED_SHARES = (0.5, 0.4, 0.3, 0.2, 0.13, 0.08, 0.045, 0.02, 0.007)
MIN_LABEL_ROWS = 20
RANGE_NAMES = ("lowest quarter", "second quarter", "third quarter", "highest quarter")
MIN_SUBGROUP_ROWS, MAX_SUBGROUP_SHARE, N_SIZES = 20, 0.2, 8
MIN_LEAD = 15.0  # points over the strongest adversary's score on all rows
MIN_SHIFT = 1.0  # standard deviations, for a coordinate to be said to set the rows apart
N_EXAMPLES = 8


class _Test(NamedTuple):
    """The score of a part of the rows, how many standard `errors` it lies above chance, and one such `error`."""

    kind: str
    name: str
    rows: int
    score: float
    chance: float
    errors: float
    error: float  # at chance; for R², that of a correlation, squared

    def as_score(self, critical: float, weaker: float) -> Score:
        """It is significant beyond the first number of standard errors, and suspected beyond the second."""
        if self.chance:
            size = self.chance * (100 - self.chance) / self.error**2
            bounds, resolution = wilson(self.score / 100, size, critical), critical * self.error
        else:
            resolution = critical**2 * self.error
            root, reach = math.sqrt(max(self.score, 0)), math.sqrt(resolution)
            bounds = min(max(root - reach, 0) ** 2, self.score), min((root + reach) ** 2, 100)
        figures = self.score, bounds, self.chance, self.rows, self.errors > critical, self.errors > weaker
        return Score(self.kind, "", "", *figures, resolution=min(resolution, 100), name=self.name)


def critical_value(tests: int) -> float:
    """Standard errors above chance that count as significant, with a Bonferroni correction."""
    return CROSS_VALIDATION_FACTOR * float(ndtri(1 - FALSE_ALARM_RATE / tests))


def divergence(rate: float, expected: float) -> float:
    """Twice this, times the rows, is the likelihood-ratio statistic of a binomial test."""
    rate, expected = min(rate, 1), min(expected, 1)
    return float(rel_entr(rate, expected) + rel_entr(1 - rate, 1 - expected))


def find_exposures(data: Dataset, outputs: Outputs, parts: np.ndarray, n_attributes: int) -> list[Score]:
    """`parts` divide the rows, for choosing adversaries. The tests allow for there being `n_attributes`."""
    labels = dict(_task_labels(data))
    tests = (targets.n_outputs(data) + len(labels)) * n_attributes
    found: list[_Test] = []
    if data.n_classes > 2:
        found += _classes(data, outputs, parts)
    elif not data.n_classes:
        found += _ranges(data, outputs, parts)
    for name, members in labels.items():
        within = replace(data.labels_only()[members], conditional=False)
        found.append(
            _part(TASK_LABEL, name, within, [each[members] for each in outputs.values()], parts[members])
        )
    return [each.as_score(critical_value(tests * len(outputs)), critical_value(tests)) for each in found]


def unmerged_score(data: Dataset, outputs: list[np.ndarray], parts: np.ndarray) -> Score:
    """The score of the rows that an eraser left unmerged, on their own."""
    return _part(UNMERGED, "", data, outputs, parts).as_score(critical_value(len(outputs)), critical_value(1))


def _task_labels(data: Dataset) -> Iterator[tuple[str, np.ndarray]]:
    if data.task is None or not data.task.known.any():
        return
    task = data.task.as_classes()
    for number, name in enumerate(task.names):
        members = task.values == number
        if members.sum() >= MIN_LABEL_ROWS and np.ptp(data.attribute.values[members]) > 0:
            yield name, members


def _best_hits(hits: np.ndarray, weights: np.ndarray, parts: np.ndarray) -> np.ndarray:
    return np.asarray(hits[targets.chosen_on_other_parts(hits, weights, parts), np.arange(len(parts))])


def _classes(data: Dataset, outputs: Outputs, parts: np.ndarray) -> list[_Test]:
    found = []
    own_rank = np.zeros((len(outputs), len(data)))  # of each row, by the output for its own class
    for number, name in enumerate(data.attribute.names):
        columns = np.stack([output[:, number] for output in outputs.values()], axis=1)
        ranks = targets.ranks_within(columns, data.conditions).T
        is_member = data.target == number
        own_rank[:, is_member] = ranks[:, is_member]
        weights = _class_weights(data, number)
        if weights.any():
            flagged = np.concatenate([ranks > 1 - share for share in FLAGGED_SHARES])
            hits = _best_hits(flagged == is_member, weights, parts)
            found.append(_class_exposure(name, is_member, hits, weights, data.group_ids))
    return [_mean_over_classes(data, own_rank, parts), *found]


def _class_weights(data: Dataset, number: int) -> np.ndarray:
    """The class and the rest weigh the same within each condition. Conditions have Mantel-Haenszel weights."""
    inside, total = data.cell_counts[:, number], np.maximum(data.cell_counts.sum(1), 1)
    share = (inside / total)[data.conditions]
    return np.where(data.target == number, 1 - share, share)


def _class_exposure(
    name: str,
    is_member: np.ndarray,
    hits: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
) -> _Test:
    """A likelihood-ratio test that the class is flagged more often than the rest."""
    flagged = hits == is_member
    sides = [is_member, ~is_member]
    rates = [float(np.average(flagged[side], weights=weights[side])) for side in sides]
    sizes = [effective_rows(flagged[side], weights[side], groups[side]) for side in sides]
    common = float(np.average(rates, weights=sizes))
    statistic = 2 * sum(size * divergence(rate, common) for size, rate in zip(sizes, rates, strict=True))
    errors = math.sqrt(max(statistic, 0)) * (rates[0] > rates[1])
    error = 50 * math.sqrt(clustered_variance(groups, weights / weights.sum()))
    return _Test(CLASS, name, int(is_member.sum()), 50 * (1 + rates[0] - rates[1]), 50.0, errors, error)


def _mean_over_classes(data: Dataset, own_rank: np.ndarray, parts: np.ndarray) -> _Test:
    """Many small classes can each be readable, yet too small to show it alone.

    Half of the rows are flagged for each class, so its own rows' rate gives the balanced accuracy.
    """
    hits = _best_hits(own_rank > 0.5, data.weights, parts)
    rate = float(np.average(hits, weights=data.weights))
    error = 0.5 / math.sqrt(effective_rows(hits, data.weights, data.group_ids))
    scale = 50 / (1 - data.chance / 100)
    score = min(50 + scale * (rate - 0.5), 100)
    return _Test(CLASSES, "the average class", len(data), score, 50.0, (rate - 0.5) / error, scale * error)


def _part(kind: str, name: str, data: Dataset, candidates: list[np.ndarray], parts: np.ndarray) -> _Test:
    if not data.n_classes:
        columns = np.stack([output[:, targets.RANK] for output in candidates], axis=1)
        return _explained(kind, name, data, columns, targets.targets(data)[:, targets.RANK], parts)
    predictions = np.stack([targets.predicted_classes(data, output) for output in candidates])
    hits = _best_hits(predictions == data.target, data.weights, parts)
    rate, chance = float(np.average(hits, weights=data.weights)), data.chance / 100
    rows = effective_rows(hits, data.weights, data.group_ids)
    errors = math.sqrt(max(2 * rows * divergence(rate, chance), 0)) * (rate > chance)
    error = 100 * math.sqrt(chance * (1 - chance) / rows)
    return _Test(kind, name, len(data), 100 * rate, 100 * chance, errors, error)


def _ranges(data: Dataset, outputs: Outputs, parts: np.ndarray) -> Iterator[_Test]:
    """Rows may tell the middle from the extremes, and still say nothing of the mean."""
    wanted = targets.targets(data)
    for column, name in enumerate(RANGE_NAMES, targets.FIRST_RANGE):
        if wanted[:, column].any():
            candidates = np.stack([output[:, column] for output in outputs.values()], axis=1)
            found = _explained(RANGE, name, data, candidates, wanted[:, column], parts)
            yield found._replace(rows=int((wanted[:, column] > 0).sum()))


def _explained(
    kind: str, name: str, data: Dataset, candidates: np.ndarray, target: np.ndarray, parts: np.ndarray
) -> _Test:
    """R², with a test that the predictions are correlated with the target."""
    predictions = targets.calibrated(candidates, target, parts)
    score, _ = r_squared(target, predictions, data.group_ids)
    products = target * predictions
    errors = (
        float(products.sum()) / math.sqrt(clustered_variance(data.group_ids, products))
        if score > 1e-9
        else 0.0
    )
    error = 100 * clustered_variance(data.group_ids, np.full(len(data), 1 / len(data)))
    return _Test(kind, name, len(data), score, 0.0, errors, error)


def find_subgroup(data: Dataset, outputs: Outputs, n_attributes: int) -> list[Score]:
    """The rows of which an adversary is most confident, if it reads them clearly better than the others.

    Only a subgroup that is wholly exposed counts as significant, and is preferred. For a continuous attribute,
    the question is whether it lies above the median.
    """
    if not data.n_classes:
        data, outputs = _above_the_median(data, outputs)
    sizes = np.unique(
        np.geomspace(MIN_SUBGROUP_ROWS, max(MAX_SUBGROUP_SHARE * len(data), MIN_SUBGROUP_ROWS), N_SIZES)
        .round()
        .astype(int)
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
