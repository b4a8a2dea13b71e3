"""Giving an aligner each audited row's batch, as its user would."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from efface._data.labels import Labels
from efface._data.reader import BATCH_ROWS, Rows, numbered_batches
from efface.eraser import Eraser


def batch_columns(eraser: Eraser, attribute: Labels, name: str) -> dict[str, str]:
    """For each of the aligner's attributes that is audited, the column that holds it. A single one is named "".

    That is the column of the same name, or else the one that has some of its batches.
    """
    columns, found = attribute.columns or {"": attribute}, {}
    for wanted, known in eraser.batches.items():
        named = [title for title in columns if (title or name) == wanted]
        alike = [title for title, each in columns.items() if set(each.names) & set(known)]
        if titles := named or [title for title in alike if (title or name) not in eraser.batches]:
            found[wanted] = titles[0]
    return found


def aligned(eraser: Eraser, X: np.ndarray, attribute: Labels, columns: dict[str, str]) -> np.ndarray:
    labels = {}
    for wanted, title in columns.items():
        column = attribute.columns.get(title, attribute).each_value_a_class()
        labels[wanted] = np.array([*column.names, None], object)[column.values]
    return eraser(X, sensitive_features=labels or None)


def with_aligned(rows: Rows, eraser: Eraser, name: str) -> Rows:
    """The same rows, with their aligned version."""
    attribute = rows.labels.attribute
    columns = batch_columns(eraser, attribute, name)

    def read(numbers: np.ndarray) -> Iterator[np.ndarray]:
        for part, X in numbered_batches(rows.original, numbers, BATCH_ROWS):
            yield aligned(eraser, X, attribute[numbers[part]], columns)

    return replace(rows, erased=read)
