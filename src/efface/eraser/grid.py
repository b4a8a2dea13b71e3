"""Finding the grid that quantised or rounded vectors lie on: int8, float16, bfloat16, or a few decimals."""

import numpy as np

MAX_ROWS = 2_048
MIN_VALUES = 8  # distinct ones; fewer may lie on a grid by chance
MIN_SHARE = 0.9  # of the values, which must lie on the grid
MAX_LEVELS = 1_024  # of a quantiser that has a scale of its own
LEVEL_TOLERANCE = 0.02  # of a step


def grid_steps(X: np.ndarray, quantile: float) -> np.ndarray:
    """Each coordinate's step, or 0 if it has no grid.

    A float's step grows with its value. The step here is that of the values above this quantile of magnitude.
    """
    X = X[:: max(1, len(X) // MAX_ROWS)]
    precision = np.finfo(np.promote_types(X.dtype, np.float32)).eps
    columns = np.ascontiguousarray(X.T, np.float64)
    return np.array([_rounding_step(each, quantile, precision) or level_step(each) for each in columns])


def level_step(values: np.ndarray) -> float:
    """The step between evenly spaced levels, as a quantiser with a scale gives, or 0."""
    levels = np.unique(values)
    if len(levels) < 2 or (count := np.ptp(levels) / np.diff(levels).min()) > MAX_LEVELS:
        return 0.0
    step = np.ptp(levels) / round(count)
    return float(step) if off_grid((levels - levels[0]) / step).max() < LEVEL_TOLERANCE else 0.0


def off_grid(positions: np.ndarray) -> np.ndarray:
    """The distance to the nearest integer."""
    return np.asarray(np.abs(positions - np.rint(positions)))


def _rounding_step(values: np.ndarray, quantile: float, precision: float) -> float:
    """The largest power of 2 or 10 of which the larger values are multiples, if their own type is finer."""
    sizes = np.unique(np.abs(values[values != 0]))
    if len(sizes) < MIN_VALUES:
        return 0.0
    sizes = sizes[min(int(quantile * len(sizes)), len(sizes) - MIN_VALUES) :]
    sizes = sizes[:: max(1, len(sizes) // 32)]
    finest = 8 * precision * sizes[-1]
    powers = (
        base ** np.arange(np.ceil(np.emath.logn(base, finest)), np.emath.logn(base, sizes[-1]))
        for base in (2.0, 10.0)
    )
    steps = np.concatenate(list(powers))[:, None]
    is_multiple = off_grid(sizes / steps) * steps <= precision * sizes
    return float(steps[is_multiple.mean(1) >= MIN_SHARE].max(initial=0))
