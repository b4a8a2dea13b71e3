"""Folders of Parquet files: resuming, and Ray."""

import json
import os
import signal

import numpy as np
import pandas as pd
import pytest

import efface
from efface.integrations.ray import connected
from efface.io import parquet
from efface.io.formats import open_table
from efface.workflows.apply import ApplyOptions, apply_file
from efface.workflows.per_file import convert_folder
from tests.data import MODEL, ROOT, TEXTS, assert_agrees, two_classes

pytestmark = pytest.mark.light_audit

X, Z, _ = two_classes()


@pytest.fixture
def parts(here):
    (here / "in").mkdir()
    frame = pd.DataFrame({"id": range(600), "z": Z, "v": list(X)})
    for number in range(4):
        frame[150 * number :][:150].to_parquet(here / "in" / f"{number}.parquet", index=False)
    return here / "in"


def assert_erased(folder, eraser):
    out = pd.read_parquet(folder)
    assert out.id.tolist() == list(range(600))
    assert_agrees(np.stack(out.v), eraser(X))


def test_full_disk_leaves_nothing_that_looks_whole_and_the_rerun_resumes(
    run, here, parts, erasers, monkeypatch
):
    erasers["igbp"].save("e")
    written, write_table = [], parquet.pq.ParquetWriter.write_table

    def filling(self, table):
        written.append(table["id"][0].as_py())
        write_table(self, table)
        if len(written) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(parquet.pq.ParquetWriter, "write_table", filling)
    assert run("apply e in -o out", expect=2).refused("No space")
    assert not (here / "out").exists()
    assert "2 of 4 files" in run("apply e in -o out").err
    assert written == [0, 150, 300, 300, 450]
    assert_erased("out", erasers["igbp"])


def test_only_a_folder_that_efface_wrote_is_replaced(refuses, here, parts, erasers):
    for name in ("igbp", "leace"):
        apply_file(erasers[name], "in", "out")
    assert_erased("out", erasers["leace"])
    erasers["igbp"].save("e")
    (here / "out" / "mine.txt").touch()
    assert refuses("apply e in -o out", "mine.txt")
    assert refuses("apply e in -o in/out", "overlap")


def test_a_draft_that_lost_rows_is_not_published(here, parts):
    def lossy(paths):
        frame = pd.read_parquet(paths[0])
        (frame[1:] if paths[0].name == "2.parquet" else frame).to_parquet(paths[1])

    with pytest.raises(efface.InputError, match=r"2\.parquet has 149 rows"):
        convert_folder("in", "out", lossy, {}, None, False, table=open_table("in"))
    assert not (here / "out").exists()


@pytest.mark.parametrize("ending", ["json", "csv.gz"])
def test_a_folder_of_text_files_keeps_its_format(here, erasers, ending):
    (here / "in").mkdir()
    for number in range(2):
        frame = pd.DataFrame({"v": X[300 * number :][:300].tolist()})
        options = {"orient": "records", "lines": True} if ending == "json" else {"index": False}
        getattr(frame, f"to_{ending.removesuffix('.gz')}")(f"in/part-{number}.{ending}", **options)
    (here / "in" / f"part-2.{ending}").touch()
    assert apply_file(erasers["leace"], "in", "out") == 600
    last = f"out/part-1.{ending}"
    vectors = pd.read_json(last, lines=True).v if ending == "json" else pd.read_csv(last).v.map(json.loads)
    assert_agrees(np.stack(vectors), erasers["leace"](X[300:]))


def test_a_ray_client_address_is_explained(refuses, parts, erasers):
    erasers["leace"].save("e")
    assert refuses("apply e in -o out --ray ray://127.0.0.1:10001", "Ray Data", "ray job submit")


@pytest.fixture(scope="module")
def cluster():
    with connected("local", ROOT) as run:
        yield run


def test_local_ray_keeps_to_loopback(cluster):
    import ray

    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert list(cluster(os.getenv, ["RAY_USAGE_STATS_ENABLED"])) == ["0"]


def test_ray_agrees_with_numpy_and_writes_only_what_a_target_allows(cluster, run, parts, erasers):
    erasers["shield"].with_info(target={"max_leakage": 5}, attribute_columns=["z"]).save("e")
    assert "Left out 'z'" in run("apply e in -o out --ray local").err
    assert list(pd.read_parquet("out")) == ["id", "v"]
    assert_erased("out", erasers["shield"])


@pytest.mark.parametrize("method", ["leace", "rlace --set max_rows=200"])
def test_ray_fits_the_same_file(cluster, run, here, parts, method):
    run(f"fit in --attribute z --method {method} -o here")
    run(f"fit in --attribute z --method {method} --ray local -o there")
    np.testing.assert_allclose(efface.load("there")(X), efface.load("here")(X), atol=1e-6)


def test_killed_worker_loses_and_repeats_no_row(cluster, here, parts, erasers):
    mark = here / "killed"

    class Mortal(efface.Eraser):
        def __call__(self, rows, **_):
            if np.array_equal(rows[0], X[300]) and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(rows)

    apply_file(Mortal(erasers["igbp"].steps, 12), "in", "out", ApplyOptions(ray="local"))
    assert mark.exists()
    assert_erased("out", erasers["igbp"])
    assert sorted(path.name for path in (here / "out").iterdir()) == [
        *(f"{n}.parquet" for n in range(4)),
        "_efface.json",
    ]


def test_a_file_that_always_kills_its_worker_is_named(cluster, monkeypatch):
    monkeypatch.setattr("efface.integrations.ray.MAX_ATTEMPTS", 1)

    def work(name):
        if name == "large.parquet":
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(efface.InputError, match=r"died .* large\.parquet"):
        list(cluster(work, ["small.parquet", "large.parquet"]))


def test_a_task_asks_for_a_gpu_only_if_the_device_is_one(cluster, monkeypatch):
    monkeypatch.setattr("efface.integrations.ray._map", lambda resources: resources)
    monkeypatch.setattr("ray.cluster_resources", lambda: {"GPU": 1})
    for device, resources in {"cuda": {"num_gpus": 1}, "cpu": {}}.items():
        with connected("local", ROOT, device) as run:
            assert run() == resources
    monkeypatch.setattr("ray.cluster_resources", dict)
    with pytest.raises(efface.InputError, match="needs a GPU"), connected("local", ROOT, "cuda"):
        pass


def test_bad_row_on_a_worker_is_one_message(cluster, refuses, parts, erasers):
    pd.DataFrame({"id": [0], "z": ["a"], "v": [np.full(12, np.nan, "f4")]}).to_parquet(parts / "9.parquet")
    erasers["leace"].save("e")
    assert refuses("apply e in -o out --ray local", "9.parquet", "row 0")


def test_encode_on_ray(cluster, run, here):
    (here / "texts").mkdir()
    pd.DataFrame({"text": TEXTS}).to_parquet("texts/0.parquet")
    run(f"encode texts --text text --model {MODEL} --ray local -o there")
    run(f"encode texts --text text --model {MODEL} -o here.npy")
    np.testing.assert_allclose(np.stack(pd.read_parquet("there").embedding), np.load("here.npy"), atol=1e-5)
