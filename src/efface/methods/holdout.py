"""Dividing a fit's rows into training rows, validation rows, and rows that are reserved for its audit."""

from dataclasses import dataclass, replace

import numpy as np

from efface._data.attributes import check_columns
from efface._data.dataset import Dataset, labelled_mask
from efface.auditing.intervals import noise_level
from efface.auditing.pooling import People, bag_keys
from efface.auditing.protocols import MAX_ROWS
from efface.auditing.sample import EXTRA_ROWS_FACTOR, check_size
from efface.auditing.splitting import independent_units
from efface.errors import InputError

FOLDS = 20
VALIDATION_FOLDS, RESERVED_FOLDS, MAX_RESERVED_FOLDS = 3, 4, 7
MANY_ROWS = 5_000  # from here on, a fit without a target holds out one fold fewer
# Validation rows whose noise is above this many times the target are better used for training.
MAX_NOISE = 2.0


@dataclass(frozen=True)
class Parts:
    """`used` are the training and the validation rows. Few rows give no validation rows, and fewer no reserved ones."""

    train: Dataset
    used: Dataset
    validation: Dataset | None = None
    reserved: Dataset | None = None


def hold_out(data: Dataset, target: float | None, rng: np.random.Generator) -> Parts:
    """Without a target there is no verdict, so the validation rows serve for the audit too."""
    units = independent_units(data)
    n_labelled = int(labelled_mask(data).sum())
    without_target = 0, VALIDATION_FOLDS - (n_labelled >= MANY_ROWS)
    n_reserved, n_validation = without_target if target is None else _sizes(units, target)
    # Large inputs need no more rows than an audit scores.
    limit = MAX_ROWS * (1 if units.groups is None else EXTRA_ROWS_FACTOR)
    fold = units.folds(max(FOLDS, RESERVED_FOLDS * n_labelled // limit), rng)
    is_reserved, is_held = fold < n_reserved, fold < n_reserved + n_validation
    data = replace(data, linked=units.linked)
    train, validation = data[~is_held], data[is_held & ~is_reserved] if n_validation else None
    reserved = validation if target is None else data[is_reserved]
    if not all(can_be_judged(part) for part in (train, validation, reserved) if part is not None):
        return Parts(data, data)
    return Parts(train, train if target is None else data[~is_reserved], validation, reserved)


def _sizes(data: Dataset, target: float) -> tuple[int, int]:
    """How many folds to reserve, and how many to validate on."""
    columns = [
        each[labelled_mask(each)]
        for each in data.labels_only().with_binned_conditions().by_attribute().values()
    ]
    people = [People.of(each, bag_keys(each)) for each in columns if each.groups is not None]
    columns += [each.labels for each in people if each.share > 0.5]

    def noise(n_folds: int) -> float:
        return max(
            noise_level(each, n_folds / FOLDS * len(each) / np.mean(each.weights**2)) for each in columns
        )

    n_validation = VALIDATION_FOLDS if noise(VALIDATION_FOLDS) <= MAX_NOISE * target else 0
    if noise(MAX_RESERVED_FOLDS) > 1.3 * target:  # pure noise would not pass on any share
        return RESERVED_FOLDS, n_validation
    enough = (count for count in range(RESERVED_FOLDS, MAX_RESERVED_FOLDS) if noise(count) <= 0.9 * target)
    return next(enough, MAX_RESERVED_FOLDS), n_validation


def can_be_judged(part: Dataset) -> bool:
    try:
        check_size(part)
        check_columns(part)
    except InputError:
        return False
    return True
