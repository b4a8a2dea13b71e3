"""The grid of quantised or rounded vectors (int8, float16, a few decimals), and noise that takes them off it."""

from collections.abc import Sequence

import numpy as np

from efface.eraser.ops import NUMPY
from efface.eraser.steps import Jitter, Quantize, Step

MAX_ROWS, MAX_TESTED = 2_048, 32
MIN_VALUES = 8  # distinct ones; fewer may lie on a grid by chance
MIN_SHARE = 0.9  # of the values, which must lie on the grid
MAX_LEVELS = 1_024  # of a quantiser that has a scale of its own
LEVEL_TOLERANCE = 0.02  # of a step
JITTER_STEPS = 4  # the noise's width; with one step, rounding would undo it
MAX_JITTER_VARIANCE = 0.1  # of the rows' own; only codes can hide a coarser grid, such as that of bits
JITTER_PROJECTIONS, SCALED_ROWS = 8, 32


def jitter_for(X: np.ndarray) -> Jitter | None:
    """The step that takes rows like these off their grid, or None if they have none."""
    steps = grid_steps(X, quantile=0.95)
    if X.shape[1] >= MIN_VALUES:  # each row may have been quantised with a scale of its own
        own = [level_step(row.astype(np.float64)) for row in X[:SCALED_ROWS]]
        steps = np.maximum(steps, max(own) if np.mean(np.array(own) > 0) > 0.5 else 0)
    variances, widths = X.var(0, dtype=np.float64), JITTER_STEPS * steps
    is_fine = widths**2 / 12 <= MAX_JITTER_VARIANCE * np.maximum(variances, variances.mean())
    # A nearly constant coordinate stays so.
    widths = np.where(is_fine & (np.sqrt(variances) > steps), widths, 0)
    if not widths.any():
        return None
    # A change of one step in any coordinate gives unrelated noise in all of them.
    rng = np.random.default_rng(0)
    read = (
        rng.standard_normal((len(steps), JITTER_PROJECTIONS)) / np.where(widths > 0, steps, np.inf)[:, None]
    )
    return Jitter(read, rng.standard_normal((JITTER_PROJECTIONS, len(steps))) / JITTER_PROJECTIONS, widths)


def with_jitter(steps: Sequence[Step], jitter: Jitter | None) -> Sequence[Step]:
    """An eraser that changes nothing needs none, and neither does one that gives every row a code."""
    return steps if jitter is None or not steps or type(steps[-1]) is Quantize else [jitter, *steps]


def grid_steps(X: np.ndarray, quantile: float) -> np.ndarray:
    """Each coordinate's step, or 0 if it has no grid.

    A float's step grows with its value. The step here is that of the values above this quantile of magnitude.
    """
    X = X[:: max(1, len(X) // MAX_ROWS)]
    precision = np.finfo(np.promote_types(X.dtype, np.float32)).eps
    columns = np.ascontiguousarray(X.T, np.float64)
    return np.array([level_step(each) or _rounding_step(each, quantile, precision) for each in columns])


def level_step(values: np.ndarray) -> float:
    """The step between evenly spaced levels, as a quantiser with a scale gives, or 0."""
    levels = np.unique(values)
    if len(levels) < 2 or (count := np.ptp(levels) / np.diff(levels).min()) > MAX_LEVELS:
        return 0.0
    step = np.ptp(levels) / round(count)
    return float(step) if NUMPY.off_grid((levels - levels[0]) / step).max() < LEVEL_TOLERANCE else 0.0


def _rounding_step(values: np.ndarray, quantile: float, precision: float) -> float:
    """The largest power of 2 or 10 of which the larger values are multiples, if their own type is finer."""
    sizes = np.unique(np.abs(values[values != 0]))
    if len(sizes) < MIN_VALUES:
        return 0.0
    sizes = sizes[min(int(quantile * len(sizes)), len(sizes) - MIN_VALUES) :]
    sizes = np.sort(np.random.default_rng(0).permutation(sizes)[:MAX_TESTED])
    finest = 8 * precision * sizes[-1]
    powers = (
        base ** np.arange(np.ceil(np.emath.logn(base, finest)), np.emath.logn(base, sizes[-1]))
        for base in (2.0, 10.0)
    )
    steps = np.concatenate(list(powers))[:, None]
    is_multiple = NUMPY.off_grid(sizes / steps) * steps <= precision * sizes
    return float(steps[is_multiple.mean(1) >= MIN_SHARE].max(initial=0))
