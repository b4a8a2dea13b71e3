"""Object stores, with a local folder behind PyArrow's interface. benchmarks/cluster.py uses a real S3 server."""

import os

import numpy as np
import pandas as pd
import pytest
from pyarrow import fs

import efface
from efface._utils.paths import info, locate
from efface.io.formats import SUFFIXES
from efface.io.locks import locked
from tests.test_files import CLEAN, FIT, LABELS, LISTS, X, folder, read

pytestmark = pytest.mark.light_audit


@pytest.fixture(autouse=True)
def bucket(here, monkeypatch):
    (here / "bucket").mkdir()
    store = fs.SubTreeFileSystem(str(here), fs.LocalFileSystem())
    monkeypatch.setattr("efface._utils.paths._connect", lambda uri: (store, uri.split("/")[2]))
    return here / "bucket"


def test_uris_keep_their_slashes_and_hide_their_secrets(here):
    path = locate("s3://key:secret@bucket/a/b.csv?region=north")
    assert (str(path), path.suffix, str(path.parent / "c")) == (
        "s3://bucket/a/b.csv",
        ".csv",
        "s3://bucket/a/c",
    )
    assert "secret" not in repr(path)
    assert locate(here.as_uri()) == here


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".csv.gz"])
def test_every_format_is_written_to_a_store_and_read_from_it(run, bucket, suffix):
    np.save(bucket / "x.npy", X)
    LABELS.to_excel(bucket / "l.xlsx")
    run(f"fit s3://bucket/x.npy --labels s3://bucket/l.xlsx {FIT.replace('-o e', '-o s3://bucket/e')}")
    run(f"apply s3://bucket/e s3://bucket/x.npy -o s3://bucket/new/out{suffix}")
    np.testing.assert_allclose(read(f"s3://bucket/new/out{suffix}"), CLEAN(X), atol=1e-5)
    assert [path.name for path in (bucket / "new").rglob("*") if path.is_file()] == [f"out{suffix}"]


def test_a_folder_in_a_store_is_replaced_whole(run, refuses, bucket):
    folder(bucket / "in")
    efface.Eraser([], 12).save("old")
    CLEAN.save("e")
    run("apply old s3://bucket/in -o s3://bucket/out")
    (bucket / "in" / "part-11.parquet").unlink()
    run("apply e s3://bucket/in/ -o s3://bucket/out/")
    np.testing.assert_allclose(
        np.stack(pd.read_parquet(bucket / "out").sort_values("id").embedding), CLEAN(X[:30]), atol=1e-5
    )
    assert (bucket / "out" / "_SUCCESS").exists()
    LISTS.assign(embedding=None).to_parquet(bucket / "in" / "part-12.parquet", index=False)
    assert refuses("apply old s3://bucket/in -o s3://bucket/out", "s3://bucket/in/part-12.parquet")
    np.testing.assert_allclose(read("s3://bucket/out"), CLEAN(X[:30]), atol=1e-5)
    assert refuses("apply e s3://bucket/in -o s3://bucket/in/out", "overlap")
    assert refuses("apply e s3://bucket/in -o s3://absent/out.npy", "no bucket")


def test_writing_needs_no_right_to_look_at_the_bucket(bucket, monkeypatch):
    def denied(path):
        if str(path) == "s3://bucket/":
            raise OSError("ACCESS_DENIED")
        return info(path)

    monkeypatch.setattr("efface._utils.paths.info", denied)
    CLEAN.save("s3://bucket/team/e")
    assert (bucket / "team/e").read_bytes() == CLEAN.to_bytes()


@pytest.mark.parametrize("output", ["out", "s3://bucket/out", "out.csv", "s3://bucket/out.csv"])
def test_a_second_job_is_refused_until_the_first_ends(run, refuses, here, output):
    folder(here / "in")
    CLEAN.save("e")
    with locked(output):
        assert refuses(f"apply e in -o {output}", "Another efface job")
    run(f"apply e in -o {output}")


def test_the_lock_of_a_killed_job_expires_and_that_job_cannot_publish(bucket):
    with locked("s3://bucket/out") as check_first:
        (lease,) = (bucket / ".out.lock").iterdir()
        os.utime(lease, (0, 0))
        with locked("s3://bucket/out"), pytest.raises(efface.InputError, match="lost its lock"):
            check_first()
