"""Which rows are scored for an attribute, and which rows an adversary may learn from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._data.labels import Labels

FOLDS, SELECTION_PARTS = 3, 5
MAX_ROWS = 7_500  # that are scored by default, and fitted rows that a model is trained on; votes use them all
MAX_POOLED_ROWS, MIN_BAGS = 30, 6  # for each person, where the attribute is the person
FRESH, SEEN, POOLED = "fresh", "seen", "pooled"
TEST, FITTED, SPARE = range(3)


@dataclass(frozen=True)
class Protocols:
    """The rows that have one attribute's label. The test rows come first.

    The protocols differ in the training rows: FRESH is cross-validation within the test rows, SEEN is the
    rows that the eraser was fitted on, and POOLED is both together with any spare rows. No training row
    shares a group with the row that is scored, or is a copy of it.
    """

    labels: Dataset
    roles: np.ndarray  # TEST, FITTED or SPARE
    rows: np.ndarray  # each one's position among all the rows
    seed: int
    max_rows: int | None = MAX_ROWS  # of the test rows, over which a model is cross-validated
    within_groups: bool = False  # whether the attribute is the group, whose rows were dealt into bags

    @classmethod
    def of(cls, data: Dataset, roles: np.ndarray, seed: int, max_rows: int | None = MAX_ROWS) -> "Protocols":
        """Classes that no test row has are left out."""
        data = data.labels_only()
        scored = data.attribute[labelled_mask(data) & (roles == TEST)].compacted()
        data = replace(data, attribute=data.attribute.numbered_like(scored))
        rows = np.flatnonzero(labelled_mask(data))
        data, roles = data[rows], roles[rows]
        if within_groups := attribute_is_group(data):
            data = replace(data, groups=_bags(data, roles, np.random.default_rng([seed, 2])))
        return cls(data, roles, rows, seed, max_rows, within_groups)

    @cached_property
    def test(self) -> Dataset:
        rows = self.roles == TEST
        return replace(self.labels[rows], linked=self.labels.group_ids[rows])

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

    def splits(self, protocol: str, share: float = 1.0) -> list[tuple[np.ndarray, np.ndarray]]:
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
            (self.sample(np.flatnonzero(mask), share * min(limit, mask.sum())), scored)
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
    order = np.lexsort((rng.random(len(data)), cell))
    rank = np.empty(len(data), int)
    rank[order] = np.arange(len(data)) - (np.cumsum(sizes) - sizes)[cell[order]]
    n_bags = np.maximum(-(-sizes // MAX_POOLED_ROWS), np.minimum(sizes, MIN_BAGS))
    return Labels((np.cumsum(n_bags) - n_bags)[cell] + rank % n_bags[cell])
