"""What embedding APIs, vector databases and data frame libraries write is read, and written back whole."""

import datetime
import json
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import efface
from efface._data.labels import read_labels
from efface.eraser.batches import batch_numbers
from efface.io import metadata, nested
from efface.io.formats import open_table
from efface.io.label_columns import LabelColumns
from efface.io.options import ReadOptions
from efface.workflows.labelled_file import LabelledFile, Selection
from tests.test_files import CLEAN, FIT, LISTS, X, Z, read

pytestmark = pytest.mark.light_audit

ERASED = CLEAN(X)
IDS = [[101, 7, 102]] * len(X)

# Each makes a record from a vector and a label, and finds the vector in a record.
SHAPES = {
    "batch output": (
        lambda v, z: {"gender": z, "response": {"body": {"data": [{"index": 0, "embedding": v}]}}},
        lambda record: record["response"]["body"]["data"][0]["embedding"],
    ),
    "named vectors": (
        lambda v, z: {"payload": {"gender": z, "tags": ["x"]}, "vector": {"text": v}},
        lambda record: record["vector"]["text"],
    ),
    "token ids": (
        lambda v, z: {"gender": z, "input_ids": [101] * 12, "embedding": {"values": v}},
        lambda record: record["embedding"]["values"],
    ),
    "a short nested list": (
        lambda v, z: {"values": v, "metadata": {"gender": z, "position": [0.5, 0.25]}},
        lambda record: record["values"],
    ),
}


def write_records(path, records):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    else:
        pq.write_table(pa.Table.from_pylist(records), path)


def read_records(path):
    if path.suffix == ".jsonl":
        return list(map(json.loads, path.read_text().splitlines()))
    return pq.read_table(path).to_pylist()


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_nested_vectors_are_found_named_and_written_back_in_place(run, here, shape, suffix):
    make, find = SHAPES[shape]
    write_records(here / f"in{suffix}", list(map(make, X.tolist(), Z.tolist())))
    assert "The vectors are the column" in run(f"fit in{suffix} {FIT}").err
    run(f"apply e in{suffix} --keep-attribute -o out{suffix}")
    records = read_records(here / f"out{suffix}")
    vectors = list(map(find, records))
    np.testing.assert_allclose(vectors, ERASED, atol=1e-5)
    assert records == list(map(make, vectors, Z.tolist()))


@pytest.mark.parametrize(
    "name", ["response", "response.body.data.0.embedding", "response.body.data[0].embedding"]
)
def test_dotted_paths(here, name):
    records = [SHAPES["batch output"][0](v, "a") | {"other": [0.5] * 20} for v in X.tolist()]
    write_records(here / "in.jsonl", records)
    np.testing.assert_array_equal(read("in.jsonl", name), X)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_no_vector_passes_through_unerased(refuses, here, suffix):
    CLEAN.save("e")
    items = [{"embedding": v} for v in X.tolist()]
    for phrase, records in {
        "row 1 (counting from 0) holds a list of 2": [{"data": items[:1]}, {"data": items[1:3]}],
        "row 1 (counting from 0) has no vector": [{"data": items[:1]}, {"data": None}],
        "no vectors": [{"input_ids": [101] * 12, "embedding": "AACAPw=="}],
        "several sets of vectors ('a.v', 'b.v')": [{"a": {"v": X[0].tolist()}, "b": {"v": X[1].tolist()}}],
    }.items():
        write_records(here / f"in{suffix}", records)
        assert refuses(f"apply e in{suffix} -o out{suffix}", phrase)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_spark_vectors_dense_and_sparse(run, here, suffix):
    rows = np.where(np.arange(X.size).reshape(X.shape) % 5, X, 0).astype(float)
    cells = [
        {"type": 0, "size": 12, "indices": row.nonzero()[0].tolist(), "values": row[row != 0].tolist()}
        if number % 3
        else {"type": 1, "values": row.tolist()}
        for number, row in enumerate(rows)
    ]
    write_records(here / "in.jsonl", [{"features": cell} for cell in cells])
    pq.write_table(pa.table({"features": pa.array(cells, nested.SPARK_VECTOR)}), "in.parquet")
    CLEAN.save("e")
    run(f"apply e in{suffix} -o out{suffix}")
    written = [record["features"] for record in read_records(here / f"out{suffix}")]
    np.testing.assert_allclose([cell["values"] for cell in written], CLEAN(rows), atol=1e-9)
    assert {(cell["type"], cell.get("size"), cell.get("indices")) for cell in written} == {(1, None, None)}


@pytest.mark.parametrize(
    "moment",
    [datetime.datetime(9999, 12, 31, 23, 59, 59, 999999), pd.Timestamp("2024-01-01 00:00:00.000000001")],
)
def test_int96_timestamps_keep_their_value(run, moment):
    unit = "ns" if isinstance(moment, pd.Timestamp) else "us"
    table = pa.table({"v": list(X), "until": pa.array([moment] * len(X), pa.timestamp(unit))})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    CLEAN.save("e")
    run("apply e in.parquet -o out.parquet")
    assert pq.read_table("out.parquet")["until"].equals(table["until"])
    assert pl.read_parquet("out.parquet")["until"].to_arrow().equals(table["until"].chunk(0))


def test_sparks_stored_schema_follows_the_columns():
    stored = {
        "type": "struct",
        "fields": [{"name": "v", "type": "string"}, {"name": "t", "type": "timestamp"}],
    }
    table = pa.table({"v": ["[1.0]"], "t": [0]}, metadata={metadata.SPARK: json.dumps(stored)})
    changed = metadata.with_columns(table, {"v": pa.array([[1.0]]), "new": pa.array(["a"])})
    fields = json.loads(changed.schema.metadata[metadata.SPARK])["fields"]
    array = {"type": "array", "elementType": "double", "containsNull": True}
    assert [(f["name"], f["type"]) for f in fields] == [("v", array), ("t", "timestamp"), ("new", "string")]


@pytest.mark.parametrize("vectors", [list(X), list(map(str, X.tolist()))])
@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_pandas_and_polars_read_what_pandas_wrote(run, vectors, kind):
    frame = pd.DataFrame(
        {
            "v": vectors,
            "group": pd.Categorical(Z),
            "count": pd.array([None, *range(39)], "Int64"),
            "when": pd.date_range("2024-03-30", periods=40, tz="Europe/Paris"),
        },
        index=pd.Index(np.arange(40)[::-1] * 3, name="key"),
    )
    getattr(frame, f"to_{kind}")(f"in.{kind}")
    CLEAN.save("e")
    run(f"apply e in.{kind} -o out.{kind}")
    out = getattr(pd, f"read_{kind}")(f"out.{kind}")
    pd.testing.assert_frame_equal(
        out.drop(columns="v"), getattr(pd, f"read_{kind}")(f"in.{kind}").drop(columns="v")
    )
    np.testing.assert_allclose(np.stack(out.v), ERASED, atol=1e-5)
    assert (pl.read_parquet if kind == "parquet" else pl.read_ipc)(f"out.{kind}").shape == (40, 5)


@pytest.mark.parametrize(
    ("kind", "ending"), [("parquet",) * 2, ("ipc", "arrow"), ("ndjson",) * 2, ("csv",) * 2]
)
def test_polars_reads_what_it_wrote(run, kind, ending):
    frame = pl.DataFrame({"gender": Z, "count": [None, *range(39)], "note": ['a, "b"\nc'] * 40})
    if kind in ("parquet", "ipc"):
        frame = frame.with_columns(pl.col("gender").cast(pl.Categorical), tags=pl.lit(["x"]))
    vectors = pl.DataFrame(X) if kind == "csv" else pl.DataFrame({"v": X})
    getattr(frame.hstack(vectors), f"write_{kind}")(f"in.{ending}")
    run(f"fit in.{ending} {FIT}")
    run(f"apply e in.{ending} --keep-attribute -o out.{ending}")
    before, after = (getattr(pl, f"read_{kind}")(f"{name}.{ending}") for name in ("in", "out"))
    assert after.schema == before.schema
    assert after.select(frame.columns).equals(before.select(frame.columns))
    np.testing.assert_allclose(np.reshape(after.select(vectors.columns).rows(), X.shape), ERASED, atol=1e-5)


def test_a_saved_hugging_face_dataset_gives_another(run, here):
    folder, table = here / "in" / "train", pa.table({"gender": Z, "input_ids": IDS, "embedding": list(X)})
    folder.mkdir(parents=True)
    for name in ("data-00000-of-00001.arrow", "cache-1f.arrow"):
        with pa.ipc.new_stream(folder / name, table.schema) as writer:
            writer.write_table(table)
    (folder / "state.json").write_text('{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}')
    (folder / "dataset_info.json").write_text('{"citation": "ours"}')
    run(f"fit in {FIT}")
    run("apply e in -o out")
    out = pa.ipc.open_stream(here / "out/train/data-00000-of-00001.arrow").read_all()
    np.testing.assert_allclose(out["embedding"].to_pylist(), ERASED, atol=1e-5)
    assert out["input_ids"].to_pylist() == IDS
    assert (here / "out/train/state.json").read_text() == (folder / "state.json").read_text()
    assert "ours" in (here / "out/train/dataset_info.json").read_text()


def test_compressed_output_and_braces(run):
    LISTS.assign(embedding=["{" + str(v)[1:-1] + "}" for v in X.tolist()]).to_csv("in.csv.gz", index=False)
    CLEAN.save("e")
    run("apply e in.csv.gz -o out.csv.gz")
    cells = pd.read_csv("out.csv.gz").embedding
    assert cells.str.fullmatch(r"\{.*\}").all()
    np.testing.assert_allclose([json.loads(f"[{cell[1:-1]}]") for cell in cells], ERASED, atol=1e-5)


def test_numbers_in_csv_stay_numbers_and_ids_stay_text(run, monkeypatch):
    monkeypatch.setattr("efface.io.limits.BATCH_BYTES", 2000)
    columns = {
        "count": pd.array([*range(39), None], "Int64"),
        "age": [*range(39), 0.5],
        "late": [*range(39), "x"],
    }
    LISTS.assign(**columns).to_csv("in.csv", index=False)
    CLEAN.save("e")
    run("apply e in.csv -o out.parquet")
    out = pq.read_table("out.parquet")
    assert [str(out[name].type) for name in ("id", *columns)] == ["string", "int64", "double", "string"]
    assert out["count"].to_pylist() == [*range(39), None]


@pytest.mark.parametrize("header", ["id,,,v", ",,,v", "id,,,", ""])
def test_a_header_with_blank_cells_or_none_loses_no_row(run, here, header):
    rows = [
        f'{number},{z},note {number},"{v}"' for number, (z, v) in enumerate(zip(Z, X.tolist(), strict=True))
    ]
    (here / "in.csv").write_text("\n".join([header, *rows]))
    CLEAN.save("e")
    run("apply e in.csv -o out.jsonl")
    records = [list(record.values()) for record in read_records(here / "out.jsonl")]
    assert [record[:3] for record in records] == [[row, Z[row], f"note {row}"] for row in range(40)]
    np.testing.assert_allclose([record[3] for record in records], ERASED, atol=1e-5)


def labels_of(path, name, **options):
    return LabelColumns(open_table(path, ReadOptions(**options), [name]), [name]).labels(name)


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["24,250.5", "900"], {}, [24250.5, 900]),
        (["24.250,5", "900"], {}, [24250.5, 900]),
        (["24\xa0250,5", "−1,25"], {}, [24250.5, -1.25]),
        (["52,000", "0.5"], {}, [52000, 0.5]),
        (["1.250", "3.125"], {}, [1.25, 3.125]),
        (["52,000", "1,250,000"], {}, [52000, 1250000]),
        (["52,000", "900"], {"decimal": "."}, [52000, 900]),
        (["52,000", "900"], {"decimal": ","}, [52, 900]),
        (["52,000", "900"], {}, "thousands separator"),
        (["52.000", "900"], {}, "thousands separator"),
        (["1,5", "2.25"], {}, "decimal separator"),
    ],
)
def test_separated_thousands_are_the_number_or_a_message(here, cells, options, values):
    pd.DataFrame({"income": cells}).to_csv("l.csv")
    if isinstance(values, str):
        with pytest.raises(efface.InputError, match=values):
            labels_of("l.csv", "income")
        return
    labels = labels_of("l.csv", "income", **options)
    assert [float(labels.names[value] if labels.names else value) for value in labels.values] == values


@pytest.mark.parametrize(("encoding", "names"), [("cp1251", ("ж", "м")), ("gbk", ("男", "男性"))])
@pytest.mark.parametrize("ending", ["csv", "jsonl", "csv.gz"])
def test_another_encoding_is_refused_with_its_place_or_stated(here, encoding, names, ending):
    cells = ["a"] * 9000 + list(names)
    lines = (
        [json.dumps({"g": cell}, ensure_ascii=False) for cell in cells]
        if ending == "jsonl"
        else ["g", *cells]
    )
    with pa.output_stream(f"l.{ending}") as stream:
        stream.write("\n".join(lines).encode(encoding))
    with pytest.raises(efface.InputError, match=f"line {len(lines) - 1} .*--encoding"):
        labels_of(f"l.{ending}", "g")
    assert labels_of(f"l.{ending}", "g", encoding=encoding).names == ("a", *names)


def test_a_byte_order_mark_outranks_the_flag_that_is_meant_for_another_input(here):
    (here / "l.csv").write_text("g\né\n", "utf-8-sig")
    assert labels_of("l.csv", "g", encoding="cp1252").names == ("é",)


DAYS = pd.Series(pd.to_datetime(["2024-03-01", "2024-04-09", None, "2024-03-01"]))
TYPED_COLUMNS = {
    "floats": pd.Series([0.1, 2.0, None, 0.1], dtype="category"),
    "days": DAYS,
    "nanoseconds": DAYS.astype("datetime64[ns]"),
    "dates": DAYS.dt.date,
    "times": DAYS + pd.to_timedelta([0, 90, 0, 0], "min"),
    "zones": DAYS.dt.tz_localize("Europe/Paris"),
    "categories of days": DAYS.astype("category"),
}


@pytest.mark.parametrize("name", TYPED_COLUMNS)
def test_the_command_and_python_agree_on_classes(here, name):
    frame = pd.DataFrame({"g": TYPED_COLUMNS[name]})
    endings = ["parquet", "feather"] if name == "floats" else ["parquet", "feather", "csv"]
    found = [read_labels(column) for column in (frame.g, pa.array(frame.g))]
    for ending in endings:
        getattr(frame, f"to_{ending}")(f"l.{ending}")
        found.append(labels_of(f"l.{ending}", "g"))
    assert {(labels.names, tuple(labels.values)) for labels in found} == {(found[0].names, (0, 1, -1, 0))}
    picker = SimpleNamespace(attribute="g", batches=found[-1].names)
    assert batch_numbers([picker], frame.g, 4)[0].ravel().tolist() == [0, 1, -1, 0]


def test_flags_settle_the_separator_and_the_header(run, here):
    np.save("x.npy", X)
    (here / "l.txt").write_text("Staff list\nid gender\n" + "".join(f"{i} {z}\n" for i, z in enumerate(Z)))
    run(f"fit x.npy --labels l.txt --separator space --header-row 2 {FIT}")
    np.testing.assert_allclose(efface.load("e")(X), ERASED, atol=1e-6)


def test_the_sheet_with_the_column_is_read(here):
    book = openpyxl.Workbook()
    book.active.append(["Exported from HR"])
    for title, rows in {
        "notes": ["note", *"x" * 50],
        "2023": ["g", "a", "b"],
        "2024": ["g", "c", "d"],
    }.items():
        sheet = book.create_sheet(title)
        for cell in rows:
            sheet.append([cell])
    book.save("l.xlsx")
    assert labels_of("l.xlsx", "note").names == ("x",)
    assert labels_of("l.xlsx", "g", sheet="2024").names == ("c", "d")


@pytest.mark.parametrize("name", ["l.csv", "l.parquet", "polars.parquet", "l.jsonl"])
def test_a_gap_among_the_test_rows_does_not_change_the_type(here, name):
    codes = [*[0, 1] * 19, 0, None]
    frame = pd.DataFrame({"g": codes, "split": ["train"] * 30 + ["test"] * 10})
    frame.to_csv("l.csv")
    frame.to_parquet("l.parquet")
    frame.to_json("l.jsonl", orient="records", lines=True)
    pl.DataFrame({"g": codes, "split": list(frame.split)}).write_parquet("polars.parquet")
    np.save("x.npy", X)
    file = LabelledFile(Selection("x.npy", ["g"], name, split_column="split"))
    assert file.labels(file.training_rows()).attribute.names == file.labels().attribute.names == ("0", "1")


@pytest.mark.parametrize("name", ["unsigned.npy", "signed.npy", "lists.parquet", "numbered.csv"])
def test_packed_bits_are_noticed_and_unpacked(run, here, name):
    bits = np.random.default_rng(0).random((200, 64)) < 0.5
    packed = np.packbits(bits, axis=1)
    np.save("unsigned.npy", packed)
    np.save("signed.npy", (packed.astype(int) - 128).astype(np.int8))
    pd.DataFrame({"v": list(packed)}).to_parquet("lists.parquet")
    pd.DataFrame(packed).to_csv("numbered.csv", index=False)
    efface.Eraser([], 8).save("bytes")
    efface.Eraser([], 64).save("bits")
    assert "--unpack-bits" in run(f"apply bytes {name} -o out.npy").err
    run(f"apply bits {name} --unpack-bits -o out.parquet")
    np.testing.assert_array_equal(read("out.parquet"), bits)


def test_quantised_floats_are_not_taken_for_bits(run, refuses):
    np.save("int8.npy", np.rint(X * 127 / abs(X).max()).astype(np.int8))
    np.save("floats.npy", X)
    CLEAN.save("e")
    efface.Eraser([], 96).save("bits")
    assert "--unpack-bits" not in run("apply e int8.npy -o out.npy").err
    assert refuses("apply bits floats.npy --unpack-bits -o out.npy", "needs bytes")
