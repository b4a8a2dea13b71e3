"""k-means whose clusters are never so small that a centre gives a row away."""

import numpy as np
from sklearn.cluster import kmeans_plusplus

from efface._numerics.moments import group_means

MIN_MEAN_ROWS = 10  # behind any mean that an eraser holds
CLUSTER_ROWS = 20  # on average, at least
SEEDING_ROWS, LLOYD_STEPS = 60, 5  # the first is for each cluster


def k_means(X: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` centres, each the mean of at least `MIN_MEAN_ROWS` rows, and each row's cluster."""
    count = max(1, min(count, len(X) // CLUSTER_ROWS))
    sample = X[rng.permutation(len(X))[: SEEDING_ROWS * count]]
    centres = kmeans_plusplus(sample, count, random_state=rng.integers(2**31))[0]
    for _ in range(LLOYD_STEPS):
        member = nearness(sample, centres).argmax(1)
        centres = group_means(sample, np.unique(member, return_inverse=True)[1])
    while True:
        member = nearness(X, centres).argmax(1)
        sizes = np.bincount(member, minlength=len(centres))
        kept = sizes >= min(MIN_MEAN_ROWS, sizes.max())
        if kept.all():
            return group_means(X, member), member
        centres = centres[kept]


def nearness(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """−‖x − c‖² / 2, but for a term that is the same for every centre."""
    centres = centres.astype(X.dtype)
    scores = X @ centres.T
    scores -= np.vecdot(centres, centres) / 2
    return np.asarray(scores)
