"""From all the rows that a caller has, to the sample that an audit holds in memory."""

from dataclasses import dataclass, replace

import numpy as np

from efface._data.attributes import check_columns, with_any_label
from efface._data.dataset import Dataset, labelled_mask
from efface._data.labels import Labels, combine
from efface._data.reader import Reader
from efface._data.split import Split, Transform
from efface.auditing.duplicates import MAX_SET_SHARE
from efface.auditing.pooling import People, bag_keys
from efface.auditing.protocols import FOLDS, attribute_is_group
from efface.eraser.sketch import row_hashes
from efface.errors import InputError

MIN_ROWS = 12
RARE_CLASS_ROWS = 100  # a sample keeps this many rows of a rare class, so that it can be judged
ENOUGH_PEOPLE = 1_500  # for the attack on all of a person's rows
# The nearest-neighbour adversaries get more rows than the others, as far as memory allows. So do people.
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
class AuditSample:
    """The rows in memory, before and after erasure. With no erasure, `after` is `before`."""

    before: Split
    after: Split
    scored: np.ndarray  # the test rows' positions among all the audited rows
    counts: dict[str, int]
    fitted_share: float  # of the test rows, which are also among the fitted rows


def draw_sample(
    audited: Rows, fitted: Rows | None, transform: Transform | None, max_rows: int | None, seed: int
) -> AuditSample:
    check_columns(audited.labels)
    rng, labels = np.random.default_rng(seed), with_matches_linked(audited.labels)
    extra = max_rows and int(
        np.clip(MAX_EXTRA_VALUES // audited.dimension, max_rows, EXTRA_ROWS_FACTOR * max_rows)
    )
    usable = np.flatnonzero(with_any_label(labels))
    if max_rows and extra and has_people(labels):
        rows_each = len(usable) / len(np.unique(labels.person_ids[usable]))
        scored = choose_people(
            labels, usable, int(np.clip(ENOUGH_PEOPLE * rows_each, max_rows, extra)), ENOUGH_PEOPLE, rng
        )
        others = usable[~np.isin(labels.person_ids[usable], labels.person_ids[scored])]
        spare = choose_people(labels, others, extra + max_rows - len(scored), ENOUGH_PEOPLE, rng)
    else:
        scored = _choose(labels, usable, max_rows, rng)
        spare = _choose(labels, np.setdiff1d(usable, scored), extra, rng)
    loaded = np.union1d(scored, spare)
    is_scored = np.isin(loaded, scored)
    sides = [
        Split(data[is_scored], None, data[~is_scored] or None) for data in _load(audited, labels, loaded)
    ]
    check_size(sides[0].test)
    if fitted is not None:
        labels = _numbered_like(fitted, audited)
        if not len(known := np.flatnonzero(with_any_label(labels))):
            raise InputError("None of the fitted rows has a class that the audited rows have.")
        trains = _load(fitted, labels, _choose(labels, known, extra, rng))
        sides = [replace(side, train=train) for side, train in zip(sides, trains, strict=True)]

    before = sides[0]
    test, train = before.test, before.train
    fitted_share = 0.0 if train is None else float(np.isin(row_hashes(test.X), row_hashes(train.X)).mean())
    counts = {
        "given": len(audited.labels),
        "unlabelled": len(audited.labels) - len(usable),
        "scored": len(scored),
        "fitted": len(train or ()),
        "spare": len(spare),
    }
    after = sides[-1] if transform is None else before.mapped(transform)
    return AuditSample(before, after, scored, counts, fitted_share)


def with_matches_linked(labels: Dataset) -> Dataset:
    """Without the matches. Unless the caller gave groups, a few rows that match, as translations do, are linked."""
    if labels.matches is not None and labels.groups is None:
        sets = labels.matches.components()
        is_small = np.bincount(sets)[sets] <= MAX_SET_SHARE * len(labels)
        labels = labels.linked_by(np.where(is_small, sets, sets.max() + 1 + np.arange(len(labels))))
    return replace(labels, matches=None)


def has_people(labels: Dataset) -> bool:
    if labels.groups is None:
        return False
    columns = (
        each[labelled_mask(each)]
        for each in labels.labels_only().with_binned_conditions().by_attribute().values()
    )
    return any(People.of(each, bag_keys(each)).share > 0.5 for each in columns)


def choose_people(
    labels: Dataset, rows: np.ndarray, limit: int, enough: int, rng: np.random.Generator
) -> np.ndarray:
    """Whole people, as far as that leaves `enough` of them. If not, the same number of rows from each."""
    if len(rows) <= limit:
        return rows
    rows, ids = rng.permutation(rows), labels.person_ids
    firsts = np.sort(rows[np.unique(ids[rows], return_index=True)[1]])
    n_people = max(limit * len(firsts) // len(rows), min(enough, limit // 2))
    rows = rows[np.isin(ids[rows], ids[_choose(labels, firsts, n_people, rng)])]
    rows = rows[np.argsort(ids[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(ids[rows], ids[rows])
    return np.sort(rows[np.argsort(rank, kind="stable")[:limit]])


def _choose(labels: Dataset, rows: np.ndarray, limit: int | None, rng: np.random.Generator) -> np.ndarray:
    """A stratified sample. Each of several columns gets an equal part of it."""
    if limit is None or len(rows) <= limit:
        return rows
    columns, chosen = list(labels.by_attribute().values()), rows[:0]
    for number, column in enumerate(columns):
        free = np.setdiff1d(rows[labelled_mask(column)[rows]], chosen)
        wanted = (limit - len(chosen)) // (len(columns) - number)
        candidates = column.labels_only()[free]
        chosen = np.union1d(chosen, free[candidates.sample_rows(wanted, rng, RARE_CLASS_ROWS)])
    return chosen


def _load(source: Rows, labels: Dataset, rows: np.ndarray) -> list[Dataset]:
    """These rows before erasure, and after it if the caller gave them."""
    chosen = labels.labels_only()[rows]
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

    task = None if own.task is None or model.task is None else own.task.numbered_like(model.task)
    groups = None
    if own.groups is not None and model.groups is not None:
        names = tuple(dict.fromkeys([*model.groups.names, *own.groups.names]))
        groups = own.groups.numbered_like(Labels(model.groups.values, names))
    return replace(own, attribute=attribute, task=task, groups=groups, matches=None)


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


def mostly_unlabelled(labels: Dataset) -> bool:
    return bool(with_any_label(labels).mean() < 0.5)


def with_unlabelled_class(data: Dataset) -> Dataset:
    """Rows without a class form one more, so that every row counts in what an eraser keeps."""
    classes = data.attribute.as_classes()
    values = np.where(classes.known, classes.values, len(classes.names))
    return replace(data, attribute=Labels(values, (*classes.names, ""), nominal=True), conditional=False)


def check_size(audited: Dataset) -> None:
    for name, each in audited.by_attribute().items():
        usable, prefix = labelled_mask(each), f"{name}: " if name else ""
        if (count := usable.sum()) < MIN_ROWS:
            raise InputError(
                f"{prefix}An audit needs at least {MIN_ROWS} labelled rows, and there are {count}."
            )
        if (count := len(np.unique(each.group_ids[usable]))) < FOLDS and not attribute_is_group(each):
            raise InputError(
                f"{prefix}An audit needs at least {FOLDS} groups to split the rows by, and there are {count}."
            )
