"""How well batches are mixed, and what that cost. The attribute is the batch, and the task is each row's type.

Distances are Euclidean. Of several attributes, each is scored on its own, and the lowest score counts. A
measurement's `detail` is the score of each type.
"""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from efface._data.dataset import Dataset
from efface._data.reader import Split
from efface._numerics.neighbours import nearest
from efface._utils.linalg import centred_and_scaled
from efface.auditing.utility.measures import Measurement, Utility

N_NEIGHBOURS, N_VOTERS, N_LOCAL = 30, 15, 10
MIN_TYPE_ROWS = 10  # of a type, or of a type in a batch, for it to be scored
# Every row can be a neighbour. Beyond this many products of coordinates, only some rows' neighbours are found.
MAX_WORK, MIN_QUERIES = 4e9, 1_000


class _BatchMeasure(Utility):
    def __init__(self, original: Split, seed: int) -> None:
        # Shuffled, so that ties among equal rows favour no batch.
        self._order = np.random.default_rng(seed).permutation(len(original.test))
        labels = original.test.labels_only()[self._order]
        self._batches, self._types = _batches(labels), _types(labels)
        self._names = labels.task.names if labels.task is not None and self._types.any() else ()
        work = len(labels) * (original.test.X.shape[1] + 64)  # picking the nearest costs about 64 coordinates
        self._is_query = np.arange(len(labels)) < max(MIN_QUERIES, MAX_WORK / work)

    @classmethod
    def applies(cls, original: Split) -> bool:
        return bool(_batches(original.test))

    def _rows(self, split: Split) -> np.ndarray:
        return centred_and_scaled(split.test.X[self._order])

    def _measurement(self, types: np.ndarray, values: np.ndarray, balanced: bool) -> Measurement:
        """The values' mean in percent. If `balanced`, each type that has enough rows weighs the same."""
        sizes = np.bincount(self._types[self._types >= 0])
        scored = [each for each in np.unique(types[types >= 0]) if sizes[each] >= MIN_TYPE_ROWS]
        scores = {each: 100 * float(values[types == each].mean()) for each in scored}
        score = np.mean(list(scores.values())) if balanced else 100 * values.mean()
        return Measurement(float(score), {self._names[each]: scores[each] for each in scored if self._names})


class Mixing(_BatchMeasure):
    """Of each row's 30 nearest rows of its type, the share from other batches, over what an even mix would give.

    Each batch weighs the same in each type, and is capped at 100%. Without a task, all rows are of one type.
    """

    name = "mixing"
    title = "Batch mixing"

    @classmethod
    def applies(cls, original: Split) -> bool:
        types = _types(original.test)
        return any(next(_shared_types(batch, types), None) for batch in _batches(original.test).values())

    def measure(self, erased: Split) -> Measurement:
        X, found = self._rows(erased), []
        for batch in self._batches.values():
            types, ratios = [], []
            for among, scored in _shared_types(batch, self._types):
                queries = among[: max(N_NEIGHBOURS, self._is_query[among].sum())]
                seen = (
                    batch[_neighbours(X, among, len(queries), N_NEIGHBOURS)] != batch[queries, None]
                ).mean(1)
                for number in np.intersect1d(scored, batch[queries]):
                    even = np.sum(batch[among] != number) / (len(among) - 1)
                    types.append(self._types[among[0]])
                    ratios.append(min(seen[batch[queries] == number].mean() / even, 1))
            if ratios:
                found.append(self._measurement(np.array(types), np.array(ratios), balanced=False))
        return min(found, key=attrgetter("score"), default=Measurement(0.0, {}))


class Purity(_BatchMeasure):
    """Of each row's 30 nearest rows, the share of its own type."""

    name = "purity"
    title = "Purity of types"

    @classmethod
    def applies(cls, original: Split) -> bool:
        types = _types(original.test)
        has_types = np.sum(np.bincount(types[types >= 0]) >= MIN_TYPE_ROWS) > 1
        return bool(has_types) and super().applies(original)

    def measure(self, erased: Split) -> Measurement:
        among = np.flatnonzero(self._types >= 0)
        found = self._types[_neighbours(self._rows(erased), among, self._is_query.sum(), N_NEIGHBOURS)]
        own = self._types[among[: len(found)]]
        return self._measurement(own, (found == own[:, None]).mean(1), balanced=True)


class Transfer(_BatchMeasure):
    """The balanced accuracy of each row's type, as voted by its 15 nearest rows of other batches."""

    name = "transfer"
    title = "Transfer between batches"

    @classmethod
    def applies(cls, original: Split) -> bool:
        batches = _batches(original.test.labels_only()[_types(original.test) >= 0]).values()
        return Purity.applies(original) and any(len(np.unique(each[each >= 0])) > 1 for each in batches)

    def measure(self, erased: Split) -> Measurement:
        X, types, found = self._rows(erased), self._types, []
        for batch in self._batches.values():
            among = np.flatnonzero((types >= 0) & (batch >= 0))
            if len(np.unique(batch[among])) < 2:
                continue
            queries = among[: self._is_query.sum()]
            voted = np.empty(len(queries), int)
            for number in np.unique(batch[queries]):
                own, others = batch[queries] == number, among[batch[among] != number]
                voters = types[others[nearest(X[queries[own]], X[others], N_VOTERS, euclidean=True)]]
                voted[own] = [np.bincount(votes).argmax() for votes in voters]
            found.append(self._measurement(types[queries], voted == types[queries], balanced=True))
        return min(found, key=attrgetter("score"))


class Local(_BatchMeasure):
    """The share of each row's ten nearest rows in its own batch that stay so."""

    name = "local"
    title = "Neighbours kept within batches"
    of_vectors = True

    def __init__(self, original: Split, seed: int) -> None:
        super().__init__(original, seed)
        batch = original.test.attribute.as_classes().values[self._order]
        members = (np.flatnonzero(batch == each) for each in np.unique(batch[self._is_query & (batch >= 0)]))
        self._members = [among for among in members if len(among) > 1]
        self._before = self._search(original)

    def _search(self, split: Split) -> list[np.ndarray]:
        X = self._rows(split)
        return [_neighbours(X, among, self._is_query[among].sum(), N_LOCAL) for among in self._members]

    def measure(self, erased: Split) -> Measurement:
        if not self._members:
            return Measurement(100.0, {})
        pairs = zip(self._before, self._search(erased), strict=True)
        kept = [(before[:, :, None] == after[:, None]).any(2).mean(1) for before, after in pairs]
        queries = np.concatenate([among[self._is_query[among]] for among in self._members])
        return self._measurement(self._types[queries], np.concatenate(kept), balanced=False)


BATCH_UTILITIES: tuple[type[Utility], ...] = (Mixing, Purity, Transfer, Local)


def _batches(data: Dataset) -> dict[str, np.ndarray]:
    columns = data.labels_only().by_attribute()
    return {name: each.attribute.values for name, each in columns.items() if each.n_classes}


def _types(data: Dataset) -> np.ndarray:
    if data.task is None or data.task.is_continuous or not data.task.known.any():
        return np.zeros(len(data), int)
    return data.task.values


def _neighbours(X: np.ndarray, among: np.ndarray, n_queries: int, count: int) -> np.ndarray:
    """For each of the first rows of `among`, its nearest others there."""
    queries = X[among[:n_queries]]
    return np.asarray(among[nearest(queries, X[among], count, np.arange(len(queries)), euclidean=True)])


def _shared_types(batch: np.ndarray, types: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each type that several batches hold: its rows, and the batches that have enough of them."""
    for number in np.unique(types[types >= 0]):
        rows = np.flatnonzero((types == number) & (batch >= 0))
        sizes = np.bincount(batch[rows])
        if np.count_nonzero(sizes) > 1 and sizes.max() >= MIN_TYPE_ROWS:
            yield rows, np.flatnonzero(sizes >= MIN_TYPE_ROWS)
