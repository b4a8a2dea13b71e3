"""Routed transport: move each class's Gaussian onto the pooled one, with no label needed later."""

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.backend import Backend
from efface._numerics.linalg import matrix_power
from efface._numerics.moments import Scatter
from efface._numerics.normalizer import Normalizer
from efface._numerics.probe import Examples, Probe, Schedule
from efface.eraser.steps import Mixture

MIN_SHRINKAGE = 0.2


def gaussian_transport(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """A = S^−½ (S^½ T S^½)^½ S^−½: the map between these covariances that moves rows least."""
    root = matrix_power(source, 0.5)
    inverse_root = np.linalg.inv(root)
    return np.asarray(inverse_root @ matrix_power(root @ target @ root, 0.5, floor=1e-14) @ inverse_root)


def transport_step(
    data: Dataset, normalizer: Normalizer, backend: Backend, rng: np.random.Generator
) -> Mixture:
    varying = np.flatnonzero(normalizer.varying)
    weights = [data.weights * (data.target == number) for number in range(data.n_classes)]
    scatters = [Scatter.of(data.X[w > 0][:, varying], w[w > 0]) if w.any() else None for w in weights]
    present = [scatter for scatter in scatters if scatter is not None]
    mean = np.mean([scatter.mean for scatter in present], axis=0)
    pooled = np.mean([scatter.covariance for scatter in present], axis=0)
    maps = []
    for scatter, w in zip(scatters, weights, strict=True):
        weight, bias = np.eye(len(normalizer.varying)), np.zeros(len(normalizer.varying))
        if scatter is not None:
            # The fewer its rows, the more a class's covariance is drawn towards the pooled one.
            shrinkage = max(MIN_SHRINKAGE, len(varying) / (len(varying) + w.sum() ** 2 / (w @ w)))
            move = gaussian_transport((1 - shrinkage) * scatter.covariance + shrinkage * pooled, pooled)
            weight[np.ix_(varying, varying)], bias[varying] = move, mean - scatter.mean @ move
        maps += [weight.astype(np.float32), bias.astype(np.float32)]
    return Mixture(_router(data, normalizer, backend, rng), tuple(maps))


def _router(
    data: Dataset, normalizer: Normalizer, backend: Backend, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    probe = Probe(data.X.shape[1], [128], Examples(data, backend), rng)
    schedule = Schedule(int(np.clip(len(data) // 32, 200, 2000)), rate=2e-3, anneal=True)
    first, *rest = probe.train(backend.put(normalizer.transform(data.X)), schedule).snapshot()
    *front, weight, bias = normalizer.fold_into((normalizer.project_to_support(first), *rest))
    if len(bias) == 1:  # one logit stands for two classes
        weight, bias = np.c_[0 * weight, weight], np.r_[0 * bias, bias]
    return (*front, weight, bias)
