"""Reading the vectors and the label columns that callers hand in, from any array or table library."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from efface.errors import InputError, warn

TORCH_FLOATS = ("torch.float16", "torch.float32", "torch.float64")  # those that NumPy has too
RowNumbers = Sequence[int] | np.ndarray | None
DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")


def numbered_sets(names: Iterable[Any]) -> list[list[Any]]:
    """Each set of names that differ only in a final number, in the order of those numbers."""
    sets: dict[str, list[tuple[int, Any]]] = {}
    for name in names:
        if match := re.fullmatch(r"(.*?)(\d{1,9})", str(name).strip()):
            sets.setdefault(match[1].casefold(), []).append((int(match[2]), name))
    ordered = (sorted(members, key=lambda member: member[0]) for members in sets.values() if len(members) > 1)
    return [[name for _, name in members] for members in ordered]


def coordinate_order(X: Any) -> list[int] | None:
    """The position of each coordinate in a data frame whose numbered columns are out of order.

    A file's numbered columns are read in the order of their numbers, so a frame's must be too.
    """
    names = list(getattr(X, "column_names", getattr(X, "columns", ())))
    sets = numbered_sets(names)
    if len(sets) != 1 or sets[0] == names or len(set(sets[0])) != len(names):
        return None
    positions = {name: position for position, name in enumerate(names)}
    return [positions[name] for name in sets[0]]


def in_given_order(X: Any, rows: np.ndarray) -> np.ndarray:
    """Rows that were made from `unwrapped(X)`, with their coordinates where X has them."""
    order = coordinate_order(X)
    return rows if order is None else rows[:, np.argsort(order)]


def unwrapped(X: Any) -> Any:
    """Turn what NumPy alone misreads into an array: a torch tensor, bfloat16, or a column of lists.

    A data frame stays one, with its numbered columns in order. Anything else is returned as it is.
    """
    if (order := coordinate_order(X)) is not None:
        warn(
            "The columns were taken in the order of their numbers. An array of these rows must be in that order."
        )
        return X.iloc[:, order] if hasattr(X, "iloc") else np.asarray(X)[:, order]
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


def named_columns(labels: Any, name: str) -> dict[str, Any]:
    """The columns of a mapping, a table or a matrix. Anything else is one column, called `name`."""
    if isinstance(labels, Mapping):
        return {str(title): column for title, column in labels.items()}
    if hasattr(labels, "iloc") and labels.ndim == 2:
        titles = labels.columns if labels.columns.is_unique else range(labels.shape[1])
        return {str(title): labels.iloc[:, index] for index, title in enumerate(titles)}
    if (titles := getattr(labels, "column_names", getattr(labels, "columns", None))) is not None:
        return {title: labels[title] for title in titles}  # polars, Arrow or a Hugging Face dataset
    if (cells := as_cells(labels, name)).ndim > 2:
        raise InputError(f"{name} must have one label for each row, but its shape is {cells.shape}.")
    return (
        {name: labels} if cells.ndim == 1 else {f"column {index}": each for index, each in enumerate(cells.T)}
    )


def as_cells(column: Any, name: str) -> np.ndarray:
    """An array in which integers with gaps are not floats, as NumPy alone would make them."""
    # An array-like need not be iterable.
    is_column = isinstance(column, Iterable) or np.asarray(column).ndim > 0
    if isinstance(column, str | bytes | Mapping | set) or not is_column:
        raise InputError(f"{name} must have one entry for each row, not the single value {column!r:.40}.")
    if hasattr(column, "detach"):  # a torch tensor, on any device
        return np.asarray(unwrapped(column))
    if hasattr(column, "to_pylist"):
        column = column.to_pylist()
    elif hasattr(column, "null_count") and hasattr(column, "to_list"):  # polars
        column = column.to_list()
    elif isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    return np.asarray(column) if hasattr(column, "__array__") else np.array(list(column), object)


def as_list(column: Any, name: str) -> list[Any]:
    cells = as_cells(column, name)
    return list(cells) if cells.dtype.kind in "Mm" else list(cells.tolist())  # it makes integers of dates


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    try:
        return cell is None or bool(cell != cell)
    except TypeError:  # pandas' NA refuses to be a boolean
        return True


def label_text(cell: Any) -> str:
    """The name of a class or an id: one for 7 and 7.0, and one for a date however it is stored."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if DATE_AND_TIME.match(text := str(cell)):
        with suppress(ValueError):
            return str(datetime.fromisoformat(text)).removesuffix(" 00:00:00")
    return text
