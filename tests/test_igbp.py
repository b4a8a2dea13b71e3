import numpy as np
import pytest
import torch

import efface
from efface._numerics.classifiers import TaskHead
from efface._numerics.networks import Probe
from tests.data import coin, fast, kernel_accuracy, noise, two_classes, xor


def test_erases_xor_which_no_linear_map_removes():
    X, z = xor()
    scores = {
        type(method).__name__: kernel_accuracy(
            method.fit(X[:2000], sensitive_features=z[:2000]).transform(X[2000:]), z[2000:]
        )
        for method in (efface.LEACE(), efface.IGBP(random_state=0))
    }
    assert scores["LEACE"] > 0.9
    assert scores["IGBP"] < 0.62


def test_stops_only_when_a_stronger_probe_agrees():
    X, z, _ = two_classes(4000)
    eraser = efface.IGBP(random_state=0).fit(X, sensitive_features=z).eraser_
    assert eraser.rounds < 100
    assert eraser.history[-1]["stronger_probe"] <= 52
    assert "chance" in eraser.info["stopped"]
    X, z = xor()
    untrained = (
        efface.IGBP(rounds=10, hidden=(), stop_margin=10, random_state=0).fit(X, sensitive_features=z).eraser_
    )
    assert untrained.history[-1]["probe"] < 60 < untrained.history[-1]["stronger_probe"]
    assert "all 10 rounds" in untrained.info["stopped"]


def test_task_budget_rolls_back_to_the_last_round_that_met_it(monkeypatch):
    X, z, y = two_classes(2000)
    settings = {"rounds": 30, "stop_margin": None, "random_state": 0}
    whole = efface.IGBP(min_task=0.01, **settings).fit(X, y, sensitive_features=z).eraser_
    limit = whole.first(14)(X)

    def score(head, held):
        """The task is lost from round 14 on, which is known by the rows that reach the head."""
        late = [whole.first(rounds)(X) for rounds in range(14, 31)]
        return 10.0 if any(np.abs(rows - held.X[0]).max(1).min() < 1e-5 for rows in late) else 90.0

    assert not np.allclose(limit, whole.first(13)(X))
    monkeypatch.setattr(TaskHead, "score", score)
    eraser = efface.IGBP(**settings).fit(X, y, sensitive_features=z).eraser_
    assert "After round 13" in eraser.info["stopped"]
    np.testing.assert_array_equal(eraser(X), whole.first(13)(X))


def test_an_eraser_that_the_task_rules_out_is_a_failure():
    X, z, _ = two_classes(2000)
    with pytest.warns(efface.EffaceWarning, match="changes nothing"):
        tied = efface.IGBP(random_state=0).fit(X, z, sensitive_features=z)
    assert "min_task" in tied.eraser_.info["failure"]


@pytest.mark.parametrize(("rows_lost", "rounds"), [(4, 20), (6, 0)])
def test_a_loss_too_small_for_the_held_rows_to_show_does_not_stop_it(monkeypatch, rows_lost, rounds):
    X, z, y = two_classes(600)
    original = iter([90.0])
    monkeypatch.setattr(TaskHead, "score", lambda _, held: next(original, 90 - 100 * rows_lost / len(held)))
    with pytest.warns(efface.EffaceWarning, match="held-out rows cannot show a loss"):
        fitted = efface.IGBP(rounds=20, stop_margin=None, random_state=0).fit(X, y, sensitive_features=z)
    assert fitted.eraser_.rounds == rounds


def test_interruption_keeps_finished_rounds(monkeypatch, run):
    X, z, _ = two_classes()
    np.savez("d.npz", X=X, z=z)
    train, calls = Probe.train, iter(range(3))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return train(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Probe, "train", interrupted)
        run("fit d.npz --attribute z --method igbp -o e", expect=130)
    assert not efface.load("e").finished
    assert "unfinished" in run("inspect e").out
    whole = efface.IGBP(rounds=3, random_state=0).fit(X, sensitive_features=z)
    np.testing.assert_array_equal(efface.load("e")(X), whole.transform(X))


def test_paper_preset_trains_a_probe_as_wide_as_the_input():
    X, z, _ = two_classes()
    eraser = efface.IGBP.paper(rounds=1, random_state=0).fit(X, sensitive_features=z).eraser_
    assert eraser.steps[0].layers[0].shape == (12, 12)
    assert (eraser.settings["learning_rate"], eraser.settings["batch_size"]) == (2e-4, 256)


def test_rows_are_not_moved_out_of_their_subspace():
    X = noise(800, 4) @ noise(4, 10, seed=1)
    erased = fast()["igbp"].fit(X, sensitive_features=X[:, 0] > 0).transform(X)
    assert np.linalg.svd(erased, compute_uv=False)[4] < 1e-3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("method", ["igbp", "shield"])
def test_torch_back_end_agrees_with_numpy(device, method):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    X = noise()
    z = coin(600, sides=3)
    X[:, :3] += 3 * np.eye(3)[z]
    ours, theirs = (
        fast()[method].set_params(rounds=2, device=d).fit_transform(X, sensitive_features=z)
        for d in (None, device)
    )
    assert np.median(np.abs(ours - theirs)) < 1e-2 < np.median(np.abs(ours - X))


@pytest.mark.parametrize("setting", [{"rounds": 0}, {"hidden": 5}, {"loss": "hinge"}, {"device": "abacus"}])
def test_bad_settings_are_named(setting):
    with pytest.raises(efface.InputError, match=next(iter(setting))):
        efface.IGBP(**setting).fit(noise(), sensitive_features=coin(600))
