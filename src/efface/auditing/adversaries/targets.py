"""What adversaries learn to predict, and how their outputs are read.

An adversary's output has a column for each class, and the highest is its prediction. For a continuous
attribute the columns predict its value, its rank, and whether it lies in each quartile.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import rankdata

from efface._data.dataset import Dataset
from efface._numerics.moments import group_means
from efface._numerics.networks import CPU, Backend

Key = tuple[str, str]  # an adversary's name and its protocol
Outputs = dict[Key, np.ndarray]

VALUE, RANK, FIRST_RANGE = 0, 1, 2
N_RANGES = 4
MAX_DEVIATIONS = 6.0  # so that an outlier does not take over the training


def targets(data: Dataset) -> np.ndarray:
    """One-hot classes, or the columns of a continuous attribute, each standardised within conditions."""
    if data.n_classes:
        return np.asarray(data.target[:, None] == np.arange(data.n_classes), np.float64)
    ranks = ranks_within(data.attribute.values, data.conditions)
    in_range = (ranks * N_RANGES).astype(int)[:, None] == np.arange(N_RANGES)
    return standardised_within(np.c_[data.target, ranks, in_range], data.conditions)


def clipped_targets(data: Dataset) -> np.ndarray:
    return np.asarray(targets(data).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS))


def training_targets(data: Dataset) -> np.ndarray:
    """The targets, clipped and with a weighted mean of zero."""
    clipped = clipped_targets(data)
    return np.asarray(clipped - np.average(clipped, axis=0, weights=data.weights), np.float32)


def n_outputs(data: Dataset) -> int:
    return data.n_classes or FIRST_RANGE + N_RANGES


def ranks_within(values: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    """For each column, ranks between 0 and 1 among the rows of the same condition."""
    ranks = np.empty(values.shape)
    for condition in np.unique(conditions):
        members = conditions == condition
        ranks[members] = (rankdata(values[members], axis=0) - 0.5) / members.sum()
    return ranks


def standardised_within(values: np.ndarray, conditions: np.ndarray) -> np.ndarray:
    centred = values.astype(np.float64)
    centred -= group_means(centred, conditions)[conditions]
    deviation = centred.std(0)
    return np.asarray(centred / np.where(deviation > 1e-12, deviation, np.inf))


def possible_scores(data: Dataset, output: np.ndarray) -> np.ndarray:
    """The output without the classes that a row's condition rules out, as `Dataset.chance` assumes."""
    return np.where(data.cell_counts[data.conditions] > 0, output, -np.inf)


def predicted_classes(data: Dataset, output: np.ndarray) -> np.ndarray:
    return np.asarray(possible_scores(data, output).argmax(1))


def calibrated(candidates: np.ndarray, target: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Predictions of a centred target from the best of some columns, rescaled by least squares.

    The column and its slope are chosen on the other parts of the rows, so the R² is still a held-out one.
    """
    candidates = candidates - candidates.mean(0, dtype=np.float64)
    predictions = np.zeros(len(target))
    for part in np.unique(parts):
        held = parts == part
        # On noise, cross-validated predictions can be strongly anticorrelated, so no slope may be negative.
        products = (target[~held] @ candidates[~held]).clip(0)
        slopes = products / (np.square(candidates[~held]).sum(0) + 1e-12)
        best = (slopes * products).argmax()
        predictions[held] = slopes[best] * candidates[held, best]
    return predictions


def chosen_on_other_parts(gains: np.ndarray, weights: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """`gains` has a row for each candidate. For each row, the candidate that gained most on the other parts."""
    in_part = parts[:, None] == np.arange(parts.max() + 1)
    by_part = gains.astype(np.float32) @ (in_part * weights[:, None]).astype(np.float32)
    return np.asarray((by_part.sum(1, keepdims=True) - by_part).argmax(0)[parts])


def best_on_other_parts(data: Dataset, candidates: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """One output from several: each part of the rows gets the one that did best on the other parts."""
    if len(candidates) == 1:
        return np.asarray(candidates[0])
    outputs = np.stack(
        [(each - each.mean(0) * (not data.n_classes)) / (each.std() or 1) for each in candidates]
    )
    if data.n_classes:
        gains = np.stack([predicted_classes(data, each) == data.target for each in outputs])
    else:
        columns = outputs[:, :, RANK]
        gains = columns / (columns.std(1, keepdims=True) + 1e-12) * targets(data)[:, RANK]
    return np.asarray(outputs[chosen_on_other_parts(gains, data.weights, parts), np.arange(len(parts))])


@dataclass(frozen=True)
class TrainingSet:
    """Labelled rows, of which equal ones are merged: their `weights` are summed, and their `targets` averaged.

    So an eraser with few outputs is attacked at the cost of those few. `groups` has one of each row's groups.
    """

    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    is_continuous: bool
    backend: Backend = CPU

    @classmethod
    def of(
        cls, values: np.ndarray, codes: np.ndarray, labels: Dataset, backend: Backend = CPU
    ) -> "TrainingSet":
        """Row i of `labels` is `values[codes[i]]`."""
        rows = np.flatnonzero(labels.weights)
        used, first, inverse = np.unique(codes[rows], return_index=True, return_inverse=True)
        merge = csr_array((labels.weights[rows], (inverse, rows)), (len(used), len(labels)))
        weights = merge.sum(1)
        targets = (merge @ clipped_targets(labels) / weights[:, None]).astype(np.float32)
        return cls(
            values[used], targets, weights, labels.group_ids[rows[first]], not labels.n_classes, backend
        )

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: np.ndarray) -> "TrainingSet":
        arrays = {name: getattr(self, name)[rows] for name in ("X", "targets", "weights", "groups")}
        return replace(self, **arrays)

    @property
    def centred_targets(self) -> np.ndarray:
        return np.asarray(self.targets - np.average(self.targets, axis=0, weights=self.weights), np.float32)
