"""How well the user's own model of the task works on erased rows, without being retrained."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from efface._data.labels import read_labels
from efface._data.split import Split
from efface._numerics.linear_models import has_task
from efface._utils.messages import some
from efface._utils.paths import StrPath, locate
from efface.auditing.utility.base import Measurement
from efface.auditing.utility.fairness import evaluate_head
from efface.errors import InputError, require

Predict = Callable[[np.ndarray], Any]
ONNX_FLOATS = {"tensor(double)": np.float64, "tensor(float16)": np.float16}


def as_head(head: Any) -> Predict:
    if isinstance(head, str | os.PathLike):
        return _onnx_head(head)
    if not callable(getattr(head, "predict", None)):
        raise InputError("head must have a predict method, or be an ONNX file.")
    return head.predict


def _onnx_head(path: StrPath) -> Predict:
    """The model's first output counts."""
    runtime, content = require("onnxruntime", "onnx"), locate(path).read_bytes()
    try:
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        (given,) = session.get_inputs()
    except Exception as error:  # its errors have no common base
        raise InputError(f"{path} is not an ONNX model with one input ({error}).") from error
    return lambda X: session.run(None, {given.name: X.astype(ONNX_FLOATS.get(given.type, np.float32))})[0]


class FrozenHead:
    """The accuracy, or R², of the caller's head. The detail is a `HeadResult`."""

    name = "head"
    title = "Your head's score"

    def __init__(self, predict: Predict, original: Split) -> None:
        if not has_task(original.test):
            raise InputError("A head is scored on the task's labels: pass y (--task).")
        self._predict = predict

    def measure(self, erased: Split) -> Measurement:
        test = erased.test[erased.test.attribute.known]
        assert test.task is not None
        try:
            output = np.asarray(self._predict(test.X.copy()))
        except Exception as error:  # it is the caller's code, and may raise anything
            raise InputError(f"The head failed on vectors of dimension {test.X.shape[1]}: {error}") from error
        names = test.task.names
        if output.shape == (len(test), len(names)):  # a score for each label, in sorted order
            predictions = output.argmax(1)
        elif output.size != len(test):
            raise InputError(
                f"The head must give one prediction for each row, but its output has the shape {output.shape}."
            )
        elif test.task.is_continuous:
            predictions = read_labels(output.ravel(), "continuous", "the head's output").values
        else:
            given = read_labels(output.ravel(), "classes", "the head's output")
            predictions = given.numbered_like(test.task).values
            if np.mean(predictions < 0) > 0.5:
                raise InputError(
                    f"The head predicts {some(list(given.names), 4)}, but the task's labels are "
                    f"{some(list(names), 4)}. Give the labels as the head spells them."
                )
        result = evaluate_head(test, predictions)
        return Measurement(result.accuracy, result)
