"""Rows that are served without being scored, and labels that may belong to other rows."""

import json

import numpy as np
import pandas as pd
import pytest

import efface
from tests.data import coin, noise, two_classes

pytestmark = pytest.mark.light_audit


def without_first(X):
    return np.where(np.arange(X.shape[1]) == 0, 0, X)


def gate_of(here):
    return json.loads((here / "r.json").read_text())["gate"]


def test_a_fit_that_samples_its_rows_still_compares_the_unlabelled_ones():
    X, z, _ = two_classes(4000, 4)
    X[3000:, 2] += 8
    shield = efface.Shield(max_leakage=15, max_rows=2400, stages=(), random_state=0)
    report = shield.fit(X, sensitive_features=[*z[:3000], *[None] * 1000]).report_
    unlabelled = report.attributes[0].unlabelled
    assert (unlabelled.rows, unlabelled.share, unlabelled.score > 80) == (1000, 25, True)
    assert not report.passes(15)


@pytest.mark.parametrize("rest", ["raw", "erased"])
def test_erased_rows_that_match_no_vector_must_look_like_the_others(run, here, rest):
    X, z, _ = two_classes(1400, 4)
    erased = without_first(X)
    shipped = np.r_[erased[:700], (X if rest == "raw" else erased)[700:]]
    pd.DataFrame({"id": range(700), "embedding": list(X[:700]), "z": z[:700]}).to_parquet("d.parquet")
    pd.DataFrame({"id": range(1400), "embedding": list(shipped)}).to_parquet("e.parquet")
    run("audit d.parquet --erased e.parquet --attribute z --max-leakage 15 --quick -o r.json", expect=None)
    assert (gate_of(here)["code"] == "unlabelled_rows") == (rest == "raw")


def test_fitted_rows_of_an_erased_file_are_scored_too():
    X, z, _ = two_classes(1200, 4)
    fitted = {"fit_X": X[600:], "fit_sensitive_features": z[600:], "fit_erased": X[600:]}
    report = efface.audit(
        X[:600],
        sensitive_features=z[:600],
        erased=without_first(X[:600]),
        quick=True,
        max_leakage=15,
        **fitted,
    )
    assert report.after.leakage < 65 < 95 < report.attributes[0].after.fitted.score
    assert (report.gate.verdict, "was fitted on" in report.gate.reason) == ("failed", True)


def test_a_class_that_only_the_fitted_rows_have_is_not_passed():
    X, z = noise(900, 4), np.r_[coin(880), [2] * 20]
    X[:, 0] += 4 * z
    fitted = {"fit_X": X[600:], "fit_sensitive_features": z[600:]}
    report = efface.audit(
        X[:600], sensitive_features=z[:600], eraser=lambda rows: rows[:, 1:], quick=True, **fitted
    )
    assert (report.verdict(20).code, "'2'" in report.verdict(20).reason) == ("too_few_rows", True)


def test_labels_from_another_file_that_read_nothing_do_not_pass(run, here):
    X, z, _ = two_classes(700, 4)
    np.save("raw.npy", X)
    pd.DataFrame({"z": np.sort(z)}).to_csv("labels.csv", index=False)
    run("audit raw.npy --labels labels.csv --attribute z --max-leakage 15 --quick -o r.json", expect=1)
    assert gate_of(here)["code"] == "nothing_readable"


def test_rows_left_uncoded_are_judged_alone():
    X, z = noise(2000, 4), coin(2000)
    is_left = X[:, 1] > 1
    X[:, 0] += 9 * (z ^ (coin(2000, 3, sides=5) == 0))  # right in four rows of five
    report = efface.audit(
        X, sensitive_features=z, erased=np.where(is_left[:, None], X, 0), quick=True, max_leakage=8
    )
    unmerged = report.attributes[0].after.unmerged
    assert (report.after.leakage < 58, unmerged.rows) == (True, is_left.sum())
    assert unmerged.score == pytest.approx(80, abs=6)
    assert not report.gate.passed and "not merged" in report.gate.reason
    assert report.kept.merged["the attribute is '1'"] == pytest.approx(100 * np.mean(~is_left[z == 1]))


def test_unlabelled_fitted_rows_of_an_erased_file_must_look_like_the_others():
    X, z, _ = two_classes(1500, 4)
    erased, labels = np.r_[without_first(X[:1100]), X[1100:]], [*z[600:1100], *[None] * 400]
    fitted = {"fit_X": X[600:], "fit_sensitive_features": labels, "fit_erased": erased[600:]}
    report = efface.audit(X[:600], sensitive_features=z[:600], erased=erased[:600], quick=True, **fitted)
    assert report.verdict(20).code == "unlabelled_rows"
