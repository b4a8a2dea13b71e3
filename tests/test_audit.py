import hashlib
import json
import shlex

import jsonschema
import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, demographic_parity_difference, selection_rate, true_positive_rate
from scipy.stats import binomtest, norm

import efface
from efface._data.dataset import read_rows
from efface._data.labels import read_labels
from efface._data.reader import Split
from efface.auditing.compression import compression
from efface.auditing.intervals import interval
from efface.auditing.utility.fairness import evaluate_head, label_gaps
from efface.auditing.utility.measures import RetainedVariance, movement
from tests.data import ROOT, coin, neighbours_kept, noise, two_classes, xor

pytestmark = pytest.mark.light_audit


def quick(X, z, **options):
    return efface.audit(X, sensitive_features=z, quick=True, **options)


def scores(report):
    """Of the adversaries that do not call the eraser."""
    calling = ("informed_mlp", "inversion")
    return [each["score"] for each in report["after"]["scores"] if each["adversary"] not in calling]


def codes(report):
    return [warning.code for warning in report.warnings]


@pytest.mark.parametrize("trick", ["shrunk", "variances", "near-constant"])
def test_exposes_what_was_hidden_rather_than_removed(trick):
    X, z = noise(900, 24), coin(900)
    if trick == "variances":
        X[:, :12] *= 1 + z[:, None]
    else:
        X[:, 0] += 5 * z
        X[:, 0] *= 1e-3 if trick == "shrunk" else 1e-9
    if trick == "shrunk":
        X = X @ np.linalg.qr(noise(24, 24, seed=1))[0]
    assert quick(X, z).after.leakage > 85


@pytest.mark.real_audit
def test_rarely_finds_leakage_in_independent_labels():
    labels = [coin(150, seed, 2 + seed % 4) for seed in range(6)] + [
        np.exp(2 * noise(150, 1, 50 + seed)[:, 0]) for seed in range(6)
    ]
    assert sum(quick(noise(150, 20, seed), z).after.found for seed, z in enumerate(labels)) <= 1


def test_scores_match_what_theory_allows():
    X, z = noise(3000, 4), coin(3000, sides=10) == 0
    X[:, 0] += 2 * z
    report = quick(X, z, max_rows=2000)
    assert (report.chance, report.rows["scored"]) == (pytest.approx(50), 2000)
    assert report.after.leakage == pytest.approx(100 * norm.cdf(1), abs=3)
    assert "a sample of the 3,000" in " ".join(str(report).split())
    report = quick(X[:900], X[:900, 1] + noise(900, 1, seed=2)[:, 0])
    assert (report.chance, report.metric) == (0, "R²")
    assert report.after.interval[0] < 50 < report.after.interval[1] < 65


@pytest.mark.real_audit
def test_conditional_ignores_what_the_task_explains():
    X, _, y = two_classes(900)
    z = y ^ (coin(900, 5, sides=5) == 0)
    assert quick(X, z, y=y).after.found
    assert not quick(X, z, y=y, conditional=True).after.found


@pytest.mark.real_audit
def test_groups_stop_adversaries_from_recognising_people():
    person = np.arange(600) // 10
    X, z = noise(60, 30)[person] + noise(600, 30, seed=1) / 2, coin(60)[person]
    assert quick(X, z).after.leakage > 95
    assert not quick(X, z, groups=person).after.found


def test_group_column_keeps_a_person_on_one_side(run, here):
    person = np.arange(600) // 10
    np.savez("d.npz", X=noise(60, 30)[person] + noise(600, 30, seed=1) / 2, z=coin(60)[person], who=person)
    found = []
    for flags in ("", "--group-column who"):
        run(f"audit d.npz --attribute z --quick -o r.json {flags}")
        found.append(json.loads((here / "r.json").read_text())["after"]["found"])
    assert found == [True, False]


def test_fitted_rows_and_scores_below_chance_are_flagged():
    X, z, _ = two_classes(400, 150)
    eraser = efface.LEACE().fit(X, sensitive_features=z).eraser_
    report = quick(X, z, eraser=eraser)
    assert {"fitted_rows", "below_chance"} <= set(codes(report))
    assert report.excess > 20


def test_file_function_and_arrays_give_one_result(erasers, here):
    X, z, y = two_classes(150, seed=1)
    erasers["leace"].save("e")
    ways = [{"eraser": "e"}, {"eraser": lambda rows: erasers["leace"](rows)}, {"erased": erasers["leace"](X)}]
    first, *others = (quick(X, z, y=y, **way) for way in ways)
    assert all(other.kept == first.kept for other in others)
    assert others[0].after.scores == first.after.scores
    calling = ("inversion", "informed_mlp", "copies_match")
    same = [
        [each.score for each in report.after.scores if each.adversary not in calling]
        for report in (first, others[1])
    ]
    assert same[0] == same[1]
    assert first.before.leakage > 90 > 70 > first.after.leakage


def test_normalising_can_bring_leakage_back():
    X, z = noise(900, 6), coin(900)
    X[:, 0] = 3 + X[:, 0] / 10
    X[:, 1:] *= 1 + 2 * z[:, None]
    raw, served = (quick(X, z, erased=X, normalize=flag).after.scores[0] for flag in (False, True))
    assert raw.adversary == "linear"
    assert raw.score < 60 < 85 < served.score


def test_normalize_flag_scores_the_rows_at_unit_length(run, here):
    """Here the attribute is only in the length."""
    z = coin(600)
    np.savez("d.npz", X=(X := noise(600, 6) * (1 + 9 * z[:, None])), z=z)
    np.save("same.npy", X)
    leakage = []
    for flags in ("", "--normalize"):
        run(f"audit d.npz --attribute z --erased same.npy --quick -o r.json {flags}")
        leakage.append(json.loads((here / "r.json").read_text())["after"]["leakage"])
    assert leakage[1] < 60 < 95 < leakage[0]


def test_old_head_suffers_where_a_new_one_does_not():
    X, z, y = two_classes(300)
    report = quick(X, z, y=y, erased=-X)
    assert report.kept.frozen_task.accuracy < 10 < 90 < report.after.task.accuracy
    assert report.kept.neighbours == 100


def test_compression_is_one_for_noise_and_high_for_a_plain_signal():
    X, z, _ = two_classes(1000)
    assert compression(read_rows(X, coin(1000, 9)), 0) == pytest.approx(1, abs=0.05)
    assert compression(read_rows(X, z), 0) > 3


@pytest.mark.real_audit
def test_compression_sees_a_signal_that_is_not_linear():
    assert compression(read_rows(*xor(1000, 40)), 0) > 1.05


def test_interval_is_wilsons_for_equal_weights():
    z = np.arange(200) % 2
    guesses = np.where(np.arange(200) < 140, z, 1 - z)
    expected = binomtest(140, 200).proportion_ci(method="wilson")
    np.testing.assert_allclose(
        interval(read_rows(noise(200), z), guesses, norm.ppf(0.975)), 100 * np.array(expected)
    )


def test_gaps_agree_with_fairlearn():
    z, y = coin(900, 1, sides=3), coin(900, 2, sides=4)
    guesses = np.where(coin(900, 3, sides=6) > z, y, coin(900, 4, sides=4))
    ours = evaluate_head(read_rows(noise(900), z, y), guesses)
    columns = [
        {"y_true": y == label, "y_pred": guesses == label, "sensitive_features": z} for label in range(4)
    ]
    gaps = np.array(
        [100 * MetricFrame(metrics=true_positive_rate, **column).difference() for column in columns]
    )
    np.testing.assert_allclose([label.gap for label in ours.labels], gaps)
    assert ours.gap == pytest.approx(np.sqrt((gaps**2).mean()))
    assert ours.parity == pytest.approx(
        100 * max(demographic_parity_difference(**column) for column in columns)
    )


def test_selection_rates_and_impact_ratios_agree_with_fairlearn():
    z, y = coin(900, 1, sides=3), coin(900, 2)
    guesses = (coin(900, 3, sides=6) > z) * 1
    ours = evaluate_head(read_rows(noise(900), z, y), guesses).labels[1]
    theirs = MetricFrame(metrics=selection_rate, y_true=y, y_pred=guesses, sensitive_features=z)
    np.testing.assert_allclose(list(ours.selection_rates.values()), 100 * theirs.by_group)
    assert min(ours.impact_ratios.values()) == pytest.approx(100 * theirs.ratio())


@pytest.mark.parametrize("true_gap", [0, 20])
def test_gap_interval_covers_the_widest_of_many_pairs(true_gap):
    z, rng, covered = np.arange(1600) % 8, np.random.default_rng(0), 0
    truth, groups = read_labels(np.zeros(1600, int)), read_labels(z)
    for _ in range(200):
        missed = rng.random(1600) < 0.3 + true_gap / 100 * (z == 0)
        low, high = label_gaps(truth, missed * 1, groups)[0].gap_interval
        covered += low <= true_gap <= high
    assert covered >= 190


def test_eraser_that_changes_nothing_costs_nothing_at_unit_length():
    X, z, y = two_classes(200)
    report = quick(X + 1, z, y=y, eraser=lambda rows: rows, normalize=True)
    assert report.kept.movement["p95"] == pytest.approx(0, abs=1e-3)
    assert report.kept.frozen_task == report.before.task


def test_retained_variance_is_estimated_closely_at_high_dimensions(monkeypatch):
    X, z = noise(900, 300) * np.linspace(2, 0.2, 300, dtype=np.float32), coin(900)
    original = Split(read_rows(X, z))
    erased = original.mapped(lambda rows: rows[:, :60])
    exact = RetainedVariance(original, 0).measure(erased).score
    monkeypatch.setattr("efface.auditing.utility.measures.MAX_EXACT_DIMENSION", 256)
    assert 30 < exact == pytest.approx(RetainedVariance(original, 0).measure(erased).score, abs=1)


@pytest.mark.parametrize("gap_in", ["fitted", "audited"])
def test_a_gap_on_one_side_does_not_change_the_attributes_type(gap_in):
    X, z = noise(120), coin(120) * 1.0
    z[0 if gap_in == "fitted" else -1] = np.nan
    eraser = efface.LEACE().fit(X[:60], sensitive_features=z[:60]).eraser_
    assert quick(X[60:], z[60:], eraser=eraser).attributes[0].classes == eraser.info["classes"]


def test_empty_cell_is_missing_not_zero():
    gaps = label_gaps(read_labels(list("xxy")), np.array([0, 1, 1]), read_labels(list("abb")))
    assert (gaps[0].gap, gaps[1].gap, gaps[1].rates) == (100, None, {"a": None, "b": 100})


def test_neighbours_and_movement():
    X = noise(400)
    assert neighbours_kept(X, noise(400, seed=1)) == pytest.approx(100 * 10 / 399, abs=1)
    assert movement(X, X + np.eye(12)[0])["median"] == pytest.approx(100 / np.sqrt(12), rel=0.05)


def test_command_writes_the_schema_and_gates(run, here):
    X, z, y = two_classes(1500)
    np.savez("d.npz", X=X, z=z, y=y, split=np.where(np.arange(1500) < 800, "train", "test"))
    np.savez("few.npz", X=noise(60), z=z[:60])
    data = "d.npz --attribute z --task y --split-column split"
    run(f"fit {data} --method leace -o e")
    run(f"audit {data} --eraser e --quick --max-leakage 12 -o r.json")
    report = json.loads((here / "r.json").read_text())
    # The schema allows keys that later versions add. Without that, it shows that today's are all described.
    strictly = {
        "object_hook": lambda node: (
            node | {"additionalProperties": False} if "required" in node and "type" in node else node
        )
    }
    jsonschema.validate(report, json.loads((ROOT / "docs/audit.schema.json").read_text(), **strictly))
    assert (report["rows"]["scored"], report["rows"]["fitted"], report["warnings"]) == (700, 800, [])
    assert {score["protocol"] for score in report["after"]["scores"]} == {"fresh", "seen", "pooled"}
    assert report["before"]["leakage"] > 95 > 62 > report["after"]["leakage"]
    assert (report["gate"]["threshold"], report["gate"]["verdict"]) == (12, "passed")
    assert {each["path"]: each["sha256"] for each in report["provenance"]["files"]} == {
        name: hashlib.sha256((here / name).read_bytes()).hexdigest() for name in ("d.npz", "e")
    }
    assert set(shlex.split(report["provenance"]["command"])) >= {*data.split(), "--quick", "--eraser"}
    run("apply e d.npz -o after.npy")
    run(f"audit {data} --erased after.npy --quick -o same.json")
    assert scores(json.loads((here / "same.json").read_text())) == scores(report)
    assert "points from chance" in run(f"audit {data} --quick --max-leakage 12", expect=1).err
    assert "too few rows" in run("audit few.npz --attribute z --quick --max-leakage 50", expect=1).err
