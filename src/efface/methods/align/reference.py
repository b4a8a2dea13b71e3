"""What an aligner remembers of its rows: a classifier of the batch, and an atlas for adding batches later."""

from dataclasses import replace

import numpy as np

from efface._numerics.linalg import principal_axes
from efface.eraser.steps import Atlas, PickBatch
from efface.methods.align.clusters import k_means
from efface.methods.align.moves import AXES_ROWS, leading_axes

MAX_COMPONENTS, COMPONENT_ROWS = 64, 60
METRIC_AXES = 64


def metric_of(deviations: np.ndarray) -> np.ndarray:
    """A, where I − A Aᵀ is in proportion to the inverse covariance, with its smaller variances taken as equal."""
    variances, axes = principal_axes(deviations[:: max(1, len(deviations) // (2 * AXES_ROWS))])
    variances, axes = variances[-METRIC_AXES:], axes[:, -METRIC_AXES:]
    floor = max(variances.min(), 0.01 * variances.mean())
    return np.asarray(axes * np.sqrt(1 - floor / variances.clip(floor)), np.float32)


def with_cells(picker: PickBatch, means: np.ndarray, owners: np.ndarray, metric: np.ndarray) -> PickBatch:
    """The classifier with more cells. It picks the owner of the nearest, by the Mahalanobis distance."""
    centred = means - picker.centre
    weight = centred - centred @ metric @ metric.T
    return replace(
        picker,
        weight=np.c_[picker.weight, weight.T],
        bias=np.r_[picker.bias, -np.vecdot(weight, centred) / 2],
        owners=np.r_[picker.owners, owners[:, None]],
    ).converted(np.float32)


def atlas_of(X: np.ndarray, metric: np.ndarray, rng: np.random.Generator) -> Atlas:
    mean = X.mean(0, dtype=np.float64).astype(np.float32)
    centres, member = k_means(X - mean, min(MAX_COMPONENTS, len(X) // COMPONENT_ROWS), rng)
    deviations = X - mean - centres[member]
    axes = leading_axes(deviations)
    Z = deviations @ axes
    rest = deviations - Z @ axes.T
    parts = [member == number for number in range(len(centres))]
    spectra, bases = np.linalg.eigh(np.stack([Z[rows].T @ Z[rows] / rows.sum() for rows in parts]))
    roots = (bases * np.sqrt(spectra.clip(0))[:, None]).mT
    spreads = np.stack([rest[rows].std(0) for rows in parts])
    return Atlas(np.bincount(member), mean + centres, axes, roots, spreads, metric).converted(np.float32)


def draw_rows(atlas: Atlas, count: int, rng: np.random.Generator) -> np.ndarray:
    """About `count` random rows that are like the aligned ones."""
    parts, sizes = [], np.ceil(count * atlas.sizes / atlas.sizes.sum()).astype(int)
    for size, mean, root, spread in zip(sizes, atlas.means, atlas.roots, atlas.deviations, strict=True):
        along = rng.standard_normal((size, len(root)), np.float32) @ root @ atlas.axes.T
        parts.append(mean + along + rng.standard_normal((size, len(mean)), np.float32) * spread)
    return rng.permutation(np.concatenate(parts))
