"""Balanced codes: an eraser with a few outputs, into which every class falls alike.

With a task, a row first gets a task label, by thresholds that make the classes' errors alike (as in Hardt et al.
2016). The rows of each label are then divided into cells.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg

from efface._data.dataset import Dataset
from efface._data.labels import attributes_of
from efface._numerics.classifiers import TaskHead, cross_fit_router, has_task, task_score
from efface._utils.linalg import principal_axes
from efface._utils.threads import parallel_map
from efface.auditing.utility import floor_for
from efface.eraser.fitted_rows import row_hashes
from efface.eraser.steps import Affine, Layers, Quantize, RoutedAffine, Step, run_steps
from efface.errors import InputError
from efface.methods.codebook.cells import (
    MIN_CELL,
    BalancingRound,
    Cells,
    LinearRule,
    balance,
    cell_means,
    fit_cells,
)

N_AXES = 128
MAX_FIT_ROWS = 20_000  # for the axes and the routers
ROUTER_FOLDS = 4
MAX_UNLABELLED_ROWS = 20_000
TASK_LEVELS = 16  # of a continuous task
TASK_PENALTIES = (0.25, 0.5, 1, 2, 4, 8, 16, 32)  # on the classes' imbalance over task labels
LABEL_PRIORITY = 1e3  # the weight of a label's score, so that the choice of a cell does not change the label


@dataclass(frozen=True)
class Features:
    """What a codebook reads from a row: its principal coordinates, its predicted task and its predicted class.

    No fitted row's probabilities come from a router that was trained on it, so they are like a new row's.
    """

    steps: list[Step]  # that compute them
    values: np.ndarray  # of the fitted rows
    task: slice  # the columns of each label's probability, or of a continuous task's prediction, if any
    classes: list[slice]  # each attribute's columns
    projection: np.ndarray  # to what the cells should keep: the vector less what its predicted class explains


def fit_features(attributes: Sequence[Dataset], rng: np.random.Generator) -> Features:
    """`attributes` are the same rows, each with one attribute cut into classes. Some may have no label."""
    data = attributes[0]
    rows = np.flatnonzero(_has_label(attributes))
    rows = rows[data.labels_only()[rows].sample_rows(MAX_FIT_ROWS, rng)]
    sample, centre = data[rows], data.X[rows].mean(0, dtype=np.float64)
    centred = (sample.X - centre).astype(np.float32)
    classes = np.hstack([_one_hot(each.attribute.values[rows]) for each in attributes])
    residuals = _unexplained(centred, classes)
    if not (scale := float(np.sqrt(residuals.var(0).sum()))):
        raise InputError(
            "The vectors do not vary within any class, so there is nothing for a codebook to keep."
        )
    axes = principal_axes(residuals, count=N_AXES)[1] / scale

    linear, offset = axes, -centre @ axes
    routes = [np.where(each.is_labelled, each.attribute.values, -1)[rows] for each in attributes]
    if sample.task is not None and has_task(sample):
        if sample.task.is_continuous:
            head = TaskHead(sample)
            linear = np.c_[axes, head.directions]
            offset = np.r_[offset, head.predict(centre[None]) - centre @ head.directions]
        else:
            routes.insert(0, sample.task.values)
    folds = sample.folds(ROUTER_FOLDS, rng)
    routers, out_of_fold = zip(
        *(cross_fit_router(sample.X, each, folds, rng) for each in routes), strict=True
    )
    steps = _steps(linear, offset, routers)
    values = run_steps(steps, data.X)
    values[rows, len(offset) :] = np.hstack(out_of_fold)

    edges = itertools.accumulate((each.shape[1] for each in out_of_fold), initial=len(offset))
    columns = [slice(*pair) for pair in itertools.pairwise(edges)][-len(attributes) :]
    points = _unexplained(centred @ axes, values[rows, columns[0].start :])
    projection = np.linalg.lstsq(values[rows].astype(np.float64), points, rcond=1e-4)[0]
    task = slice(axes.shape[1], columns[0].start)
    return Features(steps, values, task, columns, projection.astype(np.float32))


def _unexplained(centred: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The residuals of a linear regression."""
    inputs = inputs - inputs.mean(0)
    return np.asarray(centred - inputs @ (np.linalg.pinv(inputs, rtol=1e-4) @ centred))


def _has_label(attributes: Sequence[Dataset]) -> np.ndarray:
    return np.asarray(np.any([each.is_labelled for each in attributes], axis=0))


def _steps(linear: np.ndarray, offset: np.ndarray, routers: Sequence[Layers]) -> list[Step]:
    """One step applies `linear` and every router's first layer. Then each router's columns become probabilities."""
    weights, biases = [linear, *(each[0] for each in routers)], [offset, *(each[1] for each in routers)]
    steps: list[Step] = [Affine(np.hstack(weights), np.concatenate(biases))]
    before, width = len(offset), sum(map(len, biases))
    for _, first_bias, *rest in routers:
        size, n_routes = len(first_bias), len([first_bias, *rest][-1])
        after = width - before - size
        passed = scipy.linalg.block_diag(np.eye(before), np.zeros((size, n_routes)), np.eye(after))
        layers = (np.eye(width, size, -before), np.zeros(size), *rest)
        before, width = before + n_routes, before + n_routes + after
        steps.append(RoutedAffine(layers, passed, np.eye(n_routes, width, before - n_routes)))
    return [step.converted(np.float32) for step in steps]


def _one_hot(classes: np.ndarray) -> np.ndarray:
    return np.asarray(classes[:, None] == np.unique(classes[classes >= 0]), np.float32)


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
        unlabelled = np.flatnonzero(~data.has_any_label)
        if len(unlabelled) > MAX_UNLABELLED_ROWS:
            data = data[np.setdiff1d(np.arange(len(data)), rng.permutation(unlabelled)[MAX_UNLABELLED_ROWS:])]
        data = data.as_float32()
        columns = [data] if combine else [data.read_as(each) for each in attributes_of(data.attribute)]
        classes = [each.with_classes() for each in columns]
        labels = [each.labels_only() for each in columns]
        return cls(data, labels, fit_features(classes, rng), task_share, int(rng.integers(2**31)))

    def __getitem__(self, rows: np.ndarray) -> "CodeBuilder":
        """A builder whose codes are placed and balanced on these rows alone."""
        features = replace(self.features, values=self.features.values[rows])
        attributes = [each[rows] for each in self.attributes]
        return replace(self, data=self.data[rows], attributes=attributes, features=features)

    @cached_property
    def _classes(self) -> list[Dataset]:
        return [each.with_classes() for each in self.attributes]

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
        labelled = np.flatnonzero(_has_label(self.attributes))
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
