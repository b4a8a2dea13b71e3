"""Which rows an adversary is given: those that it is scored on, those that it learns from, and those that it pools."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from efface._data.dataset import Dataset, random_ranks
from efface._data.labels import Labels
from efface.auditing.adversaries.targets import Outputs

FOLDS, SELECTION_PARTS = 3, 5
MAX_ROWS = 7_500  # that are scored by default, and fitted rows that a model is trained on; votes use them all
MAX_POOLED_ROWS, MIN_BAGS = 30, 6  # for each person, where the attribute is the person
FRESH, SEEN, POOLED = "fresh", "seen", "pooled"
TEST, FITTED, UNUSED = range(3)
# A group is a person if this share of its rows has one class, or of the variance is not within it.
MIN_PURITY = 0.8
POOL_SIZES, MIN_RANDOM_BAGS = (1, 2, 5, 10, 20, 30), 12


@dataclass(frozen=True)
class Protocols:
    """The rows that have one attribute's label. The test rows come first.

    The protocols differ in the training rows: FRESH is cross-validation within the test rows, SEEN is the
    rows that the eraser was fitted on, and POOLED is both together with any unused rows. No training row
    shares a group with the row that is scored, or is a copy of it.
    """

    labels: Dataset
    roles: np.ndarray  # TEST, FITTED or UNUSED
    rows: np.ndarray  # each one's position among all the rows
    seed: int
    max_rows: int | None = MAX_ROWS  # of the test rows, over which a model is cross-validated
    within_groups: bool = False  # whether the attribute is the group, whose rows were dealt into bags
    share: float = 1.0  # of the labelled rows that adversaries get, for a learning curve

    @classmethod
    def of(cls, data: Dataset, roles: np.ndarray, seed: int, max_rows: int | None = MAX_ROWS) -> "Protocols":
        """Classes that no test row has are left out."""
        data = data.labels_only()
        scored = data.attribute[data.is_labelled & (roles == TEST)].compacted()
        data = replace(data, attribute=data.attribute.numbered_like(scored))
        rows = np.flatnonzero(data.is_labelled)
        data, roles = data[rows], roles[rows]
        if within_groups := attribute_is_group(data):
            data = replace(data, groups=_bags(data, roles, np.random.default_rng([seed, 2])))
        return cls(data, roles, rows, seed, max_rows, within_groups)

    @cached_property
    def test(self) -> Dataset:
        rows = self.roles == TEST
        return replace(self.labels[rows], linked=self.labels.group_ids[rows])

    def test_with(self, X: np.ndarray) -> Dataset:
        """The test rows with their vectors, from a matrix of all the rows."""
        return self.test.with_rows(X[self.rows[: len(self.test)]])

    @cached_property
    def parts(self) -> np.ndarray:
        """Parts of the test rows. Whatever is chosen by its score is chosen on some, and scored on the others."""
        return self.test.folds(SELECTION_PARTS, np.random.default_rng([self.seed, 1]))

    @cached_property
    def _folds(self) -> list[np.ndarray]:
        fold = self.test.folds(FOLDS, np.random.default_rng(self.seed))
        return [np.flatnonzero(fold == number) for number in np.unique(fold)]

    @cached_property
    def fold_ids(self) -> np.ndarray:
        """Like the rows' group numbers, but the groups of one fold share a number."""
        ids = np.arange(self.labels.group_ids.max() + 1) + FOLDS
        for number, scored in enumerate(self._folds):
            ids[self.labels.group_ids[scored]] = number
        return np.asarray(ids[self.labels.group_ids])

    def _apart_from(self, scored: np.ndarray) -> np.ndarray:
        return ~np.isin(self.labels.group_ids, self.labels.group_ids[scored])

    def splits(self, protocol: str) -> list[tuple[np.ndarray, np.ndarray]]:
        """Pairs of training rows and the test rows that they predict. None if the protocol has no rows."""
        if protocol == SEEN:
            scored = np.arange(len(self.test))
            pairs = [((self.roles == FITTED) & self._apart_from(scored), scored)]
        else:
            usable = (self.roles == TEST) | (protocol == POOLED)
            pairs = [(usable & self._apart_from(scored), scored) for scored in self._folds]
        limits = {SEEN: MAX_ROWS, FRESH: (self.max_rows or 0) * (FOLDS - 1) // FOLDS}
        limit = limits.get(protocol) or len(self.labels)
        return [
            (self.sample(np.flatnonzero(mask), self.share * min(limit, mask.sum())), scored)
            for mask, scored in pairs
            if mask.any()
        ]

    def sample(self, rows: np.ndarray, count: float) -> np.ndarray:
        if count >= len(rows):
            return rows
        return rows[self.labels[rows].sample_rows(max(2, round(count)), np.random.default_rng(self.seed))]

    def can_learn(self, train: np.ndarray) -> bool:
        labels = self.labels[train]
        return len(labels) > 1 and bool(np.ptp(labels.target[labels.weights > 0]) > 0)

    @cached_property
    def first_choice(self) -> str:
        """For an adversary that is too costly to run under two protocols."""
        return SEEN if self.splits(SEEN) else FRESH

    @property
    def widest(self) -> str:
        """The protocol with the most training rows."""
        return FRESH if len(self.test) == len(self.labels) else POOLED


def attribute_is_group(data: Dataset) -> bool:
    """Whether most classes lie within one group each, as speakers do. No whole group can then be held out."""
    if data.groups is None or not data.n_classes:
        return False
    known = data.attribute.known & data.groups.known
    classes = np.unique(np.c_[data.attribute.values, data.groups.values][known], axis=0)[:, 0]
    n_groups = np.unique(classes, return_counts=True)[1]
    return bool(len(n_groups)) and bool(np.mean(n_groups == 1) > 0.5)


def _bags(data: Dataset, roles: np.ndarray, rng: np.random.Generator) -> Labels:
    """Deal each class's rows at random into bags of one condition, which then stand for people."""
    keys = np.c_[roles, data.conditions, data.attribute.values]
    cell, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)[1:]
    n_bags = np.maximum(-(-sizes // MAX_POOLED_ROWS), np.minimum(sizes, MIN_BAGS))
    return Labels((np.cumsum(n_bags) - n_bags)[cell] + random_ranks(cell, rng) % n_bags[cell])


@dataclass(frozen=True)
class Means:
    """The mean row of each bag, by its key. It may come from more rows than are in memory."""

    keys: np.ndarray
    X: np.ndarray

    @classmethod
    def of(cls, batches: Iterable[np.ndarray], keys: np.ndarray) -> "Means":
        distinct, bag, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        total, done = None, 0
        for batch in batches:
            own, done = bag[done : done + len(batch)], done + len(batch)
            averaging = csr_array((1 / sizes[own], (own, np.arange(len(batch)))), (len(distinct), len(batch)))
            total = averaging @ batch.astype(np.float64) + (0 if total is None else total)
        return cls(distinct, np.asarray(total))


def bag_keys(data: Dataset) -> np.ndarray:
    """A bag is a group's rows of one condition: a person's mix of task labels is what the task explains."""
    assert data.groups is not None
    n_conditions = len(data.task.names) if data.conditional and data.task else 1
    return np.where(
        data.groups.known, data.groups.values * n_conditions + data.conditions, -1 - np.arange(len(data))
    )


@dataclass(frozen=True)
class People:
    """The bags whose rows mostly have one value of the attribute. A site with people of every class is no person."""

    labels: Dataset  # a row for each
    rows: np.ndarray  # one of each one's rows
    averaging: csr_array  # from rows to people
    share: float  # of the rows that belong to one

    @classmethod
    def of(cls, data: Dataset, keys: np.ndarray) -> "People":
        _, first, bag, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        averaging = csr_array((1 / sizes[bag], (bag, np.arange(len(data)))))
        values = data.attribute.values
        if data.n_classes:
            shares = csr_array((1 / sizes[bag], (bag, values)))
            typical, purity = shares.argmax(1), shares.max(1).toarray().ravel()
        else:
            typical = averaging @ values
            purity = 1 - averaging @ (values - typical[bag]) ** 2 / (values.var() or 1)
        kept = np.flatnonzero(purity >= MIN_PURITY - 1e-9)
        labels = replace(data, linked=data.group_ids)[first[kept]]
        labels = replace(labels, attribute=Labels(np.ravel(typical)[kept], data.attribute.names))
        return cls(labels, first[kept], averaging[kept], float(sizes[kept].sum() / len(data)))


def summed(data: Dataset, outputs: Outputs, averaging: csr_array) -> Outputs:
    """Each adversary's mean output over each bag. If one row gives an edge of ε, n rows give about ε √n.

    Its bias towards one class goes first, since pooling magnifies that too.
    """
    members = csr_array((data.weights, (data.conditions, np.arange(len(data)))))
    totals = members.sum(1).clip(1e-30)[:, None]
    return {
        key: averaging @ (each - (members @ each / totals)[data.conditions]) for key, each in outputs.items()
    }


def random_bags(data: Dataset, size: int, rng: np.random.Generator) -> People | None:
    """Bags of this many rows of one class and condition. None if the rows fill too few."""
    cell = data.conditions * data.n_classes + data.attribute.values
    bags = People.of(data, cell * len(data) + random_ranks(cell, rng) // size)
    full = np.flatnonzero(np.diff(bags.averaging.indptr) == size)
    if len(full) < MIN_RANDOM_BAGS or len(np.unique(bags.labels.target[full])) < data.n_classes:
        return None
    return People(replace(bags.labels[full], linked=None), bags.rows[full], bags.averaging[full], 1.0)
