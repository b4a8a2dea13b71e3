"""An aligner's steps, and the batch numbers that they take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._utils.messages import some
from efface.eraser.inputs import as_list, is_missing, label_text, named_columns
from efface.eraser.ops import Array, Ops
from efface.eraser.steps import State, Step
from efface.errors import InputError

PREDICT = -1
ARGUMENT = "sensitive_features"


@dataclass(frozen=True, eq=False)
class PickBatch(Step):
    """Settles each row's batch, for the steps that follow. It moves nothing.

    A row that comes without one gets the `owner` of the highest entry of (x − centre) W + b.
    """

    kind = "pick_batch"
    attribute: str
    batches: Sequence[str]
    centre: Array
    weight: Array
    bias: Array
    owners: Array

    def run(self, x: Array, state: State) -> Array:
        def predicted() -> Array:
            return state.ops.lookup(self.owners, (x - self.centre) @ self.weight + self.bias)

        given = next(state.given_batches, None)
        state.batch = predicted() if given is None else state.ops.filled(given, predicted)
        return x


@dataclass(frozen=True, eq=False)
class BatchShift(Step):
    """x + r(x) S_b, where r(x) = softmax((x − centre) W + b) are the row's shares in soft clusters.

    `shifts` has a matrix S_b for each batch from number `start` on. Rows of other batches stay as they are.
    """

    kind = "batch_shift"
    start: int
    centre: Array
    weight: Array
    bias: Array
    shifts: Array

    def run(self, x: Array, state: State) -> Array:
        centred, numbers = x - self.centre, state.batch - self.start
        shares = state.ops.softmax(centred @ self.weight + self.bias)
        return x + self._change(centred, shares, numbers, state.ops)

    def _change(self, centred: Array, shares: Array, numbers: Array, ops: Ops) -> Array:
        return ops.times_own(shares, self.shifts, numbers)


@dataclass(frozen=True, eq=False)
class BatchRotation(BatchShift):
    """x + Σ r_k(x) (z M_bk + s_bk) Vᵀ, with z = (x − centre) V: a linear map for each batch and cluster.

    It works along the axes V. `turns` has each batch's matrices M_bk, one below the other.
    """

    kind = "batch_turn"
    axes: Array
    turns: Array

    def _change(self, centred: Array, shares: Array, numbers: Array, ops: Ops) -> Array:
        rotated = ops.times_own(ops.outer(shares, centred @ self.axes), self.turns, numbers)
        return (rotated + ops.times_own(shares, self.shifts, numbers)) @ self.axes.T


@dataclass(frozen=True, eq=False)
class Atlas(Step):
    """What a later fit needs to add batches to an aligner. It moves nothing, and serving does not read it.

    The aligned rows are a mixture of Gaussians. Each has `sizes` rows, a mean, the covariance RᵀR of its `roots`
    along the `axes`, and independent `deviations` beyond them. `metric` is the classifier of `PickBatch`'s.
    """

    kind = "atlas"
    sizes: Array
    means: Array
    axes: Array
    roots: Array
    deviations: Array
    metric: Array


def batch_numbers(pickers: Sequence[PickBatch], labels: Any, n_rows: int) -> list[np.ndarray]:
    """For each picker, a column of every row's batch number. A missing label gives `PREDICT`."""
    if labels is None:
        return []
    if not pickers:
        raise InputError("Only an aligner takes each row's batch. Apply this eraser without the attribute.")
    title = name if isinstance(name := getattr(labels, "name", None), str) else ARGUMENT
    columns = {key: as_list(each, ARGUMENT) for key, each in named_columns(labels, title).items()}
    names = list(dict.fromkeys(picker.attribute for picker in pickers))
    if len(columns) == len(names) == 1 or (isinstance(labels, np.ndarray) and len(columns) == len(names)):
        columns = dict(zip(names, columns.values(), strict=True))
    if not columns or not columns.keys() <= set(names):
        raise InputError(
            f"The aligner takes the batch in {some([name or 'one column' for name in names])}, but was given "
            f"{some(list(columns)) or 'no column'}."
        )
    if wrong := [len(column) for column in columns.values() if len(column) != n_rows]:
        raise InputError(f"There are {n_rows} vectors but {wrong[0]} batch labels. They must match.")
    return [
        _numbers(picker, columns[picker.attribute])[:, None]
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


def _numbers(picker: PickBatch, cells: list[Any]) -> np.ndarray:
    """A batch is also found under another case or spacing, as when a file's labels are read."""
    known = {name: number for number, name in enumerate(picker.batches)}
    known = {label_text(name).strip().casefold(): number for name, number in known.items()} | known
    try:
        names = {cell: label_text(cell) for cell in set(cells) if not is_missing(cell)}
    except TypeError:
        raise InputError(
            "Give one batch label for each row, or a column of them for each attribute."
        ) from None
    numbers = {cell: known.get(name, known.get(name.strip().casefold())) for cell, name in names.items()}
    if unknown := sorted({names[cell] for cell in numbers if numbers[cell] is None}):
        raise InputError(
            f"The aligner does not know the batch {some(unknown, 5)}. It knows {some(list(picker.batches), 5)}. "
            "To add batches, fit with this eraser as the reference: Align(reference=...) or --reference."
        )
    return np.array([numbers.get(cell, PREDICT) for cell in cells], int)
