"""Balanced codes: an eraser with a few outputs, into which every class falls alike.

With a task, a row first gets a task label, by thresholds that make the classes' errors alike (as in Hardt et al.
2016). The rows of each label are then divided into cells.
"""

import numpy as np

from efface._data.attributes import attributes_of
from efface._data.dataset import Dataset
from efface._numerics.linear_models import task_score
from efface._utils.threads import parallel_map
from efface.auditing.utility import floor_for
from efface.eraser.sketch import row_hashes
from efface.eraser.steps import Quantize, Step
from efface.methods.codebook.cells import MIN_CELL, BalancingRound, Cells, balance, cell_means, fit_cells
from efface.methods.codebook.features import fit_features

TASK_LEVELS = 16  # of a continuous task
TASK_PENALTIES = (0.25, 0.5, 1, 2, 4, 8, 16, 32)  # on the classes' imbalance over task labels
LABEL_PRIORITY = 1e3  # the weight of a label's score, so that the choice of a cell does not change the label


class CodeBuilder:
    """Fitted once on some rows. `steps` then gives an eraser with any number of codes."""

    def __init__(
        self, data: Dataset, combine: bool, task_share: float | None, rng: np.random.Generator
    ) -> None:
        """`task_share` is the share of the task's score to keep."""
        self._data = data = data.with_rows(data.X.astype(np.float32, copy=False))
        self._seed = int(rng.integers(2**31))
        readings = [data] if combine else [each.of(data) for each in attributes_of(data.attribute)]
        classes = [each.with_attribute(each.attribute.as_classes()) for each in readings]
        self._features = features = fit_features(classes, rng)
        self._attributes = [each.labels_only() for each in classes]
        self._points = features.values @ features.projection
        # A continuous task's prediction is no probability, so it does not bias the cells.
        is_continuous = data.task is not None and data.task.is_continuous
        self._biasing = slice(features.task.stop if is_continuous else features.task.start, None)
        self._labeller, self._labels = self._fit_labeller(task_share)
        # A cell must hold enough different rows, and if there are enough people to ask it, enough of those.
        self._sources = [np.unique(row_hashes(data.X), return_inverse=True)[1]]
        self._sources += [data.group_ids] * (len(np.unique(data.group_ids)) >= MIN_CELL**2)

    @property
    def n_labels(self) -> int:
        return len(np.unique(self._labels))

    def _fit_labeller(self, task_share: float | None) -> tuple[Cells, np.ndarray]:
        """Raise the penalty on imbalance for as long as the task's budget allows."""
        features, data = self._features, self._data
        points, probabilities = features.values[:, features.task], features.values[:, features.task.stop :]
        if data.task is None or not points.size:
            return Cells(np.zeros((1, 0)), np.zeros((probabilities.shape[1], 1))), np.zeros(len(data), int)
        centres: np.ndarray = np.eye(points.shape[1])
        values, scale = np.arange(points.shape[1]), 1.0
        if data.task.is_continuous:
            values = np.unique(np.quantile(points, (np.arange(TASK_LEVELS) + 0.5) / TASK_LEVELS))
            centres, scale = values[:, None], float(points.var())
        cells = Cells(centres, np.zeros((probabilities.shape[1], len(centres))))

        def score(cells: Cells) -> float:
            return task_score(data, values[cells.codes(points, probabilities)])

        floor = -np.inf if task_share is None else floor_for(task_share, score(cells))
        for penalty in TASK_PENALTIES:
            rounds = [BalancingRound(0.1, penalty * scale, False)] * 3
            if score(balanced := balance(cells, points, probabilities, self._attributes, rounds)) < floor:
                break
            cells = balanced
        cells = _without_small(cells, points, probabilities, [np.arange(len(data))])
        return cells, cells.codes(points, probabilities)

    def steps(self, n_codes: int) -> list[Step]:
        """Each label gets its share of the codes, and at least one. Each code is the mean of its cell's rows."""
        features, labeller = self._features, self._labeller
        unit = float(np.square(labeller.centres).sum(1).mean()) or 1.0

        def layer_of(label: int) -> tuple[np.ndarray, np.ndarray]:
            rows = np.flatnonzero(self._labels == label)
            cells = self._fit_cells(rows, round(n_codes * len(rows) / len(self._data)), label)
            weight = features.projection @ cells.centres.T.astype(np.float64)
            weight[self._biasing] += cells.biases
            label_weight = np.r_[labeller.centres[label], labeller.biases[:, label]]
            weight[features.task.start :] += LABEL_PRIORITY / unit * label_weight[:, None]
            return weight, cells.offsets + LABEL_PRIORITY / unit * labeller.offsets[label]

        weights, offsets = zip(*parallel_map(layer_of, np.unique(self._labels).tolist()), strict=True)
        # As cells of no coordinates, whose biases are the whole linear layer.
        cells = Cells(np.zeros((sum(map(len, offsets)), 0)), np.r_[np.hstack(weights), [np.hstack(offsets)]])
        inputs = np.c_[features.values, np.ones(len(self._data), np.float32)]
        cells = _without_small(cells, inputs[:, :0], inputs, self._sources)
        codebook = cell_means(
            self._data.X, cells.codes(inputs[:, :0], inputs), np.zeros((len(cells.centres), 1))
        )
        return [
            *features.steps,
            Quantize((cells.biases[:-1], cells.biases[-1]), codebook).converted(np.float32),
        ]

    def _fit_cells(self, rows: np.ndarray, n_codes: int, label: int) -> Cells:
        points, probabilities = self._points[rows], self._features.values[rows, self._biasing]
        attributes, rng = (
            [each[rows] for each in self._attributes],
            np.random.default_rng([self._seed, label]),
        )
        return fit_cells(
            points, probabilities, attributes, int(np.clip(n_codes, 1, len(rows) // MIN_CELL or 1)), rng
        )


def _without_small(
    cells: Cells, points: np.ndarray, probabilities: np.ndarray, sources: list[np.ndarray]
) -> Cells:
    """Drop the cells that hold too few sources, the smallest first, since their rows may fill the others."""
    while (count := len(cells.centres)) > 1:
        codes = cells.codes(points, probabilities)
        sizes = np.min(
            [np.bincount(np.unique(each * count + codes) % count, minlength=count) for each in sources], 0
        )
        if not (n_small := int((sizes < MIN_CELL).sum())):
            break
        cells = cells[np.sort(np.argsort(sizes, kind="stable")[(n_small + 1) // 2 :])]
    return cells
