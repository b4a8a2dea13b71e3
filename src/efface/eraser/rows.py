"""Checks on the rows that callers hand in."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from efface.errors import InputError

TORCH_FLOATS = ("torch.float16", "torch.float32", "torch.float64")  # those that NumPy has too
RowNumbers = Sequence[int] | np.ndarray | None


def unwrapped(X: Any) -> Any:
    """Turn what NumPy alone misreads into an array: a torch tensor, bfloat16, or a column of lists.

    Anything else, such as a data frame of numbers, is returned as it is.
    """
    if hasattr(X, "detach") and hasattr(X, "is_floating_point"):  # torch, without importing it
        X = X.detach().cpu()
        is_numpy_type = not X.is_floating_point() or str(X.dtype) in TORCH_FLOATS
        return (X if is_numpy_type else X.float()).numpy()
    if str(getattr(X, "dtype", "")).startswith(("bfloat", "float8")):  # the types of ml_dtypes
        return np.asarray(X).astype(np.float32)
    shape = getattr(X, "shape", (0,) if hasattr(X, "to_pylist") else ())
    if hasattr(X, "tocsr") or not (len(shape) == 1 or tuple(shape[1:]) == (1,)):
        return X
    column = np.asarray(X)
    if column.dtype.kind != "O" or not column.size or not any(map(np.ndim, column.ravel()[:100])):
        return X
    rows = [np.asarray(unwrapped(cell)) for cell in column.ravel()]
    for number, row in enumerate(rows):
        if row.ndim != 1 or row.shape != rows[0].shape:
            raise InputError(
                f"The vectors: row {number} (counting from 0) has the shape {row.shape}, but the first has "
                f"{rows[0].shape}. Fix or drop that row."
            )
    return np.stack(rows)


def as_floats(X: Any) -> np.ndarray:
    """An array of the caller's float type. Integers become float64, and bfloat16 becomes float32."""
    X = unwrapped(X)
    try:
        array = np.asarray(X)
        if array.dtype.kind in "biuO":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The vectors must be rows of numbers, all of one dimension ({error})") from error
    if array.dtype.kind != "f":
        raise InputError(f"The vectors must be real numbers, not {array.dtype}.")
    return array


def _first_bad_row(X: np.ndarray, numbers: RowNumbers) -> int | None:
    for start in range(0, len(X), 4096):
        finite = np.isfinite(X[start : start + 4096])
        if not finite.all():
            row = start + int(finite.all(1).argmin())
            return row if numbers is None else int(numbers[row])
    return None


def check_finite(X: np.ndarray, numbers: RowNumbers = None, source: str = "The vectors") -> None:
    """`numbers` are the rows' positions in their source, if they are a part of it."""
    if (row := _first_bad_row(X, numbers)) is not None:
        raise InputError(
            f"{source}: row {row} (counting from 0) holds NaN or infinity. Fix or drop that row."
        )


def narrowed(
    erased: np.ndarray, dtype: Any, numbers: RowNumbers = None, source: str = "The vectors"
) -> np.ndarray:
    """Erased rows in their input's float type, unless one of them overflows it."""
    with np.errstate(over="ignore"):
        result = erased.astype(dtype, copy=False)
    if (row := _first_bad_row(result, numbers)) is not None:
        wider = "float32" if result.itemsize < 4 else "float64"
        raise InputError(
            f"{source}: erasing row {row} (counting from 0) overflows {result.dtype}. "
            f"Convert the vectors to {wider}, or check their scale."
        )
    return result


def as_matrix(X: Any, source: str = "The vectors") -> np.ndarray:
    """Finite floats, with one vector in each row."""
    matrix = as_floats(X)
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"{source} must have one vector in each row, but the shape is {matrix.shape}.")
    check_finite(matrix, source=source)
    return matrix
