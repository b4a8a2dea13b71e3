"""The attributes that an audit scores, each on its own and on the rows that have its label."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from efface._data.dataset import Dataset, labelled, labelled_mask
from efface._data.labels import MAX_CODE_VALUES, Labels
from efface._data.split import Split
from efface.errors import InputError

MIN_COMBINATION_ROWS = 10  # in each class, for a combination of columns to be scored as well
MIN_ORDERED_CLASS_ROWS = 10  # in the median class, for many integers to be scored as classes as well
MIN_NUMERIC_SHARE = 0.8  # of the class names; ages may come with an "unknown"


@dataclass(frozen=True)
class Attribute:
    """One way to read the labels. Unless it is `required`, it may have too few rows without failing an audit."""

    name: str
    read: Callable[[Labels], Labels]
    required: bool = True
    as_given: bool = True  # false for integers that are read as continuous, and the reverse

    def select(self, rows: Split) -> Split:
        """The rows that have this label, with the classes of all parts numbered as in the test rows."""
        model = _known(replace(rows.test, attribute=self.read(rows.test.attribute))).attribute.compacted()
        model = Labels(model.values, model.names)
        return rows.each(
            lambda part: _known(replace(part, attribute=self.read(part.attribute).numbered_like(model)))
        )


def _known(data: Dataset) -> Dataset:
    usable = labelled_mask(data)
    return data if usable.all() else data[usable]


def with_any_label(data: Dataset) -> np.ndarray:
    """A mask of the rows that can be scored for at least one of the attribute's columns."""
    return np.asarray(np.any([labelled_mask(each) for each in data.by_attribute().values()], axis=0))


def check_columns(data: Dataset) -> None:
    """Refuse a column from which nothing can be learned. Among many integers, some may be rare."""
    for name, each in data.by_attribute().items():
        if is_ordered(each.attribute) and _class_sizes(each.attribute).max() > 1:
            each = replace(each, attribute=each.attribute.as_numbers())
        try:
            labelled(each)
        except InputError as error:
            raise InputError(f"{name}: {error}" if name else str(error)) from None


def is_ordered(labels: Labels) -> bool:
    """Whether classes are many different numbers, such as ages."""
    if labels.is_continuous:
        return False
    present = np.unique(labels.values[labels.known])
    numbers = Labels(present, labels.names).as_numbers()
    distinct = len(np.unique(numbers.values[numbers.known]))
    return distinct > MAX_CODE_VALUES and distinct >= MIN_NUMERIC_SHARE * len(present)


def _class_sizes(labels: Labels) -> np.ndarray:
    return np.bincount(labels.compacted().values[labels.known], minlength=1)


def attributes_of(labels: Labels, name: str = "the attribute") -> list[Attribute]:
    """Each column, as classes and as numbers where it could be either; then their combination."""
    if not labels.columns:
        return _readings(name, labels, lambda whole: whole)
    found = []
    for title, column in labels.columns.items():
        found += _readings(title, column, lambda whole, title=title: whole.columns[title])  # type: ignore[misc]
    all_classes = not any(column.is_continuous for column in labels.columns.values())
    sizes = _class_sizes(labels)
    if all_classes and len(sizes) > 1 and sizes.min() >= MIN_COMBINATION_ROWS:
        combination = Attribute(
            " × ".join(labels.columns), lambda whole: replace(whole, columns={}), False, False
        )
        found.append(combination)
    return found


def _readings(name: str, column: Labels, read: Callable[[Labels], Labels]) -> list[Attribute]:
    if is_ordered(column):
        as_numbers = Attribute(f"{name} (continuous)", lambda whole: read(whole).as_numbers(), as_given=False)
        if np.median(_class_sizes(column)) < MIN_ORDERED_CLASS_ROWS:
            return [as_numbers]
        return [Attribute(name, read, required=False), as_numbers]
    if column.is_continuous and len(np.unique(column.values[column.known])) <= MAX_CODE_VALUES:
        as_classes = Attribute(
            f"{name} (as classes)", lambda whole: read(whole).each_value_a_class(), False, False
        )
        return [Attribute(name, read), as_classes]
    return [Attribute(name, read)]
