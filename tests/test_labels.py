import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import efface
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


def test_floats_are_continuous_unless_told():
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


@pytest.mark.parametrize("library", ["polars", "polars frame", "arrow", "masked"])
def test_integers_with_gaps_are_classes_in_any_table_library(library):
    cells = [*range(18, 60), None]
    column = {
        "polars": lambda: pytest.importorskip("polars").Series(cells),
        "polars frame": lambda: pytest.importorskip("polars").DataFrame({"age": cells}),
        "arrow": lambda: pa.chunked_array([cells]),
        "masked": lambda: np.ma.masked_equal([*range(18, 60), -1], -1),
    }[library]()
    labels = read_labels(column)
    assert (labels.names, labels.values[-1]) == (read_labels(cells[:-1]).names, -1)


def test_pandas_labels_follow_the_index_of_the_vectors():
    X = pd.DataFrame(noise(20), index=[f"row {number}" for number in range(20)])
    z = pd.Series(np.arange(20), X.index)
    shuffled = z.sample(frac=1, random_state=0)
    data = read_rows(X, {"a": shuffled, "b": z}, shuffled, groups=shuffled)
    for labels in (*data.attribute.columns.values(), data.task, data.groups):
        assert labels.values.tolist() == list(range(20))
    with pytest.warns(efface.EffaceWarning, match="2 of the 20 rows"):
        partial = read_rows(X, shuffled.drop(["row 0", "row 1"])).attribute
    assert (partial.values.tolist(), partial.names[0]) == ([-1, -1, *range(18)], "2")


def test_indexes_that_cannot_be_matched():
    X, z = pd.DataFrame(noise(4), index=list("abcd")), pd.Series([0, 1, 1, 0])
    with pytest.warns(efface.EffaceWarning, match="by position"):
        assert read_rows(X, z).attribute.values.tolist() == [0, 1, 1, 0]
    for index, message in (("wxyz", "no value in common"), ("aabc", "repeated")):
        with pytest.raises(efface.InputError, match=message):
            read_rows(X, z.set_axis(list(index)))
    with pytest.raises(efface.InputError, match="different orders"):
        read_rows(noise(4), z, z[::-1])
