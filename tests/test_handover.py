"""An eraser that was fitted to a target writes only what is safe to hand over."""

import json

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import efface
from efface.io.metadata import with_encoder
from tests.data import two_classes
from tests.test_files import read
from tests.test_table_formats import save_dataset

X, Z, _ = two_classes(240)
PLAIN = efface.LEACE().fit(X, sensitive_features=Z).eraser_.with_info(attribute_columns=["gender"])
TARGETED = PLAIN.with_info(target={"max_leakage": 5, "met": True})
SECRET = np.char.add("secret ", Z)
FRAME = pd.DataFrame({"id": range(240), "bio": SECRET, "gender": Z, "year": 2020, "v": X.tolist()})
SORTED = FRAME.sort_values("gender")


@pytest.fixture(autouse=True)
def eraser(here):
    TARGETED.save("e")


def write_parts(path, parts):
    path.mkdir()
    for name, rows in parts:
        rows.to_parquet(path / f"{name}.parquet", index=False)


def with_metadata(path):
    frame = FRAME.assign(raw=X.tolist())
    frame.attrs = {"note": "secret"}
    table = pa.Table.from_pandas(frame)
    schema = table.schema.set(0, table.field(0).with_metadata({"note": "secret"}))
    pq.write_table(table.cast(schema.with_metadata(table.schema.metadata | {b"note": b"secret"})), path)


FORMATS = {
    "parquet": (with_metadata, pd.read_parquet),
    "feather": (lambda path: FRAME.to_feather(path, compression="uncompressed"), pd.read_feather),
    "csv": (FRAME.to_csv, pd.read_csv),
    "jsonl": (
        lambda path: FRAME.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True),
    ),
    "json": (
        lambda path: path.write_text(json.dumps({"note": "secret"} | FRAME.to_dict("list"))),
        lambda path: json.loads(path.read_text()),
    ),
    "npz": (lambda path: np.savez(path, id=range(240), bio=SECRET, v=X, raw=X, mean=X[0]), np.load),
}


@pytest.mark.parametrize("ending", FORMATS)
def test_only_the_vectors_and_the_id_are_written(run, here, ending):
    write, load = FORMATS[ending]
    write(here / f"in.{ending}")
    output = here / f"out.{ending}"
    assert "'bio'" in run(f"apply e in.{ending} --vectors v -o {output}").err
    assert sorted(load(output)) == ["id", "v"]
    assert list(load(output)["id"]) == list(range(240))
    assert b"secret" not in output.read_bytes()
    np.testing.assert_allclose(read(output), PLAIN(X), atol=1e-5)
    if ending == "parquet":  # Arrow's own copy of the schema is in base64
        assert "secret" not in pq.read_schema(output).to_string(truncate_metadata=False)


@pytest.mark.parametrize(
    ("flags", "columns"),
    [
        ("--keep year --keep Bio", ["id", "bio", "year", "v"]),
        ("--keep gender", ["id", "gender", "v"]),
        ("--keep all", ["id", "bio", "year", "v"]),
        ("--keep-attribute", list(FRAME)),
        ("--id-column year", ["year", "v"]),
        ("--id-column none", ["v"]),
    ],
)
def test_flags_add_columns(run, flags, columns):
    FRAME.to_parquet("in.parquet")
    run(f"apply e in.parquet {flags} -o out.parquet")
    assert list(pd.read_parquet("out.parquet")) == columns


def test_a_column_that_is_absent_is_refused(refuses):
    FRAME.to_parquet("in.parquet")
    assert refuses("apply e in.parquet --keep age -o out.parquet", "no column 'age'")
    assert refuses("apply e in.parquet --id-column sku -o out.parquet", "no column 'sku'")


def test_an_id_is_not_a_class_or_a_text(run):
    rows = FRAME.rename(columns={"id": "doc_id"})
    rows.insert(0, "sex_id", (Z == "a") * 1)
    rows.to_parquet("in.parquet")
    run("apply e in.parquet -o out.parquet")
    assert list(pd.read_parquet("out.parquet")) == ["doc_id", "v"]
    texts = pd.Index([f"{text} {row}" for row, text in enumerate(SECRET)])
    for index, is_kept in ((texts, False), (pd.Index([f"r{row}" for row in range(240)]), True)):
        FRAME.drop(columns="id").set_index(index).to_parquet("in.parquet")
        run("apply e in.parquet -o out.parquet")
        assert pd.read_parquet("out.parquet").index.equals(index) == is_kept


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_the_fields_beside_nested_vectors_are_left_out(run, here, ending):
    def record(row, v, **more):
        return {"id": row, "body": {"data": [{"embedding": v, **more}], "n": 1, **more}, **more}

    records = [record(row, X[row].tolist(), text="secret") for row in range(240)]
    pq.write_table(pa.Table.from_pylist(records), "in.parquet")
    (here / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert "'body.data.text'" in run(f"apply e in.{ending} --keep body.n -o out.jsonl").err
    written = json.loads((here / "out.jsonl").read_text().splitlines()[7])
    assert written == record(7, written["body"]["data"][0]["embedding"])


def test_an_id_beside_nested_vectors_is_kept(run, here):
    (here / "in.json").write_text(json.dumps({"model": "secret", "data": FRAME.to_dict("records")}))
    run("apply e in.json -o out.json")
    document = json.loads((here / "out.json").read_text())
    assert (list(document), list(document["data"][0])) == (["data"], ["id", "v"])


def test_the_fields_beside_vectors_in_json_inside_a_struct_are_left_out(run):
    bodies = [{"json": json.dumps({"embedding": v, "text": "secret"})} for v in X.tolist()]
    pq.write_table(pa.table({"body": bodies}), "in.parquet")
    run("apply e in.parquet -o out.parquet")
    assert list(json.loads(pd.read_parquet("out.parquet").body[0]["json"])) == ["embedding"]


def test_a_partition_is_a_column_like_any_other(run, here):
    FRAME.assign(year=RANDOM_IDS % 3).to_parquet("in", partition_cols=["year"])
    assert "'year'" in run("apply e in -o out").err
    assert list(pd.read_parquet("out")) == ["id", "v"]
    assert pd.read_parquet("out").id.equals(pd.read_parquet("in").id)
    run("apply e in --keep year -o out")
    assert pd.read_parquet("out").year.equals(pd.read_parquet("in").year)


def test_an_h5ad_loses_its_original_vectors(run, here):
    names, classes = (pd.Index(each, object) for each in ([f"c{row}" for row in range(240)], ["a", "b"]))
    obs = pd.DataFrame({"gender": pd.Categorical(Z, classes), "year": pd.Categorical(Z, classes)}, names)
    anndata.AnnData(X, obs, obs[:12][[]], {"note": "secret"}, obsm={"X_pca": X}).write_h5ad("in.h5ad")
    run("apply e in.h5ad --keep year -o out.h5ad")
    out = anndata.read_h5ad("out.h5ad")
    assert (out.X, list(out.obsm), list(out.obs), dict(out.uns)) == (None, ["X_pca_erased"], ["year"], {})
    assert list(out.obs_names) == list(obs.index)
    assert X.tobytes()[:48] not in (here / "out.h5ad").read_bytes()
    np.testing.assert_allclose(out.obsm["X_pca_erased"], PLAIN(X), atol=1e-5)
    run("apply e in.h5ad --id-column none -o out.h5ad")
    assert anndata.read_h5ad("out.h5ad").obs_names[1] == "1"
    (here / "parts").mkdir()
    (here / "parts/0.h5ad").write_bytes((here / "in.h5ad").read_bytes())
    run("apply e parts -o out")
    assert anndata.read_h5ad("out/0.h5ad").X is None
    run("apply e in.h5ad --keep all -o out.h5ad")
    np.testing.assert_array_equal(anndata.read_h5ad("out.h5ad").X, X)


def test_a_saved_dataset_loses_its_description(run, here):
    save_dataset(here / "in", pa.Table.from_pandas(FRAME), ["b.arrow", "a.arrow"])
    (here / "in/dataset_info.json").write_text('{"description": "secret"}')
    run("apply e in -o out")
    assert not any(
        word in path.read_bytes() for word in (b"secret", b"gender") for path in here.glob("out/*")
    )
    np.testing.assert_allclose(read("out"), PLAIN(X), atol=1e-5)


def test_a_chain_is_as_safe_as_its_parts_and_a_picked_eraser_is_called_unaudited(run):
    FRAME.to_parquet("in.parquet")
    unnamed = efface.Eraser([], 12)
    for chain in (unnamed.then(TARGETED), TARGETED.then(unnamed).then(unnamed).first(0)):
        chain.save("chain")
        run("apply chain in.parquet -o out.parquet")
        assert list(pd.read_parquet("out.parquet")) == ["id", "v"]
    for each, is_picked in ((TARGETED, False), (TARGETED.first(0), True), (PLAIN.first(0).then(PLAIN), True)):
        each.save("e")
        assert ("not audited" in run("apply e in.parquet -o out.parquet").err) == is_picked
        assert ("bio" in pd.read_parquet("out.parquet")) == is_picked


RANDOM_IDS = np.random.default_rng(0).permutation(240)
BY_TURN = SORTED.assign(turn=SORTED.groupby("gender").cumcount())
TELLING = {
    "sorted": (SORTED.assign(id=RANDOM_IDS), "the order"),
    "few and sorted": (SORTED[::12], "the order"),
    "alternating": (BY_TURN.sort_values(["turn", "gender"]), "the order"),
    "in runs": (BY_TURN.assign(turn=BY_TURN.turn // 10).sort_values(["turn", "gender"]), "the order"),
    "renamed": (SORTED.rename(columns={"gender": "sex"}), "'sex'"),
    "numbered when sorted": (SORTED.assign(id=range(240)).sort_index(), "ids in 'id'"),
    "suffixed": (FRAME.assign(id=FRAME.id.astype(str) + "-" + Z), "ids in 'id'"),
    "continuous": (FRAME.assign(gender=np.linspace(18, 80, 240)), "the order"),
}


@pytest.mark.parametrize("name", TELLING)
def test_a_telling_order_is_refused(run, refuses, here, name):
    frame, phrase = TELLING[name]
    frame.to_parquet("in.parquet", index=False)
    assert refuses("apply e in.parquet -o out.parquet", phrase, "--keep order")
    assert not (here / "out.parquet").exists()
    run("apply e in.parquet --keep order -o out.parquet")
    assert pd.read_parquet("out.parquet").id.tolist() == frame.id.tolist()


def test_telling_files_are_refused(run, refuses, here):
    write_parts(here / "in", FRAME.groupby("gender"))
    FRAME.to_parquet("split", partition_cols=["gender"])
    write_parts(here / "bare", [(f"rows_{name}", rows[["v"]]) for name, rows in FRAME.groupby("gender")])
    for line in ("in -o out", "bare -o out", "in -o out.npy", "split -o out", "split -o out.npy"):
        assert refuses(f"apply e {line}", "files", "--keep order")
    run("apply e split --keep order -o out")


def test_the_order_is_checked_against_labels_in_another_file(run, refuses):
    np.save("x.npy", np.array(SORTED.v.tolist()))
    SORTED[["gender"]].to_csv("l.csv", index=False)
    assert "not checked" in run("apply e x.npy -o out.npy").err
    assert refuses("apply e x.npy --labels l.csv -o out.npy", "--keep order")


@pytest.mark.parametrize(("n_rows", "n_classes"), [(1, 1), (12, 2), (60, 2), (240, 2), (240, 30)])
def test_a_random_order_is_not_refused(run, n_rows, n_classes):
    for seed in range(3):
        labels = np.random.default_rng(seed).integers(0, n_classes, n_rows)
        FRAME[:n_rows].assign(gender=labels).to_parquet("in.parquet")
        assert "not checked" not in run("apply e in.parquet -o out.npy").err


@pytest.mark.parametrize("output", ["out.parquet", "out"])
def test_rows_that_check_rejects_are_not_written(run, here, output):
    write_parts(here / "in", [(0, FRAME.assign(v=(5 * X).tolist()))])
    before = set(here.iterdir())
    assert "--no-check" in run(f"apply e in -o {output}", expect=1).err
    assert set(here.iterdir()) == before
    assert "scaled differently" in run(f"apply e in --no-check -o {output}").err
    np.testing.assert_allclose(read(output), PLAIN(5 * X), atol=1e-4)


def test_a_resumed_run_checks_the_files_that_were_already_done(run, here, monkeypatch):
    write_parts(here / "in", [(0, FRAME.assign(v=(5 * X).tolist())), (1, FRAME[:40])])
    write_table = pq.ParquetWriter.write_table

    def full_at_the_second(self, table):
        if len(table) == 40:
            raise OSError(28, "No space left on device")
        write_table(self, table)

    with monkeypatch.context() as patch:
        patch.setattr(pq.ParquetWriter, "write_table", full_at_the_second)
        run("apply e in -o out", expect=2)
    said = run("apply e in -o out", expect=1).err
    assert "1 of 2 files" in said and "scaled differently" in said


def test_rows_must_have_been_redacted_as_the_fitted_ones_were(run, refuses, here):
    record = {"model": "m", "redacted": ["he", "she"]}
    efface.Eraser([], 12, {"encoder": record}).save("no-summary")
    TARGETED.with_info(encoder=record).save("e")
    (here / "in").mkdir()
    for code, given in ((0, record), (1, {"model": "m"})):
        pq.write_table(with_encoder(pa.table({"v": X.tolist()}), given), f"in/{code}.parquet")
        run(f"check e in/{code}.parquet", expect=code)
        run(f"apply no-summary in/{code}.parquet -o out.npy", expect=code)
    assert refuses("apply e in -o out.npy", "--redact")
