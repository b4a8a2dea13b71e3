"""Shield without a target, and the stages of its continuous erasers."""

import numpy as np
import pytest
import scipy.linalg

import efface
from efface._data.dataset import read_rows
from efface._numerics.moments import Normalizer
from efface._numerics.networks import CPU
from efface.methods.shield.continuous import gaussian_transport, smoothed_ranks, transport_step
from tests.data import (
    clusters,
    coin,
    kernel_accuracy,
    linear_accuracy,
    neighbours_kept,
    noise,
    two_classes,
    xor,
)

pytestmark = pytest.mark.light_audit  # independent models score these erasers


def fit(X, z, y=None, matches=None, **settings):
    shield = efface.Shield(max_leakage=None, random_state=0, **settings)
    return shield.fit(X, y, sensitive_features=z, matches=matches)


def test_gaussian_transport_is_the_symmetric_map_between_covariances():
    source, target = (np.cov(noise(30, 6, seed).T.astype(float)) for seed in (0, 1))
    move = gaussian_transport(source, scipy.linalg.sqrtm(target))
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


def test_smoothed_ranks_are_nearer_to_the_signal_than_the_labels_are():
    X = noise(1500, 10)
    signal = np.abs(X[:, 0]) + X[:, 1]
    data = read_rows(X, signal + 3 * noise(1500, 1, seed=1)[:, 0])
    smoothed = smoothed_ranks(data, np.random.default_rng(0)).values
    assert np.corrcoef(smoothed, signal)[0, 1] > np.corrcoef(data.attribute.values, signal)[0, 1] + 0.2


@pytest.mark.parametrize("single_pass", [False, True])
def test_erases_xor(single_pass):
    X, z = xor()
    eraser = fit(X[:2000], z[:2000], single_pass=single_pass, rounds=30, min_neighbours=0.1).eraser_
    assert kernel_accuracy(eraser(X[2000:]), z[2000:]) < 0.62
    assert not single_pass or (eraser.rounds == 0 and len(eraser.steps) <= 4)


def test_it_warns_of_what_is_left_and_keeps_its_budget_on_new_rows(run):
    X, z = clusters(1600, 24)
    with pytest.warns(efface.EffaceWarning, match="adversaries read the attribute at .* promises nothing"):
        shield = fit(X[:1200], z[:1200], min_neighbours=0.7, rounds=8)
    eraser = shield.eraser_
    assert (shield.report_.gate, "failure" in eraser.info) == (None, False)
    assert shield.report_.after.leakage > 75
    assert neighbours_kept(X[1200:], eraser(X[1200:])) > 64
    eraser.save("e")
    run("pick e --point 0 -o untouched")
    np.testing.assert_array_equal(efface.load("untouched")(X), X)
    np.testing.assert_array_equal(efface.load("untouched").at(eraser.info["point"])(X), eraser(X))


def test_when_nothing_fits_the_budget_it_says_so_and_exits_1(run):
    X, z = xor(600)
    np.savez("d.npz", X=X, z=z + 2 * (X[:, 2] > 0))
    outcome = run("fit d.npz --attribute z --max-leakage none --min-neighbours 0.99 -o e", expect=1)
    assert "Failed: The eraser changes nothing" in outcome.err


def test_few_rows_of_many_dimensions_are_erased_and_keep_their_neighbours():
    X, z = noise(700, 1000), coin(700)
    X[:, :20] += 2 * z[:, None]
    eraser = fit(X[:200], z[:200], rounds=2).eraser_
    erased = eraser(X[200:])
    assert "failure" not in eraser.info
    assert abs(erased[z[200:] == 1, :20].mean() - erased[z[200:] == 0, :20].mean()) < 0.6  # it was 2
    assert max(array.size for step in eraser.steps for array in step.arrays().values()) < 1000 * 100
    assert erased[:, 20:].var() > 0.9


def test_search_is_a_budget_when_matches_are_given():
    X, z = xor(1200, 16)
    X[600:], z[600:] = X[:600] + 0.8 * noise(600, 16, seed=3), z[:600]
    eraser = fit(X, z, matches=np.arange(1200) % 600, min_task=0.99, rounds=40, min_neighbours=None).eraser_
    chosen, floor = eraser.history[eraser.info["point"]], eraser.info["budget"]["search"]
    assert chosen["search"] > floor - 2 > eraser.history[-1]["search"]


def test_finds_a_direction_shrunk_a_hundredfold():
    X, z, _ = two_classes(2400)
    X[:, 0] /= 300
    rotation = np.linalg.qr(noise(12, 12))[0]
    erased = fit(X[:1600] @ rotation, z[:1600], rounds=5).transform(X[1600:] @ rotation)
    assert kernel_accuracy(erased @ rotation.T, z[1600:]) < 0.65 < 0.95 < kernel_accuracy(X[1600:], z[1600:])


def test_task_budget_is_kept_where_the_attribute_is_the_task():
    X, z, _ = two_classes(2400)
    y = np.where(coin(2400, 3, sides=20) == 0, "a", z)
    loose, tight = (
        fit(X[:1600], z[:1600], y[:1600], min_task=share, min_neighbours=None, rounds=2).transform(X[1600:])
        for share in (None, 0.98)
    )
    assert linear_accuracy(tight, y[1600:]) > 0.95 * linear_accuracy(X[1600:], y[1600:])
    assert linear_accuracy(loose, z[1600:]) < 0.7


@pytest.mark.parametrize("cause", ["time limit", "interruption"])
def test_stopping_early_keeps_the_best_eraser_so_far(monkeypatch, cause):
    def interrupt(*_):
        raise KeyboardInterrupt

    if cause == "interruption":
        monkeypatch.setattr("efface.methods.shield.continuous.transport_step", interrupt)
    X, z = xor(1200)
    X[:, 2] += 4 * z
    eraser = fit(
        X[:800], z[:800], time_limit=1e-6 if cause == "time limit" else None, min_neighbours=None
    ).eraser_
    assert (eraser.n_points, eraser.rounds, eraser.finished) == (2, 0, cause == "time limit")
    assert linear_accuracy(eraser(X[800:]), z[800:]) < 0.7
