"""The attributes that the judge scores, each on its own and on the rows that have its label."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from efface._data.dataset import Dataset, labelled, labelled_mask
from efface._data.labels import MAX_CODE_VALUES, Labels, combine
from efface.errors import InputError

# A second reading of the labels as classes takes the commonest ones, of this many rows if most rows are in such.
MAX_CLASSES, MIN_CLASS_ROWS = 100, 10
MIN_NUMERIC_SHARE = 0.8  # of the class names; ages may come with an "unknown"
Read = Callable[[Labels], Labels]


@dataclass(frozen=True)
class Attribute:
    """One way to read the labels. Unless it is `required`, it may have too few rows without failing an audit."""

    name: str
    read: Read
    required: bool = True
    as_given: bool = True  # false for integers that are read as continuous, and the reverse

    def of(self, data: Dataset) -> Dataset:
        """The same rows with this attribute alone. Some may lack it."""
        return replace(data, attribute=replace(self.read(data.attribute), columns={}))


def with_any_label(data: Dataset) -> np.ndarray:
    """A mask of the rows that can be scored for at least one of the attribute's columns."""
    return np.asarray(np.any([labelled_mask(each) for each in data.by_attribute().values()], axis=0))


def check_columns(data: Dataset) -> None:
    """Refuse a column from which nothing can be learned."""
    for name, each in data.labels_only().by_attribute().items():
        try:
            labelled(each, allow_lone=True)
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from None


def is_ordered(labels: Labels) -> bool:
    """Whether classes are many different numbers, such as ages. "20A" and "20B" are codes, not one number."""
    if labels.is_continuous or labels.nominal:
        return False
    present = np.unique(labels.values[labels.known])
    numbers = Labels(present, labels.names).as_numbers()
    distinct = len(np.unique(numbers.values[numbers.known]))
    return distinct > MAX_CODE_VALUES and distinct >= MIN_NUMERIC_SHARE * len(present)


def attributes_of(labels: Labels, name: str = "the attribute") -> list[Attribute]:
    """Each column, as classes and as numbers where it could be either; then the columns' combinations."""
    if not labels.columns:
        return _readings(name, labels, lambda whole: whole)
    found = []
    for title, column in labels.columns.items():
        found += _readings(title, column, partial(_combined, (title,)))
    titles = tuple(labels.columns)
    subsets = [titles]
    in_large_cells = np.isin(labels.values, _common_classes(labels, MIN_CLASS_ROWS))
    if len(titles) > 2 and in_large_cells.mean() < 0.5:
        subsets += itertools.combinations(titles, 2)
    for subset in subsets:
        found += _as_classes(" × ".join(subset), _combined(subset, labels), partial(_combined, subset))
    return found


def _combined(titles: tuple[str, ...], whole: Labels) -> Labels:
    if len(titles) == len(whole.columns):
        return whole
    return combine({title: whole.columns[title] for title in titles})


def _readings(name: str, column: Labels, read: Read) -> list[Attribute]:
    if is_ordered(column):
        as_numbers = Attribute(f"{name} (continuous)", lambda whole: read(whole).as_numbers(), as_given=False)
        return [*_as_classes(name, column, read, as_given=True), as_numbers]
    if column.is_continuous and len(np.unique(column.values[column.known])) <= MAX_CODE_VALUES:
        classes = column.each_value_a_class()
        second = _as_classes(f"{name} (as classes)", classes, lambda whole: read(whole).each_value_a_class())
        return [Attribute(name, read), *second]
    return [Attribute(name, read)]


def _as_classes(name: str, labels: Labels, read: Read, as_given: bool = False) -> list[Attribute]:
    """A second reading, of the classes that have enough rows. Rare ones are left out, and cancel nothing."""
    sizes = np.bincount(labels.values[labels.known])
    typical = np.median(sizes[labels.values[labels.known]]) if len(sizes) else 0
    common = _common_classes(labels, np.clip(typical, 2, MIN_CLASS_ROWS))
    if len(common) < 2:
        return []
    model = Labels(common[:0], tuple(labels.names[number] for number in np.sort(common)))
    is_whole = len(common) == np.count_nonzero(sizes)
    return [Attribute(name, lambda whole: read(whole).numbered_like(model), False, as_given and is_whole)]


def _common_classes(labels: Labels, min_rows: float) -> np.ndarray:
    sizes = np.bincount(labels.values[labels.known])
    largest = np.argsort(-sizes, kind="stable")[:MAX_CLASSES]
    return largest[sizes[largest] >= min_rows]
