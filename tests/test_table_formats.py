"""Formats with a manifest, a log or a library of their own, and folders with more than one kind of file."""

import base64
import json
import string
import struct
from pathlib import Path

import anndata
import deltalake
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import efface
from efface.io.texts import TextColumns, read_texts
from efface.workflows.labelled_file import LabelledFile, Selection
from tests.test_files import CLEAN, FIT, LABELS, LISTS, X, Z, folder, read

pytestmark = pytest.mark.usefixtures("here")
ERASED = CLEAN(X)
TABLE = pa.table({"id": range(40), "gender": Z, "embedding": X.tolist()})
TO_Z85 = bytes.maketrans(
    (string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~").encode(),
    (string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#").encode(),
)


def assert_clean_fit():
    np.testing.assert_allclose(efface.load("e")(X), ERASED, atol=1e-5)


def test_a_delta_table_gives_its_live_rows(run, refuses):
    table = TABLE.append_column("shard", pa.array([row // 20 for row in range(40)]))
    deleted = table[:5].set_column(0, "id", pa.array(range(100, 105)))
    deltalake.write_deltalake("t", pa.concat_tables([deleted, table[:30]]), partition_by="shard")
    deltalake.DeltaTable("t").delete("id >= 100")
    newer = table[30:].append_column("note", pa.array(["new"] * 10))
    deltalake.write_deltalake("t", newer, mode="append", schema_mode="merge")
    run(f"fit t {FIT}")
    assert_clean_fit()
    run("apply e t --keep-attribute -o out.parquet")
    run("apply e t --keep-attribute -o out")
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable("t")).execute("select * from t")
    live = {row["id"]: row | {"embedding": 0} for row in pa.table(query.read_all()).to_pylist()}
    for name in ("out.parquet", "out"):
        rows = sorted(pq.read_table(name).to_pylist(), key=lambda row: row["id"])
        assert [row | {"embedding": 0} for row in rows] == [live[number] for number in range(40)]
        np.testing.assert_allclose([row["embedding"] for row in rows], ERASED, atol=1e-5)
    assert refuses("apply e t/shard=0 -o out.npy", "Delta")
    LABELS[["gender"]].rename(columns={"gender": "sex"}).to_csv("l.csv", index=False)
    assert refuses("fit t --labels l.csv --attribute sex -o e", "order", "--id-column none")


def test_a_delta_table_is_refused_only_if_it_has_deletion_vectors(run, refuses):
    deltalake.write_deltalake("t", TABLE, configuration={"delta.enableDeletionVectors": "true"})
    run(f"fit t {FIT}")
    assert_clean_fit()
    log = Path("t/_delta_log", f"{0:020}.json")
    actions = list(map(json.loads, log.read_text().splitlines()))
    # The format's inline form of a bitmap that deletes row 3: its magic number, then a roaring bitmap.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 3)
    text = base64.b85encode(bitmap, pad=True).translate(TO_Z85).decode()
    deleted = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": 1}
    next(each for each in actions if "add" in each)["add"]["deletionVector"] = deleted
    log.write_text("\n".join(map(json.dumps, actions)))
    assert refuses(f"fit t {FIT}", "has deletion vectors")


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("metadata/00001-a.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
        ("inner/_delta_log/0.json", "Delta"),
        ("zarr.json", "zarr store"),
        (".zgroup", "zarr store"),
    ],
)
def test_other_tables_with_a_log_are_refused_by_name(refuses, log, kind):
    Path("t", log).parent.mkdir(parents=True)
    Path("t", log).write_text("{}")
    folder(Path("t/data"))
    assert refuses(f"fit t {FIT}", kind)


def save_dataset(path, table, names):
    path.mkdir(parents=True)
    for name, rows in {"a.arrow": table[10:], "b.arrow": table[:10], "stale.arrow": table}.items():
        with pa.ipc.new_stream(path / name, table.schema) as writer:
            writer.write_table(rows)
    (path / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    (path / "dataset_info.json").write_text("{}")


def test_a_saved_dataset_is_read_by_its_manifests(here):
    save_dataset(here / "d/train", TABLE, ["b.arrow", "a.arrow"])
    save_dataset(here / "d/old", TABLE, ["lost.arrow"])
    (here / "d/dataset_dict.json").write_text('{"splits": ["train"]}')
    for name in ("d", "d/train"):
        np.testing.assert_array_equal(read(name), X)
    with pytest.raises(efface.InputError, match=r"lost\.arrow"):
        read("d/old")


def test_a_class_label_gives_its_names_and_minus_one_is_no_label():
    label = {"names": ["b", "a"], "_type": "ClassLabel"}
    features = {"g": label, "meta": {"g": label}, "tags": {"feature": label, "_type": "Sequence"}}
    columns = {"g": [1, -1, 0], "meta": [{"g": code} for code in (1, -1, 0)], "tags": [[0, -1], [1], [1, 0]]}
    columns |= {"v": X[:3].tolist(), "text": ["x y", "x", "y x"]}
    pq.write_table(
        pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}), "d"
    )
    for name in ("g", "meta.g"):
        labels = LabelledFile(Selection("d", [name])).labels().attribute
        assert (labels.names, labels.values.tolist()) == (("a", "b"), [0, -1, 1])
    assert read_texts("d", TextColumns("tags")).labels == [["b", None], ["a"], ["a", "b"]]


def test_parts_that_store_a_column_in_different_ways_are_one_table(run, here):
    (here / "in").mkdir()
    view = pa.string_view() if int(pa.__version__.split(".")[0]) >= 21 else pa.string()
    kinds = [pa.null(), pa.dictionary(pa.int8(), pa.string()), view, pa.large_string()]
    for number, kind in enumerate(kinds):
        part = TABLE[10 * number :][:10]
        note = pa.nulls(10) if number == 0 else part["gender"].cast(kind)
        part = part.append_column("note", note).set_column(
            1, "gender", part["gender"].cast(kinds[number or 1])
        )
        pq.write_table(part, f"in/{number}.parquet")
    run(f"fit in {FIT}")
    assert_clean_fit()
    run("apply e in -o out.parquet")
    assert pq.read_table("out.parquet")["note"].to_pylist() == [None] * 10 + list(Z[10:])


def test_shards_and_their_labels_in_one_folder(run, here):
    (here / "in").mkdir()
    for number, start in zip((1, 2, 10, 11), range(0, 40, 10), strict=True):
        np.save(f"in/emb_{number}.npy", X[start : start + 10])
        LABELS[start : start + 10].to_parquet(f"in/metadata_{number}.parquet")
    (here / "in/stats.json").write_text('{"rows": 40}')
    run(f"fit in --labels in {FIT}")
    assert_clean_fit()
    run("apply e in -o out")
    np.testing.assert_allclose(np.load("out/emb_10.npy"), ERASED[20:30], atol=1e-5)
    np.save("in/emb_12.npy", X[:, :5])
    with pytest.raises(efface.InputError, match=r"emb_12.* dimension 5"):
        read("in")


@pytest.mark.parametrize(("name", "write"), [("more.csv", LISTS.to_csv), ("part-1.bak", LISTS.to_parquet)])
def test_a_folder_with_vectors_in_two_kinds_of_file_is_refused(run, refuses, here, name, write):
    folder(here / "in")
    write(here / "in" / name)
    assert refuses(f"fit in {FIT}", "*.parquet", Path(name).suffix, "--files")
    run(f"fit in --files *.parquet {FIT}")
    assert efface.load("e").info["rows"]["given"] == 40


DOCUMENTS = {
    "records": lambda rows: [{"id": i, "embedding": v, "gender": Z[i]} for i, v in enumerate(rows)],
    "lists": lambda rows: {"embeddings": rows, "metadatas": [{"gender": z} for z in Z], "included": ["a"]},
    "response": lambda rows: {"model": "m", "data": DOCUMENTS["records"](rows)},
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_json_document_keeps_its_shape(run, here, name):
    (here / "in.json").write_text(json.dumps(DOCUMENTS[name](X.tolist())))
    run(f"fit in.json {FIT}")
    run("apply e in.json --keep-attribute -o out.json")
    np.testing.assert_allclose(read("out.json"), ERASED, atol=1e-5)
    assert json.loads((here / "out.json").read_text()) == DOCUMENTS[name](read("out.json").tolist())


@pytest.fixture
def cells(here):
    data = anndata.AnnData(
        scipy.sparse.csc_matrix(X[:, ::-1]), obsm={"X_pca": X, "X_umap": X[:, :2]}, uns={"k": 3}
    )
    data.obs_names, data.var_names = (pd.Index([f"c{i}" for i in range(n)], object) for n in X.shape)
    data.obs["gender"] = pd.Categorical(Z, pd.Index(["a", "b"], object))
    data.write_h5ad("in.h5ad")
    return data


@pytest.mark.usefixtures("cells")
def test_anndata_in_every_command(run, refuses):
    run(f"fit in.h5ad --vectors X_pca {FIT}")
    assert_clean_fit()
    assert "No difference" in run("check e in.h5ad").out
    assert "still has the original" in run("apply e in.h5ad --vectors X_pca -o out.h5ad").err
    out = anndata.read_h5ad("out.h5ad")
    np.testing.assert_allclose(out.obsm["X_pca_erased"], ERASED, atol=1e-5)
    np.testing.assert_array_equal(out.obsm["X_pca"], X)
    assert (list(out.obs.gender), out.uns["k"], out.X.shape) == (list(Z), 3, X.shape)
    _, after = LabelledFile(Selection("in.h5ad", ["gender"], vectors="X_pca")).paired_with("out.h5ad")
    np.testing.assert_array_equal(next(after.source.batches()).vectors, out.obsm["X_pca_erased"])
    np.testing.assert_array_equal(read("in.h5ad", "X"), X[:, ::-1])
    assert refuses(f"fit in.h5ad --vectors X_scvi {FIT}", "X_pca")
    assert refuses(f"fit out.h5ad {FIT}", "'X_pca', 'X_pca_erased'")
    pd.DataFrame({"barcode": out.obs_names, "sex": Z})[::-1].to_csv("l.csv", index=False)
    run("fit in.h5ad --labels l.csv --attribute sex --method leace -o e")
    assert_clean_fit()


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
def test_an_h5ad_of_anndata_0_6_gets_its_erased_vectors(run):
    obs, obsm = np.zeros(40, [("index", "S8"), ("gender", "i1")]), np.zeros(40, [("X_pca", "f4", (12,))])
    obs["index"], obs["gender"], obsm["X_pca"] = [f"c{row}" for row in range(40)], Z == "b", X
    with h5py.File("old.h5ad", "w") as file:
        file["X"], file["obs"], file["obsm"] = X[:, :1], obs, obsm
        file["var"], file["uns/gender_categories"] = np.zeros(1, [("index", "S2")]), np.array([b"a", b"b"])
    CLEAN.save("e")
    run("apply e old.h5ad -o out.h5ad")
    out = anndata.read_h5ad("out.h5ad")
    assert (list(out.obs.gender), out.obsm["X_pca"].tolist()) == (list(Z), X.tolist())
    np.testing.assert_allclose(out.obsm["X_pca_erased"], ERASED, atol=1e-5)


@pytest.mark.parametrize("target", [{}, {"target": {"max_leakage": 5}}])
@pytest.mark.usefixtures("cells")
def test_a_full_disk_under_an_h5ad_is_one_message(refuses, here, target):
    resource = pytest.importorskip("resource")
    CLEAN.with_info(**target).save("e")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = 3000 if target else (here / "in.h5ad").stat().st_size + 500
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        assert refuses("apply e in.h5ad -o out.h5ad", "File too large")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name for path in here.iterdir()} == {"e", "in.h5ad"}
