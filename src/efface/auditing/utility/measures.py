"""The protocol of a utility, and those that a fit's budgets can rest on: the task, neighbours and variance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from efface._data.dataset import Dataset
from efface._data.reader import Split
from efface._numerics.classifiers import TaskHead, has_task
from efface._numerics.moments import Standardiser
from efface._numerics.neighbours import nearest
from efface._utils.linalg import ridge, unit_rows
from efface._utils.threads import parallel_map
from efface.auditing.utility.fairness import HeadResult, evaluate_head
from efface.eraser.fitted_rows import row_hashes

FOLDS = 3
Heads = list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]]  # each with the rows that it predicts
N_NEIGHBOURS, MAX_SEARCHED_ROWS = 10, 5_000
RIDGE = 10.0
MAX_EXACT_DIMENSION, SKETCH_DIMENSION = 1024, 256


@dataclass(frozen=True)
class Measurement:
    """`score` is in percent, and higher is better. `detail` is whatever else a report can show."""

    score: float
    detail: Any = None


class Utility(Protocol):
    """One thing that erasure should keep. It is built from the original rows, and scores any erased version."""

    name: ClassVar[str]  # its key in results, histories and budgets
    title: ClassVar[str]  # its name in reports
    of_vectors: ClassVar[bool] = False  # if so, it needs no labels, and the original rows score 100

    def __init__(self, original: Split, seed: int) -> None: ...

    @staticmethod
    def applies(original: Split) -> bool:
        """Whether these rows have the labels that it needs."""
        return True

    def measure(self, erased: Split) -> Measurement: ...


class Task(Utility):
    """The accuracy, or R², of a head that is retrained on erased rows. The detail is a `HeadResult`."""

    name = "task"
    title = "Task score"

    def __init__(self, original: Split, seed: int) -> None:
        self._original, self._seed = original, seed

    @staticmethod
    def applies(original: Split) -> bool:
        return has_task(original.test)

    def measure(self, erased: Split) -> Measurement:
        heads = self._original_heads if erased is self._original else self._train(erased)
        result = _evaluate(heads, erased.test)
        return Measurement(result.accuracy, result)

    def frozen(self, erased: Split) -> HeadResult:
        """A head that was trained before erasure, given the erased rows."""
        return _evaluate(self._original_heads, erased.test)

    @cached_property
    def _original_heads(self) -> Heads:
        return self._train(self._original)

    def _train(self, rows: Split) -> Heads:
        if rows.train is not None and not has_task(rows.train):
            rows = Split(rows.test)
        return list(parallel_map(lambda part: (_head(part[0]), part[1]), rows.parts(FOLDS, self._seed)))


def _head(train: Dataset) -> Callable[[np.ndarray], np.ndarray]:
    if has_task(train):
        return TaskHead(train).predict
    assert train.task is not None
    known = train.task.values[train.task.known]  # one value, or none, when a rare label missed this fold
    return lambda X: np.full(len(X), known[0] if len(known) else 0)


def _evaluate(heads: Heads, test: Dataset) -> HeadResult:
    predictions = np.zeros(len(test))
    for predict, mask in heads:
        predictions[mask] = predict(test.X[mask])
    return evaluate_head(test, predictions)


class Neighbours(Utility):
    """The share of each test row's ten nearest rows, by cosine, that stay so. The detail is the rows searched.

    Among few rows, neighbours are far apart and easy to keep. So the other rows are searched too.
    """

    name = "neighbours"
    title = "Neighbours kept"
    of_vectors = True

    def __init__(self, original: Split, seed: int) -> None:
        rng, n_test = np.random.default_rng(seed), len(original.test)
        others = n_test + rng.permutation(len(original.train or ()) + len(original.unused or ()))
        # Shuffled, so that ties do not follow the order of the file.
        self._rows = rng.permutation(np.r_[rng.permutation(n_test), others][:MAX_SEARCHED_ROWS])
        self._queries = np.flatnonzero(self._rows < n_test)
        self._before = self._neighbours(original)

    def _neighbours(self, split: Split) -> np.ndarray:
        X = split.X[self._rows]
        if (few := _distinct_rows(X)) is not None:
            X = _in_own_span(few[0])[few[1]]
        return nearest(X[self._queries], X, N_NEIGHBOURS, skip=self._queries)

    def measure(self, erased: Split) -> Measurement:
        kept = (self._before[:, :, None] == self._neighbours(erased)[:, None, :]).any(2)
        return Measurement(100 * float(kept.mean()), len(self._rows))


class RetainedVariance(Utility):
    """The share of the variance within classes that ridge regression recovers from erased rows.

    The variance between classes is left out, since removing it is the point.
    """

    name = "retained"
    title = "Variance retained"
    of_vectors = True

    def __init__(self, original: Split, seed: int) -> None:
        self._seed, dimension = seed, original.test.X.shape[1]
        if dimension > MAX_EXACT_DIMENSION:
            # Both sums of squares are estimated closely from random projections of the rows to be recovered.
            directions = np.random.default_rng(seed).standard_normal(
                (dimension, SKETCH_DIMENSION), np.float32
            )
            original = original.each(lambda part: part.with_rows(part.X @ directions))
        self._targets = [
            _less_attribute(train, original.test[test_mask])
            for train, test_mask in original.parts(FOLDS, seed)
        ]

    def measure(self, erased: Split) -> Measurement:
        error = total = 0.0
        for (train, test_mask), (Y_train, Y_test) in zip(
            erased.parts(FOLDS, self._seed), self._targets, strict=True
        ):
            X_train, X_test = _standardised(train.X, erased.test.X[test_mask])
            recovered = X_test @ ridge(X_train, Y_train, RIDGE)
            error += float(np.square(recovered - Y_test).sum(dtype=np.float64))
            total += float(np.square(Y_test).sum(dtype=np.float64))
        return Measurement(100 * (1 - error / total) if total else 100.0)


def _standardised(X_train: np.ndarray, X_test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression depends on inner products alone, so few distinct rows need few coordinates."""
    standardise = Standardiser.of(X_train)
    if (few := _distinct_rows(np.concatenate([X_train, X_test]))) is None:
        return standardise(X_train), standardise(X_test)
    X = _in_own_span(standardise(few[0]))[few[1]]
    return X[: len(X_train)], X[len(X_train) :]


def _less_attribute(train: Dataset, test: Dataset) -> list[np.ndarray]:
    """Both sets of rows, less what a linear model of the training rows' attribute explains."""

    def design(data: Dataset) -> np.ndarray:
        values = data.attribute.values
        return np.eye(data.n_classes)[values] if data.n_classes else values[:, None]

    attribute_mean, row_mean = design(train).mean(0), train.X.mean(0, dtype=np.float64)
    slopes = np.linalg.pinv(design(train) - attribute_mean, rcond=1e-8) @ (train.X - row_mean)
    return [
        (data.X - row_mean - (design(data) - attribute_mean) @ slopes).astype(np.float32)
        for data in (train, test)
    ]


def _distinct_rows(X: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct rows and each row's number among them, if they are fewer than half the rows and the dimension."""
    _, first, numbers = np.unique(row_hashes(X), return_index=True, return_inverse=True)
    is_few = 2 * len(first) < min(X.shape) and np.array_equal(X[first][numbers], X)
    return (X[first], numbers) if is_few else None


def _in_own_span(rows: np.ndarray) -> np.ndarray:
    """The same rows in as many coordinates as there are rows. Their inner products do not change."""
    return np.asarray(np.linalg.qr(rows.T.astype(np.float64), mode="r"), np.float32).T


def movement(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """How far rows moved, in percent of a typical row's distance from the mean, and their cosine."""
    before, after = before.astype(np.float64), after.astype(np.float64)
    spread = np.sqrt(before.var(0).sum()) or 1.0
    median, high = 100 * np.quantile(np.linalg.norm(after - before, axis=1), [0.5, 0.95]) / spread
    cosine = np.vecdot(unit_rows(before), unit_rows(after)).mean()
    return {"median": float(median), "p95": float(high), "cosine": float(cosine)}
