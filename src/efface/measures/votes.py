"""Nearest-neighbour adversaries. They need no training, so they use all the labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from efface._numerics.backend import CPU, Backend
from efface._numerics.neighbours import largest, queries_per_block, unit_rows
from efface._utils.threads import parallel_map


@dataclass(frozen=True)
class Nearest:
    """For each test row, the numbers of its nearest `rows` among some `candidates`, nearest first."""

    candidates: np.ndarray
    rows: np.ndarray
    similarity: np.ndarray  # -inf where too few rows were allowed

    def vote(self, ballots: np.ndarray, k: int) -> np.ndarray:
        """The sum of the `k` nearest rows' ballots, which go with `candidates`. With few of those, fewer vote."""
        k = max(1, min(k, len(self.candidates) // 4))
        places = np.searchsorted(self.candidates, self.rows.T[:k])
        output = np.zeros((len(self.rows), ballots.shape[1]))
        for place, similarity in zip(places, self.similarity.T[:k], strict=True):
            output += ballots[place] * np.isfinite(similarity)[:, None]
        return output


def find_nearest(
    X: np.ndarray, queries: np.ndarray, candidates: np.ndarray, groups: np.ndarray, k: int, backend: Backend = CPU
) -> Nearest:
    """By cosine, among the rows of X with these numbers, in increasing order. A row never sees its own group."""
    asked, among = (backend.put(unit_rows(X[rows])) for rows in (queries, candidates))
    k, block = min(k, len(candidates)), queries_per_block(len(candidates))
    may_share = np.flatnonzero(np.isin(groups[candidates], groups[queries]))

    def search(start: int) -> tuple[np.ndarray, np.ndarray]:
        similarity = backend.get(asked[start : start + block] @ among.T)
        own, columns = (groups[queries[start : start + block], None] == groups[candidates[may_share]]).nonzero()
        similarity[own, may_share[columns]] = -np.inf
        places = largest(similarity, k)
        return _nearest_first(candidates[places], np.take_along_axis(similarity, places, 1))

    rows, similarities = zip(*parallel_map(search, range(0, len(queries), block)), strict=True)
    return Nearest(candidates, np.concatenate(rows), np.concatenate(similarities))


def merged(parts: Sequence[Nearest]) -> Nearest:
    """The nearest rows among all the parts' candidates together."""
    rows, similarity = (np.hstack([getattr(part, name) for part in parts]) for name in ("rows", "similarity"))
    return Nearest(np.sort(np.concatenate([part.candidates for part in parts])), *_nearest_first(rows, similarity))


def _nearest_first(rows: np.ndarray, similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-similarity, axis=1, kind="stable")
    return np.take_along_axis(rows, order, 1), np.take_along_axis(similarity, order, 1)
