"""The dial: codes for the rows that reveal most, and a mild eraser for the others."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import efface
from efface._data.dataset import read_rows
from efface.eraser.steps import Affine
from efface.integrations.onnx import to_onnx
from efface.integrations.torch import EraserModule
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.shield.dial import Dial
from tests.data import ROOT, assert_agrees, clusters, coin, nearest_accuracy, noise


def partly_revealing(n_rows, dimension=12):
    """Two rows in five lie far out on their class's side, in small clusters of that class. The others are noise."""
    X, z = clusters(n_rows, dimension, size=40)
    revealing = coin(n_rows, 5, sides=5) < 2
    X = np.where(revealing[:, None], X, noise(n_rows, dimension, seed=7))
    X[:, 0] = noise(n_rows, 1, seed=8)[:, 0] + revealing * (12 * z - 6)
    return X, z, revealing


def dial_eraser(share, X, z, y=None):
    """Its mild eraser doubles the row, so that the uncoded rows are easy to tell."""
    data = read_rows(X, z, y, conditional=y is not None)
    dial = Dial.at(share, CodeBuilder.of(data, True, 0.96, np.random.default_rng(0)))
    double = Affine(2 * np.eye(X.shape[1], dtype="f4"), np.zeros(X.shape[1], "f4"))
    return efface.Eraser(dial.steps([double], 6), X.shape[1])


def test_the_revealing_rows_get_codes_that_are_balanced_on_them():
    X, z, revealing = partly_revealing(6000)
    erased = dial_eraser(0.45, X[:3000], z[:3000])(X[3000:])
    coded = (erased != 2 * X[3000:]).any(1)
    assert coded[revealing[3000:]].mean() > 0.95 and coded.mean() == pytest.approx(0.45, abs=0.03)
    shares = pd.crosstab(erased[coded, 1], z[3000:][coded], normalize="columns")
    assert len(shares) <= 6 and shares.max(axis=1).sum() / 2 < 0.56


def test_codes_for_every_row_stay_balanced_although_some_clusters_are_of_one_class():
    X, z, _ = partly_revealing(5000)
    erased = (
        efface.Codebook(n_codes=6, random_state=0).fit(X[:2000], sensitive_features=z[:2000]).transform(X)
    )
    assert pd.crosstab(erased[2000:, 1], z[2000:], normalize="columns").max(axis=1).sum() / 2 < 0.56


def test_every_class_has_the_same_share_coded_within_each_task_label():
    X, y = noise(8000, 6), coin(8000)
    z = y ^ (coin(8000, 1, 4) == 0)
    X[:, 0] = X[:, 0] * (1 + z) + 2 * z
    X[:, 1] += 6 * y
    coded = (dial_eraser(0.5, X[:4000], z[:4000], y[:4000])(X) != 2 * X).any(1)
    shares = pd.Series(coded[4000:]).groupby([y[4000:], z[4000:]]).mean()
    np.testing.assert_allclose(shares, 0.5, atol=0.07)


def test_shield_leaves_the_harmless_rows_uncoded():
    X, z, revealing = partly_revealing(5000, 24)
    shield = efface.Shield(max_leakage=8, rounds=1, random_state=0).fit(X[:3500], sensitive_features=z[:3500])
    erased = shield.transform(X)
    _, output, counts = np.unique(erased, axis=0, return_inverse=True, return_counts=True)
    coded = counts[output] > 1
    assert shield.report_.gate.passed
    assert coded[revealing].mean() > 0.85 and coded[~revealing].mean() < 0.4
    assert nearest_accuracy(erased, z, 3500) < 0.58 < 0.65 < nearest_accuracy(X, z, 3500)


def test_the_saved_format_5_gives_the_same_rows_and_exact_codes_on_every_back_end():
    eraser = efface.load(ROOT / "tests/saved/format-5.safetensors")
    saved = np.load(ROOT / "tests/saved/format-5.npz")
    X, expected = saved["rows"], saved["erased"]
    assert {"jitter", "fork", "switch", "quantize_some"} <= {step.kind for step in eraser.steps}
    np.testing.assert_allclose(eraser(X.astype(np.float64)), expected, atol=1e-8)
    codebook = {row.tobytes() for row in eraser.steps[-1].codebook}
    coded = [row.tobytes() in codebook for row in expected.astype(np.float32)]
    assert 0.2 < np.mean(coded) < 0.8
    session = onnxruntime.InferenceSession(to_onnx(eraser).SerializeToString())
    for erased in (
        eraser(X),
        session.run(None, {"vectors": X})[0],
        EraserModule(eraser)(torch.tensor(X)).numpy(),
    ):
        assert_agrees(erased, expected)
        assert [row.tobytes() in codebook for row in erased] == coded
