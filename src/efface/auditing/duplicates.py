"""Copies of one row. If they fall on both sides of a split, an adversary reads the label by recognising the row."""

from collections.abc import Iterable, Iterator

import numpy as np

from efface._data.dataset import Dataset, joined
from efface._utils.threads import parallel_map
from efface.auditing.adversaries.evidence import RobustScaler
from efface.eraser.fitted_rows import row_hashes

NEAR = 0.2  # the greatest distance between near copies, relative to that of a typical pair
MIN_GAP, GAP_ODDS = 1.5, 1_000  # other rows lie this many times further away, and more in few dimensions
SKETCH_DIMENSION, BLOCK_ROWS, PASSES = 48, 2_048, 3
MAX_SET_SHARE, SMALL_SET = 0.025, 5  # a vector that is commoner than both is a frequent value, not a copy
MIN_AGREEMENT = 0.8


def near_sets(batches: Iterable[np.ndarray], near: float = NEAR) -> np.ndarray:
    """A number for each row, the same for rows that are equal, or far closer to each other than to any other."""
    hashes, sketches, projection = [], [], None
    for batch in batches:
        if projection is None:
            scale = RobustScaler(batch[:: max(1, len(batch) // 2000)])
            directions = np.random.default_rng(0).standard_normal((batch.shape[1], SKETCH_DIMENSION))
            projection = np.linalg.qr(directions)[0].astype(np.float32)
        hashes.append(row_hashes(batch))
        sketches.append(scale(batch) @ projection)
    _, first, value = np.unique(np.concatenate(hashes), return_index=True, return_inverse=True)
    points = np.concatenate(sketches)[first]
    typical = 2 * float(np.median(np.square(points - points.mean(0)).sum(1)))
    rng, partitions = np.random.default_rng(0), []
    for _ in range(PASSES if len(points) > BLOCK_ROWS else 1):
        blocks = list(_blocks(points, np.arange(len(points)), rng))
        leaders = parallel_map(lambda rows: rows[_leaders(points[rows], typical, near)], blocks)
        partitions.append(np.concatenate(list(leaders))[np.argsort(np.concatenate(blocks))])
    return np.asarray(joined(*partitions)[value])


def _blocks(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the rows along random directions, which seldom parts near copies, so that no input is too large."""
    if len(rows) <= BLOCK_ROWS:
        yield rows
        return
    order = np.argsort(points[rows] @ rng.standard_normal(points.shape[1], np.float32))
    for half in np.array_split(rows[order], 2):
        yield from _blocks(points, half, rng)


def _leaders(points: np.ndarray, typical: float, near: float) -> np.ndarray:
    """The first row of each row's set. Distances are squared, and `typical` is that of a typical pair."""
    gap = max(MIN_GAP, GAP_ODDS ** (1 / points.shape[1])) ** 2
    points = points.astype(np.float64 if gap > 10 else np.float32)
    squares = np.vecdot(points, points)
    distances = (-2 * points) @ points.T
    distances += squares
    distances += squares[:, None]
    rows = np.flatnonzero(np.count_nonzero(distances < near**2 * typical, axis=1) > 1)
    rounding = 30 * np.finfo(points.dtype).eps * typical
    ordered = np.c_[np.sort(distances[rows], axis=1).clip(rounding), np.full(len(rows), typical)]
    ends_set = (ordered[:, :-1] < near**2 * typical) & (ordered[:, 1:] > gap * ordered[:, :-1])
    radii = np.where(ends_set, ordered[:, :-1], -np.inf).max(1, initial=-np.inf)
    leaders = np.arange(len(points))
    leaders[rows] = np.where(radii > 0, (distances[rows] <= radii[:, None]).argmax(1), rows)
    return leaders


def duplicate_sets(data: Dataset) -> np.ndarray:
    """A number for each row, the same for copies of one record.

    Copies of a record carry its labels. If repeated vectors often differ in their labels, they are coarse
    values such as codes, which an adversary would meet again in new rows. They are then left apart.
    """
    own, sets = np.arange(len(data)), near_sets([data.X])
    sizes = np.bincount(sets)[sets]
    repeated = (sizes > 1) & (sizes <= max(SMALL_SET, MAX_SET_SHARE * len(data)))
    if not repeated.any() or _labels_agree(data, sets)[repeated].mean() < MIN_AGREEMENT:
        return own
    return np.where(repeated, np.unique(sets, return_index=True)[1][sets], own)


def _labels_agree(data: Dataset, sets: np.ndarray) -> np.ndarray:
    """For each row, whether the known labels of its set are all the same."""
    agree = np.ones(sets.max() + 1, bool)
    for column in data.by_attribute().values():
        known, values = column.attribute.known, column.attribute.values
        lowest, highest = np.full(len(agree), np.inf), np.full(len(agree), -np.inf)
        np.minimum.at(lowest, sets[known], values[known])
        np.maximum.at(highest, sets[known], values[known])
        agree &= highest <= lowest
    return np.asarray(agree[sets])
