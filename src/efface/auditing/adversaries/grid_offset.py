"""The attack on quantised or rounded vectors. If x lies on a grid, the offset of x − s u from it reveals s."""

import numpy as np

from efface._utils.linalg import principal_axes
from efface.auditing.adversaries.evidence import Evidence, Work
from efface.auditing.adversaries.models import trees
from efface.auditing.adversaries.targets import TrainingSet
from efface.auditing.protocols import Protocols
from efface.eraser.grid import grid_steps, off_grid

QUANTILE = 0.1  # nine in ten values lie on the grid that is attacked
OFFSET_COORDINATES, SEARCH_COORDINATES = 24, 8
MIN_AXIS_SHARE = 0.9  # of the moves' variance, for a search along one direction
MAX_CANDIDATES, BLOCK_VALUES = 4_096, 2**20
MISS = 0.1  # steps; a value that is further off counts no worse, since some values have a finer grid


def grid_offset_work(protocols: Protocols, evidence: Evidence) -> Work | None:
    """Trees, cross-validated on the test rows. None unless the original rows lie on a grid."""
    if evidence.original is None or not evidence.in_one_space:
        return None
    views, rows = evidence.erased.features, protocols.rows[: len(protocols.test)]
    if 2 * len(views.distinct) < len(views.numbers):
        return None  # codes carry no offset
    original, erased = evidence.original.X[rows], evidence.erased.X[rows]
    steps = grid_steps(original, QUANTILE)
    used = np.flatnonzero((steps > 0) & (original != erased).any(0))
    if not len(used):
        return None
    # Both are measured in steps, from a value that is surely on the grid.
    origin = original[np.abs(original).argmax(0), np.arange(len(steps))].astype(np.float64)
    original, erased = ((X[:, used] - origin[used]) / steps[used] for X in (original, erased))
    moves = original - erased
    least_moved = np.argsort(moves.std(0))
    offsets = (erased - np.rint(erased))[:, least_moved[:OFFSET_COORDINATES]]
    searched = least_moved[:SEARCH_COORDINATES]
    features = np.c_[offsets, _move_back(erased[:, searched], moves[:, searched])].astype(np.float32)

    def predict(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return trees(TrainingSet.of(features, train, protocols.labels[train]), features[scored], rng, 10, 0.4)

    return predict


def _move_back(erased: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """If all moves have one direction: for each row, the distance along it that leads back to the grid.

    The eraser's file gives that direction away, and so do a few pairs of original and erased rows.
    """
    mean = moves.mean(0)
    moves = moves - mean
    variances, axes = principal_axes(moves)
    if not variances.size or variances[0] < MIN_AXIS_SHARE * variances.sum():
        return np.zeros(len(erased))
    along = moves @ axes[:, 0]
    slopes = along @ moves / (along @ along)
    pivot = np.abs(moves).max(0).argmin()
    if not slopes[pivot]:
        return np.zeros(len(erased))
    reach = min(int(np.abs(moves[:, pivot]).max()) + 1, MAX_CANDIDATES)
    found = []
    for block in np.array_split(erased + mean, len(erased) * reach // BLOCK_VALUES + 1):
        # Each candidate puts the pivot on a grid point. The right one puts the other coordinates on theirs.
        own = block[:, [pivot]]
        distances = (np.rint(own) - own + np.arange(-reach, reach + 1)) / slopes[pivot]
        misses = sum(
            off_grid(values[:, None] + distances * slope).clip(max=MISS)
            for values, slope in zip(block.T, slopes, strict=True)
        )
        found.append(distances[np.arange(len(block)), np.argmin(misses, axis=1)])
    return np.concatenate(found)
