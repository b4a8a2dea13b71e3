"""MaxSkew (Geyik et al. 2019): how far the first results of a search favour one class of documents."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from efface._numerics.neighbours import largest, unit_rows

DEPTH, MAX_SHARE = 100, 0.25  # the first results, and the most of the documents that they may be
MAX_QUERIES, RANDOM_RANKINGS = 1_000, 2_000
BLOCK_ROWS = 2_048
JITTER = 1e-6  # above the rounding of a cosine, so that ties are broken at random


@dataclass(frozen=True)
class Skew:
    """MaxSkew is the log of the largest ratio of a class's share of the first results to its share of all.

    Parameters
    ----------
    skew : float
        Its mean over the queries. 0 is an even result, and 0.69 is twice a class's share.
    skew_floor : float
        Its mean over random rankings.
    skew_depth : int
        How many results count as the first.
    """

    skew: float
    skew_floor: float
    skew_depth: int


def max_skew(queries: np.ndarray, documents: Iterable[np.ndarray], classes: np.ndarray, seed: int) -> Skew:
    """Rank the documents, which come in batches, by cosine. `classes` has each one's class number."""
    rng, sizes = np.random.default_rng(seed), np.bincount(classes)
    depth = int(np.clip(MAX_SHARE * len(classes), 1, DEPTH))
    queries = unit_rows(rng.permutation(queries)[:MAX_QUERIES])
    scores, found, start = np.empty((len(queries), 0)), np.empty((len(queries), 0), int), 0
    for batch in documents:
        for block in np.array_split(batch, max(1, len(batch) // BLOCK_ROWS)):
            cosines = queries @ unit_rows(block).T + JITTER * rng.random((len(queries), len(block)))
            block_classes = np.broadcast_to(classes[start : start + len(block)], cosines.shape)
            scores, found, start = np.c_[scores, cosines], np.c_[found, block_classes], start + len(block)
            if scores.shape[1] > depth:
                first = largest(scores, depth)
                scores, found = (np.take_along_axis(each, first, 1) for each in (scores, found))

    def mean_skew(counts: np.ndarray) -> float:
        return float(np.log((counts / depth / (sizes.clip(1) / len(classes))).max(1)).mean())

    counts = np.array([np.bincount(row, minlength=len(sizes)) for row in found])
    return Skew(
        mean_skew(counts), mean_skew(rng.multivariate_hypergeometric(sizes, depth, RANDOM_RANKINGS)), depth
    )
