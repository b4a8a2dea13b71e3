import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import efface
from efface._data.dataset import read_rows
from efface._numerics.backend import CPU
from efface._numerics.normalizer import Normalizer
from efface.eraser.steps import Dither
from efface.methods.shield.measurements import Measurements
from efface.methods.shield.noise import _dither
from efface.methods.shield.smoothing import smoothed_ranks
from efface.methods.shield.suppression import Suppressor
from efface.methods.shield.transport import gaussian_transport, transport_step
from tests.data import coin, kernel_accuracy, linear_accuracy, neighbours_kept, noise, two_classes, xor


def clusters(rows=2400, dimension=80, size=8, seed=0):
    """Small clusters of one class each: a smooth map leaves each row beside its own cluster."""
    cluster = np.random.default_rng(seed).integers(rows // size, size=rows)
    X = noise(rows // size, dimension, seed)[cluster] + 0.7 * noise(rows, dimension, seed + 1)
    return X, cluster % 2


def nearest_accuracy(erased, z, n_train):
    model = KNeighborsClassifier(1, metric="cosine").fit(erased[:n_train], z[:n_train])
    return model.score(erased[n_train:], z[n_train:])


@pytest.fixture(scope="module")
def to_target():
    X, z = clusters()
    shield = efface.Shield(max_leakage=8, random_state=0).fit(X[:1600], sensitive_features=z[:1600])
    return X, z, shield.eraser_


def test_gaussian_transport_is_the_symmetric_map_between_covariances():
    source, target = (np.cov(noise(30, 6, seed).T.astype(float)) for seed in (0, 1))
    move = gaussian_transport(source, target)
    np.testing.assert_allclose(move @ source @ move, target, atol=1e-10)
    np.testing.assert_allclose(move, move.T, atol=1e-10)
    assert np.linalg.eigvalsh(move).min() > 0


def test_transport_equalises_means_and_covariances_although_the_router_errs():
    X, z = noise(6000, 6), coin(6000)
    X[:, 0] += 3 * z
    X[:, 1] *= 1 + z
    data = read_rows(X, z)
    moved = transport_step(data, Normalizer.of(X), CPU, np.random.default_rng(0))(X)
    np.testing.assert_allclose(moved[z == 0].mean(0), moved[z == 1].mean(0), atol=1e-3)
    assert np.abs(np.cov(moved[z == 0].T) - np.cov(moved[z == 1].T)).max() < 0.3  # it was 3


def test_dither_has_its_stated_covariance_and_ignores_rounding():
    deviations, X = np.linspace(0.5, 2, 20), noise(20_000, 20).astype(float)
    dither = _dither(deviations, 20, np.random.default_rng(0))
    added = (dither(X) - X) / deviations
    np.testing.assert_allclose(np.cov(np.c_[added, X].T), np.eye(40), atol=0.05)
    np.testing.assert_allclose(dither(X.astype(np.float32).astype(float) * (1 + 1e-7)), dither(X), atol=1e-4)
    nudged = X + 0.2 * noise(20_000, 20, seed=1)
    assert abs(np.mean(added * (dither(nudged) - nudged) / deviations)) < 0.05


@pytest.mark.parametrize("single_pass", [False, True])
def test_erases_xor(single_pass):
    X, z = xor()
    shield = efface.Shield(single_pass=single_pass, rounds=30, min_neighbours=0.1, random_state=0)
    eraser = shield.fit(X[:2000], sensitive_features=z[:2000]).eraser_
    assert kernel_accuracy(eraser(X[2000:]), z[2000:]) < 0.62
    assert not single_pass or (eraser.rounds == 0 and len(eraser.steps) <= 4)
    assert not any(isinstance(step, Dither) for step in eraser.steps)


def test_target_defeats_nearest_neighbours_and_keeps_most_of_those_that_meet_it(to_target):
    X, z, eraser = to_target
    erased, chosen = eraser(X), eraser.history[eraser.info["point"]]
    assert eraser.info["target"] == {"max_leakage": 8, "met": True}
    assert nearest_accuracy(erased, z, 1600) < 0.6 < 0.95 < nearest_accuracy(X, z, 1600)
    assert chosen["retained"] == max(each["retained"] for each in eraser.history if each["excess"] <= 8)
    recovered = LinearRegression().fit(erased[:1600], X[:1600]).score(erased[1600:], X[1600:])
    assert 100 * recovered == pytest.approx(chosen["retained"], abs=4)
    assert chosen["retained"] > 10


def test_listed_points_agree_with_a_later_audit_which_also_attacks_the_noise(to_target):
    X, z, eraser = to_target
    fitted = {"fit_X": X[:1600], "fit_sensitive_features": z[:1600], "quick": True}
    after = efface.audit(X[1600:], sensitive_features=z[1600:], eraser=eraser, **fitted).after
    chosen = eraser.history[eraser.info["point"]]
    assert after.leakage == pytest.approx(chosen["leakage"], abs=4)
    assert after.with_eraser.score > after.leakage + 5
    assert "keep the eraser from adversaries" in eraser.info["stopped"]


@pytest.mark.parametrize("grouped", [False, True])
def test_block_folds_are_stratified_blocks_from_all_through_the_rows(grouped):
    z, position = coin(4800, sides=3), np.arange(4800)
    z[::600] = 3  # a class of eight rows
    groups = np.random.default_rng(0).permutation(2400)[position // 2] if grouped else None
    folds = read_rows(noise(4800, 2), z, groups=groups).block_folds(4, np.random.default_rng(0))
    counts = pd.crosstab(z, folds).to_numpy()
    np.testing.assert_allclose(counts, counts.mean(1, keepdims=True) + 0 * counts, rtol=0.1)
    assert np.mean(folds[1:] == folds[:-1]) > 0.8  # for random folds it is 0.25
    assert all(len(set(quarter)) == 4 for quarter in np.split(folds, 4))
    assert not grouped or (folds[::2] == folds[1::2]).all()


def test_target_for_a_public_eraser_counts_the_attack_on_the_noise(to_target):
    X, z, private = to_target
    shield = efface.Shield(max_leakage=8, public_eraser=True, random_state=0)
    public = shield.fit(X[:1600], sensitive_features=z[:1600]).eraser_
    ours, theirs = (each.history[each.info["point"]] for each in (public, private))
    assert ours["with_eraser"] < 59 < theirs["with_eraser"]
    assert ours["retained"] < theirs["retained"]


def few_revealing_rows(rows, dimension=70):
    """One row in eight lies in a small cluster of young or of old people. The others say nothing of age."""
    X, age, y = noise(rows, dimension), noise(rows, 1, seed=1)[:, 0], coin(rows, 2)
    revealing, cluster = np.arange(rows) % 8 == 0, coin(rows, 3, sides=6)
    X[revealing] += 1.2 * noise(6, dimension, seed=4)[cluster[revealing]]
    age[revealing] += np.where(cluster[revealing] % 2, 2, -2)
    X[:, 0] += 5 * y
    return X, age, y, revealing


@pytest.mark.parametrize("task", ["none", "classes", "continuous"])
def test_suppression_replaces_the_revealing_rows_by_means_and_no_others(task):
    X, age, y, revealing = few_revealing_rows(1600)
    data = read_rows(X, age, {"none": None, "classes": y, "continuous": X[:, 0]}[task])[:1200]
    step = Suppressor(data, [data], CPU, np.random.default_rng(0)).step(0.15)
    X, y, revealing, output = X[1200:], y[1200:], revealing[1200:], step(X[1200:])
    replaced = (output != X).any(1)
    assert replaced[revealing].mean() > 0.9
    assert replaced.mean() == pytest.approx(0.15, abs=0.05)
    assert len(np.unique(output[replaced], axis=0)) == {"none": 1, "classes": 2, "continuous": 4}[task]
    assert task == "none" or np.mean((output[replaced, 0] > 2.5) == y[replaced]) > 0.85


def test_target_suppresses_a_few_rows_where_that_keeps_more_than_noise():
    X, age, _, _ = few_revealing_rows(2000)
    shield = efface.Shield(max_leakage=3, rounds=2, random_state=0)
    with pytest.warns(efface.EffaceWarning, match="It suppresses about"):
        eraser = shield.fit(X[:1200], sensitive_features=age[:1200]).eraser_
    erased, model = eraser(X), KNeighborsRegressor(30, metric="cosine")
    before, after = (
        model.fit(rows[:1200], age[:1200]).score(rows[1200:], age[1200:]) for rows in (X, erased)
    )
    assert after < 0.03 < 0.2 < before
    assert eraser.info["target"]["met"]
    assert not any(isinstance(step, Dither) for step in eraser.steps)
    assert eraser.history[eraser.info["point"]]["retained"] > 60


def test_smoothed_ranks_are_nearer_to_the_signal_than_the_labels_are():
    X = noise(1500, 10)
    signal = np.abs(X[:, 0]) + X[:, 1]
    data = read_rows(X, signal + 3 * noise(1500, 1, seed=1)[:, 0])
    smoothed = smoothed_ranks(data, np.random.default_rng(0)).values
    assert np.corrcoef(smoothed, signal)[0, 1] > np.corrcoef(data.attribute.values, signal)[0, 1] + 0.2


def test_target_that_the_task_rules_out_saves_the_nearest_and_exits_1(run):
    X, z, _ = two_classes(400)
    np.savez("d.npz", X=X, z=z, y=np.where(coin(400, 3, sides=20) == 0, "a", z))
    outcome = run("fit d.npz --attribute z --task y --max-leakage 5 --set rounds=2 -o e", expect=1)
    assert "Failed: The target of 5 points over chance was not met" in outcome.err
    assert efface.load("e").info["target"] == {"max_leakage": 5, "met": False}


def test_target_holds_for_each_of_several_attributes():
    X, z, age = noise(2000, 16), coin(2000), noise(2000, 1, seed=4)[:, 0]
    X[:, 0] += 4 * z
    X[:, 1] += 2 * age
    given = pd.DataFrame({"z": z, "age": age})[:1000]
    shield = efface.Shield(max_leakage=10, combine=False, rounds=2, random_state=0)
    erased = shield.fit(X[:1000], sensitive_features=given).transform(X[1000:])
    assert shield.eraser_.info["target"]["met"]
    assert max(kernel_accuracy(erased, z[1000:]), kernel_accuracy(erased, age[1000:] > 0)) < 0.6


def test_when_nothing_fits_the_budget_it_says_so_and_exits_1(run):
    X, z = load_digits(return_X_y=True)
    np.savez("d.npz", X=X[:600], z=z[:600])
    outcome = run("fit d.npz --attribute z --min-neighbours 0.99 -o e", expect=1)
    assert "Failed: The eraser changes nothing" in outcome.err
    assert efface.load("e").n_points > 2


def test_few_rows_of_many_dimensions_are_erased_and_keep_their_neighbours():
    X, z = noise(700, 1000), coin(700)
    X[:, :20] += 2 * z[:, None]
    eraser = efface.Shield(rounds=2, random_state=0).fit(X[:200], sensitive_features=z[:200]).eraser_
    erased = eraser(X[200:])
    assert "failure" not in eraser.info
    assert abs(erased[z[200:] == 1, :20].mean() - erased[z[200:] == 0, :20].mean()) < 0.6  # it was 2
    assert max(array.size for step in eraser.steps for array in step.arrays().values()) < 1000 * 100
    assert erased[:, 20:].var() > 0.9


def rectified(dimension):
    """Half of the values are zero. Where a zero lands after erasure shows how far its row was moved."""
    X, z = noise(2400, 24), coin(2400)
    X[:, 0] += 3 * (2 * z - 1)
    return np.maximum(X @ noise(24, dimension, seed=5), 0), z


def tree_accuracy(erased, z):
    model = HistGradientBoostingClassifier(max_iter=20, max_features=0.1, max_bins=63, random_state=0)
    return model.fit(erased[:400], z[:400]).score(erased[400:], z[400:])


def test_what_trees_read_from_sparse_rows_is_listed():
    X, z = rectified(100)
    eraser = efface.Shield(stages=(), random_state=0).fit(X[:1600], sensitive_features=z[:1600]).eraser_
    (leace,) = (point for point in eraser.history if point["kind"] == "linear")
    found = 100 * tree_accuracy(eraser.at(leace["point"])(X[1600:]), z[1600:])
    assert leace["leakage"] > found - 3 > 85


def test_the_rest_of_each_row_is_dropped_if_it_gives_the_attribute_away():
    X, z = rectified(1200)
    shield = efface.Shield(rounds=5, stages=("transport", "rounds"), random_state=0)
    eraser = shield.fit(X[:1600], sensitive_features=z[:1600]).eraser_
    chosen = eraser.history[eraser.info["point"]]
    (passed_through,) = (point for point in eraser.history if point["level"] and not point["drops_rest"])
    assert chosen["drops_rest"]
    before = tree_accuracy(eraser.at(passed_through["point"])(X[1600:]), z[1600:])
    assert tree_accuracy(eraser(X[1600:]), z[1600:]) < before - 0.05


def test_a_leak_outside_the_subspace_is_counted_before_erasure_as_well_as_after():
    X, z = noise(1600, 900), coin(1600)
    X[:, :4] += 0.7 * z[:, None]
    X[:, 4:12] = np.where(z[:, None], np.sign(X[:, 4:12]), X[:, 4:12])  # the same mean and variance
    eraser = efface.Shield(stages=(), random_state=0).fit(X, sensitive_features=z).eraser_
    untouched, leace = (
        next(p for p in eraser.history if p["kind"] == kind) for kind in ("untouched", "linear")
    )
    assert untouched["leakage"] > 95
    assert leace["leakage"] > 90


def test_rows_without_a_label_help():
    X, z = noise(5000, 40), coin(5000)
    X[:, 0] += 8 * z
    X[:, 1:21] *= 1 + 0.6 * z[:, None]
    partly = np.where(np.arange(4000) < 200, z[:4000], np.nan)
    shield = efface.Shield(stages=("transport",), min_neighbours=None, random_state=0)
    alone = shield.fit(X[:200], sensitive_features=z[:200]).transform(X[4000:])
    helped = shield.fit(X[:4000], sensitive_features=partly).transform(X[4000:])
    assert kernel_accuracy(helped, z[4000:]) < kernel_accuracy(alone, z[4000:]) - 0.05


def test_search_is_a_budget_when_matches_are_given():
    X, z = xor(1200, 16)
    X[600:] = X[:600] + 0.8 * noise(600, 16, seed=3)
    z[600:] = z[:600]
    shield = efface.Shield(min_task=0.99, rounds=5, random_state=0)
    eraser = shield.fit(X, sensitive_features=z, matches=np.arange(1200) % 600).eraser_
    chosen, floor = eraser.history[eraser.info["point"]], eraser.info["budget"]["search"]
    assert chosen["search"] >= floor > eraser.history[-1]["search"]


def test_groups_that_leave_nothing_to_hold_out_are_refused():
    X, z, _ = two_classes()
    with pytest.raises(efface.InputError, match="2 groups"):
        efface.Shield().fit(X, sensitive_features=z, groups=z)


def test_finds_a_direction_shrunk_a_hundredfold():
    X, z, _ = two_classes(2400)
    X[:, 0] /= 300
    X = X @ np.linalg.qr(noise(12, 12))[0]
    shield = efface.Shield(rounds=5, random_state=0).fit(X[:1600], sensitive_features=z[:1600])
    assert (
        efface.audit(shield.transform(X[1600:]), sensitive_features=z[1600:], quick=True).after.leakage < 65
    )


def test_neighbour_budget_holds_on_new_rows_and_other_points_need_no_refit(run):
    X, z = clusters(1600, 24)
    with pytest.warns(efface.EffaceWarning):
        shield = efface.Shield(min_neighbours=0.7, rounds=5, random_state=0)
        eraser = shield.fit(X[:1200], sensitive_features=z[:1200]).eraser_
    assert neighbours_kept(X[1200:], eraser(X[1200:])) > 67
    eraser.save("e")
    run(f"pick e --point {eraser.n_points - 1} -o strongest")
    assert nearest_accuracy(efface.load("strongest")(X), z, 1200) < nearest_accuracy(eraser(X), z, 1200) - 0.2
    np.testing.assert_array_equal(efface.load("strongest").at(eraser.info["point"])(X), eraser(X))


def test_task_budget_is_kept_where_the_attribute_is_the_task():
    X, z, _ = two_classes(2400)
    y = np.where(coin(2400, 3, sides=20) == 0, "a", z)
    loose, tight = (
        efface.Shield(min_task=share, min_neighbours=None, rounds=5, random_state=0)
        .fit(X[:1600], y[:1600], sensitive_features=z[:1600])
        .transform(X[1600:])
        for share in (None, 0.98)
    )
    assert linear_accuracy(tight, y[1600:]) > 0.95 * linear_accuracy(X[1600:], y[1600:])
    assert linear_accuracy(loose, z[1600:]) < 0.7


def test_time_limit_ends_the_search_with_a_usable_eraser():
    X, z, _ = two_classes(1200)
    eraser = (
        efface.Shield(time_limit=1e-6, min_neighbours=None, random_state=0)
        .fit(X[:800], sensitive_features=z[:800])
        .eraser_
    )
    assert "time limit" in eraser.info["stopped"]
    assert (eraser.n_points, eraser.rounds, eraser.finished) == (2, 0, True)
    assert linear_accuracy(eraser(X[800:]), z[800:]) < 0.7


def test_interruption_keeps_the_best_point_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Measurements, "final_builder", interrupt)
    X, z, _ = two_classes(1200)
    shield = efface.Shield(rounds=5, min_neighbours=None, random_state=0).fit(
        X[:800], sensitive_features=z[:800]
    )
    assert not shield.eraser_.finished
    assert linear_accuracy(shield.transform(X[800:]), z[800:]) < 0.7


def test_transport_alone_is_chosen_only_where_there_are_no_rounds():
    X, z = xor(900)
    for stages, level in ((["transport"], 0), (["transport", "rounds"], 3)):
        shield = efface.Shield(rounds=3, stages=stages, min_neighbours=None, random_state=0)
        eraser = shield.fit(X, sensitive_features=z).eraser_
        chosen = eraser.history[eraser.info["point"]]
        assert (chosen["kind"], chosen["level"]) == ("staged", level)
