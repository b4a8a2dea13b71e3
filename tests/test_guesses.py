"""Where efface chooses for the user, the choice is certain, or it is refused with the flag that decides."""

import csv

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.compose import ColumnTransformer

import efface
from efface.io.formats import open_table, open_vectors
from efface.io.label_columns import LabelColumns
from efface.io.options import ReadOptions
from tests.test_files import CLEAN, FIT, LISTS, X, Z, read

pytestmark = pytest.mark.usefixtures("here")
ROWS = X.tolist()
NAMES = [f"V{number}" for number in range(1, 13)]


def write(name, rows, separator="\t"):
    """Without any quoting."""
    with open(name, "w") as file:  # noqa: PTH123
        file.writelines(separator.join(map(str, row)) + "\n" for row in rows)


def cells_of(path, separator="\t"):
    return [line.split(separator) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize(
    "texts",
    [
        {5: '"Come in, it is warm.', 9: 'That was all."'},
        {5: '"Never closed'},
        {5: '"Yes," she said.', 39: 'A 5" nail'},
        {5: '"Come in now."'},
    ],
    ids=range(4),
)
def test_each_line_of_an_unquoted_tsv_is_a_row_and_keeps_its_text(run, here, texts, position):
    rows = [["id", "group", "embedding"], *([str(i), Z[i], ROWS[i]] for i in range(40))]
    column = ["text", *(texts.get(i, "A plain line.") for i in range(40))]
    write(
        "in.tsv", [[*row[:position], text, *row[position:]] for row, text in zip(rows, column, strict=True)]
    )
    CLEAN.save("e")
    run("apply e in.tsv -o out.tsv")
    assert [row[position] for row in cells_of(here / "out.tsv")] == column
    np.testing.assert_allclose(read("out.tsv"), CLEAN(X), atol=1e-5)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("note", ['He said "hi"', "two\nlines", "a\tb", "plain words"])
def test_a_quoted_tsv_is_read_as_quoted(note, quoting):
    LISTS.assign(note=note).to_csv("in.tsv", sep="\t", index=False, quoting=quoting)
    assert LabelColumns(open_table("in.tsv"), ["note"]).values("note") == [note] * 40


def test_a_quote_that_swallows_rows_among_real_quoting_is_refused(refuses):
    texts = {2: '"a, b"', 5: '"Come in', 6: 'all"'}
    write("in.csv", [["text", *NAMES], *([texts.get(i, "x"), *ROWS[i]] for i in range(40))], ",")
    CLEAN.save("e")
    assert refuses("apply e in.csv -o out.csv", "line 7", "--quoting none")


def test_a_line_break_in_a_csv_cell_is_not_a_new_row():
    texts = ["a, b\nc", "d"]
    pd.DataFrame({"text": texts, "g": ["f", "m"]}).to_csv("l.csv", index=False)
    assert LabelColumns(open_table("l.csv"), ["text"]).values("text") == texts


def test_backslash_quoting_is_refused_or_stated():
    write("l.csv", [["id", "note"], [1, r'"say \"hi\", now"'], [2, "a"], [3, "b"]], ",")
    with pytest.raises(efface.InputError, match=r"line 2 .* backslash"):
        open_table("l.csv")
    table = open_table("l.csv", ReadOptions(quoting="backslash"))
    assert LabelColumns(table, ["note"]).values("note") == ['say "hi", now', "a", "b"]


def test_two_separators_that_both_fit_are_refused():
    write("in.csv", [[f"p{i},{';'.join(map(str, ROWS[i]))}"] for i in range(40)])
    with pytest.raises(efface.InputError, match=r"';' and ','.*--separator"):
        open_vectors("in.csv")
    np.testing.assert_array_equal(
        next(open_vectors("in.csv", None, ReadOptions(separator=",")).batches()).vectors, X
    )


@pytest.mark.parametrize("separator", ["\t", ",", " "])
@pytest.mark.parametrize("name", ['"{}"', "cell{}"])
def test_a_header_one_cell_short_names_the_rows(run, here, separator, name):
    rows = [[name.format(i + 1), *ROWS[i], Z[i]] for i in range(40)]
    write("in.txt", [[*NAMES, "gender"], *rows], separator)
    run(f"fit in.txt {FIT}")
    run("apply e in.txt --keep-attribute -o out.tsv")
    out = pd.read_csv("out.tsv", sep="\t")
    assert list(map(str, out.index)) == [row[0].strip('"') for row in rows]
    np.testing.assert_allclose(out[NAMES], CLEAN(X), atol=1e-5)


@pytest.mark.parametrize(
    "row",
    [
        lambda i: ROWS[i],
        lambda i: [i, *ROWS[i]],
        lambda i: [f"{i:e}", *ROWS[i]],
        lambda i: [f"cell{i}", *ROWS[i], Z[i]],
        lambda i: [7 * i, Z[i], *ROWS[i]],
        lambda i: [f"cell{i}", ROWS[i]],
    ],
    ids=range(6),
)
def test_a_file_without_a_header_gives_another(run, here, row):
    write("in.tsv", map(row, range(40)))
    CLEAN.save("e")
    run("apply e in.tsv -o out.tsv")
    before, after = cells_of(here / "in.tsv"), cells_of(here / "out.tsv")
    assert [len(cells) for cells in after] == [len(cells) for cells in before]
    assert row(0)[0] == ROWS[0][0] or [cells[0] for cells in after] == [cells[0] for cells in before]
    np.testing.assert_allclose(read("out.tsv"), CLEAN(X), atol=1e-5)


def test_integers_are_a_header_only_if_they_count():
    codes = np.rint(30 * X).astype(int)
    np.savetxt("bare.csv", codes, "%d", ",")
    pd.DataFrame(codes).rename(columns=str).sort_index(axis=1).to_csv("named.csv", index=False)
    for name in ("bare.csv", "named.csv"):
        np.testing.assert_array_equal(read(name), codes)


def test_a_last_column_of_labels_is_not_taken_for_a_coordinate(run, refuses):
    np.savetxt("in.csv", np.c_[X, Z == "b"], delimiter=",")
    fit = "fit in.csv --attribute 13 --attribute-type classes --method leace -o e"
    assert refuses(fit, "--vectors 1:12", "1:13")
    run(f"{fit} --vectors 1:12")
    np.testing.assert_allclose(efface.load("e")(X), CLEAN(X), atol=1e-5)


def numbered(prefix, matrix):
    return pd.DataFrame(matrix).add_prefix(prefix).to_dict("list")


CODES = np.rint(30 * X).astype(int)
RIVALS = {
    "a short list": ({"place": X[:, :2].tolist(), **numbered("d", X)}, X),
    "a few numbered": ({"v": ROWS, **numbered("umap", X[:, :2])}, X),
    "numbered text": ({"v": ROWS, **{f"tag{number}": Z for number in range(9)}}, X),
    "survey answers": ({"embedding": CODES.tolist(), **numbered("q", CODES[:, :9] % 5)}, CODES),
    "a box": ({"embedding": CODES.tolist(), "box": X[:, :4].tolist()}, CODES),
    "a model's name": ({"v": ROWS, "embedding": ["all-MiniLM-L6-v2"] * 40}, X),
    "numbered prose": ({"v": ROWS, "text": ["(1) We saw 0.5, 2, 3, 4, 5, 6, 7 and then 8."] * 40}, X),
    "two long ones": ({"v": ROWS, **numbered("score", X[:, :9])}, "'v', 'score0:score8'"),
    "two short ones": ({"place": X[:, :2].tolist(), **numbered("pc", X[:, :5])}, "'place', 'pc0:pc4'"),
    "integers": ({"v": CODES.tolist(), **numbered("x", X[:, :3])}, "'x0:x2', 'v'"),
    "a quantised copy": ({"v": ROWS, "embedding_int8": CODES.tolist()}, "'v', 'embedding_int8'"),
    "base64": ({"embedding": ["AACAPwAA" * 8] * 40, **numbered("x", X)}, "'embedding', 'x0:x11'"),
    "bytes": ({"vector": [row.tobytes() for row in X], **numbered("x", X)}, "'vector', 'x0:x11'"),
    "sparse text": ({"features": ["(32,[1],[0.5])"] * 40, **numbered("x", X)}, "'features', 'x0:x11'"),
    "token vectors": ({"states": np.stack([X, X], 1).tolist(), **numbered("x", X)}, "'states', 'x0:x11'"),
}


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize("name", RIVALS)
def test_the_vectors_are_evident_or_both_are_named(name, kind):
    columns, outcome = RIVALS[name]
    getattr(pd.DataFrame(columns), f"to_{kind}")(f"in.{kind}")
    if isinstance(outcome, str):
        with pytest.raises(efface.InputError, match=f"several sets of vectors .{outcome}.*--vectors"):
            read(f"in.{kind}")
    else:
        np.testing.assert_array_equal(read(f"in.{kind}"), outcome)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_in_text_order_are_the_same_coordinates_in_python(run, library):
    columns = dict(sorted(numbered("emb_", X).items()))
    pd.DataFrame(columns | {"gender": Z}).to_parquet("in.parquet")
    run(f"fit in.parquet {FIT}")
    with pytest.warns(efface.EffaceWarning, match="order of their numbers"):
        erased = efface.load("e")(library(columns))
    np.testing.assert_allclose(erased[Z == "a"].mean(0), erased[Z == "b"].mean(0), atol=1e-5)
    in_python = efface.LEACE().fit(library(columns), sensitive_features=Z).eraser_
    np.testing.assert_allclose(in_python(X), efface.load("e")(X), atol=1e-5)


def test_a_range_of_numbered_columns_goes_by_their_numbers():
    pd.DataFrame(numbered("emb_", X)).sort_index(axis=1).to_csv("in.csv")
    np.testing.assert_array_equal(read("in.csv", "emb_1:emb_11"), X[:, 1:])


def test_two_sheets_that_both_fit_are_refused():
    with pd.ExcelWriter("l.xlsx") as book:
        for title, labels in {"2023": Z, "2024": Z[::-1]}.items():
            pd.DataFrame({"g": labels}).to_excel(book, sheet_name=title, index=False)
    with pytest.raises(efface.InputError, match=r"'2023', '2024' .*--sheet"):
        open_table("l.xlsx", wanted=["g"])


def test_a_frame_comes_back_in_its_own_columns():
    frame = pd.DataFrame(numbered("emb_", X)).sort_index(axis=1)
    expected = pd.DataFrame(numbered("emb_", CLEAN(X)))[frame.columns]
    np.testing.assert_allclose(CLEAN(frame), expected, atol=1e-5)
    steps = ColumnTransformer([("a", efface.LEACE(), list(frame)), ("b", efface.LEACE(), ["v"])])
    with sklearn.config_context(enable_metadata_routing=True, transform_output="pandas"):
        erased = steps.fit_transform(frame.assign(v=ROWS), sensitive_features=Z)
    np.testing.assert_allclose(erased["a__" + frame.columns], expected, atol=1e-5)
    np.testing.assert_allclose(erased[[f"b__v_{n}" for n in range(12)]], CLEAN(X), atol=1e-5)
