import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import safetensors.numpy
import threadpoolctl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import efface
from efface.cli.output import save_eraser
from efface.eraser.fitted_rows import Sketch
from efface.eraser.steps import Affine
from tests.data import ROOT, assert_agrees, fast, noise, two_classes

SAVED = ROOT / "tests" / "saved"


def test_format_1_still_opens_whole():
    eraser, expected = efface.load(SAVED / "format-1.safetensors"), np.load(SAVED / "format-1.npz")
    assert {step.kind for step in eraser.steps} == {
        "affine",
        "low_rank_affine",
        "probe_projection",
        "cross_entropy_ascent",
        "mixture",
        "network",
    }
    np.testing.assert_allclose(eraser(expected["rows"]), expected["erased"], atol=1e-9)
    np.testing.assert_allclose(eraser.at(1)(expected["rows"]), expected["at_point_1"], atol=1e-9)
    assert eraser.share_fitted(expected["rows"]) == 1
    assert (eraser.method, eraser.rounds, eraser.settings["rounds"]) == ("shield", 4, 1)


def test_file_has_one_sorted_key_and_ordinary_permissions(erasers, here):
    erasers["shield"].save("e.safetensors")
    with safetensors.safe_open("e.safetensors", "numpy") as file:
        ((key, text),) = file.metadata().items()
    assert (key, text) == ("efface", json.dumps(json.loads(text), sort_keys=True))
    (here / "plain").touch()
    assert (here / "e.safetensors").stat().st_mode == (here / "plain").stat().st_mode


def test_long_jobs_on_several_threads_give_the_same_rows_and_give_the_cores_back(erasers):
    rows, cores = noise(6000), threadpoolctl.threadpool_info()
    expected = np.concatenate([erasers["igbp"](part) for part in np.split(rows, 12)])
    with ThreadPoolExecutor(4) as callers:
        for erased in callers.map(erasers["igbp"], [rows] * 8):
            assert_agrees(erased, expected)
    assert threadpoolctl.threadpool_info() == cores


def test_serving_imports_only_numpy_and_safetensors(erasers, here):
    erasers["shield"].save("e.safetensors")
    script = (
        "import sys; before = set(sys.modules); import efface; efface.load('e.safetensors')([0.0] * 12);"
        "print(*sorted({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names))"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in imported if not name.startswith(("_", "cython"))] == [
        "efface",
        "numpy",
        "safetensors",
    ]


def test_eraser_cannot_be_changed(erasers):
    eraser = erasers["igbp"]
    eraser.info["method"] = eraser.settings["rounds"] = "other"
    assert (eraser.method, eraser.settings["rounds"]) == ("igbp", 10)
    with pytest.raises(ValueError, match="read-only"):
        eraser.steps[0].layers[0][0, 0] = 1
    with pytest.raises(AttributeError):
        eraser.width = 3


def test_chain_applies_one_after_the_other(erasers, here):
    first, second, X = erasers["leace"], erasers["igbp"], noise()
    first.then(second).save("both")
    np.testing.assert_array_equal(efface.load("both")(X), second(first(X)))


@pytest.mark.parametrize("method", ["igbp", "inlp"])
def test_first_rounds_equal_a_shorter_fit(method):
    X, z, _ = two_classes()
    long, short = (
        fast()[method].set_params(rounds=n, stop_margin=None).fit(X, sensitive_features=z) for n in (3, 2)
    )
    np.testing.assert_allclose(long.eraser_.first(2)(X), short.transform(X), atol=1e-6)
    np.testing.assert_array_equal(long.eraser_.first(0)(X), X)
    with pytest.raises(efface.InputError, match="has 3 rounds"):
        long.eraser_.first(6)


def test_sketch_estimates_the_share_of_fitted_rows():
    X, z, _ = two_classes(20_000)
    eraser = efface.LEACE().fit(X[:10_000], sensitive_features=z[:10_000]).eraser_
    assert eraser.share_fitted(X[10_000:]) == 0
    assert eraser.share_fitted(X[7_500:17_500].astype(float)) == pytest.approx(0.25, abs=0.07)
    assert eraser.share_fitted(X[:2_000].astype(np.float16)) > 0.7


def test_sketch_confirms_no_single_row():
    X, z, _ = two_classes(1000)
    eraser = efface.Eraser.from_bytes(
        efface.LEACE().fit(X[:500], sensitive_features=z[:500]).eraser_.to_bytes()
    )
    assert not any(eraser.share_fitted(row[None]) for row in X[:100])
    evidence = [
        eraser.fitted_sketch.counts @ Sketch.of(row[None]).counts for row in X
    ]  # the best test of one row
    assert roc_auc_score(np.arange(1000) < 500, evidence) < 0.7


def test_bad_files_say_which_kind_they_are(erasers, here):
    whole = erasers["leace"].to_bytes()
    files = {
        "cut short": whole[:-5],
        "is cut short": whole[:40],
        "newer format": whole.replace(b'format_version\\": 5', b'format_version\\": 9'),
        "not an eraser": safetensors.numpy.save({"weight": np.ones(3)}),
        "is not an eraser": b"cos\nsystem\n(S'echo'\ntR.",
        "damaged": whole.replace(b"low_rank_affine", b"low_rank_affinx"),
        "limit": (2**40).to_bytes(8, "little") + b"{}",
    }
    for phrase, content in files.items():
        (here / "bad").write_bytes(content)
        with pytest.raises(efface.InputError, match=phrase):
            efface.load("bad")


@pytest.fixture(scope="module")
def summarised(erasers):
    return erasers["igbp"].with_summary(two_classes()[0])


@settings(max_examples=80)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_a_flipped_bit_is_refused(summarised, place, bit, in_header):
    content = bytearray(summarised.to_bytes())
    assert efface.Eraser.from_bytes(bytes(content)).to_bytes() == content
    content[int(place * (int.from_bytes(content[:8], "little") if in_header else len(content)))] ^= 1 << bit
    with pytest.raises(efface.InputError, match="The eraser"):
        efface.Eraser.from_bytes(bytes(content))


def test_a_file_without_a_checksum_loads_or_is_refused():
    whole, rng, outcomes = (SAVED / "format-1.safetensors").read_bytes(), np.random.default_rng(0), []
    for place in rng.integers(0, 2500, 200):
        content = bytearray(whole)
        content[place] = rng.choice(list(b'0129"[]{},.-ax\xff'))
        try:
            eraser = efface.Eraser.from_bytes(bytes(content))
            outcomes.append(eraser(np.ones(eraser.width)).shape == (eraser.width,))
        except efface.InputError:
            outcomes.append("refused")
    assert set(outcomes) == {True, "refused"}


def test_chain_command(erasers, run, refuses):
    for name in ("leace", "igbp"):
        erasers[name].save(name)
    run("chain leace igbp leace -o all")
    expected = erasers["leace"](erasers["igbp"](erasers["leace"](noise())))
    np.testing.assert_array_equal(efface.load("all")(noise()), expected)
    efface.Eraser([], 5).save("narrow")
    assert refuses("chain leace narrow -o all", "dimension 5", "is 12")


def test_a_picked_eraser_drops_the_verdict_on_the_fitted_one(erasers):
    failed = erasers["igbp"].with_info(failure="It leaks.", target={"met": False})
    failed = efface.Eraser(failed.steps, 12, failed.info, points=[failed.steps[:1]])
    for picked in (failed.at(0), failed.first(1)):
        assert not {"failure", "target"} & set(picked.info)
    assert erasers["leace"].then(failed).info["failure"] == "It leaks."


def test_an_unfinished_eraser_never_replaces_a_finished_one(erasers, here):
    finished, unfinished = erasers["leace"], erasers["igbp"].with_info(finished=False)
    for eraser in (unfinished, unfinished, finished):
        save_eraser(eraser, "e.safetensors")
    assert [path.name for path in here.iterdir()] == ["e.safetensors"]
    save_eraser(unfinished, "e.safetensors")
    assert (here / "e.safetensors").read_bytes() == finished.to_bytes()
    assert (here / "e.unfinished.safetensors").read_bytes() == unfinished.to_bytes()


def test_overflow_is_refused_with_its_row(refuses, here, monkeypatch):
    monkeypatch.setattr("efface.io.limits.BATCH_BYTES", 16)
    doubling = efface.Eraser([Affine(2 * np.eye(2), np.zeros(2))], 2)
    rows = np.array([[1, 1]] * 5 + [[1, 40_000]], np.float16)
    with pytest.raises(efface.InputError, match=r"row 5 .* overflows float16"):
        doubling(rows)
    doubling.save("e")
    np.save("x.npy", rows)
    assert refuses("apply e x.npy -o out.npy", "x.npy", "row 5", "float32")
    assert not (here / "out.npy").exists()


@pytest.mark.parametrize(("error", "code"), [(MemoryError, 2), (pa.ArrowMemoryError, 2), (RuntimeError, 3)])
def test_a_crash_never_has_the_exit_code_of_a_verdict(erasers, run, monkeypatch, error, code):
    def fail(*_, **__):
        raise error("no room")

    erasers["leace"].save("e")
    np.save("x.npy", noise())
    monkeypatch.setattr(efface.Eraser, "__call__", fail)
    assert ("Traceback" in run("apply e x.npy -o out.npy", expect=code).err) == (code == 3)


ROWS = np.arange(24, dtype=np.float32).reshape(2, 12) / 8  # exact in bfloat16
CONTAINERS = {
    "torch bfloat16": lambda: torch.tensor(ROWS).bfloat16(),
    "torch with gradients": lambda: torch.tensor(ROWS, requires_grad=True),
    "NumPy bfloat16": lambda: ROWS.astype(ml_dtypes.bfloat16),
    "pandas lists": lambda: pd.Series(ROWS.tolist()),
    "pandas arrays": lambda: pd.DataFrame({"v": list(ROWS)}),
    "polars lists": lambda: pl.Series(ROWS.tolist()),
    "polars arrays": lambda: pl.DataFrame({"v": ROWS}),
    "Arrow lists": lambda: pa.chunked_array([ROWS.tolist()]),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_tensors_and_list_columns_are_matrices(erasers, name):
    np.testing.assert_allclose(erasers["leace"](CONTAINERS[name]()), erasers["leace"](ROWS), atol=1e-6)


def test_a_gap_in_a_list_column_is_named(erasers):
    with pytest.raises(efface.InputError, match="row 2 "):
        erasers["leace"](pd.Series([*ROWS, None]))


def test_failed_save_leaves_the_old_file(erasers, here, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (here / "e").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        erasers["leace"].save("e")
    assert {path.name: path.read_text() for path in here.iterdir()} == {"e": "old"}


def test_bad_rows_are_named(erasers):
    with pytest.raises(efface.InputError, match=r"dimension 12.* is 5"):
        erasers["leace"](np.ones((2, 5)))
    with pytest.raises(efface.InputError, match="row 1 "):
        erasers["leace"]([[0.0] * 12, [np.inf] * 12])
