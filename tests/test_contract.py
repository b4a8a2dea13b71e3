"""What every estimator promises."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import efface
from tests.data import coin, fast, linear_accuracy, noise, two_classes

pytestmark = [pytest.mark.parametrize("method", fast()), pytest.mark.light_audit]
X, Z, Y = two_classes()
NEW_X, NEW_Z, NEW_Y = two_classes(seed=1)


def fit(method, X=X, z=Z, y=None, **settings):
    return fast()[method].set_params(**settings).fit(X, y, sensitive_features=z)


def test_hides_the_attribute_in_new_rows_and_keeps_the_task(method, erasers):
    erased = erasers[method](NEW_X)
    assert linear_accuracy(NEW_X, NEW_Z) > 0.95
    assert linear_accuracy(erased, NEW_Z) < 0.7
    assert linear_accuracy(erased, NEW_Y) > 0.93


def test_saved_file_gives_the_same_rows_and_bytes(method, erasers, here):
    erasers[method].save("e")
    np.testing.assert_array_equal(efface.load("e")(NEW_X), erasers[method](NEW_X))
    assert efface.load("e").to_bytes() == (here / "e").read_bytes()


@pytest.mark.real_audit  # as the fixture's erasers had
def test_same_seed_gives_the_same_file_from_read_only_input(method, erasers):
    frozen = X.copy()
    frozen.flags.writeable = False
    assert fit(method, frozen, y=Y).eraser_.to_bytes() == erasers[method].to_bytes()


def test_row_does_not_depend_on_its_batch(method, erasers):
    rows = NEW_X.astype(float)
    alone = np.array([erasers[method](row) for row in rows[:50]])
    np.testing.assert_allclose(alone, erasers[method](rows)[:50], atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(12,), (0, 12), (2, 3, 12)])
def test_keeps_float_type_and_shape(method, erasers, dtype, shape):
    erased = erasers[method](np.ones(shape, dtype))
    assert (erased.dtype, erased.shape) == (dtype, shape)


@pytest.mark.parametrize("case", ["sorted", "tiny", "huge", "offset", "float16"])
def test_awkward_rows_fit_properly(method, case):
    change = {
        "tiny": lambda A: A * 1e-4,
        "huge": lambda A: A * 1e4,
        "offset": lambda A: A + 300,
        "float16": np.float16,
    }
    prepare, order = change.get(case, np.asarray), np.argsort(Z) if case == "sorted" else slice(None)
    erased = fit(method, prepare(X[order]), Z[order]).transform(prepare(NEW_X))
    assert linear_accuracy(erased.astype(float), NEW_Z) < 0.7


def test_rare_class_is_erased_too(method):
    rows, z = noise(6000), np.arange(6000) % 100 == 0
    rows[:, 0] += 5 * z
    erased = fit(method, rows, z).transform(rows)
    assert abs(erased[z, 0].mean() - erased[~z, 0].mean()) < 1.5


def test_constant_columns_stay_constant(method):
    def padded(rows):
        return np.c_[np.full(len(rows), 0.1, np.float32), rows, np.zeros(len(rows), np.float32)]

    erased = fit(method, padded(X), y=Y).transform(padded(NEW_X))
    np.testing.assert_array_equal(erased[:, [0, -1]], padded(NEW_X)[:, [0, -1]])
    assert linear_accuracy(erased, NEW_Z) < 0.7


def test_fewer_rows_than_columns_stay_in_proportion(method):
    rows, z, _ = two_classes(30, 50)
    erased = fit(method, rows, z).transform(noise(100, 50, seed=3))
    assert np.abs(erased).max() < 30


def test_many_classes_and_a_quantity(method):
    rows, z = noise(1500), coin(1500, sides=3)
    rows[:, :3] += 3 * np.eye(3)[z]
    assert linear_accuracy(fit(method, rows[:900], z[:900]).transform(rows[900:]), z[900:]) < 0.6
    age = 40 + 5 * rows[:, 5] + 3 * noise(1500, 1, seed=4)[:, 0]
    assert linear_accuracy(fit(method, rows[:900], age[:900]).transform(rows[900:]), age[900:] > 40) < 0.62


def test_separate_attributes_of_mixed_types_and_with_gaps(method):
    rows, z, age = noise(1800), coin(1800), 40 + 9 * noise(1800, 1, seed=4)[:, 0]
    rows[:, 0] += 4 * z
    rows[:, 5] += age / 4
    given = pd.DataFrame({"z": np.array(["a", "b"])[z], "age": age})[:1200]
    given.loc[:199, "z"], given.loc[1000:, "age"] = None, np.nan
    estimator = fit(method, rows[:1200], given, combine=False)
    erased = estimator.transform(rows[1200:])
    assert linear_accuracy(erased, z[1200:]) < 0.7
    assert linear_accuracy(erased, age[1200:] > 40) < 0.65
    assert estimator.n_unlabelled_ == 0


def test_conditional_keeps_a_task_that_is_tied_to_the_attribute(method):
    rows, y = noise(3000), coin(3000)
    z = y ^ (coin(3000, 5, sides=8) == 0)
    rows[:, 0] += 4 * z
    rows[:, 1] += 4 * y
    erased = fit(method, rows[:2000], z[:2000], y[:2000], conditional=True).transform(rows[2000:])
    y, z = y[2000:], z[2000:]
    assert linear_accuracy(erased, y) > 0.92
    assert linear_accuracy(erased[y == 0], z[y == 0]) < 0.75


def test_unlabelled_rows_are_left_out_and_counted(method, erasers):
    estimator = fit(method, np.r_[X, 99 * NEW_X[:7]], [*Z, *[None] * 7], np.r_[Y, Y[:7]])
    assert estimator.n_unlabelled_ == 7
    if method != "shield":  # it holds some of them out for its audit, which moves its split
        np.testing.assert_array_equal(estimator.transform(NEW_X), erasers[method](NEW_X))


@pytest.mark.parametrize(
    ("z", "message"),
    [
        (None, "sensitive_features is required"),
        (Z[:-1], "600 vectors but 599"),
        (["a"] * 600, "one class, 'a'"),
        ([*Z[1:], "c"], "only one row: 'c'"),
        (range(600), "different label on every row"),
    ],
)
def test_bad_labels_say_why(method, z, message):
    with pytest.raises(efface.InputError, match=message):
        fit(method, z=z, y=Y)


@pytest.mark.parametrize("routing", [False, True])
def test_pipeline(method, erasers, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(fast()[method], LogisticRegression()).set_output(transform="pandas")
        key = "sensitive_features" if routing else f"{pipeline.steps[0][0]}__sensitive_features"
        pipeline.fit(pd.DataFrame(X).add_prefix("v"), Y, **{key: Z})
        assert pipeline.score(pd.DataFrame(NEW_X).add_prefix("v"), NEW_Y) > 0.92
    np.testing.assert_allclose(pipeline[0].eraser_(NEW_X).std(0), erasers[method](NEW_X).std(0), atol=0.2)


class SuppliesAttribute:
    """scikit-learn's checks cannot pass metadata, so this makes some up."""

    def fit(self, X, y=None, *, sensitive_features=None, **more):
        return super().fit(X, y, sensitive_features=alternating(X))


def alternating(X):
    return np.arange(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))) % 2


class CheckedLEACE(SuppliesAttribute, efface.LEACE):
    def partial_fit(self, X, y=None, *, sensitive_features=None):
        return super().partial_fit(X, y, sensitive_features=alternating(X))


CHECKED = {name: type(f"Checked_{name}", (SuppliesAttribute, type(e)), {}) for name, e in fast().items()}
globals().update({checked.__name__: checked for checked in CHECKED.values()})  # the checks pickle by name


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(method):
    less = {
        "shield": {"rounds": 1},
        "igbp": {"rounds": 2},
        "kernel": {"steps": 3},
        "codebook": {"n_codes": 4},  # some checks fit on ten rows
    }.get(method, {})
    estimator = (CheckedLEACE if method == "leace" else CHECKED[method])(**fast()[method].get_params() | less)
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert {
        result["check_name"]: result["exception"] for result in results if result["status"] == "failed"
    } == {}
