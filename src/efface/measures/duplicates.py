"""Copies of one row. If they fall on both sides of a split, an adversary reads the label by recognising the row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._utils.threads import parallel_map
from efface.eraser.sketch import row_hashes
from efface.measures.features import RobustScaler

# Distances are relative to that of a typical pair. Near copies are within NEAR, with no other row within APART.
NEAR, APART = 0.2, 0.45
MIN_DIMENSION, SKETCH_DIMENSION = 8, 48
MAX_COMPARED_PAIRS = 10**9  # beyond this, only exact copies are looked for
MAX_SET_SHARE, SMALL_SET = 0.025, 5  # a vector that is commoner than both is a frequent value, not a copy
MIN_AGREEMENT = 0.8


def copy_sets(data: Dataset, others: Sequence[Dataset] = ()) -> np.ndarray:
    """A number for each row of `data` and then of `others`, the same for copies of one row of `data`.

    Copies of a record carry its labels. If repeated vectors often differ in their labels, they are coarse
    values such as codes, which an adversary would meet again in new rows. They are then left apart.
    """
    parts = [data, *others]
    hashes = np.concatenate([row_hashes(part.X) for part in parts])
    _, first, value = np.unique(hashes, return_index=True, return_inverse=True)
    own = np.arange(len(hashes))
    sets = _components(len(own), [(own, first[value]), *_near_pairs(parts)])
    sizes = np.bincount(sets)[sets]
    repeated = (sizes > 1) & (sizes <= _largest_set(len(own)))
    if not repeated.any() or _labels_agree(parts, sets)[repeated].mean() < MIN_AGREEMENT:
        return own
    return np.where(repeated, np.unique(sets, return_index=True)[1][sets], own)


def grouped_by(data: Dataset, sets: np.ndarray) -> Dataset:
    """The rows, with the groups merged that share one of these sets."""
    _, first, inverse = np.unique(sets, return_index=True, return_inverse=True)
    if len(first) == len(data):
        return data
    _, first_in_group, group = np.unique(data.group_ids, return_index=True, return_inverse=True)
    own = np.arange(len(data))
    merged = _components(len(data), [(own, first[inverse]), (own, first_in_group[group])])
    return replace(data, groups=Labels(merged, tuple(map(str, range(merged.max() + 1)))))


def with_copies_grouped(data: Dataset) -> Dataset:
    """The rows, with copies in one group so that splits keep them together."""
    return grouped_by(data, copy_sets(data))


def _largest_set(n_rows: int) -> float:
    return max(SMALL_SET, MAX_SET_SHARE * n_rows)


def _components(size: int, links: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    starts, ends = (np.concatenate(side) for side in zip(*links, strict=True))
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), (size, size))
    return np.asarray(connected_components(graph, directed=False)[1], int)


def _near_pairs(parts: Sequence[Dataset]) -> list[tuple[np.ndarray, np.ndarray]]:
    (n_rows, dimension), total = parts[0].X.shape, sum(map(len, parts))
    if dimension < MIN_DIMENSION or n_rows * total > MAX_COMPARED_PAIRS:
        return []
    scale = RobustScaler(parts[0].X[:: max(1, n_rows // 2000)])
    directions = np.random.default_rng(0).standard_normal((dimension, SKETCH_DIMENSION), np.float32)
    projection = np.linalg.qr(directions)[0]
    points = np.concatenate([scale(part.X) @ projection for part in parts])
    squares = np.vecdot(points, points)
    typical = 2 * float(np.median(squares))
    block = max(1, 2**20 // total)

    def pairs_from(start: int) -> tuple[np.ndarray, np.ndarray]:
        rows = slice(start, min(start + block, n_rows))
        distances = (-2 * points[rows]) @ points.T
        distances += squares
        distances += squares[rows, None]
        near = distances < NEAR**2 * typical
        counts = np.count_nonzero(near, axis=1)
        crowded = np.count_nonzero(distances < APART**2 * typical, axis=1) > counts
        chosen = np.flatnonzero((counts > 1) & (counts <= _largest_set(total)) & ~crowded)
        sources, copies = near[chosen].nonzero()
        return chosen[sources] + start, copies

    return list(parallel_map(pairs_from, range(0, n_rows, block)))


def _labels_agree(parts: Sequence[Dataset], sets: np.ndarray) -> np.ndarray:
    """For each row, whether the known labels of its set are all the same."""
    agree = np.ones(sets.max() + 1, bool)
    for name, model in parts[0].by_attribute().items():
        columns = [part.by_attribute()[name].attribute.numbered_like(model.attribute) for part in parts]
        known = np.concatenate([column.known for column in columns])
        values = np.concatenate([column.values for column in columns])[known]
        lowest, highest = np.full(len(agree), np.inf), np.full(len(agree), -np.inf)
        np.minimum.at(lowest, sets[known], values)
        np.maximum.at(highest, sets[known], values)
        agree &= highest <= lowest
    return np.asarray(agree[sets])
