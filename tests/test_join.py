"""Rows of two files are matched by their ids, and not by their positions."""

import numpy as np
import pandas as pd
import pytest

from efface import EffaceWarning, InputError
from efface.workflows.file_rows import file_rows
from efface.workflows.labelled_file import LabelledFile, Selection

N = 30
ORDER = np.random.default_rng(0).permutation(N)
# Each vector, and each label, holds the number of its row.
VECTORS = pd.DataFrame({"v": [[row + 0.0, 0.5] for row in range(N)]})
LABELS = pd.DataFrame({"age": np.arange(N) + 0.5})

pytestmark = pytest.mark.usefixtures("here")


def load(file):
    labels, rows = file.labels(), np.arange(len(file.columns))
    return file_rows(file, rows, labels).load(rows)


def joined(labels="l.csv", **options):
    return LabelledFile(Selection("x.parquet", ["age"], labels, **options))


def assert_aligned(file, n_labelled=N):
    data = load(file)
    known = data.attribute.known
    assert known.sum() == n_labelled
    np.testing.assert_array_equal(data.attribute.values[known], data.X[known, 0] + 0.5)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("custom_id", [f"row-{row}" for row in range(N)], [f" row-{row}" for row in range(N)]),
        ("id", range(N), [f"{row:03}" for row in range(N)]),
        ("docId", np.arange(N) * 1e12, np.arange(N) * 10**12),
        ("file", [f"{row}.png" for row in range(N)], [f"{row}.png" for row in range(N)]),
    ],
)
def test_the_evident_id_joins_labels_in_another_order(name, ours, theirs):
    VECTORS.assign(**{name: ours}).to_parquet("x.parquet")
    LABELS.assign(**{name: theirs}).iloc[ORDER].to_csv("l.csv", index=False)
    with pytest.warns(EffaceWarning, match=name):
        assert_aligned(joined())
    assert load(joined(id_column="none")).attribute.values.tolist() == (ORDER + 0.5).tolist()


def test_what_did_not_match_is_counted():
    VECTORS.assign(id=range(N))[2:].to_parquet("x.parquet")
    LABELS.assign(id=range(N))[:-5].iloc[::-1].to_csv("l.csv")
    assert_aligned(joined(), N - 7)
    assert joined().unmatched == {"vectors_without_labels": 5, "labels_without_vectors": 2}


@pytest.mark.parametrize("labels", ["l.csv", "l.parquet"])
def test_a_pandas_index_is_an_id(labels):
    write = {"l.csv": pd.DataFrame.to_csv, "l.parquet": pd.DataFrame.to_parquet}[labels]
    VECTORS.to_parquet("x.parquet")
    write(LABELS.iloc[ORDER], labels)
    assert_aligned(joined(labels))
    # Vectors made from a filtered frame have a new index, and its order.
    write(LABELS.set_axis(ORDER * 3), labels)
    assert_aligned(joined(labels))


def test_ids_may_repeat_among_the_vectors_only():
    pd.concat([VECTORS.assign(id=range(N))] * 2).to_parquet("x.parquet", index=False)
    LABELS.assign(id=range(N)).to_csv("l.csv")
    assert_aligned(joined(), 2 * N)
    LABELS.assign(id=[*range(N - 1), 4]).to_csv("l.csv")
    with pytest.raises(InputError, match="id '4' repeats"):
        joined()


def test_doubtful_ids_are_refused():
    VECTORS.assign(id=range(N), key=range(N)).to_parquet("x.parquet")
    LABELS.assign(id=range(N, 2 * N)).to_csv("l.csv")
    with pytest.raises(InputError, match="share no value"):
        joined()
    LABELS.assign(id=ORDER, key=range(N)).to_csv("l.csv")
    with pytest.raises(InputError, match="different ways"):
        joined()
    assert_aligned(joined(id_column="key"))


def test_erased_rows_are_matched_by_id():
    frame = VECTORS.join(LABELS).assign(id=range(N), group=ORDER % 2)
    frame.to_parquet("x.parquet")
    frame.iloc[ORDER[3:]].to_parquet("erased.parquet", index=False)
    before, after = joined(None).paired_with("erased.parquet")
    assert_aligned(after, N - 3)
    np.testing.assert_array_equal(load(before).X, load(after).X)
    assert before.unmatched == {"vectors_without_erased": 3}
    frame.drop(columns="id").iloc[ORDER].to_parquet("erased.parquet", index=False)
    with pytest.raises(InputError, match="differ in the column 'group'"):
        joined(None).paired_with("erased.parquet")


@pytest.mark.parametrize("path", ["d.csv", "d.jsonl"])
@pytest.mark.parametrize("ids", [["a b", "b", None], [["a", "b"], ["b"], []], [[1, 2], [2], None]])
def test_matches_and_queries(path, ids):
    frame = VECTORS.join(LABELS)[:3].assign(ids=ids, role=["Query", "both", "document"])
    frame.to_csv("d.csv")
    frame.to_json("d.jsonl", orient="records", lines=True)
    matches = LabelledFile(Selection(path, ["age"], match_column="ids", query_column="role")).labels().matches
    assert matches.ids.toarray().tolist() == [[1, 1], [0, 1], [0, 0]]
    assert (matches.is_query.tolist(), matches.is_document.tolist()) == ([1, 1, 0], [0, 1, 1])


CODES = np.array([f"cell{row}" for row in range(N)])
NUMBERS = np.arange(N)


def save(ours, theirs, order=ORDER):
    """The vectors in order, and the labels in another. The name "" is that of a CSV file's row names."""
    VECTORS.assign(**ours).sort_index(axis=1).to_csv("x.csv", index=False)
    LABELS.assign(**theirs).sort_index(axis=1).iloc[order].to_csv("l.csv", index=False)
    return lambda **options: LabelledFile(Selection("x.csv", ["age"], "l.csv", **options))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"": CODES}, {"barcode": CODES}),
        ({"name": CODES}, {"": CODES}),
        ({"custom_id": CODES}, {"sample": CODES}),
        ({"": NUMBERS + 1000}, {"subject": NUMBERS + 1000}),
        ({"doc_id": NUMBERS}, {"id": NUMBERS}),
        ({"metadata": [f'{{"doc_id": "{code}"}}' for code in CODES]}, {"id": CODES}),
        ({"": NUMBERS, "cell": CODES}, {"": np.argsort(ORDER), "barcode": CODES}),
    ],
    ids=range(7),
)
def test_ids_under_different_names_are_joined_by_value(ours, theirs):
    assert_aligned(save(ours, theirs)())


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        ({"": NUMBERS}, {"id": NUMBERS}, "by position, or by 'the row names = id'"),
        ({"doc_id": NUMBERS}, {"id": NUMBERS + 1}, "by position, or by 'doc_id = id'"),
        ({"": CODES}, {"barcode": np.char.add(CODES, "-1")}, "by position, or by"),
        ({"index": NUMBERS, "": CODES}, {"index": np.argsort(ORDER), "barcode": CODES}, "different ways"),
        ({"city": CODES[NUMBERS % 3]}, {"city": CODES[NUMBERS % 3]}, "differ in the column 'city'"),
    ],
    ids=range(5),
)
def test_position_is_not_used_when_ids_say_otherwise(ours, theirs, message):
    open_files = save(ours, theirs)
    with pytest.raises(InputError, match=f"{message}.*--id-column none"):
        open_files()
    assert load(open_files(id_column="none")).attribute.values.tolist() == (ORDER + 0.5).tolist()


def test_an_id_that_one_file_names_is_found_in_the_other():
    assert_aligned(save({"": NUMBERS}, {"id": NUMBERS})(id_column="id"))


@pytest.mark.parametrize("theirs", [{"id": NUMBERS + 1}, {"id": CODES}, {"": NUMBERS + 1}, {"city": "Rome"}])
def test_row_numbers_leave_the_rows_in_their_order(theirs):
    assert_aligned(save({"": NUMBERS}, theirs, NUMBERS)())
