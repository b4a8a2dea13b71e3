"""Search: the metrics against trec_eval, relevance as users give it, and the eraser for search."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from sklearn.metrics.pairwise import cosine_similarity

import efface
from efface._data.dataset import read_rows
from efface._data.matches import read_matches
from efface._data.reader import array_reader
from efface._numerics.neighbours import largest
from efface.auditing.sampling import sample_of, with_matches_grouped
from efface.auditing.utility.search import SearchBenchmark
from efface.eraser.steps import run_steps
from efface.io.qrels import read_qrels
from efface.methods.search import fit_for_search
from efface.workflows.file_rows import file_rows
from efface.workflows.labelled_file import LabelledFile, Selection
from tests.data import coin, noise

QRELS = {"q1": {"d1": 2, "d2": 1, "d3": 0}, "q2": {"d3": 1}}
IDS = ["d1", "q1", "d2", "d3", "q2"]


def score(data, transform=np.asarray):
    return SearchBenchmark(data).score(array_reader(transform(data.X)))


def relevance(matches):
    return matches.relevance(np.arange(len(matches))).toarray().tolist()


def two_sources(n_pairs, dimension=24, shift=3.0, nuisance=0.0, seed=0):
    """Each item is written by two sources. Coordinate 0 tells them apart, and 1 to 3 may be noisy."""
    item, source = np.repeat(np.arange(n_pairs), 2), np.tile([0, 1], n_pairs)
    X = noise(n_pairs, dimension, seed)[item] + 0.7 * noise(2 * n_pairs, dimension, seed + 1)
    X[:, 0] += shift * (2 * source - 1)
    X[:, 1:4] += nuisance * noise(2 * n_pairs, 3, seed + 2)
    return read_rows(X, source, matches=item)


@pytest.mark.parametrize("graded", [False, True])
@pytest.mark.parametrize("block_cells", [2**21, 500])
def test_metrics_agree_with_trec_eval(monkeypatch, graded, block_cells):
    monkeypatch.setattr("efface._numerics.ranking.BLOCK_CELLS", block_cells)
    rng, X, z = np.random.default_rng(0), noise(160, 6), coin(160, sides=3)
    queries, documents = range(40), range(40, 160)
    qrels = {
        str(q): {
            str(d): int(rng.integers(1, 2 + 2 * graded)) for d in rng.choice(documents, rng.integers(1, 20))
        }
        for q in queries
    }
    cosine = cosine_similarity(X.astype(float))
    run = {str(q): {str(d): cosine[q, d] for d in documents} for q in queries}
    theirs = pd.DataFrame(
        pytrec_eval.RelevanceEvaluator(qrels, {"map", "ndcg_cut_10", "recall_10"}).evaluate(run)
    )
    theirs = 100 * theirs.T.loc[list(qrels), ["map", "ndcg_cut_10", "recall_10"]]

    ours = score(read_rows(X, z, matches=[*qrels.values(), *documents], queries=np.arange(160) < 40))
    assert [ours.map, ours.ndcg, ours.recall] == pytest.approx(theirs.mean().tolist())
    for name, scores in ours.by_class.items():
        assert scores.map == pytest.approx(theirs["map"][z[:40] == int(name)].mean())
    first_ten = 40 + np.argsort(-cosine[:40, 40:])[:, :10]
    assert ours.own == pytest.approx(100 * (z[first_ten] == z[:40, None]).mean())
    assert ours.even == pytest.approx(100 * (z[40:] == z[:40, None]).mean())


def test_a_row_is_not_its_own_result_and_ties_are_broken_at_random():
    found = score(read_rows(np.ones((400, 3)), np.repeat([0, 1], 200), matches=np.arange(400) // 2))
    assert found.map == pytest.approx(100 * np.mean(1 / np.arange(1, 400)), abs=1)
    assert [each.own for each in found.by_class.values()] == pytest.approx([50, 50], abs=4)


def test_own_class_share_needs_no_matches_and_centring_is_a_control():
    data = two_sources(200, shift=20)
    found = score(read_rows(data.X, data.attribute))
    assert (found.map, found.own, found.even) == (None, 100, 50)
    data = two_sources(200, shift=0)
    report = efface.audit(data.X + 9, sensitive_features=data.attribute, matches=data.matches, quick=True)
    assert report.search_control.map == pytest.approx(
        score(data.with_rows(data.X - data.X.mean(0))).map, abs=0.01
    )


@pytest.mark.parametrize(
    ("entries", "split"),
    [
        ([[1, 2], 1, None, 2.0], False),
        (pd.Series([np.array([1, 2]), "1", pd.NA, (2,)], index=[9, 8, 7, 6]), False),
        (np.array([[1, 2], [1, np.nan], [np.nan, np.nan], [2, 2]]), False),
        (["a  b", " a", "", "b"], True),
        (["['a x', 'b']", '["a x"]', "[]", "b"], True),
        (["[1 2]", "[1]", None, 2], True),
    ],
)
def test_ids_as_users_give_them(entries, split):
    expected = [[0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert relevance(read_matches(entries, split=split)) == expected


def test_roles_as_users_give_them():
    matches = read_matches([1] * 6, [True, "Query ", 0.0, "FALSE", "document", "both"])
    assert matches.is_query.tolist() == [1, 1, 0, 0, 0, 1]
    assert matches.is_document.tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("matches", "queries", "message"),
    [
        ("column", None, "one entry for each row"),
        ([None, "", None, None], None, "No row has a match id"),
        ([1, 1, 2, 2], [True, False], "2 entries for 4 rows"),
        ([1, 1, 2, 2], ["query", "passage", "both", "both"], "'passage' in row 1"),
        ([1, 1, 2, 2], [True] * 4, "no row as a document"),
        ([{1: "high"}, 1, 2, 2], None, "must be a number"),
        ([1, 2, 3, 4], None, "no query among these rows has a relevant document"),
    ],
)
def test_bad_relevance_is_refused(matches, queries, message):
    with pytest.raises(efface.InputError, match=message):
        score(read_rows(noise(4), [0, 1, 0, 1], matches=matches, queries=queries))


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{} 0 {} {}\n"),
        ("\ufeff", "{}\tQ0\t{}\t{}\r\n\r\n"),
        ("query-id\tcorpus-id\tscore\n", "{}\t{}\t{}\n"),
        ("score,corpus-id,query-id\n", "{2},{1},{0}\n"),
    ],
)
def test_qrels_layouts(tmp_path, header, line):
    lines = [line.format(query, *judged) for query, grades in QRELS.items() for judged in grades.items()]
    (tmp_path / "qrels").write_bytes((header + "".join(lines)).encode())
    found = relevance(read_qrels(tmp_path / "qrels", IDS))
    assert (found[1], found[4]) == ([2, 0, 1, 0, 0], [0, 0, 0, 1, 0])


def test_qrels_that_need_care(tmp_path):
    path = tmp_path / "qrels"
    path.write_text("1 0 1 1\n1 0 7 1\n")
    with pytest.raises(efface.InputError, match="--query-column"):
        read_qrels(path, [1, 1, 2])
    with pytest.warns(efface.EffaceWarning, match="1 of the 2 relevant pairs"):
        assert relevance(read_qrels(path, [1, 1, 2], [True, False, False]))[0] == [0, 1, 0]
    with pytest.raises(efface.InputError, match="Check the id column"):
        read_qrels(path, ["a", "b"], [True, False])
    for text, message in [("1 Q0 d1 1 0.5 run\n", "line 1"), ("a 0 b 1\na 0 b 2\n", "two different grades")]:
        path.write_text(text)
        with pytest.raises(efface.InputError, match=message):
            read_qrels(path, IDS)


def test_splits_and_samples_keep_matching_rows_together():
    data, rng = two_sources(300), np.random.default_rng(0)
    for part in (*with_matches_grouped(data).split(0.3, rng), sample_of(data, 100, rng)):
        assert (part.matches.relevant_counts() == 1).all()


def test_a_file_in_another_order_is_read_in_the_labels_order(here, monkeypatch):
    monkeypatch.setattr("efface.workflows.file_rows.CHUNK_NUMBERS", 100)
    table = pd.DataFrame({"id": np.arange(50), "embedding": list(noise(50)), "z": coin(50)})
    table.to_parquet("a.parquet")
    table.sample(frac=1, random_state=0).to_parquet("b.parquet")
    numbers = np.arange(10, 50)
    for file in LabelledFile(Selection(here / "a.parquet", ["z"], id_column="id")).paired_with("b.parquet"):
        batches = file_rows(file, numbers, file.labels(numbers)).original(np.arange(0, 40, 2))
        np.testing.assert_array_equal(np.concatenate(list(batches)), noise(50)[10::2])


def searched(train, test):
    fit = fit_for_search(train, np.random.default_rng(0))
    return score(test, partial(run_steps, fit.steps)), fit


def test_search_eraser_nears_the_ideal_and_matches_help():
    train, test = two_sources(600, nuisance=2), two_sources(400, nuisance=2, seed=10)
    without, _ = searched(read_rows(train.X, train.attribute), test)
    assert without.map >= score(test, lambda X: X[:, 1:]).map - 1 > score(test).map + 10
    assert without.own < 55
    found, fit = searched(train, test)
    assert found.map >= score(test, lambda X: X[:, 4:]).map - 2 > without.map + 10
    assert fit.extra["search"]["leakage"][0]["chance"] == pytest.approx(50)


@pytest.mark.parametrize("n_pairs", [6, 30, 220])
@pytest.mark.parametrize("use_matches", [False, True])
def test_search_eraser_does_no_harm_on_small_data(n_pairs, use_matches):
    scales = np.float32(1 / np.arange(1, 97) ** 0.5)  # a spectrum like an encoder's
    train, test = (two_sources(count, 96, shift=0, seed=count) for count in (n_pairs, 400))
    train, test = (data.with_rows(data.X * scales) for data in (train, test))
    found, _ = searched(train if use_matches else read_rows(train.X, train.attribute), test)
    assert found.map > score(test).map - 1


def test_search_eraser_aligns_classes_and_keeps_constant_coordinates():
    def stretched(seed):
        data = two_sources(500, seed=seed)
        data.X[1::2, 1:9] *= 3  # one source dwells on some topics, which no shared map can undo
        data.X[::2, 9:17] *= 3
        data.X[:, -1] = 0.5
        return data

    train, test = stretched(0), stretched(10)
    found, fit = searched(train, test)
    assert fit.extra["search"]["chosen"].startswith("aligned")
    assert found.map > searched(read_rows(train.X, train.attribute), test)[0].map + 5
    assert np.ptp(run_steps(fit.steps, test.X)[:, -1]) == 0


@pytest.mark.parametrize(("columns", "count"), [(5, 5), (37, 1), (1003, 10), (5000, 40)])
def test_largest_finds_what_a_full_sort_does(columns, count):
    values = np.random.default_rng(0).standard_normal((20, columns))
    values[0, :-count] = -np.inf
    found = np.sort(largest(values, count))
    np.testing.assert_array_equal(found, np.sort(np.argsort(values)[:, -count:]))
