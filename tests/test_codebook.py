"""Codebook: few outputs, alike for every class, and a forecast that an audit bears out."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression

import efface
from efface._data.dataset import read_rows
from efface._data.reader import array_reader
from efface.auditing.certificate import certify
from efface.integrations.torch import EraserModule
from efface.methods.codebook import Codebook
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.codebook.cells import Imbalance
from tests.data import coin, linear_accuracy, noise, two_classes, xor

TRAIN, TEST = slice(3000), slice(3000, None)


def excess(eraser, X, z, **labels):
    found = certify(read_rows(X, z, **labels), array_reader(X), array_reader(eraser(X)), eraser.fitted_sketch)
    return found.bound - found.chance


@pytest.fixture(scope="module")
def fitted():
    X, z, y = two_classes(6000)
    model = Codebook(max_leakage=8, audit_rows=3000, random_state=0)
    return model.fit(X[TRAIN], y[TRAIN], sensitive_features=z[TRAIN]).eraser_, X[TEST], z[TEST], y[TEST]


def test_meets_its_target_and_keeps_the_task(fitted):
    eraser, X, z, y = fitted
    assert eraser.info["target"] == {"max_leakage": 8, "met": True}
    assert len(np.unique(eraser(X), axis=0)) == eraser.info["codes"] >= 8
    assert excess(eraser, X, z) <= 8
    assert linear_accuracy(eraser(X), y) > 0.96
    assert np.square(eraser(X) - X)[:, 2:].mean() < 0.9  # some of the rest is kept too


def test_every_back_end_gives_exactly_the_codebook(fitted, run):
    eraser, X, _, _ = fitted
    eraser.save("e")
    run("export e -o e.onnx")
    expected, codebook = eraser(X), {row.tobytes() for row in eraser.steps[-1].codebook}
    for erased in (
        efface.load("e")(X),
        efface.load("e")(X.astype(np.float64)).astype(np.float32),
        EraserModule(eraser)(torch.tensor(X)).numpy(),
        onnxruntime.InferenceSession("e.onnx").run(["erased"], {"vectors": X})[0],
    ):
        assert {row.tobytes() for row in erased} <= codebook
        assert (erased == expected).all(1).mean() > 0.999


def test_balances_classes_that_no_linear_model_tells_apart():
    X, z = xor(6000)
    eraser = Codebook(n_codes=8, random_state=0).fit(X[TRAIN], sensitive_features=z[TRAIN]).eraser_
    assert eraser.info["codes"] == 8 and "target" not in eraser.info
    assert excess(eraser, X[TEST], z[TEST]) < 8


def test_conditional_keeps_a_task_that_goes_with_the_attribute():
    X, y = noise(6000), coin(6000)
    z = y ^ (coin(6000, 1, 5) == 0)
    X[:, :2] += 4 * np.c_[z, y]
    model = Codebook(n_codes=6, conditional=True, random_state=0)
    eraser = model.fit(X[TRAIN], y[TRAIN], sensitive_features=z[TRAIN]).eraser_
    assert excess(eraser, X[TEST], z[TEST], y=y[TEST], conditional=True) < 8
    assert linear_accuracy(eraser(X[TEST]), y[TEST]) > 0.94


def test_separate_attributes_are_each_bounded():
    X, first, age = noise(6000), coin(6000), noise(6000, 1, seed=3)[:, 0]
    X[:, :2] += 3 * np.c_[first, age]
    columns = pd.DataFrame({"first": np.where(coin(6000, 2, 10), first.astype(str), None), "age": age})
    model = Codebook(n_codes=6, combine=False, random_state=0).fit(
        X[TRAIN], sensitive_features=columns[TRAIN]
    )
    for z in (first, np.digitize(age, np.quantile(age, [0.25, 0.5, 0.75]))):
        assert excess(model.eraser_, X[TEST], z[TEST]) < 7


def test_unlabelled_rows_help_to_place_the_codes():
    X, z, _ = two_classes(5000, 40)
    labels = np.where(np.arange(4000) < 400, z[:4000], None)
    errors = []
    for n_rows in (400, 4000):
        builder = CodeBuilder.of(read_rows(X[:n_rows], labels[:n_rows]), True, None, np.random.default_rng(0))
        erased = efface.Eraser(builder.steps(12), 40)(X[4000:])
        errors.append(np.square(erased - X[4000:])[:, 1:].mean())
        assert linear_accuracy(erased, z[4000:]) < 0.62
    assert errors[1] < 0.98 * errors[0]


def test_too_few_rows_fail_with_advice():
    X, z, _ = two_classes(300)
    with pytest.warns(efface.EffaceWarning, match="raise max_leakage|too few rows"):
        eraser = Codebook(max_leakage=3, random_state=0).fit(X, sensitive_features=z).eraser_
    assert eraser.info["target"] == {"max_leakage": 3, "met": False}
    with pytest.raises(efface.InputError, match="only 300 rows"):
        Codebook(n_codes=350).fit(X, sensitive_features=z)


def test_no_code_is_a_row_or_the_mean_of_a_few():
    X, z = (
        noise(3000, 16) / np.sqrt(np.random.default_rng(0).chisquare(2, (3000, 1))).astype("f4"),
        coin(3000),
    )
    X[:, 0] += 3 * z
    X[:30] = 50  # copies of one far row are no crowd
    erased = Codebook(n_codes=200, random_state=0).fit_transform(X, sensitive_features=z)
    codes = np.unique(erased, axis=0, return_inverse=True)[1].ravel()
    assert codes.max() > 50
    assert min(len(np.unique(X[codes == code], axis=0)) for code in range(codes.max() + 1)) >= 10


def test_a_task_gets_the_same_errors_in_each_class():
    X, y = noise(9000, 6), coin(9000)
    z = y ^ (coin(9000, 1, 6) == 0)
    X[:, :2] += np.c_[5 * z, 3.3 * y]
    erased = (
        Codebook(n_codes=12, conditional=True, random_state=0)
        .fit(X[:6000], y[:6000], sensitive_features=z[:6000])
        .transform(X)
    )
    gaps = []
    for rows in (X, erased):
        right = LogisticRegression().fit(rows[:6000], y[:6000]).predict(rows[6000:]) == y[6000:]
        gaps.append(
            np.ptp(pd.Series(right).groupby([y[6000:], z[6000:]]).mean().unstack().to_numpy(), axis=1).max()
        )
    assert gaps[1] < 0.06 < 0.12 < gaps[0]


def test_imbalance_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    imbalance = Imbalance(read_rows(noise(30), coin(30, sides=3), coin(30, 1), conditional=True))
    candidates, shares = rng.integers(4, size=(30, 2)), rng.random(60)
    numeric = approx_fprime(shares, lambda flat: imbalance(candidates, flat.reshape(30, 2), 4)[0])
    np.testing.assert_allclose(imbalance(candidates, shares.reshape(30, 2), 4)[1].ravel(), numeric, atol=1e-6)
