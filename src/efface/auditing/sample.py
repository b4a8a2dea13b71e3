"""From all the rows that a caller has, to the sample that an audit holds in memory."""

from dataclasses import dataclass, replace

import numpy as np

from efface._data.attributes import check_columns, with_any_label
from efface._data.dataset import Dataset, labelled_mask
from efface._data.labels import Labels, combine
from efface._data.reader import Reader, Rows
from efface._data.split import Split
from efface.auditing.duplicates import MAX_SET_SHARE
from efface.auditing.protocols import FOLDS, attribute_is_group
from efface.auditing.splitting import choose_rows, has_people
from efface.errors import InputError

MIN_AUDITED_ROWS = 12
ENOUGH_PEOPLE = 1_500  # for the attack on all of a person's rows
# The nearest-neighbour adversaries get more rows than the others, as far as memory allows. So do people.
EXTRA_ROWS_FACTOR, MAX_EXTRA_VALUES = 4, 2**24


@dataclass(frozen=True, eq=False)
class AuditSample:
    """`before` are the rows in memory. The arrays are their positions among all the audited or fitted rows."""

    before: Split
    scored: np.ndarray
    spare: np.ndarray
    fitted: np.ndarray
    n_unlabelled: int

    def read(self, audited: Reader, fitted: Reader | None) -> Split:
        """The same rows with the vectors that these readers give."""
        loaded = np.union1d(self.scored, self.spare)  # a file is read only once
        X, is_scored = np.concatenate(list(audited(loaded))), np.isin(loaded, self.scored)
        test, train, spare = self.before.test, self.before.train, self.before.spare
        if train is not None and fitted is not None:
            train = train.with_rows(np.concatenate(list(fitted(self.fitted))))
        return Split(test.with_rows(X[is_scored]), train, spare and spare.with_rows(X[~is_scored]))


def draw_sample(audited: Rows, fitted: Rows | None, max_rows: int | None, seed: int) -> AuditSample:
    check_columns(audited.labels)
    rng, labels = np.random.default_rng(seed), _with_matches_linked(audited.labels)
    extra = max_rows and int(
        np.clip(MAX_EXTRA_VALUES // audited.dimension, max_rows, EXTRA_ROWS_FACTOR * max_rows)
    )
    usable, units, limit = np.flatnonzero(with_any_label(labels)), np.arange(len(labels)), max_rows
    if max_rows and extra and has_people(labels):
        units = labels.person_ids
        limit = int(np.clip(ENOUGH_PEOPLE * len(usable) / len(np.unique(units[usable])), max_rows, extra))
        extra_spare: int | None = extra + max_rows - limit
    else:
        extra_spare = extra
    scored = choose_rows(labels, usable, limit, rng, ENOUGH_PEOPLE)
    check_size(labels[scored])
    spare = choose_rows(
        labels, usable[~np.isin(units[usable], units[scored])], extra_spare, rng, ENOUGH_PEOPLE
    )
    train, known = None, scored[:0]
    if fitted is not None:
        fitted_labels = _numbered_like(fitted, audited)
        if not len(known := np.flatnonzero(with_any_label(fitted_labels))):
            raise InputError("None of the fitted rows has a class that the audited rows have.")
        known = choose_rows(fitted_labels, known, extra, rng, ENOUGH_PEOPLE)
        train = fitted_labels[known]
    sample = AuditSample(
        Split(labels[scored], train, labels[spare] or None), scored, spare, known, len(labels) - len(usable)
    )
    return replace(sample, before=sample.read(audited.original, fitted.original if fitted else None))


def _with_matches_linked(labels: Dataset) -> Dataset:
    """Without the matches. Unless the caller gave groups, a few rows that match, as translations do, are linked."""
    if labels.matches is not None and labels.groups is None:
        sets = labels.matches.components()
        is_small = np.bincount(sets)[sets] <= MAX_SET_SHARE * len(labels)
        labels = labels.linked_by(np.where(is_small, sets, sets.max() + 1 + np.arange(len(labels))))
    return replace(labels, matches=None)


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

    return rows.each(complete)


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
        if (count := usable.sum()) < MIN_AUDITED_ROWS:
            raise InputError(
                f"{prefix}An audit needs at least {MIN_AUDITED_ROWS} labelled rows, and there are {count}."
            )
        if (count := len(np.unique(each.group_ids[usable]))) < FOLDS and not attribute_is_group(each):
            raise InputError(
                f"{prefix}An audit needs at least {FOLDS} groups to split the rows by, and there are {count}."
            )
