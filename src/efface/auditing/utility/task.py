"""How well a linear head predicts the task."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Split
from efface._numerics.linear_models import TaskHead, has_task
from efface._utils.threads import parallel_map
from efface.auditing.utility.base import FOLDS, Measurement, Utility
from efface.auditing.utility.fairness import HeadResult, evaluate_head

Heads = list[
    tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]
]  # each with the test rows that it predicts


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
