"""From all the rows that a caller has, to the sample that an audit holds in memory."""

from dataclasses import dataclass, replace

import numpy as np

from efface._data.attributes import check_columns, with_any_label
from efface._data.dataset import Dataset, labelled_mask
from efface._data.labels import Labels, combine
from efface._data.reader import Reader
from efface._data.split import Split, Transform
from efface.eraser.sketch import row_hashes
from efface.errors import InputError
from efface.measures.attacker import FOLDS
from efface.measures.duplicates import MAX_SET_SHARE, copy_sets, grouped_by

MAX_ROWS = 7_500
MIN_ROWS = 12
RARE_CLASS_ROWS = 100  # a sample keeps this many rows of a rare class, so that it can be judged
# The nearest-neighbour adversaries get more rows than the others, as far as memory allows.
EXTRA_ROWS_FACTOR, MAX_EXTRA_VALUES = 4, 2**24


@dataclass(frozen=True)
class Rows:
    """Any number of rows: their labels, and readers of their vectors.

    `numbers` are what a report calls the rows, if that is not their position.
    """

    labels: Dataset
    dimension: int
    original: Reader
    erased: Reader | None = None
    numbers: np.ndarray | None = None


@dataclass(frozen=True)
class Sample:
    """The rows in memory, before and after erasure. With no erasure, `after` is `before`."""

    before: Split
    after: Split
    numbers: np.ndarray  # of the test rows
    counts: dict[str, int]
    fitted_share: float  # of the test rows, which are also among the fitted rows
    fitted_X: np.ndarray | None


def draw_sample(
    audited: Rows, fitted: Rows | None, transform: Transform | None, max_rows: int | None, seed: int
) -> Sample:
    """No training row shares a group with a test row, or is a copy of one."""
    check_columns(audited.labels)
    rng, labels = np.random.default_rng(seed), matches_as_groups(audited.labels)
    extra = max_rows and int(
        np.clip(MAX_EXTRA_VALUES // audited.dimension, max_rows, EXTRA_ROWS_FACTOR * max_rows)
    )
    usable = np.flatnonzero(with_any_label(labels))
    scored = _choose(labels, usable, max_rows, rng)
    spare = _choose(labels, np.setdiff1d(usable, scored), extra, rng)
    loaded = np.union1d(scored, spare)
    is_scored = np.isin(loaded, scored)
    both = _load(audited, labels, loaded)
    sides = [Split(data[is_scored], None, data[~is_scored] or None) for data in both]
    check_size(sides[0].test)
    if fitted is not None:
        labels = _numbered_like(fitted, audited)
        if not len(known := np.flatnonzero(with_any_label(labels))):
            raise InputError("None of the fitted rows has a class that the audited rows have.")
        trains = _load(fitted, labels, _choose(labels, known, extra, rng))
        sides = [replace(side, train=train) for side, train in zip(sides, trains, strict=True)]

    test, train = sides[0].test, sides[0].train
    fitted_share = 0.0 if train is None else float(np.isin(row_hashes(test.X), row_hashes(train.X)).mean())
    sides, copies = kept_apart(sides)
    before = sides[0]
    check_size(before.test)
    counts = {
        "given": len(audited.labels),
        "unlabelled": len(audited.labels) - len(usable),
        "scored": len(scored),
        "fitted": len(train or ()),
        "spare": len(before.spare or ()),
        "duplicates": copies,
    }
    after = sides[-1] if transform is None else before.mapped(transform)
    numbers = scored if audited.numbers is None else audited.numbers[scored]
    return Sample(before, after, numbers, counts, fitted_share, None if train is None else train.X)


def matches_as_groups(labels: Dataset) -> Dataset:
    """Without the matches. Unless the caller gave groups, a few rows that match, as translations do, become one."""
    if labels.matches is not None and labels.groups is None:
        sets = labels.matches.components()
        is_small = np.bincount(sets)[sets] <= MAX_SET_SHARE * len(labels)
        labels = grouped_by(labels, np.where(is_small, sets, sets.max() + 1 + np.arange(len(labels))))
    return replace(labels, matches=None)


def _choose(labels: Dataset, rows: np.ndarray, limit: int | None, rng: np.random.Generator) -> np.ndarray:
    """A stratified sample. Each of several columns gets an equal part of it."""
    if limit is None or len(rows) <= limit:
        return rows
    columns, chosen = list(labels.by_attribute().values()), rows[:0]
    for number, column in enumerate(columns):
        free = np.setdiff1d(rows[labelled_mask(column)[rows]], chosen)
        wanted = (limit - len(chosen)) // (len(columns) - number)
        candidates = column.with_rows(column.X[:, :0])[free]
        chosen = np.union1d(chosen, free[candidates.sample_rows(wanted, rng, RARE_CLASS_ROWS)])
    return chosen


def _load(source: Rows, labels: Dataset, rows: np.ndarray) -> list[Dataset]:
    """These rows before erasure, and after it if the caller gave them."""
    chosen = labels.with_rows(labels.X[:, :0])[rows]
    readers = [source.original] if source.erased is None else [source.original, source.erased]
    return [chosen.with_rows(np.concatenate(list(read(rows)))) for read in readers]


def _numbered_like(fitted: Rows, audited: Rows) -> Dataset:
    """The fitted rows' labels, with the audited rows' class numbers and column names."""
    if fitted.dimension != audited.dimension:
        raise InputError(f"fit_X has dimension {fitted.dimension}, but X has dimension {audited.dimension}.")
    own, model = fitted.labels, audited.labels
    columns, wanted = own.attribute.columns, model.attribute.columns
    if len(columns) != len(wanted):
        raise InputError("fit_sensitive_features must have the same columns as sensitive_features.")
    if columns.keys() != wanted.keys():
        columns = dict(zip(wanted, columns.values(), strict=True))
    if wanted:
        columns = {name: columns[name].numbered_like(column) for name, column in wanted.items()}
        attribute = combine(columns, like=wanted).numbered_like(model.attribute)
    else:
        attribute = own.attribute.numbered_like(model.attribute)

    def renumbered(labels: Labels | None, like: Labels | None) -> Labels | None:
        return None if labels is None or like is None else labels.numbered_like(like)

    task, groups = renumbered(own.task, model.task), renumbered(own.groups, model.groups)
    return replace(own, attribute=attribute, task=task, groups=groups, matches=None)


def kept_apart(sides: list[Split]) -> tuple[list[Split], int]:
    """Group the copies among the test rows, and drop other rows that belong with one. Also count the copies."""
    test = sides[0].test
    others = {name: part for name in ("train", "spare") if (part := getattr(sides[0], name)) is not None}
    sets = copy_sets(test, list(others.values()))
    test_sets, start, kept = sets[: len(test)], len(test), {}
    for name, part in others.items():
        shared = np.isin(sets[start : start + len(part)], test_sets)
        if part.groups is not None and test.groups is not None:
            shared |= part.groups.known & np.isin(part.groups.values, test.groups.values)
        kept[name], start = ~shared, start + len(part)
    groups = grouped_by(test, test_sets).groups

    def apart(side: Split) -> Split:
        parts = {name: getattr(side, name)[mask] or None for name, mask in kept.items() if not mask.all()}
        return replace(side, test=replace(side.test, groups=groups), **parts)

    return [apart(side) for side in sides], int((np.bincount(sets)[test_sets] > 1).sum())


def complete_rows(rows: Split) -> Split:
    """The rows that have every column of the attribute. If few do, those that have the fullest column."""
    if labelled_mask(rows.test).mean() < 0.5:
        sizes = {name: labelled_mask(each).sum() for name, each in rows.test.by_attribute().items()}
        fullest = max(sizes, key=lambda name: sizes[name])
        rows = rows.each(lambda part: part.by_attribute()[fullest])
    model = rows.test[labelled_mask(rows.test)] if not labelled_mask(rows.test).all() else rows.test
    attribute, task = model.attribute.compacted(), model.task

    def complete(part: Dataset) -> Dataset:
        part = replace(part, attribute=part.attribute.numbered_like(attribute))
        part = replace(part, task=part.task if task is not None and task.known.any() else None)
        return part if labelled_mask(part).all() else part[labelled_mask(part)]

    return Split(rows.test, rows.train).each(complete)


def check_size(audited: Dataset) -> None:
    for name, each in audited.by_attribute().items():
        usable, prefix = labelled_mask(each), f"{name}: " if name else ""
        if (count := usable.sum()) < MIN_ROWS:
            raise InputError(
                f"{prefix}An audit needs at least {MIN_ROWS} labelled rows, and there are {count}."
            )
        if (count := len(np.unique(each.group_ids[usable]))) < FOLDS:
            raise InputError(
                f"{prefix}An audit needs at least {FOLDS} groups to split the rows by, and there are {count}."
            )
