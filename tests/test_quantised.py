"""Vectors on a grid: what an eraser removes must not survive as the offset from it."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import torch

import efface
from efface.integrations.onnx import to_onnx
from efface.integrations.torch import EraserModule
from tests.data import coin, linear_accuracy, noise

Z, DIRECTION = coin(1200), noise(1, 16, seed=1)[0]
X = noise(1200, 16) + 4 * np.outer(Z - 0.5, DIRECTION / np.linalg.norm(DIRECTION)).astype("f4")
ROW_SCALES = abs(X).max(1, keepdims=True) / 127
ROUNDINGS = {
    "int8": lambda rows: np.rint(25 * rows) / 25,
    "four decimals": lambda rows: rows.round(4),
    "float16": lambda rows: rows.astype("f2"),
    "bfloat16": lambda rows: rows.astype(ml_dtypes.bfloat16),
}


def fitted(rounding):
    rows = ROUNDINGS[rounding](X).astype("f4")
    return rows, efface.LEACE().fit(rows[:600], sensitive_features=Z[:600]).eraser_


def without_jitter(eraser):
    """As earlier releases saved it."""
    return efface.Eraser([step for step in eraser.steps if step.kind != "jitter"], eraser.width)


def read_by_the_holder(eraser, erased, rounding):
    """Its file gives the direction of the move. Try each length, and keep the one that lands on the grid."""
    direction = eraser.steps[-1].write[0]
    pivot, lengths = abs(direction).argmin(), []
    values = np.unique(ROUNDINGS[rounding](np.arange(-6, 6, 2e-5)).astype(float))
    for row in erased.astype(float):
        tried = (values - row[pivot]) / direction[pivot]
        guesses = row + np.outer(tried := tried[abs(tried) < 3], direction)
        misses = abs(guesses - ROUNDINGS[rounding](guesses).astype(float)).sum(1)
        lengths.append(tried[misses.argmin()] if len(tried) else 0)
    return linear_accuracy(np.array(lengths)[:, None], Z[600 : 600 + len(erased)])


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_holder_of_the_file_reads_an_old_eraser_and_not_a_new_one(rounding):
    rows, eraser = fitted(rounding)
    old, new = (
        read_by_the_holder(eraser, each(rows[600:800]), rounding) for each in (without_jitter(eraser), eraser)
    )
    assert new < 0.6 < 0.75 < old
    assert np.var(eraser(rows) - without_jitter(eraser)(rows)) < 0.005 * rows.var()


@pytest.mark.light_audit
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_an_audit_fails_an_old_eraser(rounding):
    rows, eraser = fitted(rounding)
    report = efface.audit(
        rows[600:], sensitive_features=Z[600:], eraser=without_jitter(eraser), quick=True, max_leakage=10
    )
    assert (report.gate.verdict, report.after.adversary) == ("failed", "grid_offset")


def test_an_audit_passes_a_new_eraser():
    rows, eraser = fitted("int8")
    assert efface.audit(rows[600:], sensitive_features=Z[600:], eraser=eraser, quick=True).passes(10)


def test_every_back_end_gives_the_same_noise():
    rows, eraser = fitted("int8")
    session = onnxruntime.InferenceSession(to_onnx(eraser).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"vectors": rows})[0], eraser(rows), atol=1e-5)
    np.testing.assert_allclose(EraserModule(eraser)(torch.tensor(rows)).numpy(), eraser(rows), atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "jitters"),
    [(X, False), (X > 0, False), (np.rint(X / ROW_SCALES) * ROW_SCALES, True), (X.astype(float), True)],
    ids=["float32", "bits", "a scale for each row", "float32 as float64"],
)
def test_only_a_fine_grid_gets_noise(rows, jitters):
    steps = efface.INLP().fit(rows, sensitive_features=Z).eraser_.steps
    assert (steps[0].kind == "jitter") == jitters
