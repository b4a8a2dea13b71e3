"""Checks on the rows that callers hand in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from efface.errors import InputError


def as_floats(X: Any) -> np.ndarray:
    """An array of the caller's float type; whole numbers become float64."""
    try:
        array = np.asarray(X)
        if array.dtype.kind in "biuO":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The vectors must be rows of numbers, all of one width ({error})") from error
    if array.dtype.kind != "f":
        raise InputError(f"The vectors must be real numbers, not {array.dtype}.")
    return array


def check_finite(
    X: np.ndarray, numbers: Sequence[int] | np.ndarray | None = None, source: str = "The vectors"
) -> None:
    """`numbers` are the rows' places in their source, if they are a part of it."""
    for start in range(0, len(X), 4096):
        finite = np.isfinite(X[start : start + 4096])
        if not finite.all():
            row = start + int(finite.all(1).argmin())
            row = row if numbers is None else numbers[row]
            raise InputError(
                f"{source}: row {row} (counting from 0) holds NaN or infinity. Mend or drop that row."
            )


def as_matrix(X: Any, source: str = "The vectors") -> np.ndarray:
    """Finite floats, one vector a row."""
    matrix = as_floats(X)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"{source} must have one vector in each row, but the shape is {matrix.shape}.")
    check_finite(matrix, source=source)
    return matrix
