"""The gate, on inputs where an average or a careless experiment would give the wrong verdict."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import efface
from efface.eraser.steps import Dither
from tests.data import coin, noise, read_by, two_classes

ROWS = 900
light = pytest.mark.light_audit  # for what is found: a stronger adversary would find it too


def gated(X, z, limit=5, **options):
    return efface.audit(X, sensitive_features=z, quick=True, max_leakage=limit, **options)


def scores(report):
    """Each adversary's best."""
    return {each.adversary: each.score for each in sorted(report.after.scores, key=lambda each: each.score)}


def codes(report):
    return [warning.code for warning in report.warnings]


@light
def test_one_exposed_class_among_many_fails():
    X, z = (
        noise(1500, 8),
        np.char.add("class ", np.array([*"abcdefghijklmnopqrstuvwxyzABCD"]))[coin(1500, sides=30)],
    )
    X[z == "class q", 0] += 6
    report = gated(X, z)
    assert report.after.leakage - report.chance < 5
    assert (report.gate.verdict, report.excess) == ("failed", pytest.approx(50, abs=3))
    assert "'class q'" in report.gate.reason


@light
def test_class_against_the_rest_is_what_theory_allows():
    X, z = noise(3000, 3), coin(3000, sides=4)
    X[:, 0] += 1.5 * (z == 2)
    found = gated(X, z).attributes[0].after.exposures
    assert {each.name: each.score for each in found}["2"] == pytest.approx(100 * norm.cdf(0.75), abs=2)


@light
def test_many_classes_that_are_each_slightly_readable_fail():
    z = coin(1500, sides=50)
    report = gated(
        noise(1500, 8) + 0.3 * noise(50, 8, seed=1)[z], np.char.add("x", (z + 100).astype("U3")).astype("U4")
    )
    assert report.gate.verdict == "failed"


@light
def test_each_column_is_scored_on_the_rows_that_have_it():
    X, z, _ = two_classes(ROWS)
    first_half = np.arange(ROWS) < ROWS // 2
    columns = {
        "other": np.where(first_half, coin(ROWS, 3, 5), None),
        "income": noise(ROWS, 1, 7)[:, 0],
    }
    report = gated(X, pd.DataFrame(columns | {"gender": np.where(first_half, None, z)}))
    assert {each.name: each.rows for each in report.attributes if each.required} == {
        "other": 450,
        "income": 900,
        "gender": 450,
    }
    assert (report.gate.verdict, report.worst, report.chance) == ("failed", "gender", pytest.approx(50))


@light
def test_a_combination_can_leak_when_its_columns_do_not():
    X, first, second = noise(ROWS, 4), coin(ROWS, 1), coin(ROWS, 2)
    X[:, 0] += 6 * (first ^ second)
    report = gated(X, {"a": first, "b": second})
    assert (report.gate.verdict, report.worst) == ("failed", "a × b")


@pytest.mark.parametrize("spelling", ["{}", "{} years"])
@light
def test_ages_are_scored_as_continuous(spelling):
    age = 18 + coin(400, sides=62)
    X = np.c_[noise(400, 4), (age - age.mean()) / age.std() + 0.5 * noise(400, 1, 1)[:, 0]]
    report = gated(X, [spelling.format(each) for each in [*age[:-1], 104]])
    assert (report.gate.verdict, report.metric) == ("failed", "R²")
    assert report.after.leakage == pytest.approx(80, abs=5)


@pytest.mark.parametrize("kind", ["outliers", "heavy tails", "only the extremes", "huge rows"])
@light
def test_nothing_hides_a_continuous_attribute(kind):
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


@light
def test_leak_in_one_task_label_fails():
    X, z, y = noise(1500, 8), coin(1500), coin(1500, 1, sides=12)
    X[y == 3, 0] += 6 * z[y == 3] - 3
    report = gated(X, z, 10, y=y, conditional=True)
    assert report.gate.verdict == "failed"
    assert "task label '3'" in report.gate.reason


def test_task_labels_with_classes_of_their_own_raise_no_alarm():
    y = coin(ROWS, 1, sides=3)
    assert gated(noise(ROWS), 2 * y + coin(ROWS), y=y, conditional=True).gate.passed


@light
def test_small_differences_in_every_covariance_are_summed():
    X, z = noise(3000, 16), coin(3000)
    change = np.eye(16) + 0.025 * np.sign(noise(16, 16, 1) + noise(16, 16, 1).T)
    X[z == 1] = X[z == 1] @ change
    theirs = read_by(QuadraticDiscriminantAnalysis(), X, z)
    assert 55 < scores(gated(X, z, max_rows=1000))["quadratic"] == pytest.approx(100 * theirs, abs=3.5)


@light
def test_leak_in_the_length_alone_is_found():
    X, z = noise(300, 100), coin(300)
    X *= (1 + 1e-3 * z[:, None]) / np.linalg.norm(X, axis=1, keepdims=True)
    after = gated(X, z).after
    assert (after.adversary, after.leakage > 95) == ("length", True)


@light
def test_leak_in_the_directions_of_least_variance_is_found():
    X, z = noise(600, 120), coin(600)
    X[:, 60:] *= 1e-2 * (1 + 0.5 * z[:, None])
    assert scores(gated(X @ np.linalg.qr(noise(120, 120, 1))[0], z))["whitened_length"] > 80


@light
def test_subgroup_is_named_with_its_rows():
    X, z, inside = noise(1500, 8), coin(1500), coin(1500, 1, sides=20) == 0
    X[inside, 1] += 10
    X[inside, 0] += 20 * z[inside] - 10
    report = gated(np.r_[noise(50, 8, 1), X], [None] * 50 + z.tolist())
    subgroup = report.attributes[0].after.subgroup
    assert (subgroup.coordinate, subgroup.share) == (1, pytest.approx(5, abs=2))
    assert inside[np.array(subgroup.examples) - 50].all()
    assert "A subgroup is exposed" in str(report)
    assert (report.excess < 20, report.verdict(20).verdict) == (True, "failed")


@light
def test_votes_agree_with_scikit_learn():
    X, z = noise(1200), np.arange(1200) % 2
    X[:, 0] += z
    after = gated(X[:400], z[:400], fit_X=X[400:], fit_sensitive_features=z[400:]).after
    ours = {each.protocol: each.score for each in after.scores if each.adversary == "nearest_1"}
    scaled = StandardScaler().fit_transform(X)
    theirs = KNeighborsClassifier(1, metric="cosine").fit(scaled[400:], z[400:]).score(scaled[:400], z[:400])
    assert ours["seen"] == pytest.approx(100 * theirs, abs=0.6)


@pytest.mark.parametrize("jitter", [0, 0.05])
def test_recurring_rows_are_inconclusive_unless_they_are_named_as_records(jitter):
    source = np.arange(1600) % 800
    X, z = noise(800, 32)[source] + jitter * noise(1600, 32, 1), coin(800)[source]
    report = gated(X[:800], z[:800], 12, fit_X=X[800:] + 1e-3, fit_sensitive_features=z[800:])
    assert (report.gate.code, report.rows["duplicates"]) == ("recurring_rows", 800)
    assert report.after.leakage < 60 and "duplicates" in codes(report)
    assert gated(X, z, 12, groups=source).gate.code in ("within_limit", "too_few_rows")


@light
def test_codes_are_not_taken_for_duplicates():
    code = coin(ROWS, sides=150)
    report = gated(noise(150)[code], (code % 2) ^ (coin(ROWS, 1, sides=4) == 0))
    assert (report.gate.verdict, report.attributes[0].groups) == ("failed", ROWS)


def test_equal_rows_that_are_balanced_exactly_raise_no_alarm():
    code, z = np.divmod(np.arange(1200) % 120, 6)
    assert gated(noise(20)[code], z).gate.passed


@pytest.mark.parametrize("spelling", ["{}{}", "{1}{0}"])
@light
def test_codes_with_digits_are_not_read_as_numbers(spelling):
    X, z = noise(ROWS, 4), coin(ROWS)
    labels = np.array([spelling.format("K", number) for number in 10 + coin(ROWS, 1, 30)], object)
    labels[:600] = np.array([spelling.format(letter, 20) for letter in "EF"])[z[:600]]
    X[:, 0] += 4 * z
    assert gated(X, labels).gate.verdict == "failed"


@pytest.mark.parametrize("second", ["a small cell", "continuous"])
@light
def test_nothing_cancels_the_check_of_a_combination(second):
    X, first, other = noise(ROWS, 4), coin(ROWS, 1), noise(ROWS, 1, 2)[:, 0]
    X[:, 0] += 6 * (first ^ (other > 0))
    first[:3] = 2
    report = gated(X, {"a": first, "b": other if second == "continuous" else other > 0})
    assert (report.gate.verdict, report.worst) == ("failed", "a × b")


@pytest.mark.parametrize("storage", ["float16", "decimals", "int8", "last bit", "signed zero"])
@light
def test_leak_in_the_precision_is_found(storage):
    X, z = noise(300, 16), coin(300)
    scale = abs(X).max(1, keepdims=True) / 127
    stored = {"float16": X.astype("f2"), "decimals": X.round(4), "int8": (X / scale).round() * scale}
    if storage == "last bit":
        X.view("u4")[:, 5] = X.view("u4")[:, 5] & ~np.uint32(1) | z.astype("u4")
    elif storage == "signed zero":
        X[:, 5] = 0.0 * (2 * z - 1)
    else:
        X[z == 1] = stored[storage][z == 1]
    assert scores(gated(X, z))["precision"] > 85


@light
def test_rows_are_attacked_at_unit_length_too():
    X, z = 1 + 0.01 * noise(600, 12), coin(600)
    X[:, 0] += 0.05 * z
    found = scores(gated(X * np.exp(4 * noise(600, 1, seed=1)), z))
    assert found["unit_linear"] > 95 > 80 > found["linear"]


@light
def test_unlabelled_rows_that_were_not_erased_are_no_pass():
    X, z, _ = two_classes(2400, 6)
    labels, erased = np.where(np.arange(2400) < 1500, z, None), X.copy()
    erased[:, 0] = 0
    assert "900 rows lack a label" in gated(X, labels, 8, erased=erased).gate.reason
    erased[1500:] = X[1500:]
    gate = gated(X, labels, 8, erased=erased).gate
    assert (gate.verdict, gate.code) == ("inconclusive", "unlabelled_rows")


@pytest.mark.parametrize("fault", ["nothing_readable", "constant_rows", "unrelated_rows", "fitted_rows"])
@light
def test_broken_experiment_does_not_pass(fault):
    X, z, _ = two_classes(600)
    eraser = efface.LEACE().fit(
        X if fault == "fitted_rows" else X + 0.1 * noise(600, seed=7), sensitive_features=z
    )
    arguments = {
        "nothing_readable": {"z": np.roll(z, 1), "eraser": eraser},
        "constant_rows": {"z": z, "eraser": np.ones_like},
        "unrelated_rows": {"z": z, "erased": X[::-1]},
        "fitted_rows": {"z": z, "eraser": eraser},
    }
    gate = gated(X, limit=20, **arguments[fault]).gate
    assert (gate.verdict, gate.code) == ("inconclusive", fault)


@light
def test_erased_frame_is_matched_by_its_index():
    X, z, _ = two_classes(200)
    frame = pd.DataFrame(X)
    assert gated(frame, z, erased=frame[::-1]).kept.neighbours == 100


def test_too_few_rows_says_how_many_are_enough():
    X, z = noise(2000), coin(2000)
    gate = gated(X[:100], z[:100], 20).gate
    assert (gate.verdict, gate.code) == ("inconclusive", "too_few_rows")
    assert gated(X[: gate.rows_needed], z[: gate.rows_needed], 20).gate.passed
    assert not gated(X[: gate.rows_needed // 2], z[: gate.rows_needed // 2], 20).gate.passed


@light
def test_class_too_small_to_judge_does_not_pass():
    z = np.array([*"abcdefghijklmnopqrst"])[coin(1500, sides=20)]
    z[:12] = "z"
    gate = gated(noise(1500, 4), z).gate
    assert (gate.code, "'z'" in gate.reason) == ("too_few_rows", True)


@pytest.mark.parametrize(
    ("access", "continuous"), [("file", False), ("function", False), ("rows", False), ("rows", True)]
)
@light
def test_matching_sees_through_noise(access, continuous):
    """Neighbours share their attribute, and the noise hides that from all but those who have original rows."""
    cluster = np.arange(ROWS) % 150
    X, z = (
        noise(150, 60)[cluster] + 0.5 * noise(ROWS, 60, 1),
        (noise(150, 1, 3)[:, 0] if continuous else coin(150))[cluster],
    )
    eraser = efface.Eraser(
        [Dither(100 * noise(60, 60, 2), np.zeros(60, "f4"), 3 * np.eye(60, dtype="f4"))], 60
    )
    given = {
        "file": {"eraser": eraser},
        "function": {"eraser": eraser.__call__},
        "rows": {"erased": eraser(X)},
    }
    report = gated(X, z, 12, **given[access])
    found = scores(report)
    attack = {"file": "denoised_vote", "function": "copies_match", "rows": "pairs_match"}[access]
    assert min(found[attack], found["reference_match"]) > found["nearest_10"] + 8
    assert report.gate.verdict == "failed"


@light
def test_inversion_reads_what_unit_length_gives_away():
    X, z = noise(1500, 48), coin(1500)
    X[:, 0] += 5 * z - 1
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    eraser = efface.LEACE().fit(X[:700], sensitive_features=z[:700])
    found = scores(gated(X[700:], z[700:], eraser=eraser))
    assert found["inversion"] > 85 > 65 > found["linear"]


def faint(people, rows_each, edge):
    person = np.arange(people * rows_each) // rows_each
    X = noise(len(person), 4)
    X[:, 0] += edge * (2 * (person % 2) - 1)
    return X, person % 2, person


@light
@pytest.mark.parametrize("max_rows", [None, 600])
def test_a_persons_rows_are_pooled(max_rows):
    X, z, person = faint(250, 16, 0.19)
    order = np.random.default_rng(0).permutation(len(X))
    report = gated(X[order], z[order], 12, groups=person[order], max_rows=max_rows)
    assert report.after.leakage < 62
    assert report.after.pooled == pytest.approx(100 * norm.cdf(0.19 * 4), abs=6)
    assert (report.gate.verdict, "a person's rows" in report.gate.reason) == ("failed", True)


@light
def test_without_groups_a_pass_is_about_single_rows_and_pooling_is_plotted():
    X, z, _ = faint(120, 25, 0.15)
    report = gated(X, z, 12)
    assert report.after.pooled is None and "about single rows" in report.gate.reason
    assert [point.rows for point in report.pooling_curve][::5] == [1, 30]
    assert report.pooling_curve[-1].score == pytest.approx(100 * norm.cdf(0.15 * 30**0.5), abs=9)


@light
def test_where_the_attribute_is_the_group_its_rows_are_split_and_pooled():
    X, z, _ = faint(2, 1500, 0.2)
    report = gated(X, z, groups=z)
    assert (report.after.leakage, report.after.pooled) == pytest.approx((58, 87), abs=7)


@light
def test_sites_that_hold_every_class_are_not_people():
    report = gated(noise(600, 4), coin(600), groups=coin(600, 1, 12))
    assert (report.after.pooled, report.attributes[0].groups) == (None, 12)


@light
def test_a_certified_pass_needs_the_pooled_attack_too():
    X, z, person = faint(600, 12, 0.18)
    options = {"eraser": lambda rows: np.sign(rows * [1, 1, 0, 0]), "certified": True, "max_rows": 1500}
    assert gated(X, z, 13, **options).gate.passed
    report = gated(X, z, 13, groups=person, **options)
    assert (report.after.bound < 63, report.gate.passed) == (True, False)
    assert "a person's rows" in report.gate.reason


@pytest.mark.parametrize("grouped", [False, True])
def test_pure_noise_passes(grouped):
    X, z, person = faint(1500, 2, 0)
    assert gated(X, z, groups=person if grouped else None).gate.passed


@light
def test_a_torch_device_finds_what_numpy_does():
    X, z, _ = two_classes(300, 6)
    ours, theirs = (scores(gated(X, z, eraser=np.abs, device=device)) for device in (None, "cpu"))
    assert theirs == pytest.approx(ours, abs=3)


@light
def test_rows_that_erasure_made_identical_are_counted_by_class():
    X, z = noise(400, 6), np.repeat(["a", "b"], 200)
    X[300:320] = X[320:340]  # copies stay copies, which is no loss
    erased = X.copy()
    erased[:60] = erased[200:220] = 0
    (merged,) = (each for each in gated(X, z, erased=erased).warnings if each.code == "merged_rows")
    assert merged.message.startswith("20% of the erased rows")
    assert "the attribute is 'a': 30%" in merged.message


def test_function_that_cannot_erase_new_rows_is_still_audited():
    X, z, _ = two_classes(200)
    means = np.where(z == "a", -2, 2)[:, None] * np.eye(12)[0]
    report = gated(X, z, eraser=lambda rows: rows - means)
    assert "eraser_not_callable" in codes(report)
    assert report.after.leakage < 65


@light
def test_matching_rows_are_kept_together():
    pair, z = np.arange(600) // 2, np.arange(600) % 2
    X = noise(300, 16)[pair] + 0.4 * noise(600, 16, 1)
    assert "below_chance" in codes(gated(X, z))
    assert "below_chance" not in codes(gated(X, z, matches=pair))


@light
def test_a_certificate_counts_every_row_and_passes_although_few_are_scored():
    X, z, _ = two_classes(6000, 3)
    report = gated(X, z, eraser=lambda rows: np.sign(rows * [0, 1, 1]), max_rows=200)
    assert (report.gate.verdict, report.passes(5, certified=True), codes(report)) == ("passed", True, [])
    assert 50 < report.after.bound < 55
