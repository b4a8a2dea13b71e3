"""What adversaries have to work with, apart from the labels: the rows in several forms, and the eraser."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import scipy.linalg

from efface._data.reader import Transform
from efface._numerics.networks import CPU, Backend
from efface._utils.linalg import principal_axes, unit_rows
from efface._utils.threads import parallel_map
from efface.eraser.fitted_rows import has_unit_length, row_hashes

View = Literal["codes", "standardised", "rotated", "whitened", "lengths", "whitened_lengths", "precision"]
QUANTILE_ROWS, BLOCK_ROWS = 2_000, 256
OUTLIER_DISTANCE = 10.0  # from the median, in widths of a coordinate's central 90%
PRECISION_COORDINATES = 96
ROUNDING_VARIANCE = 1e-9  # a direction with less variance than this holds only rounding
WHITENING, WHITENING_FLOOR = -0.25, 0.01  # halfway to equal variances; the floor is a share of their mean
# An adversary's output for some scored rows, given the numbers of its training rows and of those rows.
Work = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


class RobustScaler:
    """Gives each coordinate unit variance, however little it varied.

    A few huge rows would flatten all the others. They are left out of the variances and pulled towards the mean.
    """

    def __init__(self, X: np.ndarray) -> None:
        sample = X[:: max(1, len(X) // QUANTILE_ROWS)].astype(np.promote_types(X.dtype, np.float32))
        low, self._median, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0)
        self._width = np.where(high > low, high - low, np.inf)
        distances = np.concatenate(list(parallel_map(self._distances, _blocks(X))))
        self._limit = max(OUTLIER_DISTANCE, float(np.quantile(distances, 0.9)))
        typical = X if distances.max() <= self._limit else X[distances <= self._limit]
        self._mean = typical.mean(0, dtype=np.float64)
        squares = sum(parallel_map(lambda block: np.square(block - self._mean).sum(0), _blocks(typical)))
        deviation = np.sqrt(squares / len(typical))
        self._deviation = np.where(np.ptp(typical, axis=0) > 0, deviation, np.inf)

    def _distances(self, X: np.ndarray) -> np.ndarray:
        return np.asarray((np.abs(X - self._median) / self._width).max(1))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        def scaled(block: np.ndarray) -> np.ndarray:
            excess = np.maximum(self._distances(block) / self._limit, 1)
            return np.asarray((block - self._mean) / self._deviation / excess[:, None], np.float32)

        return np.concatenate(list(parallel_map(scaled, _blocks(X) or [X])))


def _blocks(X: np.ndarray) -> list[np.ndarray]:
    return [X[start : start + BLOCK_ROWS] for start in range(0, len(X), BLOCK_ROWS)]


class Views:
    """Each view of the distinct rows, computed when it is first needed. Row i of `X` is their row `numbers[i]`."""

    def __init__(self, X: np.ndarray, rows: np.ndarray | None = None) -> None:
        """With `rows`, the rows are `X[rows]`."""
        hashes = row_hashes(np.ascontiguousarray(X).view(np.float32) if X.itemsize == 8 else X)
        _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        self.numbers = np.argsort(np.argsort(first))[inverse if rows is None else inverse[rows]]
        self.first = np.sort(first)
        self.distinct = X if len(first) == len(X) else X[self.first]

    @property
    def mostly_repeat(self) -> bool:
        return 2 * len(self.distinct) < len(self.numbers)

    @property
    def codes(self) -> np.ndarray:
        return np.arange(len(self.distinct))[:, None]

    @cached_property
    def standardised(self) -> np.ndarray:
        return RobustScaler(self.distinct)(self.distinct)

    @cached_property
    def rotated(self) -> np.ndarray:
        """Standardised rows with the same inner products, in no more coordinates than there are rows."""
        X = self.standardised
        return X if len(X) >= X.shape[1] else np.ascontiguousarray(np.transpose(np.linalg.qr(X.T, "r")))

    @cached_property
    def whitened(self) -> np.ndarray:
        """Unit variance in every direction. A Cholesky factor costs far less than the principal axes."""
        centred = self.rotated.astype(np.float64)
        centred -= centred.mean(0)
        covariance = centred.T @ centred / len(centred)
        covariance[np.diag_indices_from(covariance)] += ROUNDING_VARIANCE
        factor = scipy.linalg.cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
        solved = scipy.linalg.solve_triangular(
            factor, centred.T, lower=True, overwrite_b=True, check_finite=False
        )
        return np.ascontiguousarray(solved.T, np.float32)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The rank of each row's distance from the origin, and from the mean once it is standardised."""
        return np.c_[_length_ranks(self.distinct), _length_ranks(self.standardised)]

    @cached_property
    def whitened_lengths(self) -> np.ndarray:
        """It shows a difference in spread along directions of little variance, however many they are."""
        return _length_ranks(self.whitened)[:, None]

    @cached_property
    def precision(self) -> np.ndarray:
        """Traces of how each row was stored: in a narrower float, to a few decimals, or quantised."""
        step = -(-self.distinct.shape[1] // PRECISION_COORDINATES)
        return np.concatenate([_storage_traces(block, step) for block in _blocks(self.distinct)])


def _storage_traces(X: np.ndarray, step: int) -> np.ndarray:
    """Summaries of each row, and the number of zero bits that end every `step`-th value."""
    bits = np.ascontiguousarray(X).view(f"u{X.itemsize}")
    zero_bits = np.bitwise_count((bits & -bits) - 1)
    values, rounding = X[:, ::step].astype(np.float64), np.finfo(np.float32).eps
    with np.errstate(all="ignore"):
        low, high = (extreme(X, axis=1, keepdims=True).astype(np.float64) for extreme in (np.min, np.max))
        scaled = [values * 10**decimals for decimals in range(1, 8, 2)]
        is_rounded = [(abs(each - each.round()) <= rounding * abs(each)).mean(1) for each in scaled]
        # Eight bits, with a scale of the row's own.
        levels = (127 * values / np.maximum(high, -low), 255 * (values - low) / (high - low))
        is_rounded += [(abs(each - each.round()) <= 1e-3).mean(1) for each in levels]
    gaps = np.diff(np.sort(X, axis=1), axis=1, prepend=-np.inf)
    least_gap = np.where(gaps > 0, gaps, np.inf).min(1).clip(max=np.finfo(X.dtype).max, dtype=np.float64)
    summaries = [zero_bits.mean(1), zero_bits.min(1), *is_rounded, (gaps == 0).sum(1), np.log(least_gap)]
    return np.c_[np.transpose(summaries), zero_bits[:, ::step]].astype(np.float32)


def _length_ranks(X: np.ndarray) -> np.ndarray:
    squares = np.einsum("ij,ij->i", X, X, dtype=np.float64)
    return np.searchsorted(np.sort(squares), squares).astype(np.float32)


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

    def erased_views(self, unit: bool) -> Views | None:
        """With `unit`, of the rows at unit length; None if they have that already."""
        return self.erased.unit_features if unit else self.erased.features

    @cached_property
    def merged(self) -> np.ndarray:
        """For each row, whether erasure made it identical to a row from which it differed."""
        if self.original is None:
            return np.zeros(len(self.erased.X), bool)
        outputs = self.erased.features.numbers
        pairs = np.unique(np.c_[outputs, self.original.features.numbers], axis=0)
        return np.asarray(np.bincount(pairs[:, 0])[outputs] > 1)
