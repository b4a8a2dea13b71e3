import numpy as np
import pandas as pd
import pytest
import torch
from concept_erasure import LeaceFitter
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import efface
from efface._numerics.networks import TorchBackend
from efface.methods.kernel import NystromFeatures
from efface.methods.rlace import RelaxedProjection, project_to_fantope
from tests.data import SHARED, coin, fast, linear_accuracy, noise, two_classes

Z = coin(900, sides=3)
X = (noise(900, 10) + 2 * noise(3, 10, seed=1)[Z]).astype(float) @ (
    np.eye(10) + noise(10, 10, seed=2) / 5
) + 3


def class_means(rows):
    return pd.DataFrame(rows).groupby(Z).mean().to_numpy()


@pytest.mark.parametrize("attribute", [Z, X[:, 0] ** 2])
def test_leace_agrees_with_concept_erasure(attribute):
    z = torch.tensor(attribute if attribute.dtype.kind == "f" else np.eye(3)[attribute])
    theirs = LeaceFitter.fit(torch.tensor(X), z, shrinkage=False, constrain_cov_trace=False).eraser
    np.testing.assert_allclose(
        efface.LEACE().fit_transform(X, sensitive_features=attribute), theirs(torch.tensor(X)), atol=1e-8
    )


@pytest.mark.parametrize("method", ["leace", "rlace"])
def test_class_means_become_equal(method):
    assert np.ptp(class_means(fast()[method].fit_transform(X, sensitive_features=Z)), axis=0).max() < 2e-3


@pytest.mark.parametrize("method", ["leace", "rlace", "inlp"])
def test_one_idempotent_step_and_leace_moves_least(method):
    eraser = fast()[method].fit(X, sensitive_features=Z).eraser_
    assert [step.kind for step in eraser.steps] == ["low_rank_affine"]
    np.testing.assert_allclose(eraser(eraser(X)), eraser(X), atol=1e-8)
    least = efface.LEACE().fit_transform(X, sensitive_features=Z)
    assert ((least - X) ** 2).sum() <= ((eraser(X) - X) ** 2).sum() + 1e-6


@given(st.lists(st.integers(2, 898), min_size=1, max_size=4, unique=True), st.booleans(), st.booleans())
def test_partial_fit_on_sorted_batches_equals_fit(cuts, conditional, quantity):
    order = np.argsort(Z)
    rows, z, y = X[order], (X[:, 0] ** 2 if quantity else Z)[order], coin(900, 7)
    streamed = efface.LEACE(conditional=conditional)
    for part in np.split(np.arange(900), sorted(cuts)):
        streamed.partial_fit(rows[part], y[part], sensitive_features=z[part])
    whole = efface.LEACE(conditional=conditional).fit(rows, y, sensitive_features=z)
    np.testing.assert_allclose(streamed.transform(X), whole.transform(X), atol=1e-8)


def test_large_fit_in_parts_equals_the_fit_at_once(monkeypatch):
    def erased():
        return efface.LEACE(conditional=True).fit_transform(X, X[:, 1], sensitive_features=Z)

    at_once = erased()
    monkeypatch.setattr("efface._data.reader.PART_ROWS", 200)
    np.testing.assert_allclose(erased(), at_once, atol=1e-9)


def test_leace_does_not_write_the_score_into_a_nearly_constant_coordinate():
    rows, z, _ = two_classes(4000)
    rows[:, 5] *= 1e-9
    erased = efface.LEACE().fit(rows[:3000], sensitive_features=z[:3000]).transform(rows[3000:])
    assert erased[:, 5].std() < 2e-9
    assert linear_accuracy(erased.astype(float), z[3000:]) < 0.56


@pytest.mark.skipif(not SHARED.exists(), reason="needs the benchmark sets")
def test_leace_on_dialect_leaves_the_majority_rate():
    rows, table = (
        np.load(SHARED / "sets/dialect.npy").astype(np.float32),
        pd.read_csv(SHARED / "sets/dialect.csv"),
    )
    fit, z = (table.split != "test").to_numpy(), table.dialect.to_numpy()
    erased = efface.LEACE().fit(rows[fit], sensitive_features=z[fit]).transform(rows)
    reader = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(erased[fit], z[fit])
    assert (
        reader.score(erased[~fit], z[~fit]) <= table.dialect[~fit].value_counts(normalize=True).max() + 0.02
    )


@given(st.lists(st.floats(-3, 3), min_size=4, max_size=9), st.integers(1, 3))
def test_fantope_projection_is_the_nearest_point(spectrum, rank):
    spectrum = np.array(spectrum)
    projected = project_to_fantope(spectrum, rank)
    assert projected.sum() == pytest.approx(rank)
    assert 0 <= projected.min() <= projected.max() <= 1
    # At the nearest point of a convex set, no corner lies further along the residual.
    residual = spectrum - projected
    assert np.sort(residual)[-rank:].sum() <= residual @ projected + 1e-9


def test_warm_started_step_equals_the_full_eigendecomposition():
    relaxed = RelaxedProjection(noise(30, 3).astype(float), rank=2)
    left = noise(30, 1, seed=1).astype(float)
    spectrum, axes = np.linalg.eigh(np.eye(30) - relaxed.remove(np.eye(30)) + left @ left.T / 50)
    relaxed.ascend(left / 50, left)
    expected = (axes * project_to_fantope(spectrum, 2)) @ axes.T
    np.testing.assert_allclose(np.eye(30) - relaxed.remove(np.eye(30)), expected, atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "polynomial", "laplacian"])
def test_kernels_match_scikit_learn_and_erase(kernel):
    landmarks = torch.tensor(noise(20, 6))
    features = NystromFeatures(landmarks, kernel, 3.0, 3, TorchBackend("cpu"))(landmarks)
    np.testing.assert_allclose(
        features @ features.T, pairwise_kernels(landmarks, metric=kernel, gamma=0.5), rtol=1e-3, atol=1e-2
    )
    rows, z, _ = two_classes(1200)
    estimator = (
        fast()["kernel"].set_params(kernel=kernel, landmarks=200).fit(rows[:800], sensitive_features=z[:800])
    )
    assert linear_accuracy(estimator.transform(rows[800:]), z[800:]) < 0.75


def test_leace_is_stable_when_a_nearly_constant_coordinate_gets_noise():
    rows, z, _ = two_classes(4000)
    rows[:, 5] *= 2e-7
    eraser = efface.LEACE().fit(rows, sensitive_features=z).eraser_
    shaken = rows + 0.01 * noise(4000, seed=3)
    assert np.abs(eraser(shaken) - eraser(rows)).max() < 0.1
    erased = eraser(rows.astype(float))
    np.testing.assert_allclose(erased[z == "a"].mean(0), erased[z == "b"].mean(0), atol=1e-9)


def test_separate_columns_agree_with_concept_erasure_and_cost_one_direction_each(run):
    flags = np.stack([coin(900, seed) for seed in range(5)], axis=1)
    columns = pd.DataFrame(flags, columns=list("abcde")).assign(age=X[:, 0] ** 2)
    rows = noise(900, 24).astype(float) + columns.to_numpy() @ noise(6, 24, seed=1)
    columns.assign(v=list(rows)).to_parquet("d.parquet")
    fit = "fit d.parquet --method leace -o e " + " ".join(f"--attribute {name}" for name in columns)
    run(f"{fit} --separate")
    z = torch.tensor(columns.to_numpy())
    theirs = LeaceFitter.fit(torch.tensor(rows), z, shrinkage=False, constrain_cov_trace=False).eraser
    assert len(efface.load("e").steps[0].write) == 6
    np.testing.assert_allclose(efface.load("e")(rows), theirs(torch.tensor(rows)), atol=1e-6)


@pytest.mark.parametrize("method", ["leace", "rlace"])
def test_an_eraser_that_makes_all_rows_alike_is_a_failure(run, method):
    z = coin(900, sides=30)
    np.savez("d.npz", X=noise(900, 8) + noise(30, 8, seed=1)[z], z=z)
    assert "makes all rows alike" in run(f"fit d.npz --attribute z --method {method} -o e", expect=1).err
