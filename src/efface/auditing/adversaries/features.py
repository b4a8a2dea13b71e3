"""The forms in which adversaries see the rows. None of them uses a label."""

from functools import cached_property
from typing import Literal

import numpy as np
import scipy.linalg

from efface._utils.threads import parallel_map
from efface.eraser.sketch import row_hashes

View = Literal["codes", "standardised", "rotated", "whitened", "lengths", "whitened_lengths", "precision"]
QUANTILE_ROWS, BLOCK_ROWS = 2_000, 256
OUTLIER_DISTANCE = 10.0  # from the median, in widths of a coordinate's central 90%
PRECISION_COORDINATES = 96
WHITENING_FLOOR = 1e-9  # a direction with less variance than this holds only rounding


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

    def view(self, name: View) -> np.ndarray:
        return np.asarray(getattr(self, name))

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
        covariance[np.diag_indices_from(covariance)] += WHITENING_FLOOR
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
