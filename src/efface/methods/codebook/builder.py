"""Balanced codes: an eraser with a few outputs, into which every class falls alike.

With a task, a row first gets a task label, by thresholds that make the classes' errors alike (as in Hardt et al.
2016). The rows of each label are then divided into cells.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from efface._data.attributes import attributes_of
from efface._data.dataset import Dataset
from efface._numerics.linear_models import has_task, task_score
from efface._utils.threads import parallel_map
from efface.auditing.utility import floor_for
from efface.eraser.sketch import row_hashes
from efface.eraser.steps import Quantize, Step
from efface.methods.codebook.cells import (
    MIN_CELL,
    BalancingRound,
    Cells,
    LinearRule,
    balance,
    cell_means,
    fit_cells,
)
from efface.methods.codebook.features import Features, fit_features, has_label

MAX_UNLABELLED_ROWS = 20_000
TASK_LEVELS = 16  # of a continuous task
TASK_PENALTIES = (0.25, 0.5, 1, 2, 4, 8, 16, 32)  # on the classes' imbalance over task labels
LABEL_PRIORITY = 1e3  # the weight of a label's score, so that the choice of a cell does not change the label


@dataclass(frozen=True)
class CodeBuilder:
    """Fitted once on some rows. `steps` then gives an eraser with any number of codes.

    Rows without a label help to place the cells. `attributes` has the rows' labels for each attribute to
    balance. `task_share` is the share of the task's score to keep.
    """

    data: Dataset
    attributes: list[Dataset]
    features: Features
    task_share: float | None
    seed: int

    @classmethod
    def of(
        cls, data: Dataset, combine: bool, task_share: float | None, rng: np.random.Generator
    ) -> "CodeBuilder":
        unlabelled = np.flatnonzero(~has_label(list(data.by_attribute().values())))
        if len(unlabelled) > MAX_UNLABELLED_ROWS:
            data = data[np.setdiff1d(np.arange(len(data)), rng.permutation(unlabelled)[MAX_UNLABELLED_ROWS:])]
        data = data.with_rows(data.X.astype(np.float32, copy=False))
        columns = [data] if combine else [each.of(data) for each in attributes_of(data.attribute)]
        classes = [each.with_attribute(each.attribute.as_classes()) for each in columns]
        labels = [each.labels_only() for each in columns]
        return cls(data, labels, fit_features(classes, rng), task_share, int(rng.integers(2**31)))

    def __getitem__(self, rows: np.ndarray) -> "CodeBuilder":
        """A builder whose codes are placed and balanced on these rows alone."""
        features = replace(self.features, values=self.features.values[rows])
        attributes = [each[rows] for each in self.attributes]
        return replace(self, data=self.data[rows], attributes=attributes, features=features)

    @cached_property
    def _classes(self) -> list[Dataset]:
        return [each.with_attribute(each.attribute.as_classes()) for each in self.attributes]

    @property
    def fewest_codes(self) -> int:
        """One for each task label, and at least two."""
        return max(2, len(np.unique(self._labeller[1])))

    @cached_property
    def _labeller(self) -> tuple[Cells, np.ndarray]:
        """A cell for each task label, and each row's. They are balanced as far as the task's budget allows."""
        features, data = self.features, self.data
        points, probabilities = features.values[:, features.task], features.values[:, features.task.stop :]
        if data.task is None or not points.size or not has_task(data):
            one_label = Cells(np.zeros((1, points.shape[1])), np.zeros((probabilities.shape[1], 1)))
            return one_label, np.zeros(len(data), int)
        centres: np.ndarray = np.eye(points.shape[1])
        values, scale = np.arange(points.shape[1]), 1.0
        if data.task.is_continuous:
            values = np.unique(np.quantile(points, (np.arange(TASK_LEVELS) + 0.5) / TASK_LEVELS))
            centres, scale = values[:, None], float(points.var())
        cells = Cells(centres, np.zeros((probabilities.shape[1], len(centres))))

        def score(cells: Cells) -> float:
            return task_score(data, values[cells.codes(points, probabilities)])

        floor = -np.inf if self.task_share is None else floor_for(self.task_share, score(cells))
        for penalty in TASK_PENALTIES:
            rounds = [BalancingRound(0.1, penalty * scale, False)] * 3
            if score(balanced := balance(cells, points, probabilities, self._classes, rounds)) < floor:
                break
            cells = balanced
        cells = cells[_large_enough(cells.rule, np.c_[points, probabilities], [np.arange(len(data))])]
        return cells, cells.codes(points, probabilities)

    def steps(self, n_codes: int) -> list[Step]:
        return [*self.features.steps, self.quantizer(n_codes)]

    def quantizer(self, n_codes: int) -> Quantize:
        """From features to codes. Each task label gets its share of them, and each is the mean of its cell's rows."""
        features, data, (labeller, labels) = self.features, self.data, self._labeller
        priority = LABEL_PRIORITY / (float(np.square(labeller.centres).sum(1).mean()) or 1.0)
        # A continuous task's prediction is no probability, so it does not bias the cells.
        is_continuous = data.task is not None and data.task.is_continuous
        biasing = slice(features.task.stop if is_continuous else features.task.start, None)

        def rule_of(label: int) -> LinearRule:
            rows = np.flatnonzero(labels == label)
            count = np.clip(round(n_codes * len(rows) / len(data)), 1, len(rows) // MIN_CELL or 1)
            values, attributes = features.values[rows], [each[rows] for each in self._classes]
            rng = np.random.default_rng([self.seed, label])
            cells = fit_cells(values @ features.projection, values[:, biasing], attributes, int(count), rng)
            weight = features.projection @ cells.centres.T.astype(np.float64)
            weight[biasing] += cells.biases
            weight[features.task.start :] += priority * labeller.rule.weight[:, [label]]
            return LinearRule(weight, cells.rule.bias + priority * labeller.rule.bias[label])

        weights, biases = zip(*parallel_map(rule_of, np.unique(labels).tolist()), strict=True)
        rule = LinearRule(np.hstack(weights), np.hstack(biases))
        # Only labelled rows count, since a cell of others could not be balanced.
        labelled = np.flatnonzero(has_label(self.attributes))
        rule = rule.among(_large_enough(rule, features.values[labelled], _sources(data, labelled)))
        codebook = cell_means(data.X, rule.codes(features.values), np.zeros((len(rule.bias), 1)))
        return Quantize(tuple(rule), codebook).converted(np.float32)


def _sources(data: Dataset, rows: np.ndarray) -> list[np.ndarray]:
    """A cell must hold enough different rows, and if there are enough people to ask it, enough of those."""
    distinct, people = np.unique(row_hashes(data.X)[rows], return_inverse=True)[1], data.group_ids[rows]
    return [distinct, people] if len(np.unique(people)) >= MIN_CELL**2 else [distinct]


def _large_enough(rule: LinearRule, inputs: np.ndarray, sources: list[np.ndarray]) -> np.ndarray:
    """The cells to keep. Those with too few sources go, the smallest first, since their rows may fill the others."""
    kept = np.arange(len(rule.bias))
    while (count := len(kept)) > 1:
        codes = rule.among(kept).codes(inputs)
        sizes = np.min(
            [np.bincount(np.unique(each * count + codes) % count, minlength=count) for each in sources], 0
        )
        if not (n_small := int((sizes < MIN_CELL).sum())):
            break
        kept = kept[np.sort(np.argsort(sizes, kind="stable")[(n_small + 1) // 2 :])]
    return kept
