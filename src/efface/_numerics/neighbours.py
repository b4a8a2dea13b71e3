"""Exact nearest neighbours, by cosine similarity or Euclidean distance."""

import numpy as np

from efface._numerics.networks import CPU, Backend
from efface._utils.linalg import unit_rows
from efface._utils.threads import parallel_map

GROUP_SIZE = 8
BLOCK_SIMILARITIES, MIN_BLOCK_QUERIES = 2**20, 32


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


def nearest(
    queries: np.ndarray,
    among: np.ndarray,
    count: int,
    skip: np.ndarray | None = None,
    *,
    euclidean: bool = False,
) -> np.ndarray:
    """For each query, the numbers of its nearest rows, nearest first. `skip` has a row to leave out for each."""
    groups = None if skip is None else (skip, np.arange(len(among)))
    return search(queries, among, min(count, len(among) - (skip is not None)), groups, euclidean=euclidean)[0]


def search(
    queries: np.ndarray,
    among: np.ndarray,
    count: int,
    groups: tuple[np.ndarray, np.ndarray] | None = None,
    *,
    euclidean: bool = False,
    backend: Backend = CPU,
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of each query's nearest rows, nearest first, and their similarities.

    `groups` numbers the queries and the rows. A row of the query's own group has a similarity of -inf.
    """
    if not euclidean:
        queries, among = unit_rows(queries), unit_rows(among)
    half_lengths = np.vecdot(among, among) / 2
    count, block = min(count, len(among)), queries_per_block(len(among))
    queries, among = backend.put(queries), backend.put(among)
    own, others = (None, None) if groups is None else (each.astype(np.int32) for each in groups)

    def search_block(start: int) -> tuple[np.ndarray, np.ndarray]:
        similarity = backend.get(queries[start : start + block] @ among.T)
        if euclidean:
            similarity -= half_lengths
        if own is not None:
            np.copyto(similarity, -np.inf, where=own[start : start + block, None] == others)
        rows = largest(similarity, count)
        return nearest_first(rows, np.take_along_axis(similarity, rows, 1))

    rows, similarities = zip(*parallel_map(search_block, range(0, max(len(queries), 1), block)), strict=True)
    return np.concatenate(rows), np.concatenate(similarities)


def nearest_first(rows: np.ndarray, similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-similarity, axis=1, kind="stable")
    return np.take_along_axis(rows, order, 1), np.take_along_axis(similarity, order, 1)
