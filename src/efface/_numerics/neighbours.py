"""Nearest neighbours by cosine similarity."""

import numpy as np

from efface._utils.threads import parallel_map


def unit_rows(X: np.ndarray) -> np.ndarray:
    X = X.astype(np.promote_types(X.dtype, np.float32), copy=False)
    lengths = np.linalg.norm(X, axis=-1, keepdims=True)
    return np.asarray(X / np.where(lengths > 0, lengths, 1), np.float32)


def nearest(queries: np.ndarray, among: np.ndarray, count: int, skip: np.ndarray | None = None) -> np.ndarray:
    """For each query, the row numbers of its nearest rows by cosine, in no order, but for its `skip` row."""
    queries, among = unit_rows(queries), unit_rows(among)
    count = min(count, len(among) - (skip is not None))
    block = max(2**20 // len(among), 64)

    def search(start: int) -> np.ndarray:
        similarity = queries[start : start + block] @ among.T
        if skip is not None:
            similarity[np.arange(len(similarity)), skip[start : start + block]] = -np.inf
        return np.argpartition(similarity, -count, axis=1)[:, -count:].copy()

    return np.concatenate([np.empty((0, count), int), *parallel_map(search, range(0, len(queries), block))])
