"""`apply` puts the attribute nowhere beside the erased vectors, and destroys no input."""

import json
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.test_files import CLEAN, X, Z, folder, read

SECRET = np.char.add("secret ", Z)
FRAME = pd.DataFrame({"id": range(40), "Gender ": SECRET, "v": X.tolist()})
NESTED = [
    {"v": v, "payload": {"gender": z, "n": 1}, "people": [{"gender": z, "n": 2}], "only": {"gender": z}}
    for v, z in zip(X.tolist(), SECRET.tolist(), strict=True)
]


@pytest.fixture(autouse=True)
def eraser(here):
    CLEAN.with_info(attribute_columns=["gender"]).save("e")


@pytest.mark.parametrize(
    ("ending", "write", "load"),
    [
        ("csv", lambda path: FRAME.to_csv(path, index=False), pd.read_csv),
        ("parquet", FRAME.astype({"Gender ": "category"}).to_parquet, pd.read_parquet),
        ("parquet", FRAME.set_index("Gender ").to_parquet, pd.read_parquet),
        ("feather", FRAME.to_feather, pd.read_feather),
        ("npz", lambda path: np.savez(path, id=range(40), gender=SECRET, v=X), np.load),
        ("npz", lambda path: np.savez(path, id=range(40), gender=SECRET[:, None], v=X), np.load),
    ],
    ids=range(6),
)
def test_the_attribute_is_left_out_unless_it_is_asked_for(run, here, ending, write, load):
    write(f"in.{ending}")
    assert "Left out the attribute" in run(f"apply e in.{ending} -o out.{ending}").err
    assert sorted(load(f"out.{ending}")) == ["id", "v"]
    assert b"secret" not in (here / f"out.{ending}").read_bytes()
    np.testing.assert_allclose(read(f"out.{ending}"), CLEAN(X), atol=1e-5)
    run(f"apply e in.{ending} --keep-attribute -o kept.{ending}")
    assert sorted(load(f"kept.{ending}")) == sorted(load(f"in.{ending}"))


def test_nested_fields_are_left_out_too(run, here, monkeypatch):
    monkeypatch.setattr("efface.io.limits.BATCH_BYTES", 2000)
    pq.write_table(pa.Table.from_pylist(NESTED), "in.parquet")
    assert "'payload.gender'" in run("apply e in.parquet -o out.parquet").err
    assert pl.read_parquet("out.parquet").drop("v").row(0, named=True) == {
        "payload": {"n": 1},
        "people": [{"n": 2}],
    }
    late = [{"v": row["v"], "payload": {"n": 1}} for row in NESTED[:-1]] + NESTED[-1:]
    (here / "in.jsonl").write_text("\n".join(map(json.dumps, late)))
    run("apply e in.jsonl -o out.jsonl")
    lines = (here / "out.jsonl").read_text().splitlines()
    assert "secret" not in lines[-1] and json.loads(lines[-1])["payload"] == {"n": 1}


def test_folders(run, refuses, here):
    folder(here / "in")
    run("apply e in --keep-attribute -o out")
    assert "'gender'" in run("apply e in -o out").err
    assert list(pd.read_parquet("out")) == ["id", "note", "embedding"]
    pd.read_parquet("in").to_parquet("split", partition_cols=["gender"])
    assert refuses("apply e split -o other", "partitioned by 'gender'", "--keep-attribute")
    assert "sorted by it" in run("apply e split -o out.parquet").err
    assert "gender" not in pd.read_parquet("out.parquet")


def test_apply_says_when_the_attribute_may_still_be_there(run):
    FRAME.rename(columns={"Gender ": "sex"}).to_parquet("in.parquet")
    assert "no column 'gender'" in run("apply e in.parquet -o out.parquet").err
    CLEAN.with_info(attribute_columns=None).save("old")
    assert "cannot tell which column is the attribute" in run("apply old in.parquet -o out.parquet").err


def test_no_output_takes_the_place_of_an_input(refuses, here):
    folder(here / "in")
    (here / "link.parquet").symlink_to("in/part-1.parquet")
    os.link("in/part-1.parquet", "same.parquet")
    before = (here / "same.parquet").read_bytes()
    for output in ("in/../in/part-1.parquet", "link.parquet", "same.parquet"):
        assert refuses(f"apply e in/part-1.parquet -o {output}", "also an input")
    assert refuses("apply e in -o in/part-1.parquet", "overlap")
    assert refuses("pick e --rounds 0 -o e", "also an input")
    assert refuses("words debias same.parquet -o same.parquet", "also an input")
    assert (here / "in/part-1.parquet").read_bytes() == before
