"""Exact ranks in a cosine search, over a corpus that is read in batches."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from efface._data.reader import Reader, numbered_batches
from efface._utils.linalg import unit_rows

CUTOFF = 10
BLOCK_CELLS = 2**21  # query-document pairs that are scored at once
SCRAMBLE = 2_654_435_761  # odd, so multiplying by it permutes the 32-bit row numbers
SCORE_STEPS = 2**24  # cosines are rounded to float32's precision, so that equal vectors tie in every batch
EXCLUDED = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Ranking:
    """The results of some queries."""

    relevance: csr_array  # for each query, the grade of each relevant row
    ranks: np.ndarray  # from 1, of each entry of `relevance.data`
    top: np.ndarray  # the row numbers of each query's first `CUTOFF` results, padded with -1

    def average_precision(self) -> np.ndarray:
        return self._sum(self._positions(self.ranks) / self.ranks) / np.diff(self.relevance.indptr)

    def recall(self) -> np.ndarray:
        return self._sum(self.ranks <= CUTOFF) / np.diff(self.relevance.indptr)

    def ndcg(self) -> np.ndarray:
        """Gains are the grades themselves, as in trec_eval."""
        grades = self.relevance.data

        def gain(ranks: np.ndarray) -> np.ndarray:
            return self._sum(grades * (ranks <= CUTOFF) / np.log2(ranks + 1))

        return gain(self.ranks) / gain(self._positions(-grades))

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(_query_of_entries(self.relevance), values, len(self.top))

    def _positions(self, values: np.ndarray) -> np.ndarray:
        """Each entry's position, from 1, when its query's entries are sorted by these values."""
        query = _query_of_entries(self.relevance)
        positions = np.empty(len(query))
        positions[np.lexsort((values, query))] = np.arange(len(query)) - self.relevance.indptr[query] + 1
        return positions


def rank(read: Reader, queries: np.ndarray, documents: np.ndarray, relevance: csr_array) -> Ranking:
    """Rank all the documents for each query. Ties are broken at random, and no row retrieves itself.

    Both are row numbers in increasing order. The relevant rows are scored first, and one pass over the corpus then
    counts the documents that beat each.
    """
    query_vectors = unit_rows(np.concatenate(list(read(queries))), np.float64)
    batch_rows = max(1, BLOCK_CELLS // max(query_vectors.shape))

    offsets = np.random.default_rng(0).integers(2**32, size=(len(queries), 1), dtype=np.uint32)

    def sort_keys(rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """One integer for each pair, which orders by cosine and then by the scrambled row number."""
        scores = query_vectors @ (unit_rows(vectors, np.float64) * SCORE_STEPS).T
        keys = np.rint(scores, out=scores).astype(np.int64)
        keys <<= 32
        keys += (rows * SCRAMBLE).astype(np.uint32) + offsets
        keys[queries[:, None] == rows] = EXCLUDED
        return keys

    relevant_keys = np.empty(relevance.nnz, np.int64)
    query_of_entry = _query_of_entries(relevance)
    relevant_rows, position = np.unique(relevance.indices.astype(np.int64), return_inverse=True)
    for part, vectors in numbered_batches(read, relevant_rows, batch_rows) if relevance.nnz else ():
        here = (position >= part.start) & (position < part.stop)
        keys = sort_keys(relevant_rows[part], vectors)
        relevant_keys[here] = keys[query_of_entry[here], position[here] - part.start]

    ranks = np.ones(relevance.nnz, np.int64)
    best = np.full((len(queries), CUTOFF), EXCLUDED)
    entries = list(map(slice, relevance.indptr[:-1], relevance.indptr[1:])) if relevance.nnz else []
    for part, vectors in numbered_batches(read, documents, batch_rows):
        keys = sort_keys(documents[part], vectors)
        keys.sort(axis=1)
        best = np.sort(np.c_[best, keys[:, -CUTOFF:]], axis=1)[:, -CUTOFF:]
        for query_keys, own in zip(keys, entries, strict=False):
            ranks[own] += len(query_keys) - query_keys.searchsorted(relevant_keys[own], side="right")
    found = (best.astype(np.uint32) - offsets) * np.uint32(pow(SCRAMBLE, -1, 2**32))
    top = np.where(best == EXCLUDED, -1, found.astype(np.int64))
    return Ranking(relevance, ranks, top[:, ::-1])


def _query_of_entries(relevance: csr_array) -> np.ndarray:
    return np.repeat(np.arange(relevance.shape[0]), np.diff(relevance.indptr))
