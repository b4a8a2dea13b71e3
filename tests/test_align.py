"""Align in Python: what it mixes, what it keeps apart, and how it is served."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.base import clone

import efface
from efface.integrations.onnx import to_onnx
from efface.integrations.torch import EraserModule
from efface.workflows.demo import voices
from tests.batches import cells, one_mixture, scores  # noqa: F401
from tests.data import ROOT, assert_agrees

X, BATCH, TYPE = cells()
NEW_X = cells(seed=1)[0]


def fit(X, batch, y=None, **settings):
    return efface.Align(random_state=0, **settings).fit(X, y, sensitive_features=batch).eraser_


def assert_aligned(X, aligned, batch, cell_type, mixing=93):
    found = scores(X, aligned, batch, cell_type)
    assert found["mixing"] > mixing and found["purity"] > 99 and found["local"] > 85, found


@pytest.fixture(scope="module")
def aligner():
    return fit(X, BATCH)


def test_mixes_new_rows_with_their_batch_or_without(aligner):
    assert scores(NEW_X, NEW_X, BATCH, TYPE)["mixing"] < 65
    assert_aligned(NEW_X, aligner(NEW_X, sensitive_features=BATCH), BATCH, TYPE)
    assert_aligned(NEW_X[::2], aligner(NEW_X[::2]), BATCH[::2], TYPE[::2], 88)
    assert aligner.record.failure is None


def test_speakers_mix_and_keep_more_than_under_harmony(monkeypatch):
    monkeypatch.setattr("efface.methods.align.fit.MAX_MIXTURES", 4)
    rows, speaker, digit = voices()
    aligned = efface.Align(random_state=0).fit_transform(rows, sensitive_features=speaker)
    found = scores(rows, aligned, speaker, digit.astype(int))
    assert all(np.greater(list(found.values()), [85, 92.6, 92.8, 90.6])), found


def test_types_of_one_batch_alone_stay_apart():
    rows, batch, cell_type = cells([(0, 1, 2), (0, 1, 3), (0, 1, 4)])
    assert_aligned(rows, fit(rows, batch)(rows, sensitive_features=batch), batch, cell_type)


def test_distant_batches_meet_if_their_types_have_the_same_layout():
    rows, batch, cell_type = cells([(0, 1, 2), (0, 1, 2), (1, 2)], shift=12)
    aligned = fit(rows, batch)(rows, sensitive_features=batch)
    assert_aligned(rows, aligned, batch, cell_type)


@pytest.mark.parametrize("holds", [[(0,), (1,)], [(0, 1, 2), (3, 4, 5)], [(0, 1), (0, 1), (2, 3)]])
def test_batches_that_share_no_type_are_not_merged(holds):
    rows, batch, cell_type = cells(holds)
    with pytest.warns(efface.EffaceWarning, match="too little in common"):
        eraser = fit(rows, batch)
    aligned, last = eraser(rows, sensitive_features=batch), batch == batch[-1]
    assert scores(rows, aligned, batch, cell_type)["purity"] > 99.5
    assert abs(aligned - rows)[last].max() < 0.1
    assert [batch[-1]] in eraser.info["groups"][""]


def test_some_labels_of_the_types_settle_what_the_rows_cannot():
    rows, batch, cell_type = cells([(0,), (0,)], shift=12, rows=200)
    assert "too little in common" in fit(rows, batch).record.failure
    some = np.where(np.arange(len(cell_type)) % 4, None, "T cell")
    assert_aligned(rows, fit(rows, batch, some)(rows, sensitive_features=batch), batch, cell_type, 88)

    rows, batch, cell_type = cells([(0,), (0,)], rows=200)  # as near as two batches of one type
    assert abs(fit(rows, batch)(rows, sensitive_features=batch) - rows).max() > 0.5
    kept = fit(rows, batch, batch)
    np.testing.assert_allclose(kept(rows, sensitive_features=batch), rows, atol=0.01)
    assert kept.record.failure is None


def continuum(proportions, rows=400, seed=0):
    """Types 0 and 1 overlap, and type 2 is far from both. There is no batch effect."""
    rng = np.random.default_rng(seed)
    cell_type = np.concatenate([rng.choice(3, rows, p=each) for each in proportions])
    centres = np.array([[0, 0], [4, 0], [0, 15]]) @ np.eye(2, 20)
    batch = np.repeat(list("abc")[: len(proportions)], rows)
    return centres[cell_type] + rng.standard_normal((len(cell_type), 20)), batch, cell_type


@pytest.mark.parametrize(("shift", "labelled"), [(0, 0), (4, 0.3)])
def test_batches_that_hold_close_types_in_other_proportions_keep_them_apart(shift, labelled):
    clean, batch, cell_type = continuum([(0.1, 0.7, 0.2), (0.8, 0, 0.2), (0.7, 0, 0.3)])
    rows = clean - shift * np.outer(batch == "a", np.eye(20)[0])  # type 1 lands on the others' type 0
    y = np.where(np.random.default_rng(1).random(len(rows)) < labelled, cell_type, None) if labelled else None
    found = scores(rows, fit(rows, batch, y)(rows, sensitive_features=batch), batch, cell_type)
    assert found["purity"] > scores(rows, clean, batch, cell_type)["purity"] - 2 and found["mixing"] > 93


def test_one_batch_is_a_reference_and_a_sorted_sample_stays_on_its_type():
    rows, batch, _ = continuum([(0.7, 0.1, 0.2)], rows=1000)
    with pytest.warns(efface.EffaceWarning, match="only one batch"):
        reference = fit(rows, batch)
    np.testing.assert_allclose(reference(rows), rows, atol=1e-3)

    sample, new = continuum([(0, 1, 0)], rows=150, seed=1)[0], ["new"] * 150
    with pytest.warns(efface.EffaceWarning, match="one of several similar types.*'new'"):
        eraser = fit(sample, new, reference=reference)
    np.testing.assert_allclose(eraser(sample, sensitive_features=new), sample, atol=1e-3)
    assert eraser.record.failure is None

    whole = continuum([(0.5, 0.2, 0.3)], rows=150, seed=2)[0]
    whole[140:, 7] += 15  # a type that the reference lacks
    mapper = efface.Align(reference=reference, random_state=0)
    mapped = mapper.fit_transform(whole + 3 * np.eye(20)[5], sensitive_features=new)
    assert np.linalg.norm(mapped - whole, axis=1)[:140].mean() < 1.2
    assert mapper.report_.unmatched == list(range(140, 150))


def test_the_fit_names_the_clusters_that_stayed_apart_and_those_that_moved_far():
    rows, batch, cell_type = cells([(0, 1, 2), (0, 1, 3)], shift=1.5)
    with pytest.warns(efface.EffaceWarning, match="stayed apart"):
        report = efface.Align(random_state=0).fit(rows, sensitive_features=batch).report_
    assert {each.batches[0]: each.rows for each in report.apart} == {
        "b0": np.flatnonzero(cell_type == 2).tolist(),
        "b1": np.flatnonzero(cell_type == 3).tolist(),
    }
    assert {cell_type[row] for each in report.moved for row in each.rows} == {0, 1}
    near, batch, _ = cells([(0, 1), (0, 1)], shift=0.2)
    assert efface.Align(random_state=0).fit(near, sensitive_features=batch).report_.clusters == []


def test_each_attribute_is_aligned_on_its_own():
    machine = np.arange(len(X)) % 2
    rows, labels = X + 1.5 * machine[:, None], pd.DataFrame({"donor": BATCH, "machine": machine})
    eraser = fit(rows, labels)
    assert eraser.batches == {"donor": ["b0", "b1", "b2"], "machine": ["0", "1"]}
    aligned = eraser(rows, sensitive_features=labels[["machine", "donor"]])
    for name in labels:
        assert scores(rows, aligned, labels[name].to_numpy(str), TYPE)["mixing"] > 92
    with pytest.raises(efface.InputError, match="'donor', 'machine'"):
        eraser(rows, sensitive_features=BATCH)


def test_a_reference_gains_batches_and_its_rows_stay(here):
    rows, batch, cell_type = cells([(0, 1, 2), (0, 1), (1, 2, 3), (0, 3)])
    fit(rows[batch < "b2"], batch[batch < "b2"]).save("first")
    eraser = efface.load("first")
    for name in ("b2", "b3"):  # the first brings a new type, and the second must find it
        old, new = batch < name, batch == name
        with pytest.raises(efface.InputError, match=f"'{name}'.*--reference"):
            eraser(rows[new], sensitive_features=batch[new])
        before = eraser(rows[old], sensitive_features=batch[old])
        eraser = fit(rows[new], batch[new], reference="first" if name == "b2" else eraser)
        np.testing.assert_array_equal(eraser(rows[old], sensitive_features=batch[old]), before)
    assert_aligned(rows, eraser(rows, sensitive_features=batch), batch, cell_type)
    assert scores(rows, eraser(rows), batch, cell_type)["mixing"] > 88
    assert eraser.share_fitted(rows) > 0.6

    strangers = cells([(5, 6)])[0]
    assert "'the reference'; 'x'" in fit(strangers, ["x"] * 200, reference=eraser).record.failure
    with pytest.raises(efface.InputError, match="knows every batch"):
        fit(rows, batch, reference=eraser)


def test_back_ends_agree(aligner):
    eraser = fit(X[:100] + 1, ["late"] * 100, reference=aligner)
    labels = np.resize(np.array(["b1", None, "late", "b0"]), len(X))  # b2 is absent
    numbers = np.resize([1, -1, 3, 0], len(X))[:, None]
    given, predicted = eraser(X, sensitive_features=labels), eraser(X)
    np.testing.assert_allclose(given[1::4], predicted[1::4], atol=1e-5)
    assert abs(given - predicted).max() > 0.5

    module, rows = EraserModule(eraser), torch.tensor(X, requires_grad=True)
    assert_agrees(module(rows, labels).detach().numpy(), given)
    assert_agrees(module(rows).detach().numpy(), predicted)
    module(rows, labels).sum().backward()
    assert rows.grad.isfinite().all() and rows.grad.any()

    plain, labelled = (
        onnxruntime.InferenceSession(to_onnx(eraser, flag).SerializeToString()) for flag in (False, True)
    )
    assert_agrees(plain.run(None, {"vectors": X})[0], predicted)
    assert_agrees(labelled.run(None, {"vectors": X, "batches": numbers})[0], given)
    assert json.loads(labelled.get_modelmeta().custom_metadata_map["batches"]) == [
        ["", ["b0", "b1", "b2", "late"]]
    ]
    with pytest.raises(Exception, match="out of data bounds"):
        labelled.run(None, {"vectors": X, "batches": numbers + 1})


def test_a_row_depends_on_itself_and_its_batch_alone(aligner):
    rows = NEW_X[::40].astype(float)
    alone = [aligner(row, sensitive_features=[name]) for row, name in zip(rows, BATCH[::40], strict=True)]
    np.testing.assert_allclose(alone, aligner(rows, sensitive_features=BATCH[::40]), atol=1e-9)
    assert aligner(rows[:0], sensitive_features=[]).shape == (0, 10)


def test_same_seed_gives_the_same_file(aligner):
    again = clone(efface.Align(random_state=0)).fit(X, sensitive_features=BATCH)
    assert again.eraser_.to_bytes() == aligner.to_bytes()
    loaded = efface.Eraser.from_bytes(aligner.to_bytes())
    np.testing.assert_array_equal(
        loaded(X, sensitive_features=BATCH), again.transform(X, sensitive_features=BATCH)
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 3000)])
def test_units_do_not_matter_and_a_constant_coordinate_stays(scale, offset):
    rows = np.c_[X * scale + offset, np.full(len(X), 0.1)].astype(np.float32)
    aligned = fit(rows, BATCH)(rows, sensitive_features=BATCH)
    assert_aligned(rows, aligned, BATCH, TYPE)
    np.testing.assert_array_equal(aligned[:, -1], rows[:, -1])


def test_the_file_holds_no_row_nor_the_mean_of_a_few():
    few = np.r_[np.full((1, 10), 40), np.full((4, 10), -40) + X[:4] / 99, X[:3] + 25].astype(np.float32)
    rows, batch = np.r_[X, few], np.r_[BATCH, ["b0"] * 5, ["tiny"] * 3]
    with pytest.warns(efface.EffaceWarning, match="left where it is: 'tiny'"):
        eraser = fit(rows, batch)
    np.testing.assert_array_equal(eraser(few[5:], sensitive_features=batch[-3:]), few[5:])
    picker, _, shift, atlas = eraser.steps
    inverse = np.linalg.inv(np.eye(10) - atlas.metric @ atlas.metric.T)
    held = [atlas.means, picker.weight.T @ inverse + picker.centre]
    held += [(-2 * shift.bias / (shift.weight**2).sum(0) * shift.weight).T + shift.centre]
    assert cdist(np.concatenate(held), few).min() > 20
    assert 0.5 < cdist(np.concatenate(held), X).min() < 3


def test_pandas_labels_follow_their_index(aligner):
    frame, labels = pd.DataFrame(X), pd.Series(BATCH, dtype="category")[::-1]
    aligned = efface.Align(random_state=0).fit_transform(frame, sensitive_features=labels)
    np.testing.assert_allclose(aligned, aligner(X, sensitive_features=BATCH), atol=1e-3)
    with pytest.raises(efface.InputError, match="another order"):
        aligner(frame, sensitive_features=labels)


def test_bad_input_is_refused(aligner):
    leace = efface.LEACE().fit(X, sensitive_features=BATCH).eraser_
    for call, phrase in [
        (lambda: fit(X, X[:, 0]), "continuous"),
        (lambda: fit(X, np.arange(len(X))), "at least 10 rows"),
        (lambda: fit(X[:, :1] * 0, BATCH), "duplicates"),
        (lambda: fit(X, BATCH, smoothness=0), "smoothness"),
        (lambda: fit(X, BATCH, reference=leace), "must be an aligner"),
        (lambda: fit(X[:, :5], BATCH, reference=aligner), "dimension"),
        (lambda: aligner(X, sensitive_features=BATCH[1:]), "700 vectors but 699"),
        (lambda: aligner(X, sensitive_features="b0"), "for each row"),
        (lambda: leace(X, sensitive_features=BATCH), "Only an aligner"),
        (lambda: to_onnx(leace, True), "Only an aligner"),
    ]:
        with pytest.raises(efface.InputError, match=phrase):
            call()


@pytest.mark.parametrize("method", [efface.LEACE(), efface.INLP(random_state=0)], ids=["leace", "inlp"])
def test_another_method_says_when_it_merges_types(method):
    rows, batch, _ = cells([(0, 1), (0,), (1,)], rows=150)
    with pytest.warns(efface.EffaceWarning, match="merges types of row.*Align"):
        method.fit(rows, sensitive_features=batch)
    rows, batch, _ = cells([(0, 1), (0, 1)], rows=150)  # in equal proportions
    assert "failure" not in method.fit(rows, sensitive_features=batch).eraser_.info


def test_a_saved_file_of_format_4_still_opens():
    eraser = efface.load(ROOT / "tests/saved/format-4.safetensors")
    expected = np.load(ROOT / "tests/saved/format-4.npz")
    rows, batch = expected["rows"], expected["batch"]
    assert {step.kind for step in eraser.steps} == {"pick_batch", "batch_shift", "batch_turn", "atlas"}
    np.testing.assert_allclose(eraser(rows), expected["erased"], atol=1e-8)
    np.testing.assert_allclose(eraser(rows, sensitive_features=batch), expected["aligned"], atol=1e-8)
    assert eraser.share_fitted(rows) > 0.7 and eraser.share_fitted(rows + 1) == 0
    assert eraser.check(rows).ok
    moved = fit(rows + 1, ["late"] * len(rows), reference=eraser)(
        rows + 1, sensitive_features=["late"] * len(rows)
    )
    np.testing.assert_allclose(moved.mean(0), expected["aligned"].mean(0), atol=0.2)
