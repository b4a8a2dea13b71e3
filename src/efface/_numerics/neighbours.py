"""Nearest neighbours by cosine similarity."""

import numpy as np

from efface._utils.threads import parallel_map

GROUP_SIZE = 8
BLOCK_SIMILARITIES, MIN_BLOCK_QUERIES = 2**20, 32


def unit_rows(X: np.ndarray) -> np.ndarray:
    X = X.astype(np.promote_types(X.dtype, np.float32), copy=False)
    lengths = np.linalg.norm(X, axis=-1, keepdims=True)
    return np.asarray(X / np.where(lengths > 0, lengths, 1), np.float32)


def queries_per_block(n_searched: int) -> int:
    """Few enough that their similarities to `n_searched` rows fit the cache."""
    return max(MIN_BLOCK_QUERIES, BLOCK_SIMILARITIES // n_searched)


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The column numbers of each row's `count` largest values, in no order.

    They lie in the `count` groups of columns with the largest maxima, so only those groups are partitioned.
    """
    n_rows, n_columns = values.shape
    n_groups = n_columns // GROUP_SIZE
    if n_groups < 4 * count:
        return np.argpartition(values, -count, axis=1)[:, -count:].copy()
    grouped = values[:, : GROUP_SIZE * n_groups].reshape(n_rows, GROUP_SIZE, n_groups)
    best_groups = largest(grouped.max(1), count)
    members = [best_groups + offset * n_groups for offset in range(GROUP_SIZE)]
    ungrouped = np.tile(np.arange(GROUP_SIZE * n_groups, n_columns), (n_rows, 1))
    columns = np.hstack([*members, ungrouped])
    return np.take_along_axis(columns, largest(np.take_along_axis(values, columns, 1), count), 1)


def nearest(queries: np.ndarray, among: np.ndarray, count: int, skip: np.ndarray | None = None) -> np.ndarray:
    """For each query, the row numbers of its nearest rows by cosine, in no order, but for its `skip` row."""
    queries, among = unit_rows(queries), unit_rows(among)
    count = min(count, len(among) - (skip is not None))
    block = queries_per_block(len(among))

    def search(start: int) -> np.ndarray:
        similarity = queries[start : start + block] @ among.T
        if skip is not None:
            similarity[np.arange(len(similarity)), skip[start : start + block]] = -np.inf
        return largest(similarity, count)

    return np.concatenate([np.empty((0, count), int), *parallel_map(search, range(0, len(queries), block))])
