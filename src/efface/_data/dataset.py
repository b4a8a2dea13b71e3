"""Labelled rows, checked once, with the weights and splits that fitting and auditing share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from efface._data.alignment import aligned_columns
from efface._data.labels import Attribute, Labels, check_attribute, read_labels
from efface._data.matches import Matches, read_matches
from efface.eraser.inputs import as_matrix
from efface.errors import InputError


@dataclass(frozen=True)
class Dataset:
    """`groups` are the caller's people or sources. Rows of one number in `linked` are copies or matches."""

    X: np.ndarray
    attribute: Labels
    task: Labels | None = None
    conditional: bool = False
    groups: Labels | None = None
    matches: Matches | None = None
    linked: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.attribute)

    def __getitem__(self, rows: Any) -> "Dataset":
        task, groups = (None if labels is None else labels[rows] for labels in (self.task, self.groups))
        matches = None if self.matches is None else self.matches[rows]
        linked = None if self.linked is None else self.linked[rows]
        return Dataset(self.X[rows], self.attribute[rows], task, self.conditional, groups, matches, linked)

    def by_attribute(self) -> dict[str, "Dataset"]:
        """The same rows with each of the attribute's columns on its own. A single column is named ""."""
        columns = self.attribute.columns or {"": self.attribute}
        return {name: replace(self, attribute=column) for name, column in columns.items()}

    def with_rows(self, X: np.ndarray) -> "Dataset":
        return replace(self, X=X)

    def with_attribute(self, attribute: Labels) -> "Dataset":
        return replace(self, attribute=attribute)

    def read_as(self, attribute: Attribute) -> "Dataset":
        """The same rows with this attribute alone. Some may lack it."""
        return self.with_attribute(replace(attribute.read(self.attribute), columns={}))

    def with_classes(self) -> "Dataset":
        """A continuous attribute is cut into quartiles."""
        return replace(self, attribute=self.attribute.as_classes())

    def as_float32(self) -> "Dataset":
        return self.with_rows(self.X.astype(np.float32, copy=False))

    @property
    def is_labelled(self) -> np.ndarray:
        """A mask of the rows that have the attribute and, if conditional, the task."""
        if self.conditional and self.task is not None:
            return np.asarray(self.attribute.known & self.task.known)
        return self.attribute.known

    @property
    def has_any_label(self) -> np.ndarray:
        """A mask of the rows that are labelled for at least one of the attribute's columns."""
        return np.asarray(np.any([each.is_labelled for each in self.by_attribute().values()], axis=0))

    def where(self, mask: np.ndarray) -> "Dataset":
        """The masked rows. If those are all, nothing is copied."""
        return self if mask.all() else self[mask]

    def labelled_rows(self) -> "Dataset":
        return self.where(self.is_labelled)

    def labelled_columns(self) -> dict[str, "Dataset"]:
        """The labels of each column, for the rows that have one."""
        columns = self.labels_only().with_binned_conditions().by_attribute()
        return {name: each.labelled_rows() for name, each in columns.items()}

    def labels_only(self) -> "Dataset":
        """Without the vectors, so that selecting rows copies none."""
        return self.with_rows(self.X[:, :0])

    def linked_by(self, sets: np.ndarray) -> "Dataset":
        """The same rows, of which those that share a number in `sets` stay together in every split."""
        return replace(self, linked=sets if self.linked is None else joined(self.linked, sets))

    def with_binned_conditions(self, like: Labels | None = None) -> "Dataset":
        """A continuous task, binned over all the rows or as `like` is, so that parts have the same conditions."""
        return replace(self, task=self.task.as_classes(like=like)) if self.conditional and self.task else self

    @property
    def n_classes(self) -> int:
        """0 for a continuous attribute."""
        return len(self.attribute.names)

    @cached_property
    def conditions(self) -> np.ndarray:
        """The task label within which rows are compared: the same for all, unless conditional."""
        if self.conditional and self.task is not None:
            return self.task.as_classes().values
        return np.zeros(len(self), int)

    @cached_property
    def cell_counts(self) -> np.ndarray:
        """The number of rows for each condition and class."""
        counts = np.zeros((self.conditions.max() + 1, self.n_classes))
        np.add.at(counts, (self.conditions, self.attribute.values), 1)
        return counts

    @cached_property
    def weights(self) -> np.ndarray:
        """Within each condition every class weighs the same. The mean weight is 1."""
        if not self.n_classes:
            return np.ones(len(self))
        counts = self.cell_counts
        present = (counts > 0).sum(1)
        # Where a task label has a single class, it explains the attribute, and nothing is left to compare.
        comparable = present > 1 if present.max() > 1 else present > 0
        per_class = comparable * counts.sum(1) / np.maximum(present, 1)
        weights = per_class[self.conditions] / counts[self.conditions, self.attribute.values]
        return np.asarray(weights / weights.mean())

    @cached_property
    def target(self) -> np.ndarray:
        """What a probe learns: class numbers, or continuous values standardised about its condition's mean."""
        values = self.attribute.values
        if self.n_classes:
            return values
        means = np.bincount(self.conditions, values) / np.maximum(np.bincount(self.conditions), 1)
        residual = values - means[self.conditions]
        return np.asarray(residual / (residual.std() or 1))

    @property
    def chance(self) -> float:
        """What guessing scores, in percent, for one who knows the condition."""
        if not self.n_classes:
            return 0.0
        present = (self.cell_counts > 0).sum(1)
        return 100 * float(np.average(1 / present[self.conditions], weights=self.weights))

    def score(self, predictions: np.ndarray) -> float:
        """Balanced accuracy, or R² for a continuous attribute, in percent."""
        if self.n_classes:
            return 100 * float(np.average(predictions == self.target, weights=self.weights))
        return 100 * float(1 - np.mean((predictions - self.target) ** 2))

    @cached_property
    def strata(self) -> np.ndarray:
        cells = self.attribute.as_classes().values
        if self.task is not None and self.task.known.any():
            cells = cells + (cells.max() + 1) * (self.task.as_classes().values + 1)
        return np.unique(cells, return_inverse=True)[1]

    def folds(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """A fold number for each row: stratified, and the same for all the rows of a group."""
        _, first, group = np.unique(self.group_ids, return_index=True, return_inverse=True)
        folds = np.empty(len(first), int)
        folds[np.lexsort((rng.random(len(first)), self.strata[first]))] = np.arange(len(first)) % count
        return folds[group]

    @cached_property
    def person_ids(self) -> np.ndarray:
        """A number for each of the caller's groups. A row with none is a group of its own."""
        own = np.arange(len(self))
        if self.groups is None:
            return own
        return np.where(self.groups.known, self.groups.values + len(self), own)

    @cached_property
    def group_ids(self) -> np.ndarray:
        """Rows of different numbers are independent: they share no group, and are not linked."""
        if self.linked is None:
            return self.person_ids
        return joined(self.linked) if self.groups is None else joined(self.person_ids, self.linked)

    def split(self, held_share: float, rng: np.random.Generator) -> tuple["Dataset", "Dataset"]:
        """The rows to train on, and those held out."""
        count = max(2, min(round(1 / held_share), len(np.unique(self.group_ids))))
        held = self.folds(count, rng) == count - 1
        return self[~held], self[held]

    def sample_rows(self, limit: int | None, rng: np.random.Generator, floor: int = 2) -> np.ndarray:
        """At most `limit` row numbers in order, in proportion to the strata.

        A rare stratum still gets `floor` rows, as far as half of the sample allows.
        """
        if limit is None or len(self) <= limit:
            return np.arange(len(self))
        sizes, rank = np.bincount(self.strata), random_ranks(self.strata, rng)
        floor = max(2, limit // (10 * len(sizes)), min(floor, limit // (2 * len(sizes))))
        priority = np.where(rank < floor, rank - floor, rank / sizes[self.strata])
        return np.sort(np.argsort(priority, kind="stable")[:limit])

    def sample(self, limit: int | None, rng: np.random.Generator) -> "Dataset":
        return self if limit is None or len(self) <= limit else self[self.sample_rows(limit, rng)]


def random_ranks(cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's position, from 0, in a random order of the rows of its cell."""
    order, sizes = np.lexsort((rng.random(len(cells)), cells)), np.bincount(cells)
    ranks = np.empty(len(cells), int)
    ranks[order] = np.arange(len(cells)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks


def joined(*partitions: np.ndarray) -> np.ndarray:
    """A number for each row, the same for rows that any chain of these partitions' sets connects."""
    firsts = []
    for sets in partitions:
        _, first, inverse = np.unique(sets, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    if len(firsts) == 1:
        return np.unique(firsts[0], return_inverse=True)[1]
    size = len(partitions[0])
    links = np.tile(np.arange(size), len(firsts)), np.concatenate(firsts)
    graph = coo_array((np.ones(len(links[0]), bool), links), (size, size))
    return np.asarray(connected_components(graph, directed=False)[1], int)


def concatenated(parts: Sequence[Dataset]) -> Dataset:
    """The rows of datasets whose labels are numbered alike, without their matches. Links stay within a part."""

    def column(name: str) -> Labels | None:
        columns = [getattr(part, name) for part in parts]
        if columns[0] is None:
            return None
        missing = np.nan if columns[0].is_continuous else -1
        blanks = (Labels(np.full(len(part), missing)) for part in parts)
        return _stacked(
            [blank if each is None else each for each, blank in zip(columns, blanks, strict=True)]
        )

    links, n_rows = [], 0
    for part in parts:
        own = np.arange(len(part)) if part.linked is None else np.unique(part.linked, return_inverse=True)[1]
        links.append(n_rows + own)
        n_rows += len(part)
    X, attribute = np.concatenate([part.X for part in parts]), _stacked([part.attribute for part in parts])
    return Dataset(
        X, attribute, column("task"), parts[0].conditional, column("groups"), linked=np.concatenate(links)
    )


def _stacked(parts: Sequence[Labels]) -> Labels:
    columns = {name: _stacked([part.columns[name] for part in parts]) for name in parts[0].columns}
    return replace(parts[0], values=np.concatenate([part.values for part in parts]), columns=columns)


def read_rows(X: Any, sensitive_features: Any, y: Any = None, **options: Any) -> Dataset:
    """Every row that the caller gave, labelled or not. pandas objects are matched by their index."""
    columns = {"sensitive_features": sensitive_features, "y": y}
    columns |= {name: options.pop(name) for name in ("groups", "matches", "queries") if name in options}
    return read_labelled(as_matrix(X), **aligned_columns(X, columns), **options)


def read_labelled(
    X: np.ndarray,
    sensitive_features: Any,
    y: Any = None,
    *,
    conditional: bool = False,
    attribute_type: str | None = None,
    groups: Any = None,
    matches: Any = None,
    queries: Any = None,
) -> Dataset:
    if sensitive_features is None:
        raise InputError(
            "sensitive_features is required: the attribute to erase. y is the task, and is never erased. "
            "In a Pipeline, pass it as STEP__sensitive_features, or turn on metadata routing."
        )
    if conditional and y is None:
        raise InputError("Conditional erasure needs the task labels: pass y (--task).")
    attribute = read_labels(sensitive_features, attribute_type)
    task = None if y is None else read_labels(y, name="y")
    members = None if groups is None else read_labels(groups, "classes", "groups")
    relevance = None if matches is None and queries is None else read_matches(matches, queries)
    for name, labels in (("attribute", attribute), ("task", task), ("group", members), ("match", relevance)):
        if labels is not None and len(labels) != len(X):
            raise InputError(f"There are {len(X)} vectors but {len(labels)} {name} labels. They must match.")
    return Dataset(X, attribute, task, conditional, members, relevance)


def checked_labelled(data: Dataset, allow_lone: bool = False) -> Dataset:
    """The labelled rows, without absent classes, and checked to be something that can be learned from."""
    if not (kept := data.labelled_rows()):
        raise InputError("No row has all the labels that are needed.")
    task = kept.task.compacted() if kept.task is not None and kept.task.known.any() else None
    kept = replace(kept, attribute=kept.attribute.compacted(), task=task)
    check_attribute(kept.attribute, allow_lone)
    if kept.conditional and (kept.chance > 99.9 or not kept.target.any()):
        raise InputError("The task label determines the attribute, so there is nothing conditional to erase.")
    return kept


def check_columns(data: Dataset) -> None:
    """Refuse a column from which nothing can be learned."""
    for name, each in data.labels_only().by_attribute().items():
        try:
            checked_labelled(each, allow_lone=True)
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from None
