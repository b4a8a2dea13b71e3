"""Rows sorted by batch, and the clusters and neighbours by which batches are compared."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array

from efface._numerics.neighbours import largest

MIN_ROWS = 10  # behind any mean that the eraser holds
MIN_WEIGHT = 3.0  # rows; with less, a batch only touches a cluster from afar, and is probably of another kind
CLUSTER_ROWS = 30  # on average, at least
SEEDING_ROWS, SEEDING_TRIALS = 100, 4  # for each cluster
LLOYD_STEPS = 3
N_NEIGHBOURS, SEARCHED_ROWS = 5, 1_024
UNTYPED = -1
NEGLIGIBLE = (
    -35.0
)  # a logit this far below the highest; products of smaller shares would be subnormal, and slow
Variance = float | np.ndarray  # one for all rows, or a column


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
        """For each batch and cluster: the rows' weight, their mean, and whether there are enough to go by."""
        ones = np.ones((len(X), 1), np.float32)
        sizes = self.sums(shares, ones)[..., 0].astype(np.float64) + 1e-9
        enough = sizes**2 >= MIN_ROWS * (self.sums(shares**2, ones)[..., 0] + 1e-12)
        return sizes, self.sums(shares, X) / sizes[..., None], enough & (sizes >= MIN_WEIGHT)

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
        return cls(
            np.concatenate(list(parts.values())), np.repeat(list(parts), list(map(len, parts.values())))
        )

    def shares(self, X: np.ndarray, variance: Variance, types: np.ndarray | None = None) -> np.ndarray:
        """Each row's shares, as if the clusters were round Gaussians of this variance."""
        logits = nearness(X, self.centres)
        logits /= variance
        if types is not None and (self.types != UNTYPED).any():
            other = (types[:, None] != self.types) & (self.types != UNTYPED)
            logits[other & np.isin(types, self.types[self.types != UNTYPED])[:, None]] = -np.inf
        logits -= logits.max(1, keepdims=True)
        shares = np.exp(np.maximum(logits, NEGLIGIBLE, out=logits), out=logits)
        return np.asarray(shares / shares.sum(1, keepdims=True))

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
    sample = X[rng.permutation(len(X))[: SEEDING_ROWS * count]]
    centres = _seeds(sample, count, rng)
    for _ in range(LLOYD_STEPS):
        centres = cluster_means(
            sample, np.unique(nearness(sample, centres).argmax(1), return_inverse=True)[1]
        )
    while True:
        member = nearness(X, centres).argmax(1)
        sizes = np.bincount(member, minlength=len(centres))
        kept = sizes >= min(MIN_ROWS, sizes.max())
        if kept.all():
            return cluster_means(X, member), member
        centres = centres[kept]


def _seeds(X: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++. At these sizes scikit-learn's checks of its input would be most of a fit's time."""
    chosen, lengths = [0], np.vecdot(X, X)
    distances = squared_distances(X[:1], X)[0]
    for draws in rng.random((count - 1, SEEDING_TRIALS)):
        total = np.cumsum(distances, dtype=np.float64)
        trials = np.searchsorted(total, draws * total[-1])
        after = np.minimum(distances, np.maximum(lengths[trials, None] + lengths - 2 * X[trials] @ X.T, 0))
        best = after.sum(1).argmin()
        chosen, distances = [*chosen, trials[best]], after[best]
    return X[chosen]


def cluster_means(X: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Every number up to the highest must have a row."""
    shares = (1 / np.bincount(member)).astype(X.dtype)[member]
    return np.asarray(csc_array((shares, member, np.arange(len(X) + 1))) @ X)
