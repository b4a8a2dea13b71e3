import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import efface
from efface.eraser.steps import KINDS
from tests.data import ROOT, assert_agrees, fast, noise, two_classes

SAVED = ROOT / "tests" / "saved"


def test_format_1_still_opens_whole():
    eraser, expected = efface.load(SAVED / "format-1.safetensors"), np.load(SAVED / "format-1.npz")
    assert {step.kind for step in eraser.steps} == {kind for kind in KINDS if KINDS[kind].format_version == 1}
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
    assert eraser.share_fitted(X[7_500:17_500].astype(float)) == pytest.approx(0.25, abs=0.04)


def test_bad_files_say_which_kind_they_are(erasers, here):
    whole = erasers["leace"].to_bytes()
    files = {
        "cut short": whole[:-5],
        "is cut short": whole[:40],
        "newer format": whole.replace(b'format_version\\": 1', b'format_version\\": 9'),
        "not an eraser": safetensors.numpy.save({"weight": np.ones(3)}),
        "is not an eraser": b"cos\nsystem\n(S'echo'\ntR.",
        "damaged": whole.replace(b"low_rank_affine", b"low_rank_affinx"),
        "limit": (2**40).to_bytes(8, "little") + b"{}",
    }
    for phrase, content in files.items():
        (here / "bad").write_bytes(content)
        with pytest.raises(efface.InputError, match=phrase):
            efface.load("bad")


@given(st.integers(0, 2500), st.sampled_from(b'0129"[]{},.-ax\xff'))
def test_a_changed_byte_loads_or_is_refused(tmp_path_factory, place, byte):
    content = bytearray((SAVED / "format-1.safetensors").read_bytes())
    content[place] = byte
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_bytes(content)
    with contextlib.suppress(efface.InputError):
        eraser = efface.load(path)
        assert eraser(np.ones(eraser.width)).shape == (eraser.width,)


def test_failed_save_leaves_the_old_file(erasers, here, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (here / "e").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        erasers["leace"].save("e")
    assert {path.name: path.read_text() for path in here.iterdir()} == {"e": "old"}


def test_bad_rows_are_named(erasers):
    with pytest.raises(efface.InputError, match=r"width 12.* is 5"):
        erasers["leace"](np.ones((2, 5)))
    with pytest.raises(efface.InputError, match="row 1 "):
        erasers["leace"]([[0.0] * 12, [np.inf] * 12])
