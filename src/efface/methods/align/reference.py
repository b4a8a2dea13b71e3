"""What an aligner remembers of its rows: a classifier of the batch, and an atlas for adding batches later."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from efface._numerics.clusters import k_means
from efface._numerics.neighbours import nearest
from efface._utils.linalg import principal_axes
from efface.eraser.batches import Atlas, PickBatch
from efface.errors import InputError
from efface.methods.align.batches import AXES_ROWS, MAX_AXES, leading_axes

MAX_COMPONENTS, COMPONENT_ROWS = 64, 60
MAX_CLUSTERS = 32  # of each batch, in the classifier
DRAWN_ROWS, N_AVERAGED = 2_000, 10
UNMATCHED = 1.5  # times the distance that 99% of drawn rows are within


def with_batches(
    picker: PickBatch, parts: list[np.ndarray], atlas: Atlas | None, rng: np.random.Generator
) -> tuple[PickBatch, np.ndarray]:
    """The classifier with the clusters of more batches, and its metric. It picks the batch of the nearest."""
    means, owners, deviations = [], [], []
    for number, X in enumerate(parts, len(picker.batches)):
        centres, member = k_means(X - picker.centre, MAX_CLUSTERS, rng)
        means.append(centres)
        owners += [[number]] * len(centres)
        deviations.append(X - picker.centre - centres[member])
    metric = _metric(np.concatenate(deviations)) if atlas is None else atlas.metric
    centres = np.concatenate(means)
    weight = centres - centres @ metric @ metric.T
    picker = replace(
        picker,
        weight=np.c_[picker.weight, weight.T],
        bias=np.r_[picker.bias, -np.vecdot(weight, centres) / 2],
        owners=np.r_[picker.owners, owners],
    )
    return picker.converted(np.float32), metric


def _metric(deviations: np.ndarray) -> np.ndarray:
    """A, where I − A Aᵀ is in proportion to the inverse covariance, with its smaller variances taken as equal."""
    variances, axes = principal_axes(deviations[:: max(1, len(deviations) // AXES_ROWS)], count=MAX_AXES)
    if not len(variances):
        raise InputError(
            "Within each batch the vectors are duplicates of a few, so there is nothing to compare."
        )
    floor = max(variances.min(), 0.01 * variances.mean())
    return np.asarray(axes * np.sqrt(1 - floor / variances.clip(floor)), np.float32)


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


def unmatched_mask(atlas: Atlas, parts: Iterable[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Which aligned rows lie much further from the atlas's rows than those do from each other."""
    drawn, others = (draw_rows(atlas, DRAWN_ROWS, rng) for _ in range(2))
    centre = drawn.mean(0)
    drawn -= centre

    def distances(X: np.ndarray) -> np.ndarray:
        """Of each row, and of its neighbourhood, in which noise averages out and a new type does not."""
        X = (X - centre).astype(np.float32)
        gaps = X - drawn[nearest(X, drawn, 1, euclidean=True)[:, 0]]
        shared = gaps[nearest(X, X, N_AVERAGED, euclidean=True)].mean(1)
        return np.asarray(np.linalg.norm([gaps, shared], axis=2).T)

    limits = UNMATCHED * np.quantile(distances(others), 0.99, axis=0)
    blocks = (block for X in parts for block in np.array_split(X, -(-len(X) // DRAWN_ROWS)))
    return np.concatenate([(distances(X) > limits).any(1) for X in blocks])
