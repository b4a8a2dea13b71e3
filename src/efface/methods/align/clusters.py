"""Rows sorted by batch, and the clusters and neighbours by which batches are compared."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.cluster import kmeans_plusplus

from efface._numerics.neighbours import largest
from efface.eraser.ops import NUMPY

MIN_ROWS = 10  # behind any mean that the eraser holds
CLUSTER_ROWS = 30  # on average, at least
SEEDING_ROWS, LLOYD_STEPS = 50, 4  # the first for each cluster
N_NEIGHBOURS, SEARCHED_ROWS = 5, 1_024
UNTYPED = -1
NEGLIGIBLE = -60.0  # a logit this far below the highest; smaller shares would be subnormal, and slow


@dataclass(frozen=True)
class Batches:
    """Rows in order of batch, and in random order within each. `types` are their task labels, or `UNTYPED`."""

    numbers: np.ndarray
    types: np.ndarray
    count: int

    @cached_property
    def slices(self) -> list[slice]:
        bounds = np.searchsorted(self.numbers, np.arange(self.count + 1))
        return list(itertools.starmap(slice, itertools.pairwise(bounds)))

    def sums(self, shares: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each batch and cluster, the rows' values weighted by their shares."""
        return np.stack([shares[rows].T @ values[rows] for rows in self.slices])

    def cells(self, shares: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each batch and cluster: the rows' weight, their mean, and whether it is in effect of `MIN_ROWS`."""
        ones = np.ones((len(X), 1), np.float32)
        sizes = self.sums(shares, ones)[..., 0].astype(np.float64) + 1e-9
        enough = sizes**2 >= MIN_ROWS * (self.sums(shares**2, ones)[..., 0] + 1e-12)
        return sizes, self.sums(shares, X) / sizes[..., None], enough

    def neighbours(self, X: np.ndarray) -> np.ndarray:
        """Each row's nearest rows, among a part of its own batch."""
        found = np.repeat(np.arange(len(X))[:, None], N_NEIGHBOURS, 1)
        for rows in self.slices:
            if (size := rows.stop - rows.start) <= N_NEIGHBOURS:
                continue
            for part in np.array_split(np.arange(rows.start, rows.stop), -(-size // SEARCHED_ROWS)):
                centred = X[part] - X[part].mean(0)
                closeness = nearness(centred, centred)
                np.fill_diagonal(closeness, -np.inf)
                found[part] = part[largest(closeness, N_NEIGHBOURS)]
        return found


@dataclass(frozen=True)
class Clusters:
    """Soft clusters. A cluster of one type takes no row of another."""

    centres: np.ndarray
    types: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, types: np.ndarray, count: int, rng: np.random.Generator) -> "Clusters":
        """About `count` of them, shared among the types."""
        present, sizes = np.unique(types, return_counts=True)
        parts = {
            each: k_means(X[types == each], round(count * size / len(X)), rng)[0]
            for each, size in zip(present, sizes, strict=True)
            if size >= MIN_ROWS
        } or {UNTYPED: k_means(X, count, rng)[0]}
        return cls(np.concatenate(list(parts.values())), np.repeat(list(parts), list(map(len, parts.values()))))

    def shares(self, X: np.ndarray, variance: float, types: np.ndarray | None = None) -> np.ndarray:
        """Each row's shares, as if the clusters were round Gaussians of this variance."""
        logits = nearness(X, self.centres)
        logits /= variance
        if types is not None and (self.types != UNTYPED).any():
            other = (types[:, None] != self.types) & (self.types != UNTYPED)
            logits[other & np.isin(types, self.types[self.types != UNTYPED])[:, None]] = -np.inf
        logits -= logits.max(1, keepdims=True)
        return np.asarray(NUMPY.softmax(np.maximum(logits, NEGLIGIBLE, out=logits)))

    def recentred(self, sizes: np.ndarray, means: np.ndarray) -> "Clusters":
        """Moved to the mean of all batches. A cluster that is left with few rows stays."""
        pooled = np.einsum("bk,bkd->kd", sizes / sizes.sum(0), means).astype(np.float32)
        return Clusters(np.where(sizes.sum(0)[:, None] >= MIN_ROWS, pooled, self.centres), self.types)


def nearness(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """−‖x − c‖² / 2, but for a term that is the same for every centre."""
    scores = X @ centres.T
    scores -= np.vecdot(centres, centres) / 2
    return np.asarray(scores)


def squared_distances(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(np.vecdot(X, X)[:, None] - 2 * nearness(X, centres), 0))


def k_means(X: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` centres, each the mean of at least `MIN_ROWS` rows, and each row's cluster."""
    count = max(1, min(count, len(X) // CLUSTER_ROWS))
    seeding = X[rng.permutation(len(X))[: SEEDING_ROWS * count]]
    centres = kmeans_plusplus(seeding, count, random_state=int(rng.integers(2**31)))[0]
    for step in itertools.count(1):
        member = nearness(X, centres).argmax(1)
        sizes = np.bincount(member, minlength=len(centres))
        kept = sizes >= min(MIN_ROWS, sizes.max())
        centres = cluster_means(X, member, len(centres))[kept]
        if step >= LLOYD_STEPS and kept.all():
            break
    return centres, member


def cluster_means(X: np.ndarray, member: np.ndarray, count: int) -> np.ndarray:
    members = np.eye(count, dtype=X.dtype)[member]
    return np.asarray(members.T @ X / np.maximum(members.sum(0), 1)[:, None])
