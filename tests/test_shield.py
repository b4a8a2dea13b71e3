import numpy as np
import pytest

import efface
from efface.methods.shield.search import Search
from efface.methods.shield.transport import gaussian_transport
from tests.data import coin, kernel_accuracy, linear_accuracy, neighbours_kept, noise, two_classes, xor


def test_gaussian_transport_is_the_symmetric_map_between_covariances():
    source, target = (np.cov(noise(30, 6, seed).T.astype(float)) for seed in (0, 1))
    move = gaussian_transport(source, target)
    np.testing.assert_allclose(move @ source @ move, target, atol=1e-10)
    np.testing.assert_allclose(move, move.T, atol=1e-10)
    assert np.linalg.eigvalsh(move).min() > 0


@pytest.mark.parametrize("single_pass", [False, True])
def test_erases_xor(single_pass):
    X, z = xor()
    shield = efface.Shield(single_pass=single_pass, rounds=30, min_neighbours=0.1, random_state=0)
    eraser = shield.fit(X[:2000], sensitive_features=z[:2000]).eraser_
    assert kernel_accuracy(eraser(X[2000:]), z[2000:]) < 0.62
    assert not single_pass or (eraser.rounds == 0 and len(eraser.steps) <= 4)


def test_finds_a_direction_shrunk_a_hundredfold():
    X, z, _ = two_classes(2400)
    X[:, 0] /= 300
    X = X @ np.linalg.qr(noise(12, 12))[0]
    erased = (
        efface.Shield(rounds=5, random_state=0).fit(X[:1600], sensitive_features=z[:1600]).transform(X[1600:])
    )
    assert efface.audit(erased, sensitive_features=z[1600:], quick=True).after.leakage < 65


def test_neighbour_budget_holds_on_new_rows_and_other_points_need_no_refit(run):
    X, z = xor(width=16)
    with pytest.warns(efface.EffaceWarning, match="could not be removed within this budget"):
        eraser = (
            efface.Shield(min_neighbours=0.85, rounds=20, random_state=0)
            .fit(X[:2400], sensitive_features=z[:2400])
            .eraser_
        )
    assert neighbours_kept(X[2400:], eraser(X[2400:])) > 82
    eraser.save("e")
    run(f"pick e --point {eraser.n_points - 1} -o strongest")
    assert (
        kernel_accuracy(efface.load("strongest")(X[2400:]), z[2400:])
        < kernel_accuracy(eraser(X[2400:]), z[2400:]) - 0.05
    )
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
    X, z, _ = two_classes()
    eraser = (
        efface.Shield(time_limit=1e-6, min_neighbours=None, random_state=0)
        .fit(X, sensitive_features=z)
        .eraser_
    )
    assert "time limit" in eraser.info["stopped"]
    assert (eraser.n_points, eraser.rounds, eraser.finished) == (2, 0, True)


def test_interruption_keeps_the_best_point_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "refit", interrupt)
    X, z, _ = two_classes(1200)
    shield = efface.Shield(rounds=5, min_neighbours=None, random_state=0).fit(
        X[:800], sensitive_features=z[:800]
    )
    assert not shield.eraser_.finished
    assert linear_accuracy(shield.transform(X[800:]), z[800:]) < 0.7
