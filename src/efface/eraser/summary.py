"""A small description of the rows that an eraser was fitted on. It holds no row."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from efface._utils.linalg import principal_axes, ridge

N_AXES = 16
MIN_ROWS = 20
TAIL = 0.01  # the share of fitted rows beyond each stored limit
UNIT_TOLERANCE = 4e-3  # rows of unit length stay within this through bfloat16
TIE_ROWS = RIDGE_ROWS = 512
RIDGES = (1, 0.1, 0.003)
MAX_VALUE = 1e15  # sums of squares must fit in float32
Erase = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Summary:
    """The directions come from one half of a sample, and the limits from the other, as new rows would give them.

    Parameters
    ----------
    n_rows : float
        The number of rows in each half.
    mean, scale : arrays of shape (dimension,)
        Each coordinate's mean and standard deviation, by which rows are standardised.
    axes : array of shape (n_axes, dimension)
        The leading principal axes of the standardised rows.
    axis_variances : array of shape (n_axes,)
        The variance along each.
    lengths, residuals : arrays of shape (3,)
        The low limit, median and high limit of a row's length, and of its squared distance from the axes.
    residual_mean : float
        The mean of that squared distance.
    unit_share, integer_share : float
        The shares of rows of unit length, and of rows of integers.
    tie_rates : array of shape (2,)
        How often two non-zero values are equal: in one coordinate of two rows, and in one row.
    erased_axis : array of shape (dimension,)
        A direction that erasure flattens, in standardised coordinates.
    erased_scores : array of shape (3,)
        Along it: the erased rows' mean, and the mean squared distance from that before and after erasure.
    small_move : float
        The low limit of how far the eraser moves a row, or 0 if that is not known.
    """

    n_rows: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    axis_variances: np.ndarray
    lengths: np.ndarray
    residuals: np.ndarray
    residual_mean: np.ndarray
    unit_share: np.ndarray
    integer_share: np.ndarray
    tie_rates: np.ndarray
    erased_axis: np.ndarray
    erased_scores: np.ndarray
    small_move: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def for_other_steps(self) -> "Summary":
        """For an eraser that takes the same input, but moves it by other amounts."""
        return replace(self, small_move=np.zeros_like(self.small_move))

    def standardised(self, X: np.ndarray) -> np.ndarray:
        return np.asarray((X - self.mean) / self.scale)


def project(Z: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' coordinates along the axes, and what is left of the rows."""
    axes = axes.astype(Z.dtype)
    scores = Z @ axes.T
    return scores, Z - scores @ axes


def squared_lengths(X: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", X, X, dtype=np.float64))


def has_unit_length(X: np.ndarray) -> np.ndarray:
    return np.asarray(abs(np.sqrt(squared_lengths(X)) - 1) < UNIT_TOLERANCE)


def holds_integers(X: np.ndarray) -> np.ndarray:
    return np.asarray((np.rint(X) == X).all(1) & X.any(1))


def count_ties(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ties and the pairs, within columns and within rows. A quantiser has one scale for either, or for all."""
    block = X[:TIE_ROWS, :TIE_ROWS]
    n_ties, n_pairs = np.transpose([_column_ties(block), _column_ties(block.T)])
    return n_ties, n_pairs


def _column_ties(X: np.ndarray) -> tuple[int, int]:
    """Over the coordinates and the pairs of different rows: how many have equal non-zero values, of how many.

    The tenth of the coordinates with the most ties is left out, since encoders have a few constant ones.
    """
    distinct = list({row.tobytes(): row for row in X}.values())
    columns = np.sort(np.array(distinct).T, axis=1)
    n_columns, n_rows = columns.shape
    is_new = np.ones(columns.shape, bool)
    is_new[:, 1:] = (columns[:, 1:] != columns[:, :-1]) | (columns[:, 1:] == 0)
    run_starts = np.maximum.accumulate(np.where(is_new, np.arange(n_rows), 0), axis=1)
    ties = np.sort((np.arange(n_rows) - run_starts).sum(1))[: n_columns - n_columns // 10]
    return int(ties.sum()), len(ties) * n_rows * (n_rows - 1) // 2


def _limits(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.quantile(values, [TAIL, 0.5, 1 - TAIL]))


def _flattened_axis(Z: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The direction that best predicts a row's main move, by ridge regression on the first rows."""
    moves = moves - moves.mean(0)
    target = (moves @ principal_axes(moves, count=1)[1]).sum(1)[:RIDGE_ROWS]  # zeros, if nothing moves
    train = Z[:RIDGE_ROWS].astype(np.float64)
    unit = squared_lengths(train).mean()
    directions = np.transpose([ridge(train, target, share * unit + 1e-12) for share in RIDGES])
    variance_left = ((Z - moves) @ directions).var(0) / ((Z @ directions).var(0) + 1e-30)
    best = directions[:, variance_left.argmin()]
    return np.asarray(best / (np.linalg.norm(best) or 1))


def summarise(rows: np.ndarray, erase: Erase) -> Summary | None:
    """Describe a sample in random order. Returns None if its rows are too few, all alike or too large for float32."""
    if len(rows) < MIN_ROWS or not abs(rows).max() < MAX_VALUE:
        return None
    train, held = rows[::2], rows[1::2]
    mean = train.mean(0, np.float64).astype(np.float32)
    deviations = train.std(0, np.float64)
    # A coordinate that is nearly constant, or seldom used, must not outweigh the others.
    scale = np.maximum(deviations, 0.5 * deviations.mean() or 1).astype(np.float32)
    Z_train, Z_held = (train - mean) / scale, (held - mean) / scale
    n_axes = max(1, min(N_AXES, rows.shape[1] // 2, len(train) // 10))
    axes = principal_axes(Z_train, count=n_axes)[1].T.astype(np.float16)
    if not len(axes):
        return None
    scores, residuals = project(Z_held, axes)

    moves = rows - erase(rows)
    erased_axis = _flattened_axis(Z_train, moves[::2] / scale)
    before, after = Z_held @ erased_axis, (Z_held - moves[1::2] / scale) @ erased_axis
    n_ties, n_pairs = count_ties(rows)
    values = {
        "n_rows": len(held),
        "mean": mean,
        "scale": scale,
        "axis_variances": np.mean(scores**2, 0),
        "lengths": _limits(np.sqrt(squared_lengths(rows))),
        "residuals": _limits(squared_lengths(residuals)),
        "residual_mean": squared_lengths(residuals).mean(),
        "unit_share": has_unit_length(rows).mean(),
        "integer_share": holds_integers(rows).mean(),
        "tie_rates": n_ties / np.maximum(n_pairs, 1),
        "erased_axis": erased_axis,
        "erased_scores": [after.mean(), np.mean((before - after.mean()) ** 2), after.var()],
        "small_move": _limits(np.sqrt(squared_lengths(moves)))[0],
    }
    arrays: dict[str, np.ndarray] = {name: np.array(value, np.float32) for name, value in values.items()}
    is_finite = all(np.isfinite(array).all() for array in arrays.values())
    return Summary(axes=axes, **arrays) if is_finite else None
