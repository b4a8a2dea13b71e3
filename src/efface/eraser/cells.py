"""The cells of label columns, from any table library. Fits, audits and aligners all read them here."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from efface.eraser.rows import unwrapped
from efface.errors import InputError

DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")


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
    is_column = (
        isinstance(column, Iterable) or np.asarray(column).ndim > 0
    )  # an array-like need not be iterable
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
