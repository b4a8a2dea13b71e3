"""Dividing a fit's rows into training rows, validation rows, and rows that are reserved for its audit."""

from dataclasses import dataclass, replace

import numpy as np

from efface._data.attributes import check_columns
from efface._data.dataset import Dataset, labelled_mask
from efface.auditing.adversaries.lineup import ADVERSARIES
from efface.auditing.intervals import noise_level, resolution
from efface.auditing.pooling import People, bag_keys
from efface.auditing.protocols import MAX_ROWS
from efface.auditing.sample import EXTRA_ROWS_FACTOR, check_size
from efface.auditing.splitting import independent_units
from efface.auditing.thresholds import MAX_RESOLUTION
from efface.errors import InputError

FOLDS = 20
VALIDATION_FOLDS, RESERVED_FOLDS, MAX_RESERVED_FOLDS = 3, 4, 7
# The share that gives about the tightest certificate. More would leave the codes too few rows to be balanced on.
CERTIFICATE_FOLDS = 12
FEWEST_TO_CERTIFY = 125  # rows; fewer would leave too few for two codes
MANY_ROWS = 5_000  # from here on, a fit without a target holds out one fold fewer
# Validation rows whose noise is above this many times the target could not check a mild eraser.
MAX_NOISE = 2.0
SCORES = 2 * len(ADVERSARIES)  # about, since most are trained on two sets of rows
SLACK = 0.95  # copies and rounding make the reserved rows worth a little less than expected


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
    if not all(_can_be_audited(part) for part in (train, validation, reserved) if part is not None):
        return Parts(data, data)
    return Parts(train, train if target is None else data[~is_reserved], validation, reserved)


def _sizes(data: Dataset, target: float) -> tuple[int, int]:
    """How many folds to reserve, and how many to validate on. Few rows get no validation, and go to codes."""
    columns = [
        each[labelled_mask(each)]
        for each in data.labels_only().with_binned_conditions().by_attribute().values()
    ]
    people = [People.of(each, bag_keys(each)) for each in columns if each.groups is not None]
    columns += [each.labels for each in people if each.share > 0.5]

    def sizes(n_folds: int) -> list[tuple[Dataset, float]]:
        return [(each, n_folds / FOLDS * len(each) / np.mean(each.weights**2)) for each in columns]

    def noise(n_folds: int) -> float:
        return max(noise_level(each, size) for each, size in sizes(n_folds))

    def suit_adversaries(n_folds: int) -> bool:
        return all(resolution(each, SLACK * size, SCORES) <= MAX_RESOLUTION for each, size in sizes(n_folds))

    if len(columns[0]) < FEWEST_TO_CERTIFY:
        return RESERVED_FOLDS, 0
    if noise(VALIDATION_FOLDS) > MAX_NOISE * target or not suit_adversaries(MAX_RESERVED_FOLDS):
        larger = range(MAX_RESERVED_FOLDS + 1, CERTIFICATE_FOLDS)
        return next(filter(suit_adversaries, larger), CERTIFICATE_FOLDS), 0
    counts = range(RESERVED_FOLDS, MAX_RESERVED_FOLDS)
    enough = (count for count in counts if noise(count) <= 0.9 * target and suit_adversaries(count))
    return next(enough, MAX_RESERVED_FOLDS), VALIDATION_FOLDS


def _can_be_audited(part: Dataset) -> bool:
    try:
        check_size(part)
        check_columns(part)
    except InputError:
        return False
    return True
