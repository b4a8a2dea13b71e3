"""The gate, on inputs where an average or a careless experiment would give the wrong verdict."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import efface
from efface._data.dataset import read_rows
from efface._data.split import Split
from efface.eraser.steps import Dither
from efface.measures.adversaries import ADVERSARIES, FAST_ADVERSARIES, Adversary, Vote, linear
from efface.measures.assessment import assess
from efface.measures.duplicates import copy_sets
from efface.measures.leakage import attack
from tests.data import coin, noise, two_classes

ROWS = 900


@pytest.fixture
def fast(monkeypatch):
    """For tests of how scores are judged, which the slow adversaries do not change."""
    monkeypatch.setattr("efface.evaluation.attribute.ADVERSARIES", FAST_ADVERSARIES)


def gated(X, z, limit=5, **options):
    return efface.audit(X, sensitive_features=z, quick=True, max_leakage=limit, **options)


def codes(report):
    return [caution.code for caution in report.warnings]


def test_one_exposed_class_among_many_fails(fast):
    X, z = (
        noise(1500, 8),
        np.char.add("class ", np.array([*"abcdefghijklmnopqrstuvwxyzABCD"]))[coin(1500, sides=30)],
    )
    X[z == "class q", 0] += 6
    report = gated(X, z)
    assert report.after.leakage - report.chance < 5
    assert (report.gate.verdict, report.excess) == ("failed", pytest.approx(50, abs=3))
    assert "'class q'" in report.gate.reason


def test_class_against_the_rest_is_what_theory_allows():
    X, z = noise(4000, 3), coin(4000, sides=4)
    X[:, 0] += 1.5 * (z == 2)
    found = assess(Split(read_rows(X, z)), 0, [Adversary("linear", linear)]).worst.exposures
    assert {each.name: each.score for each in found}["2"] == pytest.approx(100 * norm.cdf(0.75), abs=2)


def test_many_classes_that_are_each_slightly_readable_fail(fast):
    z = coin(1500, sides=50)
    report = gated(
        noise(1500, 8) + 0.3 * noise(50, 8, seed=1)[z], np.char.add("x", (z + 100).astype("U3")).astype("U4")
    )
    assert report.gate.verdict == "failed"


def test_each_column_is_scored_on_the_rows_that_have_it(fast):
    X, z, _ = two_classes(ROWS)
    first_half = np.arange(ROWS) < ROWS // 2
    columns = {
        "other": np.where(first_half, coin(ROWS, 3, 5), None),
        "income": noise(ROWS, 1, 7)[:, 0],
    }
    report = gated(X, pd.DataFrame(columns | {"gender": np.where(first_half, None, z)}))
    assert {each.name: each.rows for each in report.attributes} == {
        "other": 450,
        "income": 900,
        "gender": 450,
    }
    assert (report.gate.verdict, report.worst, report.chance) == ("failed", "gender", pytest.approx(50))


def test_a_combination_can_leak_when_its_columns_do_not(fast):
    X, first, second = noise(ROWS, 4), coin(ROWS, 1), coin(ROWS, 2)
    X[:, 0] += 6 * (first ^ second)
    report = gated(X, {"a": first, "b": second})
    assert (report.gate.verdict, report.worst) == ("failed", "a × b")


@pytest.mark.parametrize("spelling", ["{}", "{} years"])
def test_ages_are_scored_as_continuous(fast, spelling):
    age = 18 + coin(400, sides=62)
    X = np.c_[noise(400, 4), (age - age.mean()) / age.std() + 0.5 * noise(400, 1, 1)[:, 0]]
    report = gated(X, [spelling.format(each) for each in [*age[:-1], 104]])
    assert (report.gate.verdict, report.metric) == ("failed", "R²")
    assert report.after.leakage == pytest.approx(80, abs=5)


@pytest.mark.parametrize("kind", ["outliers", "heavy tails", "only the extremes", "huge rows"])
def test_nothing_hides_a_continuous_attribute(fast, kind):
    X, value = noise(600, 8), noise(600, 1, seed=1)[:, 0].astype(float)
    X[:, 0] = (np.abs(value) if kind == "only the extremes" else value) + 0.3 * X[:, 0]
    if kind == "outliers":
        value[:6] = 1e7
    elif kind == "heavy tails":
        value = np.exp(6 * value)
    elif kind == "huge rows":
        X[:6] *= 1e6
    report = gated(X, value)
    assert (report.gate.verdict, report.excess > 15) == ("failed", True)


def test_leak_in_one_task_label_fails(fast):
    X, z, y = noise(1500, 8), coin(1500), coin(1500, 1, sides=12)
    X[y == 3, 0] += 6 * z[y == 3] - 3
    report = gated(X, z, 10, y=y, conditional=True)
    assert report.gate.verdict == "failed"
    assert "task label '3'" in report.gate.reason


def test_task_labels_with_classes_of_their_own_raise_no_alarm(fast):
    y = coin(ROWS, 1, sides=3)
    assert gated(noise(ROWS), 2 * y + coin(ROWS), y=y, conditional=True).gate.passed


def test_leak_in_the_length_alone_is_found(fast):
    X, z = noise(300, 100), coin(300)
    X *= (1 + 1e-3 * z[:, None]) / np.linalg.norm(X, axis=1, keepdims=True)
    after = gated(X, z).after
    assert (after.adversary, after.leakage > 95) == ("length", True)


def test_leak_in_the_directions_of_least_variance_is_found():
    X, z = noise(600, 120), coin(600)
    X[:, 60:] *= 1e-2 * (1 + 0.5 * z[:, None])
    rows = Split(read_rows(X @ np.linalg.qr(noise(120, 120, 1))[0], z))
    lengths = [each for each in ADVERSARIES if each.name.endswith("length")]
    assert assess(rows, 0, lengths).worst.leakage > 80


def test_subgroup_is_named_with_its_rows(fast):
    X, z, inside = noise(1500, 8), coin(1500), coin(1500, 1, sides=20) == 0
    X[inside, 1] += 10
    X[inside, 0] += 20 * z[inside] - 10
    report = gated(np.r_[noise(50, 8, 1), X], [None] * 50 + z.tolist())
    subgroup = report.attributes[0].after.subgroup
    assert (subgroup.coordinate, subgroup.share) == (1, pytest.approx(5, abs=2))
    assert inside[np.array(subgroup.examples) - 50].all()
    assert "A subgroup is exposed" in str(report)


def test_votes_agree_with_scikit_learn():
    X, z = noise(1200), np.arange(1200) % 2
    X[:, 0] += z
    data = read_rows(X, z)
    ours = {s.protocol: s.score for s in attack(data[:400], data[400:], [Vote("eleven", 11)], 0)}
    scaled = StandardScaler().fit_transform(X)
    theirs = KNeighborsClassifier(11, metric="cosine").fit(scaled[400:], z[400:]).score(scaled[:400], z[:400])
    assert ours["seen"] == pytest.approx(100 * theirs, abs=0.3)


@pytest.mark.parametrize("jitter", [0, 0.05])
def test_duplicates_raise_no_alarm(fast, jitter):
    source = np.arange(1500) % 500
    X, z = noise(500, 32)[source] + jitter * noise(1500, 32, 1), coin(500)[source]
    report = gated(X[:1000], z[:1000], 8, fit_X=X[1000:], fit_sensitive_features=z[1000:])
    assert (report.gate.verdict, report.rows["duplicates"], report.attributes[0].groups) == (
        "passed",
        1000,
        500,
    )
    assert "duplicates" in codes(report)


def test_codes_are_not_taken_for_duplicates():
    code = coin(ROWS, sides=150)
    data = read_rows(noise(150)[code], (code % 2) ^ (coin(ROWS, 1, sides=4) == 0))
    assert len(set(copy_sets(data))) == ROWS


@pytest.mark.parametrize("fault", ["nothing_readable", "constant_rows", "unrelated_rows", "fitted_rows"])
def test_broken_experiment_does_not_pass(fast, fault):
    X, z, _ = two_classes(600)
    eraser = efface.LEACE().fit(X if fault == "fitted_rows" else X + 1e-3, sensitive_features=z)
    arguments = {
        "nothing_readable": {"z": np.roll(z, 1), "eraser": eraser},
        "constant_rows": {"z": z, "eraser": np.ones_like},
        "unrelated_rows": {"z": z, "erased": X[::-1]},
        "fitted_rows": {"z": z, "eraser": eraser},
    }
    gate = gated(X, limit=20, **arguments[fault]).gate
    assert (gate.verdict, gate.code) == ("inconclusive", fault)


def test_erased_frame_is_matched_by_its_index(fast):
    X, z, _ = two_classes(200)
    frame = pd.DataFrame(X)
    assert gated(frame, z, erased=frame[::-1]).kept.neighbours == 100


def test_too_few_rows_says_how_many_are_enough(fast):
    X, z = noise(2000), coin(2000)
    gate = gated(X[:100], z[:100], 20).gate
    assert (gate.verdict, gate.code) == ("inconclusive", "too_few_rows")
    assert gated(X[: gate.rows_needed], z[: gate.rows_needed], 20).gate.passed
    assert not gated(X[: gate.rows_needed // 2], z[: gate.rows_needed // 2], 20).gate.passed


def test_class_too_small_to_judge_does_not_pass(fast):
    z = np.array([*"abcdefghijklmnopqrst"])[coin(1500, sides=20)]
    z[:12] = "z"
    gate = gated(noise(1500, 4), z).gate
    assert (gate.code, "'z'" in gate.reason) == ("too_few_rows", True)


def test_attack_on_the_noise_counts_only_if_the_eraser_is_public(fast):
    """Neighbours share their class, and the noise hides that from all but those who can leave it out."""
    cluster = np.arange(ROWS) % 150
    X, z = noise(150, 60)[cluster] + 0.5 * noise(ROWS, 60, 1), coin(150)[cluster]
    dither = Dither(100 * noise(60, 60, 2), np.zeros(60, np.float32), 3.5 * np.eye(60, dtype=np.float32))
    private, public = (
        gated(X, z, 12, eraser=efface.Eraser([dither], 60), public_eraser=each) for each in (False, True)
    )
    assert private.after.with_eraser.score > private.after.leakage + 8
    assert (private.gate.verdict, "only if the eraser's file" in private.gate.reason) == ("passed", True)
    assert (public.gate.verdict, public.after.leakage) == ("failed", private.after.with_eraser.score)


def test_rows_that_erasure_made_identical_are_counted_by_class(fast):
    X, z = noise(400, 6), np.repeat(["a", "b"], 200)
    X[300:320] = X[320:340]  # copies stay copies, which is no loss
    erased = X.copy()
    erased[:60] = erased[200:220] = 0
    (merged,) = (each for each in gated(X, z, erased=erased).warnings if each.code == "merged_rows")
    assert merged.message.startswith("20% of the erased rows")
    assert "the attribute is 'a': 30%" in merged.message


def test_function_that_cannot_erase_new_rows_is_still_audited(fast):
    X, z, _ = two_classes(200)
    means = np.where(z == "a", -2, 2)[:, None] * np.eye(12)[0]
    report = gated(X, z, eraser=lambda rows: rows - means)
    assert "eraser_not_callable" in codes(report)
    assert report.after.leakage < 65


def test_matching_rows_are_kept_together(fast):
    pair, z = np.arange(600) // 2, np.arange(600) % 2
    X = noise(300, 16)[pair] + 0.4 * noise(600, 16, 1)
    assert "below_chance" in codes(gated(X, z))
    assert "below_chance" not in codes(gated(X, z, matches=pair))


def test_certified_gate_needs_a_bound_and_not_many_scored_rows(fast):
    X, z, _ = two_classes(6000, 3)
    report = gated(X, z, eraser=lambda rows: np.sign(rows * [0, 1, 1]), certified=True, max_rows=200)
    assert (report.gate.verdict, report.passes(5), codes(report)) == ("passed", False, [])
    assert 50 < report.after.bound < 55
    assert (
        gated(X[:200], z[:200], eraser=lambda rows: rows * [0, 1, 1], certified=True).gate.code == "no_bound"
    )
