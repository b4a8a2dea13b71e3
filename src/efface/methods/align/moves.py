"""The two ways to move a batch onto the others: a smooth shift, and a turn that keeps its shape.

The rows are centred, and scaled so that half the squared distance between neighbours is typically 1.
"""

from collections.abc import Sequence

import numpy as np

from efface._numerics.linalg import principal_axes
from efface.eraser.steps import BatchShift, BatchTurn
from efface.methods.align.clusters import MIN_ROWS, Batches, Clusters, Variance

STEP = 1.5  # rows change cluster as they move, so a cluster's mean follows a shift only in part
POOLING = 0.1  # imaginary rows that draw each cluster's shift towards the batch's mean shift
MAX_AXES, AXES_ROWS = 64, 2_000
MAX_STRETCH = 2.0
DIFFUSION = 2  # steps of a walk between overlapping clusters, which then turn nearly as one


def fit_shift(
    X: np.ndarray,
    batches: Batches,
    moving: range,
    neighbours: np.ndarray,
    clusters: Clusters,
    variances: Sequence[Variance],
    smoothness: float,
) -> BatchShift:
    """Bring each batch's mean in each cluster to the pooled one, while neighbours move alike.

    Each of the `variances` is one pass: a penalised least-squares fit for each batch, and then new centres.
    """
    gates, n_clusters = clusters.shares(X, variances[-1]), len(clusters.centres)
    weight, bias = _gate(clusters, variances[-1])
    jumps = gates - gates[neighbours[:, 0]]
    penalties = smoothness * batches.sums(jumps, jumps).astype(np.float64)
    penalties += POOLING * (np.eye(n_clusters) - 1 / n_clusters) + 1e-3 * np.eye(n_clusters) / n_clusters
    shifts, moved = np.zeros((batches.count, n_clusters, X.shape[1]), np.float32), X.copy()
    for variance in variances:
        shares = clusters.shares(moved, variance, batches.types)
        sizes, means, enough = batches.cells(shares, moved)
        pooled = np.einsum("bk,bkd->kd", sizes / sizes.sum(0), means)
        # A cluster that holds one batch alone says nothing of where that batch should be.
        others, usual = 1 - sizes / sizes.sum(0), 1 - sizes.sum(1, keepdims=True) / sizes.sum()
        weights = sizes * enough * np.minimum(others / np.maximum(usual, 1e-9), 1)
        effects = (
            batches.sums(shares, gates) / sizes[..., None]
        )  # of each gate's shift on each cluster's mean
        wanted = STEP * (pooled - means) + effects @ shifts
        weighted = effects.mT * weights[:, None, :]
        shifts[moving] = np.linalg.solve(weighted @ effects + penalties, weighted @ wanted)[moving]
        for number in moving:
            rows = batches.slices[number]
            moved[rows] = X[rows] + gates[rows] @ shifts[number]
        clusters = clusters.recentred(sizes, means)
    return BatchShift(moving.start, np.zeros(X.shape[1], np.float32), weight, bias, shifts[moving])


def fit_turn(
    X: np.ndarray, batches: Batches, moving: range, clusters: Clusters, variance: float, damping: float
) -> BatchTurn:
    """In each cluster, scale and rotate each batch about its mean towards the pooled covariance.

    Neither changes which of a batch's rows are nearest to each other. `damping` holds back a turn between two axes
    of about the same variance, which the rows hardly determine.
    """
    axes = leading_axes(X)
    Z, shares = X @ axes, clusters.shares(X, variance, batches.types)
    overlaps = shares.T @ shares + 1e-9
    walk = np.linalg.matrix_power(overlaps / overlaps.sum(1, keepdims=True), DIFFUSION)
    shares = shares @ walk
    sizes, means, enough = batches.cells(shares, Z)
    scatters = [_scatters(Z[rows], shares[rows], means[number]) for number, rows in enumerate(batches.slices)]
    pooled = sum(scatters) / sizes.sum(0)[:, None, None] + 1e-9 * np.eye(Z.shape[1])
    spectrum, basis = np.linalg.eigh(pooled)
    shifts, turns = [], []
    for number in moving:
        covariances = (scatters[number] + MIN_ROWS * pooled) / (sizes[number] + MIN_ROWS)[:, None, None]
        maps = basis @ _similarities(basis.mT @ covariances @ basis, spectrum, damping) @ basis.mT
        changes = (maps - np.eye(Z.shape[1])) * enough[number, :, None, None]
        shifts.append(-walk @ (means[number, :, None] @ changes)[:, 0])
        # They are most of the eraser's file, and the rows determine them to two digits at best.
        turns.append(np.tensordot(walk, changes, 1).reshape(-1, Z.shape[1]).astype(np.float16))
    centre, gate = np.zeros(X.shape[1], np.float32), _gate(clusters, variance)
    return BatchTurn(moving.start, centre, *gate, np.array(shifts, np.float32), axes, np.array(turns))


def _similarities(covariances: np.ndarray, spectra: np.ndarray, damping: float) -> np.ndarray:
    """For each covariance, a scaled rotation that brings it nearer to the diagonal matrix of its spectrum."""
    ratio = (spectra.sum(1) / np.linalg.trace(covariances))[:, None, None]
    gaps, totals = spectra[:, :, None] - spectra[:, None], spectra[:, :, None] + spectra[:, None]
    # To first order and without damping, these angles take the covariances between the axes to zero.
    angles = -ratio * covariances * gaps / (gaps**2 + damping * totals**2 + 1e-30)
    identity = np.eye(spectra.shape[1])
    rotations = np.linalg.solve(identity - angles / 2, identity + angles / 2)  # Cayley's transform
    return np.asarray(np.sqrt(ratio).clip(1 / MAX_STRETCH, MAX_STRETCH) * rotations)


def leading_axes(X: np.ndarray) -> np.ndarray:
    sample = X[:: max(1, len(X) // AXES_ROWS)]
    axes = principal_axes(sample - sample.mean(0))[1][:, -MAX_AXES:]
    return np.asarray(axes * (np.ptp(X, axis=0) > 0)[:, None])


def _scatters(Z: np.ndarray, shares: np.ndarray, means: np.ndarray) -> np.ndarray:
    """For each cluster, the weighted products of the rows' deviations from its mean."""
    weighted = (Z - means.astype(np.float32)[:, None]) * np.sqrt(shares.T + 1e-12)[..., None]
    return np.asarray(weighted.mT @ weighted)


def _gate(clusters: Clusters, variance: Variance) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias whose softmax is `clusters.shares`."""
    centres = clusters.centres
    return centres.T / np.float32(variance), -np.vecdot(centres, centres) / np.float32(2 * variance)
