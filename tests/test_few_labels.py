"""Every method labels the other rows where that is reliable."""

import numpy as np
import pytest

import efface
from tests.data import coin, fast, linear_accuracy, noise

X, Z = noise(2400, 60), coin(2400)
X[:, :30] += 1.2 * Z[:, None]


def first_labelled(count, z=Z):
    return np.where(np.arange(1600) < count, z[:1600], None)


@pytest.mark.parametrize("count", [20, 99, 100])
def test_few_labels_do_nearly_as_well_as_all(count):
    model = efface.LEACE().fit(X[:1600], sensitive_features=first_labelled(count))
    alone = efface.LEACE().fit(X[:20], sensitive_features=Z[:20])
    assert (
        linear_accuracy(model.transform(X[1600:]), Z[1600:])
        < 0.62
        < 0.75
        < linear_accuracy(alone.transform(X[1600:]), Z[1600:])
    )
    record = model.eraser_.info["model_labelled"]["the attribute"]
    assert (record["from_labels"], record["rows"], model.n_unlabelled_) == (count, 1600 - count, 1600 - count)


@pytest.mark.parametrize("method", ["inlp", "codebook"])
def test_other_methods_use_them_too(method):
    model = fast()[method].fit(X[:1600], sensitive_features=first_labelled(30))
    assert linear_accuracy(model.transform(X[1600:]), Z[1600:]) < 0.62


def test_labels_that_a_classifier_cannot_learn_are_not_spread():
    info = efface.LEACE().fit(X[:1600], sensitive_features=first_labelled(100, coin(1600, 5))).eraser_.info
    assert ("model_labelled" in info, info["rows"]["used"]) == (False, 100)


@pytest.mark.light_audit
def test_a_fits_audit_scores_true_labels_only_and_its_cost_is_that_of_all_rows():
    settings = {"max_leakage": None, "rounds": 2, "random_state": 0}
    own = efface.Shield(**settings).fit(X[:1600], sensitive_features=first_labelled(100))
    assert own.report_.rows["scored"] + own.report_.rows["fitted"] == 100
    later = efface.audit(X[1600:], sensitive_features=Z[1600:], eraser=own, quick=True)
    # Unlabelled rows cannot have their class's mean taken out, and that is 15% of this variance.
    assert 0.8 * later.kept.retained < own.report_.kept.retained < later.kept.retained
    assert own.report_.kept.neighbours == pytest.approx(later.kept.neighbours, abs=15)


def test_the_command_says_that_rows_were_model_labelled(run):
    np.savez("d.npz", X=X[:1600], z=np.where(np.arange(1600) < 30, Z[:1600], np.nan))
    assert "1,570 rows of" in " ".join(run("fit d.npz --attribute z --method leace -o e").out.split())
    assert linear_accuracy(efface.load("e")(X[1600:]), Z[1600:]) < 0.62
