"""A fit to a target: its verdict is the audit's, and failure is loud."""

import json
import pickle

import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

import efface
from tests.data import (
    clusters,
    coin,
    few_revealing_rows,
    kernel_accuracy,
    linear_accuracy,
    nearest_accuracy,
    noise,
    two_classes,
)


def fit(X, z, y=None, groups=None, **settings):
    return efface.Shield(random_state=0, **settings).fit(X, y, sensitive_features=z, groups=groups)


@pytest.fixture(scope="module")
def clustered():
    X, z = clusters(9000, 24, size=12)
    return X, z, fit(X[:6000], z[:6000])


def test_the_default_defeats_nearest_neighbours_and_says_what_it_lost(clustered):
    X, z, shield = clustered
    erased, report = shield.transform(X), shield.report_
    assert (report.gate.verdict, report.gate.threshold) == ("passed", 5)
    assert shield.eraser_.info["target"] == {"max_leakage": 5, "met": True}
    assert nearest_accuracy(erased, z, 6000) < 0.56 < 0.9 < nearest_accuracy(X, z, 6000)
    recovered = 100 * LinearRegression().fit(erased[:6000], X[:6000]).score(erased[6000:], X[6000:])
    assert recovered == pytest.approx(report.kept.retained, abs=3) and recovered > 10
    assert f"It lost {100 - report.kept.retained:.0f}% of the variance" in shield.eraser_.info["stopped"]


def test_a_later_audit_agrees_and_the_record_is_that_of_the_saved_eraser(clustered):
    X, z, shield = clustered
    loaded = efface.Eraser.from_bytes(shield.eraser_.to_bytes())
    later = efface.audit(X[6000:], sensitive_features=z[6000:], eraser=loaded, quick=True, max_leakage=5)
    assert later.gate.verdict != "failed"
    assert (
        loaded.info["audit"]["leakage"]
        == shield.report_.after.leakage
        == pytest.approx(later.after.leakage, abs=4)
    )
    assert later.provenance["sha256"]["eraser"] == shield.report_.provenance["sha256"]["eraser"]


def test_the_reserved_rows_are_not_fitted_on(clustered):
    X, _, shield = clustered
    rows = shield.report_.rows
    assert rows["scored"] + rows["fitted"] == 6000 == rows["scored"] + shield.eraser_.info["rows"]["used"]
    assert shield.eraser_.share_fitted(X[:6000]) == pytest.approx(rows["fitted"] / 6000, abs=0.12)


@pytest.mark.light_audit
def test_a_mild_eraser_is_taken_where_it_is_enough():
    X, z, y = two_classes(3000)
    shield = fit(X, z, y, max_leakage=10)
    assert shield.eraser_.history[shield.eraser_.info["point"]]["name"] == "LEACE"
    assert shield.report_.kept.retained > 90


@pytest.mark.light_audit
def test_the_few_rows_that_reveal_a_quantity_get_codes():
    X, age, _, _ = few_revealing_rows(3800, 40)
    shield = fit(X[:3000], age[:3000], max_leakage=3, rounds=1)
    erased, model = shield.transform(X), KNeighborsRegressor(30, metric="cosine")
    before, after = (
        model.fit(rows[:3000], age[:3000]).score(rows[3000:], age[3000:]) for rows in (X, erased)
    )
    assert after < 0.03 < 0.2 < before
    assert shield.report_.kept.retained > 60
    assert "identical to others" in shield.eraser_.info["stopped"]


@pytest.mark.light_audit
def test_a_task_that_is_tied_to_the_attribute_fails_loudly(run, here):
    X, z, _ = two_classes(1200, 6)
    y = np.where(coin(1200, 3, sides=20) == 0, "a", z)
    shield = efface.Shield(random_state=0)
    with pytest.raises(efface.TargetNotMet, match=r"--conditional.*--min-task") as raised:
        shield.fit(X, y, sensitive_features=z)
    error = pickle.loads(pickle.dumps(raised.value))  # as a worker process returns it
    assert error.report.gate.verdict == "failed" and not hasattr(shield, "eraser_")
    assert linear_accuracy(error.eraser(X), y) > 0.85

    np.savez("d.npz", X=X, z=z, y=y)
    (here / "e").write_text("an earlier eraser")
    outcome = run("fit d.npz --attribute z --task y -o e --report r.json", expect=1)
    assert "Nothing was written to e" in outcome.err and (here / "e").read_text() == "an earlier eraser"
    assert json.loads((here / "r.json").read_text())["gate"]["verdict"] == "failed"


@pytest.mark.light_audit
@pytest.mark.parametrize("n_rows", [40, 400])
def test_too_few_rows_save_a_cautious_eraser_and_exit_1(run, n_rows):
    X, z = clusters(2400, 12, size=100)
    np.savez("d.npz", X=X[:n_rows], z=z[:n_rows])
    outcome = run("fit d.npz --attribute z -o e", expect=1)
    eraser = efface.load("e")
    assert "give" in outcome.err and "rows" in eraser.info["failure"] and not eraser.info["target"]["met"]
    assert len(np.unique(eraser(X), axis=0)) <= max(2, n_rows // 70)


@pytest.mark.light_audit
def test_few_rows_pass_by_a_certificate_that_holds_on_other_rows():
    X, z, _ = two_classes(20_000)
    shield = fit(X[:600], z[:600], max_leakage=20)
    shares = pd.crosstab(shield.transform(X[600:])[:, 2], z[600:], normalize="columns")
    assert shield.report_.gate.passed and len(shares) >= 4
    assert 100 * shares.max(axis=1).sum() / 2 < shield.report_.after.bound <= 70


@pytest.mark.light_audit
def test_a_mild_eraser_that_the_audit_does_not_pass_gives_way_to_codes(monkeypatch):
    monkeypatch.setattr("efface.methods.ladder.Validation.accepts", lambda *_: True)
    X, z = clusters(2400, 12, size=12)
    shield = fit(X, z, max_leakage=10, stages=["codes"])
    _, linear, *_, last = shield.eraser_.history
    assert shield.report_.gate.passed and shield.eraser_.info["point"] == last["point"]
    assert linear["excess"] > 10 and last["name"].endswith("codes")


@pytest.mark.light_audit
def test_a_class_that_misses_the_reserved_rows_is_no_pass():
    X, z, _ = two_classes(2400, 6)
    z[:2] = "c"
    with pytest.warns(efface.EffaceWarning, match="too few rows"):
        assert not fit(X, z, max_leakage=20).report_.gate.passed


@pytest.mark.light_audit
def test_the_target_holds_for_each_of_several_attributes():
    X, z, age = noise(2400, 8), coin(2400), noise(2400, 1, seed=4)[:, 0]
    X[:, :2] += np.c_[4 * z, 2 * age]
    shield = fit(X[:1600], pd.DataFrame({"z": z, "age": age})[:1600], max_leakage=12, combine=False, rounds=2)
    erased = shield.transform(X[1600:])
    assert [each.name for each in shield.report_.attributes] == ["z", "age", "z × age"]
    assert max(kernel_accuracy(erased, z[1600:]), kernel_accuracy(erased, age[1600:] > 0)) < 0.6


@pytest.mark.light_audit
def test_whole_people_are_reserved_unless_they_are_the_attribute():
    person = np.arange(1800) // 6
    X, z = noise(1800, 6), person % 2
    X[:, 0] += 4 * z
    report = fit(X, z, groups=person, max_leakage=20).report_
    assert report.attributes[0].after.pooled.rows * 6 == report.rows["scored"]
    assert fit(X, z, groups=z, max_leakage=20).report_.before.leakage > 95


def onnx_classifier(model, path):
    weights = [onnx.numpy_helper.from_array(np.c_[-model.coef_.T, model.coef_.T].astype("f4"), "W")]
    sides = [onnx.helper.make_tensor_value_info(name, 1, [None, size]) for name, size in (("x", 6), ("y", 2))]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["x", "W"], ["y"])], "head", sides[:1], sides[1:], weights
    )
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), path
    )


@pytest.mark.light_audit
def test_the_users_own_head_is_scored_as_it_is(run, here):
    X, z, y = two_classes(600, 6)
    head = LogisticRegression(fit_intercept=False).fit(X, y)
    report = efface.audit(
        X, sensitive_features=z, y=y, eraser=lambda rows: rows * [0, -1, 1, 1, 1, 1], head=head, quick=True
    )
    assert report.kept.head_before.accuracy == pytest.approx(100 * head.score(X, y))
    assert report.kept.frozen_task.accuracy < 10 < 90 < report.after.task.accuracy
    assert "Your head, after" in str(report)
    onnx_classifier(head, "head.onnx")
    np.savez("d.npz", X=X, z=z, y=y)
    run("audit d.npz --attribute z --task y --head head.onnx --quick -o a.json")
    assert json.loads((here / "a.json").read_text())["before"]["utility"]["head"] == pytest.approx(
        100 * head.score(X, y)
    )
    with pytest.raises(efface.InputError, match="as the head spells them"):
        efface.audit(X, sensitive_features=z, y=np.array(["no", "yes"])[y], head=head)


@pytest.mark.light_audit
def test_a_head_that_cannot_be_kept_is_no_success():
    X, z, _ = two_classes(1500, 6)
    y = X[:, 0] + 0.5 * X[:, 2] > 0
    shield = clone(
        efface.Shield(
            head=DecisionTreeClassifier(random_state=0).fit(X, y), max_leakage=10, rounds=2, random_state=0
        )
    )
    with pytest.raises(efface.TargetNotMet, match="Retrain the head"):
        shield.fit(X, y, sensitive_features=z)


@pytest.mark.parametrize(
    "setting",
    [
        {"max_leakage": 5},
        {"min_task": 0.9},
        {"min_neighbours": 0.5},
        {"time_limit": 9},
        {"single_pass": True},
        {"rounds": 3},
        {"stages": ["task"]},
        {"device": "cpu"},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_search_refuses_the_settings_that_it_would_ignore(setting):
    X, z, _ = two_classes(100)
    with pytest.raises(efface.InputError, match=f"takes no {next(iter(setting))}"):
        fit(X, z, goal="search", **setting)
