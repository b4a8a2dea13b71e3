"""How well the user's own model of the task works on erased rows, without being retrained."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from efface._data.dataset import Dataset
from efface._data.labels import Labels, read_labels
from efface._data.reader import Split
from efface._numerics.classifiers import has_task, task_score
from efface._utils.messages import some
from efface._utils.paths import Location, locate
from efface.auditing.utility.fairness import evaluate_head
from efface.auditing.utility.measures import Measurement, Utility
from efface.errors import InputError, require

Predict = Callable[[np.ndarray], Any]
ONNX_FLOATS = {"tensor(double)": np.float64, "tensor(float16)": np.float16}
STANDARD_ERRORS = 2  # by which a head must beat chance


def as_head(head: Any) -> Predict:
    if isinstance(head, str | os.PathLike):
        return partial(_run_onnx, _onnx_session(locate(head)))
    if not callable(getattr(head, "predict", None)):
        raise InputError("head must have a predict method, or be an ONNX file.")
    return head.predict


def _onnx_session(path: Location) -> Any:
    """It is opened by its path. Given bytes, ONNX Runtime would seek external weights in the current folder."""
    runtime = require("onnxruntime", "onnx")
    with tempfile.TemporaryDirectory(prefix="efface-") as folder:
        local = path if isinstance(path, Path) else Path(folder, path.name)
        if local is not path:
            local.write_bytes(path.read_bytes())
        try:
            session = runtime.InferenceSession(local, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise InputError(
                f"{path} cannot be opened as an ONNX model ({error}). Weights in a second file must be "
                "beside it, in a local folder."
            ) from error
    if len(inputs := session.get_inputs()) != 1:
        raise InputError(f"{path} must have one input, but it has {some([each.name for each in inputs])}.")
    return session


def _run_onnx(session: Any, X: np.ndarray) -> np.ndarray:
    """The model's first output. An export fixes the batch size unless it is told otherwise."""
    (given,) = session.get_inputs()
    X = X.astype(ONNX_FLOATS.get(given.type, np.float32))
    if len(given.shape) == 1:
        return np.array([session.run(None, {given.name: row})[0] for row in X])
    size = given.shape[0] if given.shape and isinstance(given.shape[0], int) else len(X)
    batches = np.pad(X, ((0, -len(X) % size), (0, 0)), "edge").reshape(-1, size, X.shape[1])
    outputs = [np.reshape(session.run(None, {given.name: batch})[0], (size, -1)) for batch in batches]
    return np.concatenate(outputs)[: len(X)]


class FrozenHead(Utility):
    """The accuracy, or R², of the caller's head. The detail is a `HeadResult`.

    The head may give a label, a score for each class, or one logit or probability for the second of two.
    One that is at chance on the original rows is refused: it would seem to lose nothing to any eraser.
    """

    name = "head"
    title = "Your head's score"

    def __init__(self, predict: Predict, original: Split) -> None:
        if not has_task(original.test):
            raise InputError("A head is scored on the task's labels: pass y (--task).")
        assert original.test.task is not None
        self._predict, self._task = predict, original.test.task
        self._order = self._task.declared_order or self._task.names
        test = original.test[self._task.known]
        output = self._output(test.X)
        self._read = self._reader_for(output)
        self._check(test, self._read(output))

    def measure(self, erased: Split) -> Measurement:
        test = erased.test[erased.test.attribute.known]
        result = evaluate_head(test, self._read(self._output(test.X)))
        return Measurement(result.accuracy, result)

    def _output(self, X: np.ndarray) -> np.ndarray:
        try:
            output = np.asarray(self._predict(X.copy()))
        except Exception as error:  # it is the caller's code, and may raise anything
            raise InputError(f"The head failed on vectors of dimension {X.shape[1]}: {error}") from error
        if output.shape[:1] != (len(X),) or output[0:1].size not in (1, len(self._order) or 1):
            scores = f", or a score for each of the {len(self._order)} classes" if self._order else ""
            raise InputError(
                f"The head must give each of {len(X):,} rows one prediction{scores}, but its output has the "
                f"shape {output.shape}."
            )
        if output.dtype.kind == "f" and np.isnan(output).any():
            raise InputError("The head returned NaN.")
        return output.reshape(len(X), -1)

    def _reader_for(self, output: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """How outputs become predictions. The original rows decide, so that erased ones are read alike."""
        if self._task.is_continuous:
            return lambda output: read_labels(output[:, 0], "continuous", "the head's output").values
        if output.shape[1] > 1:
            return lambda output: self._from_positions(output.argmax(1))
        given = read_labels(output[:, 0], "classes", "the head's output").names
        are_names = set(given) <= set(self._order)
        are_positions = set(given) <= set(map(str, range(len(self._order))))
        # A confident probability is exactly 0 or 1 on these rows, but may not be on erased ones.
        if len(self._order) == 2 and output.dtype.kind in "bf" and (are_positions or not are_names):
            threshold = 0.5 if output.min() >= 0 and output.max() <= 1 else 0
            return lambda output: self._from_positions(output[:, 0] > threshold)
        if self._task.declared_order and are_positions and not are_names:
            return lambda output: self._from_positions(output[:, 0])
        if np.mean(self._from_names(output) < 0) > 0.5:
            raise InputError(
                f"The head predicts {some(list(given), 4)}, but the task's labels are "
                f"{some(list(self._order), 4)}. Give the labels as the head spells them."
            )
        return self._from_names

    def _from_positions(self, positions: np.ndarray) -> np.ndarray:
        return Labels(positions.astype(int), self._order).numbered_like(self._task).values

    def _from_names(self, output: np.ndarray) -> np.ndarray:
        return read_labels(output[:, 0], "classes", "the head's output").numbered_like(self._task).values

    def _check(self, test: Dataset, predictions: np.ndarray) -> None:
        assert test.task is not None
        score, chance, margin = task_score(test, predictions), 0.0, 0.0
        advice = "Check that it was trained on these vectors, for this task."
        if not test.task.is_continuous:
            confusion = np.zeros((len(test.task.names),) * 2)
            np.add.at(confusion, (test.task.values[predictions >= 0], predictions[predictions >= 0]), 100)
            confusion /= len(test)
            chance = confusion.sum(0) @ confusion.sum(1) / 100  # of guesses in the same proportions
            margin = STANDARD_ERRORS * np.sqrt(chance * (100 - chance) / len(test))
            advice += (
                f" Its classes are taken in the order {some(list(self._order), 6)}. For another order, give "
                "the task as a categorical or a ClassLabel."
            )
            reordered = confusion[linear_sum_assignment(confusion, maximize=True)].sum()
            halves_errors = 100 - reordered < (100 - score) / 2
            if halves_errors and reordered - margin > score > chance + margin:
                raise InputError(
                    f"The head scores {score:.1f} before erasure, but {reordered:.1f} with its classes in "
                    f"another order. {advice}"
                )
        if score <= chance + margin:
            raise InputError(
                f"The head is at chance before erasure: it scores {score:.1f} on {len(test):,} rows, and chance "
                f"is {chance:.1f}. {advice}"
            )
