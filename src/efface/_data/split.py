"""Test rows, with the rows that an eraser was fitted on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._data.dataset import Dataset
from efface.eraser.rows import as_matrix
from efface.errors import InputError

Transform = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Split:
    """Measures score the `test` rows. Without `train` rows, they cross-validate within them.

    `spare` are more labelled rows that the eraser never saw, left over when the test rows were sampled.
    """

    test: Dataset
    train: Dataset | None = None
    spare: Dataset | None = None

    def each(self, change: Callable[[Dataset], Dataset]) -> "Split":
        """The same change to each part. Training or spare rows of which none is left become None."""
        train, spare = (change(part) or None if part else None for part in (self.train, self.spare))
        return Split(change(self.test), train, spare)

    def mapped(self, transform: Transform) -> "Split":
        """The transform gets a copy, since a caller's function may write to its input."""
        return self.each(lambda part: with_erased(part, transform(part.X.copy())))

    def parts(self, n_folds: int, seed: int) -> list[tuple[Dataset, np.ndarray]]:
        """Pairs of rows to train a model on, and a mask of the test rows that it then predicts."""
        if self.train is not None:
            return [(self.train, np.ones(len(self.test), bool))]
        fold = self.test.folds(n_folds, np.random.default_rng(seed))
        return [(self.test[fold != number], fold == number) for number in np.unique(fold)]


def with_erased(data: Dataset, erased: Any) -> Dataset:
    erased = as_matrix(erased, "The erased vectors")
    if len(erased) != len(data):
        raise InputError(f"There are {len(data)} vectors but {len(erased)} erased ones. They must match.")
    return data.with_rows(erased)
