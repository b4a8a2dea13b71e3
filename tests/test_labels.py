import numpy as np
import pandas as pd
import pytest

from efface._data.dataset import read_rows
from efface._data.labels import read_labels
from tests.data import coin, noise


@pytest.mark.parametrize(
    ("column", "names", "codes"),
    [
        (["b", "a", None, "", np.nan], ("a", "b"), [1, 0, -1, -1, -1]),
        (["NA", "None", "DE"], ("DE", "NA", "None"), [1, 2, 0]),
        ([True, False], ("False", "True"), [1, 0]),
        ([10, 2, None], ("2", "10"), [1, 0, -1]),
        ([0.0, 1.0, np.nan], ("0", "1"), [0, 1, -1]),
        (pd.Series([3, None, 1], dtype="Int64"), ("1", "3"), [1, -1, 0]),
        (pd.Series([0.5, 1.5], dtype="category"), ("0.5", "1.5"), [0, 1]),
        (pd.DataFrame({"a": ["x", "x", None], "b": [1, 2, 1]}), ("x × 1", "x × 2"), [0, 1, -1]),
    ],
)
def test_classes(column, names, codes):
    labels = read_labels(column)
    assert (labels.names, labels.values.tolist()) == (names, codes)


def test_floats_are_a_quantity_unless_told():
    assert read_labels([19.0, 43.0]).is_continuous
    assert read_labels([*np.arange(18.0, 60), np.nan]).is_continuous
    assert read_labels([19, 43], "quantity").values.tolist() == [19.0, 43.0]
    assert read_labels([19.0, 43.0], "classes").names == ("19", "43")


def test_conditional_weights_make_the_task_say_nothing_of_the_attribute():
    y = coin(900, sides=3)
    z = (coin(900, 1, sides=10) < 1 + 3 * y) * 1
    data = read_rows(noise(900), z, y, conditional=True)
    table = pd.crosstab(y, z, data.weights, aggfunc="sum").to_numpy()
    np.testing.assert_allclose(table, np.bincount(y)[:, None] / 2 * np.ones(2))
    assert data.score(y > 0) == pytest.approx(data.chance) == 50


def test_sample_keeps_proportions_and_rare_classes():
    z = np.repeat([0, 1, 2], [7000, 2990, 10])
    sample = read_rows(noise(10_000, 1), z).sample(1000, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(sample.attribute.values), [694, 296, 10], atol=1)


def test_folds_keep_groups_together():
    groups = coin(600, sides=50)
    folds = read_rows(noise(), coin(600), groups=groups).folds(3, np.random.default_rng(0))
    assert pd.Series(folds).groupby(groups).nunique().max() == 1
    assert set(folds) == {0, 1, 2}
