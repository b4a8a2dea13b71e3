"""Columns of labels as callers give them, and the attributes that they are read as: classes or continuous values."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from efface.eraser.inputs import as_cells, as_list, is_missing, label_text, named_columns
from efface.errors import InputError

MAX_CODE_VALUES = 12  # more distinct integers than this may be continuous, as age is
TYPE_NAMES = {
    "classes": "classes",
    "categorical": "classes",
    "quantity": "quantity",
    "continuous": "quantity",
}
# A second interpretation of the labels as classes takes the commonest ones, of this many rows if most rows are in such.
MAX_CLASSES, MIN_CLASS_ROWS = 100, 10
MIN_NUMERIC_SHARE = 0.8  # of the class names; ages may come with an "unknown"
Read = Callable[["Labels"], "Labels"]


@dataclass(frozen=True)
class Labels:
    """Class numbers (−1 where missing) with their `names`, or floats (NaN where missing) with none.

    A combination of several columns also keeps those `columns`, by name. `nominal` says that the caller
    declared classes, although their names may be numbers. `declared_order` is that of a categorical or a
    ClassLabel, with the classes that no row has: a model of the labels numbers them that way.
    """

    values: np.ndarray
    names: tuple[str, ...] = ()
    columns: dict[str, "Labels"] = field(default_factory=dict)
    nominal: bool = False
    declared_order: tuple[str, ...] = ()

    @property
    def is_continuous(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.values) if self.is_continuous else self.values >= 0

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Labels":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, values=self.values[rows], columns=columns)

    def compacted(self) -> "Labels":
        """Without the classes that no row has."""
        if self.is_continuous:
            return self
        present = np.unique(self.values[self.known])
        values = np.where(self.known, np.searchsorted(present, self.values), -1)
        columns = {name: column.compacted() for name, column in self.columns.items()}
        names = tuple(self.names[index] for index in present)
        return replace(self, values=values, names=names, columns=columns)

    def numbered_like(self, model: "Labels") -> "Labels":
        """These labels with the class numbers of `model`. A class that it lacks counts as missing."""
        if model.is_continuous:
            return self.as_numbers()
        own = self.each_value_a_class()
        number = {name: index for index, name in enumerate(model.names)}
        numbers = np.array([*(number.get(name, -1) for name in own.names), -1])
        return replace(model, values=numbers[own.values], columns=self.columns)

    def as_numbers(self) -> "Labels":
        """Classes as the number that starts their names, such as 25 for "25-34". Others count as missing."""
        if self.is_continuous:
            return self
        found = (re.match(r"[\s<>≤≥$€£]*(-?\d+(?:\.\d+)?)", name) for name in self.names)
        numbers = np.array([*(float(match[1]) if match else np.nan for match in found), np.nan])
        return Labels(np.where(np.isfinite(numbers), numbers, np.nan)[self.values])

    def each_value_a_class(self) -> "Labels":
        return _classes(self.values, ~self.known) if self.is_continuous else self

    def as_classes(self, bins: int = 4, like: "Labels | None" = None) -> "Labels":
        """Continuous values cut into ranges that they, or those of `like`, fill equally. Classes stay as they are."""
        if not self.is_continuous:
            return self
        model = self if like is None else like
        edges = np.unique(np.quantile(model.values[model.known], np.linspace(0, 1, bins + 1)))
        if len(edges) < 3:
            return _classes(self.values, ~self.known)
        values = np.where(self.known, np.digitize(self.values, edges[1:-1]), -1)
        return Labels(values, tuple(f"{edges[i]:g} to {edges[i + 1]:g}" for i in range(len(edges) - 1)))


def read_labels(labels: Any, label_type: str | None = None, name: str = "sensitive_features") -> Labels:
    """Strings, booleans and integers are classes, floats are continuous, and several columns are combined."""
    if isinstance(labels, Labels):
        return labels
    if label_type is not None and label_type not in TYPE_NAMES:
        raise InputError(f"attribute_type must be 'classes' or 'continuous', not {label_type!r}.")
    label_type = TYPE_NAMES.get(label_type or "")
    columns = {
        title: _read_column(column, label_type, name) for title, column in named_columns(labels, name).items()
    }
    if len({len(column) for column in columns.values()}) != 1:
        raise InputError(f"The columns of {name} must be of one length, and there must be at least one.")
    return replace(combine(columns), declared_order=declared_order(labels))


def declared_order(column: Any) -> tuple[str, ...]:
    """The categories of a pandas categorical, a polars Enum or an Arrow dictionary."""
    if hasattr(column, "iloc") and column.shape[1:] == (1,):
        column = column.iloc[:, 0]
    if hasattr(column, "combine_chunks") and hasattr(column, "chunks"):
        column = column.combine_chunks()
    if hasattr(column, "dictionary"):
        return tuple(map(label_text, column.dictionary.to_pylist()))
    categories: Any = getattr(getattr(column, "dtype", None), "categories", None)
    return tuple(map(label_text, categories.to_list())) if hasattr(categories, "to_list") else ()


def _read_column(column: Any, label_type: str | None, name: str) -> Labels:
    values, nominal = as_cells(column, name), label_type == "classes"
    if values.ndim != 1:
        raise InputError(f"{name} must have one label for each row, but its shape is {values.shape}.")
    holds_integers = getattr(getattr(column, "dtype", None), "kind", "f") in "biu"
    if label_type is None and (holds_integers or declared_order(column)):
        label_type = "classes"
    if values.dtype.kind in "biufMm":
        missing, floats = np.isnan(values), values.dtype.kind == "f"
    else:
        missing = np.fromiter(map(is_missing, values.tolist()), bool, len(values))
        types = {type(cell) for cell in values[~missing]}
        floats = any(issubclass(cell_type, float | np.floating) for cell_type in types) and str not in types
    if missing.all():
        raise InputError(f"No row has a label in {name}.")
    if label_type == "classes" or (label_type is None and not floats):
        return replace(_classes(values, missing), nominal=nominal)
    numbers = _numbers(values, missing, name)
    distinct = np.unique(numbers[~missing])
    are_codes = len(distinct) <= MAX_CODE_VALUES and (distinct % 1 == 0).all()
    if label_type is None and missing.any() and are_codes:
        return _classes(numbers, missing)  # integer codes, which the blanks turned into floats
    return Labels(numbers)


def _numbers(values: np.ndarray, missing: np.ndarray, name: str) -> np.ndarray:
    numbers = np.full(len(values), np.nan)
    try:
        numbers[~missing] = values[~missing].astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be continuous: {error}.") from error
    if np.isinf(numbers).any():
        raise InputError(f"{name} is infinite in row {np.isinf(numbers).argmax()} (counting from 0).")
    return numbers


def _classes(values: np.ndarray, missing: np.ndarray) -> Labels:
    present = values[~missing]
    if present.dtype.kind == "O":
        cells = present.tolist()
        numeric = all(isinstance(cell, int | float | np.number) for cell in cells)
        present = np.array(cells if numeric else [label_text(cell) for cell in cells])
    distinct, inverse = np.unique(present, return_inverse=True)
    codes = np.full(len(values), -1)
    codes[~missing] = inverse
    return Labels(codes, tuple(map(label_text, as_list(distinct, ""))))


def combine(named: dict[str, Labels], like: dict[str, Labels] | None = None) -> Labels:
    """One class for each combination of the columns' values.

    A continuous column counts by quartile: its own, or those of the same column in `like`.
    """
    if len(named) == 1:
        return next(iter(named.values()))
    columns = [column.as_classes(like=(like or named)[name]) for name, column in named.items()]
    table = np.stack([column.values for column in columns], axis=1)
    known = (table >= 0).all(1)
    combinations, inverse = np.unique(table[known], axis=0, return_inverse=True)
    codes = np.full(len(table), -1)
    codes[known] = inverse.ravel()
    names = (" × ".join(c.names[i] for c, i in zip(columns, row, strict=True)) for row in combinations)
    return Labels(codes, tuple(names), named)


def check_attribute(attribute: Labels, allow_lone: bool = False) -> None:
    """Refuse labels, all known, from which nothing can be learned. `allow_lone` admits classes of one row."""
    if attribute.is_continuous:
        if np.ptp(attribute.values) == 0:
            raise InputError(f"The attribute is {attribute.values[0]:g} in every row: it must vary.")
        return
    counts = np.bincount(attribute.values)
    hint = "If it is a number such as age, set attribute_type='continuous' (--attribute-type continuous)."
    if len(counts) == 1:
        raise InputError(f"The attribute has one class, {attribute.names[0]!r}. It needs at least two.")
    if counts.max() == 1:
        raise InputError(f"The attribute has a different label on every row. Is it an id? {hint}")
    if counts.min() == 1 and not allow_lone:
        lone = [repr(attribute.names[index]) for index in np.flatnonzero(counts == 1)]
        raise InputError(
            f"The attribute has a class of only one row: {', '.join(lone[:5])}"
            f"{f' and {len(lone) - 5} more' if len(lone) > 5 else ''}. Merge it, or blank its label. {hint}"
        )


@dataclass(frozen=True)
class Attribute:
    """One way to read the labels. Unless it is `required`, it may have too few rows without failing an audit."""

    name: str
    read: Read
    required: bool = True
    as_given: bool = True  # false for integers that are read as continuous, and the reverse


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
        return _interpretations(name, labels, lambda whole: whole)
    found = []
    for title, column in labels.columns.items():
        found += _interpretations(title, column, partial(_combined, (title,)))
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


def _interpretations(name: str, column: Labels, read: Read) -> list[Attribute]:
    if is_ordered(column):
        as_numbers = Attribute(f"{name} (continuous)", lambda whole: read(whole).as_numbers(), as_given=False)
        return [*_as_classes(name, column, read, as_given=True), as_numbers]
    if column.is_continuous and len(np.unique(column.values[column.known])) <= MAX_CODE_VALUES:
        classes = column.each_value_a_class()
        second = _as_classes(f"{name} (as classes)", classes, lambda whole: read(whole).each_value_a_class())
        return [Attribute(name, read), *second]
    return [Attribute(name, read)]


def _as_classes(name: str, labels: Labels, read: Read, as_given: bool = False) -> list[Attribute]:
    """A second interpretation, of the classes that have enough rows. Rare ones are left out, and cancel nothing."""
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
