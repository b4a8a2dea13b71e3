"""Each form of Shield gives the same rows on every back end, and from its file."""

import numpy as np
import onnxruntime
import pytest
import torch

import efface
from efface._data.dataset import read_rows
from efface._numerics.networks import CPU
from efface.integrations.onnx import to_onnx
from efface.integrations.torch import EraserModule
from efface.methods.shield.continuous import ContinuousBuilder
from efface.methods.shield.estimator import STAGES
from tests.data import ROOT, assert_agrees, two_classes

FORMS = {  # rows, dimension, whether single pass, and the settings
    "rounds": (600, 30, False, {"level": 3, "restored": 0.5}),
    "single pass": (600, 12, True, {"level": 1}),
    "subspace": (150, 800, False, {"level": 2}),
}


def build(n_rows, dimension, single_pass):
    data = read_rows(*two_classes(n_rows, dimension))
    return ContinuousBuilder(data, STAGES, True, single_pass, CPU, np.random.default_rng(0))


@pytest.mark.parametrize("form", FORMS)
def test_back_ends_and_the_file_agree(form, here):
    n_rows, dimension, single_pass, settings = FORMS[form]
    eraser = efface.Eraser(build(n_rows, dimension, single_pass).steps(**settings), dimension)
    X = two_classes(300, dimension, seed=1)[0]
    expected = eraser(X)
    assert np.abs(expected - X).mean() > 0.01
    session = onnxruntime.InferenceSession(to_onnx(eraser).SerializeToString())
    assert_agrees(session.run(None, {"vectors": X})[0], expected)
    assert_agrees(EraserModule(eraser)(torch.tensor(X)).numpy(), expected)
    assert_agrees(np.array([eraser(row) for row in X[:20]]), expected[:20])
    eraser.save("e")
    np.testing.assert_array_equal(efface.load("e")(X), expected)


@pytest.mark.parametrize("version", [2, 3])
def test_saved_format_still_opens_whole(version):
    eraser, expected = (
        efface.load(ROOT / f"tests/saved/format-{version}.safetensors"),
        np.load(ROOT / f"tests/saved/format-{version}.npz"),
    )
    kinds = {step.kind for point in range(eraser.n_points) for step in eraser.at(point).steps}
    assert (
        kinds
        >= {2: {"routed_affine", "quantize", "dither", "enter_subspace", "leave_subspace"}, 3: {"suppress"}}[
            version
        ]
    )
    for point in range(eraser.n_points):
        np.testing.assert_allclose(eraser.at(point)(expected["rows"]), expected["erased"][point], atol=1e-8)
    assert eraser.check(expected["rows"]).ok


def test_an_eraser_too_large_for_onnx_is_refused(erasers, monkeypatch):
    monkeypatch.setattr("efface.integrations.onnx.MAX_BYTES", 100)
    with pytest.raises(efface.InputError, match="efface pick --rounds"):
        to_onnx(erasers["igbp"])
