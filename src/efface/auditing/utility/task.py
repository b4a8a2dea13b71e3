"""How well a linear head predicts the task."""

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Split
from efface._numerics.linear_models import TaskHead, has_task
from efface._utils.threads import parallel_map
from efface.auditing.utility.base import FOLDS, Measurement, Utility
from efface.auditing.utility.fairness import HeadResult, evaluate_head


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
        head = self._evaluate(erased, erased.test)
        return Measurement(head.accuracy, head)

    def frozen(self, erased: Split) -> HeadResult:
        """A head that was trained before erasure, given the erased rows."""
        return self._evaluate(self._original, erased.test)

    def _evaluate(self, source: Split, test: Dataset) -> HeadResult:
        if source.train is not None and not has_task(source.train):
            source = Split(source.test)
        parts = source.parts(FOLDS, self._seed)
        predictions = np.zeros(len(test))
        results = parallel_map(lambda part: _predict(part[0], test.X[part[1]]), parts)
        for (_, test_mask), result in zip(parts, results, strict=True):
            predictions[test_mask] = result
        return evaluate_head(test, predictions)


def _predict(train: Dataset, X_test: np.ndarray) -> np.ndarray:
    if has_task(train):
        return TaskHead(train).predict(X_test)
    assert train.task is not None
    known = train.task.values[train.task.known]  # one value, or none, when a rare label missed this fold
    return np.full(len(X_test), known[0] if len(known) else 0)
