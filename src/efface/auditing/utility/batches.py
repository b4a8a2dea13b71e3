"""How well batches are mixed, and what that cost. The attribute is the batch, and the task is each row's kind.

Distances are Euclidean. Of several attributes, each is scored on its own, and the lowest score counts.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Split
from efface._numerics.neighbours import largest, queries_per_block
from efface.auditing.utility.base import Measurement, Utility

N_NEIGHBOURS, N_VOTERS, N_LOCAL = 30, 15, 10
MIN_ROWS = 10  # of a kind, or of a kind in a batch, for it to be scored
# Every row can be a neighbour. Beyond this many products of coordinates, only some rows' neighbours are found.
MAX_WORK, MIN_QUERIES = 4e9, 1_000


class _BatchMeasure(Utility):
    needs_kinds: ClassVar[bool] = False

    def __init__(self, original: Split, seed: int) -> None:
        # Shuffled, so that ties among equal rows favour no batch.
        self._order = np.random.default_rng(seed).permutation(len(original.test))
        labels = original.test.labels_only()[self._order]
        self._batches, self._kinds = _batches(labels), _kinds(labels)
        work = len(labels) * (original.test.X.shape[1] + 64)  # picking the nearest costs about 64 coordinates
        self._is_query = np.arange(len(labels)) < max(MIN_QUERIES, MAX_WORK / work)

    @classmethod
    def applies(cls, original: Split) -> bool:
        kinds, batches = _kinds(original.test), _batches(original.test)
        has_kinds = np.sum(np.bincount(kinds[kinds >= 0]) >= MIN_ROWS) > 1
        return any(len(np.unique(each[each >= 0])) > 1 for each in batches.values()) and (
            bool(has_kinds) or not cls.needs_kinds
        )

    def _rows(self, split: Split) -> np.ndarray:
        X = split.test.X[self._order].astype(np.float64)
        X -= X.mean(0)
        return np.asarray(X / (np.abs(X).max() or 1), np.float32)

    def _by_kind(self, queries: np.ndarray, values: np.ndarray) -> float:
        """The mean in percent, with the same weight for each kind that has enough rows."""
        kinds, sizes = self._kinds[queries], np.bincount(self._kinds[self._kinds >= 0])
        return 100 * float(
            np.mean([values[kinds == k].mean() for k in np.unique(kinds) if sizes[k] >= MIN_ROWS])
        )


class Mixing(_BatchMeasure):
    """Of each row's 30 nearest rows of its kind, the share from other batches, over what an even mix would give.

    Each batch weighs the same in each kind, and is capped at 100%. Without a task, all rows are of one kind.
    """

    name = "mixing"
    title = "Batch mixing"

    @classmethod
    def applies(cls, original: Split) -> bool:
        kinds = _kinds(original.test)
        return any(next(_shared_cells(batch, kinds), None) for batch in _batches(original.test).values())

    def measure(self, erased: Split) -> Measurement:
        X, scores = self._rows(erased), []
        for batch in self._batches.values():
            ratios = []
            for kind, cells in _shared_cells(batch, self._kinds):
                among = np.flatnonzero(kind)
                queries = among[self._is_query[among] | (np.arange(len(among)) < N_NEIGHBOURS)]
                seen = (batch[nearest_rows(X, queries, among, N_NEIGHBOURS)] != batch[queries, None]).mean(1)
                for number in np.intersect1d(cells, batch[queries]):
                    even = np.sum(batch[among] != number) / (len(among) - 1)
                    ratios.append(min(seen[batch[queries] == number].mean() / even, 1))
            scores += [100 * float(np.mean(ratios))] if ratios else []
        return Measurement(min(scores, default=0.0))


class Purity(_BatchMeasure):
    """Of each row's 30 nearest rows, the share of its own kind."""

    name = "purity"
    title = "Purity of kinds"
    needs_kinds = True

    def measure(self, erased: Split) -> Measurement:
        among = np.flatnonzero(self._kinds >= 0)
        queries = among[: self._is_query.sum()]
        found = self._kinds[nearest_rows(self._rows(erased), queries, among, N_NEIGHBOURS)]
        return Measurement(self._by_kind(queries, (found == self._kinds[queries, None]).mean(1)))


class Transfer(_BatchMeasure):
    """The balanced accuracy of each row's kind, as voted by its 15 nearest rows of other batches."""

    name = "transfer"
    title = "Transfer between batches"
    needs_kinds = True

    @classmethod
    def applies(cls, original: Split) -> bool:
        typed = _kinds(original.test) >= 0
        return super().applies(Split(original.test.labels_only()[typed])) if typed.any() else False

    def measure(self, erased: Split) -> Measurement:
        X, kinds, scores = self._rows(erased), self._kinds, []
        for batch in self._batches.values():
            among = np.flatnonzero((kinds >= 0) & (batch >= 0))
            if len(np.unique(batch[among])) < 2:
                continue
            queries = among[: self._is_query.sum()]
            right = np.zeros(len(queries))
            for number in np.unique(batch[queries]):
                own = batch[queries] == number
                voters = kinds[nearest_rows(X, queries[own], among[batch[among] != number], N_VOTERS)]
                right[own] = (
                    np.array([np.bincount(votes).argmax() for votes in voters]) == kinds[queries[own]]
                )
            scores.append(self._by_kind(queries, right))
        return Measurement(min(scores))


class Local(_BatchMeasure):
    """The share of each row's ten nearest rows in its own batch that stay so."""

    name = "local"
    title = "Neighbours kept within batches"

    def __init__(self, original: Split, seed: int) -> None:
        super().__init__(original, seed)
        self._cells = original.test.attribute.as_classes().values[self._order]
        self._before = self._neighbours(original)

    def _neighbours(self, split: Split) -> list[np.ndarray]:
        X, cells = self._rows(split), self._cells
        members = (
            np.flatnonzero(cells == number) for number in np.unique(cells[self._is_query & (cells >= 0)])
        )
        return [
            nearest_rows(X, among[self._is_query[among]], among, N_LOCAL)
            for among in members
            if len(among) > 1
        ]

    def measure(self, erased: Split) -> Measurement:
        pairs = zip(self._before, self._neighbours(erased), strict=True)
        kept = [(before[:, :, None] == after[:, None]).any(2).ravel() for before, after in pairs]
        return Measurement(100 * float(np.concatenate(kept).mean()) if kept else 100.0)


BATCH_UTILITIES: tuple[type[Utility], ...] = (Mixing, Purity, Transfer, Local)


def nearest_rows(X: np.ndarray, queries: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """For each query, its nearest rows other than itself, in no order. `among` has all the queries, or none."""
    rows, is_among = X[among], bool(np.isin(queries[:1], among).any())
    count, lengths, found = min(count, len(among) - is_among), np.vecdot(rows, rows) / 2, []
    for block in np.array_split(queries, -(-len(queries) // queries_per_block(len(among)))):
        closeness = X[block] @ rows.T
        closeness -= lengths
        if is_among:
            closeness[np.arange(len(block)), np.searchsorted(among, block)] = -np.inf
        found.append(among[largest(closeness, count)])
    return np.concatenate(found)


def _batches(data: Dataset) -> dict[str, np.ndarray]:
    columns = data.labels_only().by_attribute()
    return {name: each.attribute.values for name, each in columns.items() if each.n_classes}


def _kinds(data: Dataset) -> np.ndarray:
    if data.task is None or data.task.is_continuous or not data.task.known.any():
        return np.zeros(len(data), int)
    return data.task.values


def _shared_cells(batch: np.ndarray, kinds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each kind that several batches hold: a mask of its rows, and the batches that have enough of them."""
    for number in np.unique(kinds[kinds >= 0]):
        rows = (kinds == number) & (batch >= 0)
        sizes = np.bincount(batch[rows])
        if np.count_nonzero(sizes) > 1 and sizes.max() >= MIN_ROWS:
            yield rows, np.flatnonzero(sizes >= MIN_ROWS)
