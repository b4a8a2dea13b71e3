"""Nearest-neighbour adversaries. They need no training, so they use all the labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset, concatenated
from efface._numerics.neighbours import largest, queries_per_block, unit_rows
from efface._utils.threads import parallel_map
from efface.measures.targets import training_targets


@dataclass(frozen=True)
class Nearest:
    """For each test row, its nearest rows among some `labelled` ones, nearest first."""

    labelled: Dataset
    rows: np.ndarray
    similarity: np.ndarray  # -inf where too few rows were allowed

    def vote(self, k: int) -> np.ndarray:
        """The sum of the `k` nearest rows' weighted targets. With few labelled rows, fewer vote."""
        k = max(1, min(k, len(self.labelled) // 4))
        ballots = training_targets(self.labelled) * self.labelled.weights[:, None].astype(np.float32)
        output = np.zeros((len(self.rows), ballots.shape[1]))
        for rows, similarity in zip(self.rows.T[:k], self.similarity.T[:k], strict=True):
            output += ballots[rows] * np.isfinite(similarity)[:, None]
        return output


def find_nearest(
    X_test: np.ndarray, labelled: Dataset, k: int, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> Nearest:
    """`groups` are those of the test rows and of the labelled rows. A row never sees its own group."""
    queries, among = unit_rows(X_test), unit_rows(labelled.X)
    k, block = min(k, len(among)), queries_per_block(len(among))

    def search(start: int) -> tuple[np.ndarray, np.ndarray]:
        similarity = queries[start : start + block] @ among.T
        if groups is not None:
            similarity[groups[0][start : start + block, None] == groups[1]] = -np.inf
        rows = largest(similarity, k)
        return _nearest_first(rows, np.take_along_axis(similarity, rows, 1))

    rows, similarities = zip(*parallel_map(search, range(0, len(queries), block)), strict=True)
    return Nearest(labelled, np.concatenate(rows), np.concatenate(similarities))


def pooled(parts: Sequence[Nearest]) -> Nearest:
    """The nearest rows among all the parts' labelled rows together."""
    starts = np.cumsum([0, *(len(part.labelled) for part in parts)])
    rows = np.hstack([part.rows + start for part, start in zip(parts, starts, strict=False)])
    similarity = np.hstack([part.similarity for part in parts])
    labels = concatenated([part.labelled.with_rows(part.labelled.X[:, :0]) for part in parts])
    return Nearest(labels, *_nearest_first(rows, similarity))


def _nearest_first(rows: np.ndarray, similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-similarity, axis=1, kind="stable")
    return np.take_along_axis(rows, order, 1), np.take_along_axis(similarity, order, 1)
