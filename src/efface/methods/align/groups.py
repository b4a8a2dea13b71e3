"""Which batches share a kind of row, and how to bring together those that lie far apart."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from efface.methods.align.clusters import (
    MIN_ROWS,
    UNTYPED,
    Batches,
    cluster_means,
    k_means,
    squared_distances,
)

MAX_CELLS = 32
MIN_SHARE = 0.05  # of a batch's rows, or of a cell's neighbours, that makes a link
REACH = 2.0  # times the variance within cells, since a kind may have a shift of its own


@dataclass(frozen=True)
class Cells:
    """Each batch's own clusters. `member` is each row's, and `owners` each cluster's batch."""

    member: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, batches: Batches, rng: np.random.Generator) -> "Cells":
        member, owners = np.empty(len(X), int), list[int]()
        for number, rows in enumerate(batches.slices):
            centres, own = k_means(X[rows] - X[rows].mean(0), MAX_CELLS, rng)
            member[rows] = len(owners) + own
            owners += [number] * len(centres)
        return cls(member, np.array(owners))

    def means(self, X: np.ndarray) -> np.ndarray:
        return cluster_means(X, self.member)


def linked_groups(X: np.ndarray, cells: Cells) -> np.ndarray:
    """A number for each batch, the same for those that a chain of overlapping batches connects."""
    means, sizes = cells.means(X), np.bincount(cells.member)
    spreads = np.bincount(cells.member, np.square(X - means[cells.member]).sum(1)) / sizes
    starts = np.flatnonzero(np.diff(cells.owners, prepend=-1))
    links = []
    for own in np.split(np.arange(len(means)), starts[1:]):
        overlaps = squared_distances(means[own], means) <= np.maximum(spreads[own, None], spreads)
        by_batch = np.logical_or.reduceat(overlaps, starts, axis=1)
        links.append(np.average(by_batch, axis=0, weights=sizes[own]) >= MIN_SHARE)
    return np.asarray(connected_components(np.array(links), directed=False)[1])


def far_shifts(
    X: np.ndarray,
    batches: Batches,
    groups: np.ndarray,
    neighbours: np.ndarray,
    anchor: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """A shift for each batch that takes its group onto that of the batch `anchor`, or zero if none is evident."""
    shifts, group_of_row = np.zeros((batches.count, X.shape[1]), np.float32), groups[batches.numbers]
    placed = group_of_row == groups[anchor]
    for group in np.argsort(-np.bincount(group_of_row), kind="stable"):
        if group == groups[anchor]:
            continue
        own, target = group_of_row == group, X[placed] + shifts[batches.numbers[placed]]
        shift = _shift_of_types(X[own], batches.types[own], target, batches.types[placed])
        if shift is None and (batches.types[own] == UNTYPED).all() | (batches.types[placed] == UNTYPED).all():
            shift = _shift_of_kinds(X[own], np.cumsum(own)[neighbours[own]] - 1, target, rng)
        if shift is not None:
            shifts[groups == group], placed = shift, placed | own
    return shifts


def _shift_of_types(
    X: np.ndarray, types: np.ndarray, target: np.ndarray, target_types: np.ndarray
) -> np.ndarray | None:
    gaps = [
        target[target_types == each].mean(0) - X[types == each].mean(0)
        for each in np.unique(types[types != UNTYPED])
        if min(np.sum(types == each), np.sum(target_types == each)) >= MIN_ROWS
    ]
    return np.mean(gaps, axis=0) if gaps else None


def _shift_of_kinds(
    X: np.ndarray, neighbours: np.ndarray, target: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """A shift that puts most rows on the target's, and at least two kinds. Any one kind would fit any other."""
    start, end = X.mean(0), target.mean(0)
    (centres, member), (goals, _) = (
        k_means(X - start, MAX_CELLS, rng),
        k_means(target - end, 2 * MAX_CELLS, rng),
    )
    reach = REACH * np.square(X - start - centres[member]).sum(1).mean()
    candidates = (goals - centres[:, None]).reshape(-1, X.shape[1])
    distances = squared_distances(candidates, candidates).reshape(len(candidates), len(centres), len(goals))
    kinds, nearest = _kinds(member, neighbours), distances.argmin(2)
    is_mutual = (
        np.take_along_axis(kinds[distances.argmin(1)], nearest, 1) == kinds
    )  # two kinds need two goals
    matched = (is_mutual & (distances.min(2) <= reach)) * np.bincount(member) / len(X)
    by_kind = matched @ np.eye(kinds.max() + 1)[kinds]
    total = by_kind.sum(1) * (by_kind.sum(1) - by_kind.max(1) >= MIN_SHARE)
    if total[best := total.argmax()] < 0.5:
        return None
    gaps = goals[nearest[best]] - centres
    return np.asarray(end - start + np.average(gaps, axis=0, weights=matched[best]))


def _kinds(member: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """A number for each cluster, the same for those that are connected by their rows' neighbours."""
    edges = np.zeros((member.max() + 1,) * 2)
    np.add.at(edges, (member[:, None], member[neighbours]), 1)
    return np.asarray(
        connected_components(edges >= MIN_SHARE * edges.sum(1, keepdims=True), directed=False)[1]
    )
