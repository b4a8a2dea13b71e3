"""From the batch labels that a caller gives an aligner, to the numbers that its steps take."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from efface._utils.messages import some
from efface.eraser.steps import PickBatch
from efface.errors import InputError

PREDICT = -1


def batch_numbers(pickers: Sequence[PickBatch], labels: Any, n_rows: int) -> list[np.ndarray]:
    """For each picker, a column of every row's batch number. A missing label gives `PREDICT`."""
    if labels is None:
        return []
    if not pickers:
        raise InputError("Only an aligner takes each row's batch. Apply this eraser without the attribute.")
    columns, names = _columns(labels), list(dict.fromkeys(picker.attribute for picker in pickers))
    if len(columns) == len(names) == 1 or (isinstance(labels, np.ndarray) and len(columns) == len(names)):
        columns = dict(zip(names, columns.values(), strict=True))
    if not columns or not columns.keys() <= set(names):
        raise InputError(
            f"The aligner takes the batch in {some([name or 'one column' for name in names])}, but was given "
            f"{some([name or 'one unnamed column' for name in columns]) or 'no column'}."
        )
    if wrong := [len(column) for column in columns.values() if len(column) != n_rows]:
        raise InputError(f"There are {n_rows} vectors but {wrong[0]} batch labels. They must match.")
    return [
        numbers_of(picker, columns[picker.attribute])[:, None]
        if picker.attribute in columns
        else np.full((n_rows, 1), PREDICT)
        for picker in pickers
    ]


def check_same_order(X: Any, labels: Any) -> None:
    """An eraser takes labels by position, which is wrong if pandas would match them otherwise."""
    for column in labels.values() if isinstance(labels, Mapping) else [labels]:
        if not (hasattr(X, "iloc") and hasattr(column, "iloc")) or X.index.equals(column.index):
            continue
        if X.index.isin(column.index).all():
            raise InputError(
                "The batch labels have the index of X in another order. Pass labels.loc[X.index]."
            )


def numbers_of(picker: PickBatch, cells: Sequence[Any]) -> np.ndarray:
    known = {name: number for number, name in enumerate(picker.batches)} | {"": PREDICT}
    try:
        names = {cell: _name(cell) for cell in set(cells)}
    except TypeError:
        raise InputError(
            "Give one batch label for each row, or a column of them for each attribute."
        ) from None
    if unknown := sorted(set(names.values()) - set(known)):
        raise InputError(
            f"The aligner does not know the batch {some(unknown, 5)}. It knows {some(list(picker.batches), 5)}. "
            "To add batches, fit with this eraser as the reference: Align(reference=...) or --reference."
        )
    return np.array([known[names[cell]] for cell in cells], int)


def _columns(labels: Any) -> dict[str, list[Any]]:
    if isinstance(labels, Mapping):
        return {str(name): _cells(column) for name, column in labels.items()}
    if (names := getattr(labels, "column_names", getattr(labels, "columns", None))) is not None:
        return {str(name): _cells(labels[name]) for name in names}
    if isinstance(labels, np.ndarray) and labels.ndim == 2:
        return {f"column {index}": _cells(column) for index, column in enumerate(labels.T)}
    name = getattr(labels, "name", None)
    return {name if isinstance(name, str) else "": _cells(labels)}


def _cells(column: Any) -> list[Any]:
    if hasattr(column, "to_pylist"):
        return list(column.to_pylist())
    cells = column.tolist() if hasattr(column, "tolist") else column
    if isinstance(cells, str) or not hasattr(cells, "__len__"):
        raise InputError(f"Give a batch label for each row, not the single value {cells!r}.")
    return list(cells)


def _name(cell: Any) -> str:
    """A label as a fit names it, or "" if it is missing."""
    try:
        if cell is None or cell != cell or not str(cell).strip():
            return ""
    except TypeError:  # pandas' NA refuses to be a boolean
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
