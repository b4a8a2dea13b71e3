"""What adversaries have to work with, apart from the labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from efface._data.split import Transform
from efface._numerics.backend import CPU, Backend
from efface._numerics.neighbours import unit_rows
from efface._utils.linalg import principal_axes
from efface.auditing.adversaries.features import Views
from efface.eraser.summary import has_unit_length

WHITENING, WHITENING_FLOOR = -0.25, 0.01  # halfway to equal variances; the floor is a share of their mean
# An adversary's output for some scored rows, given the numbers of its training rows and of those rows.
Work = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Axes:
    """The principal axes of some rows, and their coordinates along those."""

    mean: np.ndarray
    variances: np.ndarray
    axes: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, distinct: np.ndarray, numbers: np.ndarray | None = None) -> "Axes":
        """Row i is `distinct[numbers[i]]`."""
        counts = None if numbers is None else np.bincount(numbers, minlength=len(distinct))
        mean = np.average(distinct.astype(np.float64), axis=0, weights=counts)
        centred = _centred(distinct, mean)
        variances, axes = principal_axes(centred, counts)
        scores = centred @ axes
        return cls(mean, variances, axes, scores if numbers is None else scores[numbers])

    def project(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(_centred(X, self.mean) @ self.axes)

    @property
    def gains(self) -> np.ndarray:
        return np.asarray((self.variances + WHITENING_FLOOR * self.variances.mean()) ** WHITENING, np.float32)


def _centred(X: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Subtracted in double precision, since the mean may dwarf the spread."""
    return np.asarray(np.subtract(X, mean, out=np.empty(X.shape, np.float32), casting="same_kind"))


class Vectors:
    """All the rows in one form, with what adversaries derive from them without labels."""

    def __init__(self, X: np.ndarray) -> None:
        self.X = X

    @cached_property
    def features(self) -> Views:
        return Views(self.X)

    @cached_property
    def unit_features(self) -> Views | None:
        """None if the rows have unit length already."""
        distinct, numbers = self.features.distinct, self.features.numbers
        return None if has_unit_length(distinct).all() else Views(unit_rows(distinct), numbers)

    @cached_property
    def axes(self) -> Axes:
        return Axes.of(self.features.distinct, self.features.numbers)


@dataclass(frozen=True)
class Evidence:
    """The erased rows, and perhaps their originals, the eraser, and the eraser without its noise."""

    erased: Vectors
    original: Vectors | None = None
    eraser: Transform | None = None
    noiseless: Transform | None = None
    backend: Backend = CPU

    @property
    def in_one_space(self) -> bool:
        """Whether there are original rows, of the erased rows' dimension."""
        return self.original is not None and self.original.X.shape == self.erased.X.shape

    @cached_property
    def merged(self) -> np.ndarray:
        """For each row, whether erasure made it identical to a row from which it differed."""
        if self.original is None:
            return np.zeros(len(self.erased.X), bool)
        outputs = self.erased.features.numbers
        pairs = np.unique(np.c_[outputs, self.original.features.numbers], axis=0)
        return np.asarray(np.bincount(pairs[:, 0])[outputs] > 1)
