"""Embeddings and labels as users bring them."""

import contextlib
import gzip
import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import efface
from efface.io import limits
from efface.io.formats import SUFFIXES, open_table, open_vectors, write_vectors
from efface.io.label_columns import LabelColumns
from tests.data import two_classes

pytestmark = pytest.mark.light_audit

X, Z, Y = two_classes(40)
LABELS = pd.DataFrame({"id": [f"{row:03}" for row in range(40)], "gender": Z, "note": 'café, "x"\ny'})
LISTS = LABELS.assign(embedding=X.tolist())
NUMBERED = pd.concat([LABELS, pd.DataFrame(X).add_prefix("dim_")], axis=1)
CLEAN = efface.LEACE().fit(X, sensitive_features=Z).eraser_
FIT = "--attribute gender --method leace -o e"


def read(path, name=None):
    return np.concatenate([batch.vectors for batch in open_vectors(path, name).batches()])


def folder(path, frame=LISTS):
    path.mkdir()
    for number, start in zip((1, 2, 10, 11), range(0, 40, 10), strict=True):
        frame[start : start + 10].to_parquet(path / f"part-{number}.parquet", index=False)
    (path / "_SUCCESS").touch()


def with_text(change, frame=NUMBERED, encoding="utf-8", **options):
    return lambda path: path.write_bytes(change(frame.to_csv(index=False, **options)).encode(encoding))


def text(content):
    return lambda path: path.write_text(content)


WRITERS = {
    "lists.parquet": LISTS.to_parquet,
    "numbered.parquet": NUMBERED.to_parquet,
    "folder": folder,
    "lists.csv": LISTS.to_csv,
    "arrays.csv": LABELS.assign(v=[np.array2string(row, precision=9) for row in X]).to_csv,
    "scalars.csv": LABELS.assign(v=[str(list(row)) for row in X]).to_csv,
    "indexed.csv": pd.concat([LABELS, pd.DataFrame(X)], axis=1).to_csv,
    "alphabetical.csv": NUMBERED.sort_index(axis=1).to_csv,
    "tabs.tsv": with_text(str, sep="\t"),
    "german.csv": with_text(str, sep=";", decimal=",", lineterminator="\r\n"),
    "marked.csv": with_text(str, encoding="utf-8-sig"),
    "wide.txt": with_text(str, encoding="utf-16", sep="\t"),
    "titled.csv": with_text(lambda text: f"Staff, 2024\n\n{text}\n,,,\n\n"),
    "padded.csv": with_text(
        lambda text: "Staff" + "," * 14 + "\n" + text.replace("\n005", "\n" + "," * 14 + "\n005")
    ),
    "spelled.csv": NUMBERED.assign(gender=[f" {z.upper()}" if i % 5 == 0 else z for i, z in enumerate(Z)])
    .rename(columns={"gender": "Gender "})
    .to_csv,
    "lines.jsonl": lambda path: LISTS.to_json(path, orient="records", lines=True, double_precision=15),
    "braces.csv": LABELS.assign(v=["{" + ",".join(map(str, row)) + "}" for row in X]).to_csv,
    "tensors.csv": LABELS.assign(v=[f"tensor({row}, device='cuda:0')" for row in X.tolist()]).to_csv,
    "reprs.csv": LABELS.assign(v=[np.array_repr(row, precision=9) for row in X]).to_csv,
    **{f"packed.csv.{ending}": LISTS.to_csv for ending in ("gz", "bz2", "xz", "zip")},
    "packed.jsonl.zst": lambda path: pa.output_stream(path).write(
        LISTS.to_json(orient="records", lines=True, double_precision=15).encode()
    ),
    "wider.txt": with_text(str, encoding="utf-32"),
    "lists.feather": LISTS.to_feather,
    "records.json": lambda path: LISTS.to_json(path, orient="records", indent=1, double_precision=15),
    "tuples.csv": LABELS.assign(v=list(map(tuple, X.tolist()))).to_csv,
    "spark.csv": LABELS.assign(v=[f"DenseVector({row})" for row in X.tolist()]).to_csv,
    "r.csv": LABELS.assign(v=[f"c{tuple(row)}" for row in X.tolist()]).to_csv,
    "batches.csv": LABELS.assign(v=X[:, None].tolist()).to_csv,
    "plain.csv": LABELS.assign(v=[" ".join(map(str, row)) for row in X]).to_csv,
    "commas.csv": LABELS.assign(v=[str(row).replace(".", ",") for row in X.tolist()]).to_csv,
    "spaced.csv": text("gender, v\n" + "".join(f'{z}, "{v}"\n' for z, v in zip(Z, X.tolist(), strict=True))),
    "strings.jsonl": lambda path: LABELS.assign(v=X.astype(str).tolist()).to_json(
        path, orient="records", lines=True
    ),
    "misnamed.csv.gz": lambda path: LISTS.to_csv(path, compression=None),
    "arrays.npz": lambda path: np.savez_compressed(path, vectors=X, gender=Z),
    "tensors.safetensors": lambda path: safetensors.numpy.save_file({"x": X, "gender": Z == "b"}, path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_ordinary_files_give_the_clean_result(run, here, name):
    WRITERS[name](here / name)
    run(f"fit {name} {FIT}")
    run(f"apply e {name} -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), CLEAN(X), atol=1e-5)


@pytest.mark.parametrize("table", ["l.csv", "l.xlsx", "l.parquet"])
@pytest.mark.parametrize("matrix", [X, np.asfortranarray(X), X.astype(">f4")])
def test_npy_with_a_label_table(run, table, matrix):
    np.save("x.npy", matrix)
    {
        "l.csv": LABELS.to_csv,
        "l.xlsx": lambda p: LABELS.to_excel(p, startrow=2),
        "l.parquet": LABELS.to_parquet,
    }[table](table)
    run(f"fit x.npy --labels {table} {FIT}")
    np.testing.assert_allclose(efface.load("e")(X), CLEAN(X), atol=1e-6)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_output_reads_back_exactly(here, suffix, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 500)
    np.savez("in.npz", embedding=X, y=Y)
    write_vectors(f"out{suffix}", open_vectors("in.npz").batches())
    np.testing.assert_array_equal(read(f"out{suffix}"), X)
    assert (here / f"out{suffix}").stat().st_mode == (here / "in.npz").stat().st_mode
    if theirs := {".npz": np.load, ".safetensors": safetensors.numpy.load_file}.get(suffix):
        np.testing.assert_array_equal(theirs(f"out{suffix}")["y"], Y)


def test_apply_keeps_other_columns_and_types(run, here):
    CLEAN.save("e")
    NUMBERED.to_csv("in.csv", index=False)
    run("apply e in.csv -o out.csv")
    out = pd.read_csv("out.csv", dtype={"id": str})
    assert list(out) == list(NUMBERED)
    pd.testing.assert_frame_equal(out[list(LABELS)], LABELS)
    pq.write_table(
        pa.table(
            {"v": pa.array(X.tolist(), pa.list_(pa.float32())), "when": pa.array(Y.astype("i4"), pa.date32())}
        ),
        "in.pq",
    )
    run("apply e in.pq -o out.parquet")
    assert pq.read_schema("out.parquet") == pq.read_schema("in.pq")
    records = [{"id": [1, "a", {"b": None}, 2**70][row], "v": X[row].tolist()} for row in range(4)]
    (here / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    run("apply e in.jsonl -o out.jsonl")
    assert [json.loads(line)["id"] for line in (here / "out.jsonl").read_text().splitlines()] == [
        r["id"] for r in records
    ]


def test_bfloat16_bare_numbers_and_partitions(run, here):
    safetensors.torch.save_file({"x": torch.tensor(X).bfloat16()}, "b.safetensors")
    np.testing.assert_array_equal(read("b.safetensors"), torch.tensor(X).bfloat16().float())
    np.savetxt("bare.csv", X, delimiter=",")
    np.testing.assert_array_equal(read("bare.csv"), X)
    LISTS.to_parquet("hive", partition_cols=["gender"])
    run(f"fit hive {FIT}")
    np.testing.assert_allclose(efface.load("e")(X), CLEAN(X), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("i,g\n1,0.0\n2,\n3,1.0\n", ("0", "1"), [0, -1, 1]),
        ("i,g\n1,NA\n2,None\n3,DE\n", ("DE", "NA", "None"), [1, 2, 0]),
        ("i,g\n1,F\n2,f\n3, f\n4,f\n5,M\n", ("M", "f"), [1, 1, 1, 1, 0]),
        ('g\n"1,5"\n"2,25"\n"3,0"\n', (), [1.5, 2.25, 3]),
        ("i;g\n1;1,5\n2;NA\n", (), [1.5, np.nan]),
        ('g\na\n""\nb\n', ("a", "b"), [0, -1, 1]),
        ("g\na\n\nb\n\nc\n", ("a", "b", "c"), [0, 1, 2]),
    ],
)
def test_label_cells(here, text, names, values):
    (here / "l.csv").write_text(text)
    found = LabelColumns(open_table("l.csv"), ["g"], len(values)).labels("g")
    assert found.names == names
    np.testing.assert_array_equal(found.values, values)


@pytest.mark.parametrize("stray", ["#DIV/0!", "about 40", "inf"])
def test_one_bad_cell_does_not_turn_a_quantity_into_classes(here, stray):
    (here / "l.csv").write_text(f"id,age\n0,{stray}\n" + "".join(f"{row},{row}.5\n" for row in range(1, 9)))
    columns = LabelColumns(open_table("l.csv"), ["age"])
    with pytest.raises(efface.InputError, match=stray):
        columns.labels("age")
    assert len(columns.labels("age", "classes").names) == 9


def test_output_survives_a_narrow_code_page(run, monkeypatch):
    CLEAN.with_info(classes=["日本", "b"]).save("e")
    monkeypatch.setattr("sys.stdout", narrow := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    run("inspect e")
    assert rb"\u65e5" in narrow.buffer.getvalue()


def test_fit_never_reads_a_test_row_and_equals_python(run):
    rows, z = np.r_[np.full((3, 12), np.nan, np.float32), X], np.r_[["c", "d", ""], Z]
    np.savez("d.npz", X=rows, gender=z, split=["test", " Test", "test"] + ["train"] * 40)
    run("fit d.npz --attribute gender --split-column split --method igbp --set rounds=2 --seed 3 -o e")
    expected = efface.IGBP(rounds=2, random_state=3).fit(X, sensitive_features=Z).eraser_
    assert efface.load("e").to_bytes() == expected.with_info(attribute_columns=["gender"]).to_bytes()


def test_fit_samples_a_large_file_with_its_own_labels(run, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 5000)
    rows, z, _ = two_classes(3000)
    order = np.argsort(z)
    np.savez("d.npz", X=rows[order], gender=np.where(np.arange(3000) % 30, z[order], ""))
    run("fit d.npz --attribute gender --method rlace --set max_rows=500 -o e")
    eraser = efface.load("e")
    assert eraser.info["rows"] == {"given": 3000, "unlabelled": 100, "used": 500}
    assert abs(eraser.steps[0].read[0, 0]) > 0.98


def npy_bytes(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("x.npy", "w") as member:
        member.write(bytes(2**21))


ROW = "[" + ", ".join(["0.5"] * 12) + "]"
BROKEN = {
    "nan.npy": (lambda p: np.save(p, np.where(np.arange(40)[:, None] == 7, np.nan, X)), "row 7"),
    "narrow.npy": (lambda p: np.save(p, X[:, :5]), "dimension 12", "is 5"),
    "flat.npy": (lambda p: np.save(p, X[0]), "2-D"),
    "cut.npy": (lambda p: p.write_bytes(npy_bytes(X)[:-9]), "cut short"),
    "objects.npy": (lambda p: np.save(p, X.astype(object)), "pickled", "allow_pickle"),
    "wide.npy": (lambda p: np.save(p, np.zeros((1, 70_000), "f2")), "65,536"),
    "header.npy": (lambda p: p.write_bytes(b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), "limit"),
    "tensor.pt": (lambda p: torch.save(torch.ones(2, 2), p), "pickle", "torch.load"),
    "list.pkl": (lambda p: p.write_bytes(pickle.dumps([1])), "pickle"),
    "bomb.npz": (bomb, "limit"),
    "two.npz": (lambda p: np.savez(p, a=X, b=X), "--vectors"),
    "cut.parquet": (lambda p: p.write_bytes(LISTS.to_parquet()[:-20]), "cannot be read"),
    "ragged.jsonl": (text(f"{ROW}\n[1.0]\n"), "row 1", "dimension 1"),
    "cut.jsonl": (text(f"{ROW}\n[1.0,"), "line 2"),
    "dots.csv": (text("v\n[0.1 0.2 ... 0.9]\n"), "cut short"),
    "word.csv": (with_text(lambda t: t.replace(str(X[3, 2]), "oops")), "row 3", "'oops'"),
    "short.csv": (with_text(lambda t: t + "040,a\n", NUMBERED.drop(columns="note")), "line 42"),
    "quote.csv": (text(f'v,note\n"{ROW}","a\n"{ROW}",b\n'), "line 2", "quote"),
    "cut.csv.gz": (lambda p: p.write_bytes(gzip.compress(LISTS.to_csv().encode())[:-99]), "cannot be read"),
    "sparse.csv": (text('x1,x2,features\n0.5,0.1,"(12,[1,5],[0.1,0.2])"\n'), "row 0", "sparse"),
    "pgvector.csv": (text('v\n"{1:0.5,3:0.25}/12"\n'), "sparse"),
    "matrix.csv": (text(f'v\n"{X[0].reshape(2, 6).tolist()}"\n'), "nested"),
    "hole.csv": (text(f'v\n"{ROW.replace(",", ",,", 1)}"\n'), "spelling"),
    "unclosed.csv": (text(f'v\n"{ROW}"\n"{ROW[:-2]}"\n'), "row 1", "closing bracket"),
    "by_id.json": (text(json.dumps({f"w{i}": X[i].tolist() for i in range(12)})), "rows, columns"),
    "splits.json": (text(json.dumps({"train": X.tolist(), "test": X[:5].tolist()})), "separate tables"),
    "noise.dat": (lambda p: p.write_bytes(np.random.default_rng(0).bytes(900).replace(b"\0", b"")), "binary"),
    "damaged.csv.gz": (lambda p: p.write_bytes(gzip.compress(b"v")[:10] + b"\xff" * 40), "cannot be read"),
    "totals.csv": (pd.DataFrame(np.r_[X, X.sum(0, keepdims=True)]).to_csv, "totals"),
    "gap.csv": (NUMBERED.drop(columns="dim_4").to_csv, "skip"),
    "windows.csv": (with_text(str, encoding="cp1252"), "line 2", "0xe9", "--encoding"),
    "unmarked.txt": (with_text(str, encoding="utf-16-be"), "--encoding"),
    "none.csv": (LABELS.to_csv, "no vectors"),
    "empty.csv": (text(""), "empty"),
    "absent.npy": (lambda p: None, "no file"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_files_get_one_message_and_lose_nothing(refuses, here, name, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 2**20)
    write, *phrases = BROKEN[name]
    write(here / name)
    CLEAN.save("e")
    (here / "out.npz").write_text("old")
    assert refuses(f"apply e {name} -o out.npz", name, *phrases)
    assert (here / "out.npz").read_text() == "old"
    assert {path.name for path in here.iterdir()} <= {name, "e", "out.npz"}


def test_label_mistakes(refuses):
    np.save("x.npy", X)
    LABELS[:-1].to_csv("l.csv")
    assert refuses(f"fit x.npy --labels l.csv {FIT}", "40 vectors", "39 rows")
    assert refuses(f"fit x.npy {FIT}", "--labels")
    assert refuses("fit x.npy --labels l.csv --attribute sex -o e", "'sex'", "'gender'")
    assert refuses("fit x.npy --labels l.csv --attribute gender -o l.csv", "also an input")
    assert refuses(f"fit x.npy --labels l.csv {FIT} --single-pass", "single_pass")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".safetensors", ".parquet", ".arrow", ".csv", ".jsonl"])
def test_mangled_files_are_read_or_refused(here, suffix):
    np.savez("seed.npz", embedding=X[:8], y=Y[:8])
    write_vectors(f"valid{suffix}", open_vectors("seed.npz").batches())
    np.testing.assert_array_equal(read(f"valid{suffix}"), X[:8])
    whole, rng, n_read = (here / f"valid{suffix}").read_bytes(), np.random.default_rng(0), 0
    for _ in range(60):
        content, place, length = bytearray(whole), rng.integers(len(whole)), rng.integers(1, 3)
        content[place : place + length] = (
            rng.choice(list(b'017 ,"[}\n\0\xff'), rng.integers(1, 3)).astype("u1").data
        )
        (here / f"mangled{suffix}").write_bytes(content)
        with contextlib.suppress(efface.InputError):
            rows = read(f"mangled{suffix}")
            n_read += 1
            # Most formats have no checksum, so a number may change. No row may be lost.
            assert len(rows) == 8, bytes(content[max(place - 20, 0) : place + 20])
    assert 0 < n_read < 60
