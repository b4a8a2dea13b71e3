"""The guard: rows unlike the fitted ones are flagged, and new rows from the same source are not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import efface
from efface.eraser.fitted_rows import SAMPLE_ROWS, Sample, count_ties
from efface.io.metadata import with_encoder

pytestmark = pytest.mark.light_audit

DIMENSION = 128


def encode(n_rows, seed, encoder=0):
    """An anisotropic Gaussian with an offset, like an encoder's output, whose mean depends on the attribute."""
    weights, rng = np.random.default_rng(encoder), np.random.default_rng(100 + seed)
    mixing = weights.normal(size=(DIMENSION, DIMENSION)) / np.arange(1, DIMENSION + 1)[:, None] ** 0.7
    z = rng.integers(0, 2, n_rows)
    latent = rng.normal(size=(n_rows, DIMENSION))
    latent[:, 3] += 4 * z
    return (latent @ mixing + weights.normal(size=DIMENSION)).astype(np.float32), z


X, Z = encode(3000, 0)
NEW = encode(500, 1)[0]
LEACE = efface.LEACE().fit(X, sensitive_features=Z).eraser_.with_summary(X)


def to_levels(rows, axis):
    step = abs(rows).max(axis, keepdims=True) / 127
    return np.rint(rows / step) * step


CHANGES = [
    ("encoder", lambda: encode(500, 1, encoder=1)[0] + X.mean(0) - encode(500, 1, encoder=1)[0].mean(0)),
    ("encoder", lambda: NEW[:, :10]),
    ("normalised", lambda: NEW / np.linalg.norm(NEW, axis=1, keepdims=True)),
    ("scale", lambda: NEW * 5),
    ("quantised", lambda: np.rint(NEW * 10).astype(np.int8)),
    ("quantised", lambda: to_levels(NEW, 0)),
    ("quantised", lambda: to_levels(NEW, 1)),
    ("erased", lambda: LEACE(NEW)),
    ("erased", lambda: np.r_[LEACE(NEW[:100]), NEW[100:]]),
    ("drift", lambda: NEW + 0.5 * X.std(0)),
    ("drift", lambda: NEW + 0.5 * X.std(0) * np.random.default_rng(0).normal(size=NEW.shape)),
]


@pytest.mark.parametrize(("kind", "change"), CHANGES)
def test_each_kind_is_named(kind, change):
    check = LEACE.check(change())
    assert (check.ok, list(check.problems)) == (False, [kind])
    assert check.reasons[0] in str(check)


@pytest.mark.parametrize("n_fitted", [40, 3000])
def test_new_rows_from_the_same_source_pass_at_any_size(n_fitted):
    eraser = LEACE.with_summary(X[:n_fitted])
    checks = [eraser.check(encode(n, seed)[0]) for seed in range(2, 22) for n in (1, 5, 30, 300)]
    assert all(checks), [str(check) for check in checks if not check]
    assert eraser.check(NEW.astype(np.float16)).ok


def test_rows_that_networks_erased_are_flagged():
    eraser = efface.IGBP(rounds=2, random_state=0).fit(X, sensitive_features=Z).eraser_.with_summary(X)
    second = efface.LEACE().fit(eraser(X), sensitive_features=X[:, 0] > 0).eraser_
    for each in (eraser, eraser.first(2), eraser.then(second)):
        assert each.check(NEW).ok
        assert list(each.check(each(NEW)).problems) == ["erased"]


def test_an_eraser_of_unit_rows_wants_unit_rows():
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    eraser = LEACE.with_summary(unit[:2000])
    assert eraser.check(unit[2000:]).ok
    assert list(eraser.check(1.1 * unit[2000:]).problems) == ["scale"]


def test_ties_equal_a_count_over_all_pairs():
    rows = np.random.default_rng(0).integers(0, 9, (30, 8)).astype(float)
    equal = (rows[:, None] == rows[None]) & (rows != 0)
    n_ties, n_pairs = count_ties(rows)
    assert (n_ties[0], n_pairs[0]) == (equal[np.triu_indices(30, 1)].sum(), 8 * 30 * 29 // 2)


def test_a_sample_is_uniform_and_the_same_however_it_is_merged():
    rows = np.arange(20_000, dtype=np.float32)[:, None]
    rows[:5000] = 0
    streamed, parts = Sample(), np.split(rows, 20)
    for part in parts:
        streamed.add(part)
    merged = sum(map(Sample, reversed(parts)), Sample())
    np.testing.assert_array_equal(np.sort(merged.rows, 0), np.sort(streamed.rows, 0))
    assert len(streamed) == SAMPLE_ROWS
    np.testing.assert_allclose(np.histogram(streamed.rows, 4, (0, 20_000))[0] / SAMPLE_ROWS, 0.25, atol=0.06)


def test_the_summary_is_small_and_survives_the_file():
    wide = np.random.default_rng(0).normal(size=(400, 4096)).astype(np.float32)
    assert len(efface.Eraser([], 4096).with_summary(wide).to_bytes()) < 200_000
    assert efface.Eraser.from_bytes(LEACE.to_bytes()).check(LEACE(NEW)) == LEACE.check(LEACE(NEW))


def test_the_command_exits_1_and_apply_warns(run, here):
    LEACE.save("e")
    (here / "parts").mkdir()
    for number, rows in enumerate([NEW, NEW + 1e-3, LEACE(NEW)]):  # the first rows alone would pass
        pd.DataFrame({"v": list(rows)}).to_parquet(f"parts/{number}.parquet")
    assert "No difference" in run("check e parts/0.parquet").out
    assert "unlike" not in run("apply e parts/0.parquet -o out.npy").err
    assert "erased already" in run("check e parts", expect=1).out
    for output in ("out.npy", "out"):
        assert "erased already" in run(f"apply e parts -o {output}").err


def test_the_recorded_encoder_is_compared(run):
    LEACE.with_info(encoder={"model": "owner/small", "pooling": "mean"}).save("e")
    for model, code in (("Small", 0), ("owner/large", 1)):
        pq.write_table(with_encoder(pa.table({"v": list(NEW)}), {"model": model}), "x.parquet")
        assert (model in run("check e x.parquet", expect=code).out) == bool(code)


@pytest.mark.parametrize("rounded", [lambda rows: rows.astype(np.float16), lambda rows: rows.round(4)])
def test_a_target_needs_a_fit_on_rows_that_are_rounded_alike(rounded):
    target = {"target": {"max_leakage": 5}}
    jittered = efface.LEACE().fit(rounded(X), sensitive_features=Z).eraser_
    assert list(LEACE.with_info(**target).check(rounded(NEW)).problems) == ["quantised"]
    assert LEACE.with_info(**target).check(NEW).ok and LEACE.check(rounded(NEW)).ok
    assert all(jittered.with_info(**target).check(rounded(NEW[:n_rows])).ok for n_rows in (2, 25, 500))
