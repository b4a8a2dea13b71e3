"""The user's own head: each way to export or label one gives the accuracy that NumPy computes."""

import json
from types import SimpleNamespace

import anndata
import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from onnx import helper, numpy_helper
from scipy.special import expit

import efface
from efface._data.dataset import read_rows
from efface._data.reader import Split
from efface.auditing.utility.head import FrozenHead, as_head
from efface.io.formats import open_table
from efface.io.label_columns import LabelColumns

NAMES = ["weather", "unused", "sport", "money", "art"]
RNG = np.random.default_rng(0)
CODES, CENTRES = RNG.choice([0, 2, 3, 4], 301), RNG.normal(size=(5, 64)).astype(np.float32) / 2.5
X = CENTRES[CODES] + RNG.normal(size=(301, 64)).astype(np.float32)
ACCURACY = 100 * np.mean((X @ CENTRES.T).argmax(1) == CODES)
TOPICS = pd.Series(pd.Categorical.from_codes(CODES, NAMES))


def score(head, y, erased=X):
    original = Split(read_rows(X, np.arange(len(X)) % 2, y))
    predict = as_head(SimpleNamespace(predict=head) if callable(head) else head)
    return FrozenHead(predict, original).measure(original.mapped(lambda _: erased)).score


def save_head(path, weight, batch=(None,), **options):
    shapes = {"x": [*batch, weight.shape[1]], "scores": [*batch, len(weight)]}
    given, scores = (helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items())
    node = helper.make_node("MatMul", ["x", "w"], ["scores"])
    graph = helper.make_graph([node], "head", [given], [scores], [numpy_helper.from_array(weight.T, "w")])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, **options)


@pytest.mark.parametrize(
    "y",
    [
        TOPICS,
        TOPICS.array,
        TOPICS.to_frame(),
        pa.chunked_array([pa.array(TOPICS)]),
        pl.Series(TOPICS.tolist(), dtype=pl.Enum(NAMES)),
        TOPICS.cat.rename_categories([5, 4, 3, 2, 1]),
    ],
)
def test_scores_and_their_positions_follow_the_declared_order(y):
    assert score(lambda rows: rows @ CENTRES.T, y) == pytest.approx(ACCURACY)
    assert score(lambda rows: (rows @ CENTRES.T).argmax(1), y) == pytest.approx(ACCURACY)


def test_files_keep_the_declared_order(here):
    features = {"info": {"features": {"y": {"names": NAMES, "_type": "ClassLabel"}}}}
    pq.write_table(pa.table({"y": CODES}, metadata={"huggingface": json.dumps(features)}), "label.parquet")
    pd.DataFrame({"y": TOPICS}).to_parquet("pandas.parquet", row_group_size=7)
    pd.DataFrame({"y": TOPICS}).to_feather("pandas.arrow")
    pl.DataFrame({"y": TOPICS.tolist()}, {"y": pl.Enum(NAMES)}).write_parquet("enum.parquet")
    (here / "folder").mkdir()
    (here / "folder/0.parquet").symlink_to(here / "label.parquet")
    with pd.option_context("future.infer_string", False):  # anndata cannot write pandas 3's strings
        obs = pd.DataFrame({"y": pd.Categorical.from_codes(CODES, NAMES)}).rename(index=str)
        anndata.AnnData(obs=obs, obsm={"X_pca": X}).write_h5ad("cells.h5ad")
    for name in ("label.parquet", "pandas.parquet", "pandas.arrow", "enum.parquet", "folder", "cells.h5ad"):
        y = LabelColumns(open_table(name, wanted=["y"]), ["y"]).labels("y")
        assert score(lambda rows: rows @ CENTRES.T, y) == pytest.approx(ACCURACY), name


def test_without_a_declared_order_scores_are_in_sorted_order(here):
    undeclared, weight = pl.Series("y", TOPICS.tolist(), pl.Categorical), CENTRES[[4, 3, 2, 0]]
    undeclared.to_frame().write_parquet("y.parquet")
    stored = LabelColumns(open_table("y.parquet", wanted=["y"]), ["y"]).labels("y")
    expected = 100 * np.mean(np.array([4, 3, 2, 0])[(X @ weight.T).argmax(1)] == CODES)
    for y in (TOPICS.tolist(), undeclared, stored):
        assert score(lambda rows: rows @ weight.T, y) == pytest.approx(expected)


@pytest.mark.parametrize("link", [lambda x: x[:, None], expit, lambda x: x > 0, lambda x: expit(1e9 * x)])
@pytest.mark.parametrize("names", [["yes", "no"], [0, 1]])
def test_one_logit_or_probability_is_for_the_second_class(link, names):
    logit = lambda rows: rows[:, 0].astype(float)  # noqa: E731
    truth = X[:, 0] + 0.3 * X[:, 1] > 0
    y, expected = pd.Categorical.from_codes(truth * 1, names), 100 * np.mean((X[:, 0] > 0) == truth)
    for erased in (X, X * 1e-9):  # small logits must not be taken for probabilities
        assert score(lambda rows: link(logit(rows)), y, erased) == pytest.approx(expected)


@pytest.mark.parametrize("batch", [(1,), (8,), ()])
def test_a_fixed_batch(here, batch):
    save_head("head.onnx", CENTRES, batch)
    assert score("head.onnx", TOPICS) == pytest.approx(ACCURACY)


def test_external_weights_are_those_beside_the_model(here):
    (here / "new").mkdir()
    external = {"save_as_external_data": True, "location": "head.onnx.data", "size_threshold": 0}
    save_head("new/head.onnx", CENTRES, **external)
    save_head("head.onnx", CENTRES[::-1], **external)
    assert score("new/head.onnx", TOPICS) == pytest.approx(ACCURACY)
    (here / "new/head.onnx.data").unlink()
    with pytest.raises(efface.InputError, match="beside it"):
        score("new/head.onnx", TOPICS)


@pytest.mark.parametrize(
    ("head", "y", "message"),
    [
        (lambda rows: np.roll(rows, 1, 0) @ CENTRES.T, TOPICS, "at chance"),
        (lambda rows: rows @ np.roll(CENTRES, 1, 0).T, TOPICS, "at chance.*order 'weather', 'unused'"),
        (lambda rows: np.zeros(len(rows), int), np.arange(301) // 290, "at chance"),
        (lambda rows: rows[:, 1], X[:, 0], "at chance"),
        (lambda rows: rows @ CENTRES[[0, 1, 2, 4, 3]].T, TOPICS, "in another order"),
        (lambda rows: rows[:, :3], TOPICS, "each of the 5 classes"),
        (lambda rows: rows[:, :5] * np.nan, TOPICS, "NaN"),
    ],
)
def test_a_head_that_does_not_do_the_task_is_refused(head, y, message):
    with pytest.raises(efface.InputError, match=message):
        score(head, y)
