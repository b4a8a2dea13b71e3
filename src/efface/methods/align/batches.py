"""The rows of a fit, sorted by batch."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from efface._utils.linalg import principal_axes

MAX_AXES, AXES_ROWS = 64, 4_000
MIN_LOGIT = -30.0  # below the highest; products of smaller probabilities would be subnormal, and slow
UNTYPED = -1


@dataclass(frozen=True)
class Batches:
    """Rows in order of batch, and in random order within each.

    `types` are their task labels, or `UNTYPED`, and `neighbours` their nearest rows in their own batch. If
    `has_reference`, the first batch stands for a reference, and does not move.
    """

    X: np.ndarray
    numbers: np.ndarray
    types: np.ndarray
    neighbours: np.ndarray
    has_reference: bool

    @cached_property
    def slices(self) -> list[slice]:
        bounds = np.r_[0, np.cumsum(np.bincount(self.numbers))]
        return list(itertools.starmap(slice, itertools.pairwise(bounds)))

    @cached_property
    def is_moving(self) -> np.ndarray:
        return np.arange(len(self.slices)) >= self.has_reference

    def only(self, rows: np.ndarray) -> "Batches":
        """The whole batches that a mask of rows covers, numbered anew."""
        numbers = np.unique(self.numbers[rows], return_inverse=True)[1]
        neighbours = np.cumsum(rows)[self.neighbours[rows]] - 1
        return Batches(
            self.X[rows], numbers, self.types[rows], neighbours, self.has_reference and bool(rows[0])
        )

    def sums(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each batch and each column of weights, the weighted sum of the rows' values."""
        return np.stack([weights[rows].T @ values[rows] for rows in self.slices]).astype(np.float64)


def leading_axes(X: np.ndarray) -> np.ndarray:
    sample = X[:: max(1, len(X) // AXES_ROWS)]
    axes = principal_axes(sample - sample.mean(0), count=MAX_AXES)[1]
    return np.asarray(axes * (np.ptp(X, axis=0) > 0)[:, None])  # a constant coordinate stays exactly


def softmax(logits: np.ndarray) -> np.ndarray:
    """It overwrites the logits."""
    logits -= logits.max(1, keepdims=True)
    np.exp(np.maximum(logits, MIN_LOGIT, out=logits), out=logits)
    logits /= logits.sum(1, keepdims=True)
    return logits
