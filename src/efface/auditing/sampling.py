"""Choosing and dividing rows, so that a person's rows, duplicates and a query's matches stay together."""

from dataclasses import dataclass, replace

import numpy as np

from efface._data.dataset import Dataset, check_columns
from efface._data.labels import Labels, combine
from efface._data.reader import Reader, Rows, Split
from efface.auditing.duplicates import MAX_SET_SHARE, duplicate_sets
from efface.auditing.protocols import FOLDS, People, attribute_is_group, bag_keys
from efface.errors import InputError

RARE_CLASS_ROWS = 100  # a sample keeps this many rows of a rare class, so that it can be judged
MIN_PEOPLE = 100  # in a sample; to keep that many, some of each one's rows are left out
MAX_COMPONENT_SHARE = 0.2  # of the rows; with a larger chain of matches, folds could not be balanced
MIN_AUDITED_ROWS = 12
ENOUGH_PEOPLE = 1_500  # for the attack on all of a person's rows
# The nearest-neighbour adversaries get more rows than the others, as far as memory allows. So do people.
EXTRA_ROWS_FACTOR, MAX_EXTRA_VALUES = 4, 2**24


def choose_rows(
    labels: Dataset,
    rows: np.ndarray,
    limit: int | None,
    rng: np.random.Generator,
    min_people: int = MIN_PEOPLE,
) -> np.ndarray:
    """At most `limit` of these rows, in order: queries with their matches, whole people, or a stratified sample."""
    if limit is None or len(rows) <= limit:
        return rows
    if has_matches(labels):
        return _with_matches(labels, rows, limit, rng)
    if has_people(labels):
        return _whole_people(labels, rows, limit, min_people, rng)
    return _stratified(labels, rows, limit, rng)


def sample_of(data: Dataset, limit: int, rng: np.random.Generator) -> Dataset:
    return data[choose_rows(data.labels_only(), np.arange(len(data)), limit, rng)]


def independent_units(data: Dataset) -> Dataset:
    """The same rows, whose `folds` keep groups, duplicates and matches together."""
    return with_matches_grouped(for_fitting(data).linked_by(duplicate_sets(data)))


def for_fitting(data: Dataset) -> Dataset:
    """Where the attribute is the group, as a speaker is, a split must cut through the groups."""
    return replace(data, groups=None) if any(map(attribute_is_group, data.by_attribute().values())) else data


def has_matches(data: Dataset) -> bool:
    """Whether some query has a relevant document among these rows."""
    return data.matches is not None and bool(data.matches.relevant_counts().any())


def with_matches_grouped(data: Dataset) -> Dataset:
    """Return the rows with matching ones in one group, so that splits keep them together.

    Shared ids can chain most of a corpus together. Such a chain is left to be split by the caller's groups.
    """
    if data.matches is None:
        return data
    components = data.matches.components(data.group_ids)
    too_large = np.bincount(components)[components] > MAX_COMPONENT_SHARE * len(data)
    return data.linked_by(np.where(too_large, data.group_ids + len(data), components))


def has_people(labels: Dataset) -> bool:
    return labels.groups is not None and any(map(people_of, labels.labelled_columns().values()))


def people_of(column: Dataset) -> Dataset | None:
    """A row for each person, if most rows belong to one."""
    people = column.groups and People.of(column, bag_keys(column))
    return people.labels if people and people.share > 0.5 else None


def _with_matches(labels: Dataset, rows: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Rows with matches come first, since they may be rare in a large corpus."""
    assert labels.matches is not None
    matches = labels.matches[rows]
    components = matches.components()
    is_judged = np.bincount(components, matches.relevant_counts()) > 0
    # Judged rows get about half of the room first, so that the other rows are seen too.
    priority, judged_rows = rng.random(len(is_judged)), max(int(is_judged[components].sum()), 1)
    priority -= is_judged & (rng.random(len(is_judged)) < limit / 2 / judged_rows)
    return rows[np.sort(np.lexsort((rng.random(len(rows)), priority[components]))[:limit])]


def _whole_people(
    labels: Dataset, rows: np.ndarray, limit: int, enough: int, rng: np.random.Generator
) -> np.ndarray:
    """Whole people, as far as that leaves `enough` of them. If not, the same number of rows from each."""
    rows, ids = rng.permutation(rows), labels.person_ids
    firsts = np.sort(rows[np.unique(ids[rows], return_index=True)[1]])
    n_people = max(limit * len(firsts) // len(rows), min(enough, limit // 2))
    rows = rows[np.isin(ids[rows], ids[_stratified(labels, firsts, n_people, rng)])]
    rows = rows[np.argsort(ids[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(ids[rows], ids[rows])
    return np.sort(rows[np.argsort(rank, kind="stable")[:limit]])


def _stratified(labels: Dataset, rows: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Each of several columns gets an equal part of it."""
    if len(rows) <= limit:
        return rows
    columns, chosen = list(labels.by_attribute().values()), rows[:0]
    for number, column in enumerate(columns):
        free = np.setdiff1d(rows[column.is_labelled[rows]], chosen)
        wanted = (limit - len(chosen)) // (len(columns) - number)
        candidates = column.labels_only()[free]
        chosen = np.union1d(chosen, free[candidates.sample_rows(wanted, rng, RARE_CLASS_ROWS)])
    return chosen


@dataclass(frozen=True, eq=False)
class AuditSample:
    """`before` are the rows in memory. The arrays are their positions among all the audited or fitted rows."""

    before: Split
    scored: np.ndarray
    unused: np.ndarray
    fitted: np.ndarray
    n_unlabelled: int

    def read(self, audited: Reader, fitted: Reader | None) -> Split:
        """The same rows with the vectors that these readers give."""
        loaded = np.union1d(self.scored, self.unused)  # a file is read only once
        X, is_scored = np.concatenate(list(audited(loaded))), np.isin(loaded, self.scored)
        test, train, unused = self.before.test, self.before.train, self.before.unused
        if train is not None and fitted is not None:
            train = train.with_rows(np.concatenate(list(fitted(self.fitted))))
        return Split(test.with_rows(X[is_scored]), train, unused and unused.with_rows(X[~is_scored]))


def draw_sample(audited: Rows, fitted: Rows | None, max_rows: int | None, seed: int) -> AuditSample:
    check_columns(audited.labels)
    rng, labels = np.random.default_rng(seed), _with_matches_linked(audited.labels)
    extra = max_rows and int(
        np.clip(MAX_EXTRA_VALUES // audited.dimension, max_rows, EXTRA_ROWS_FACTOR * max_rows)
    )
    usable, units, limit = np.flatnonzero(labels.has_any_label), np.arange(len(labels)), max_rows
    n_unused = extra
    if max_rows and extra and has_people(labels):
        units = labels.person_ids
        limit = int(np.clip(ENOUGH_PEOPLE * len(usable) / len(np.unique(units[usable])), max_rows, extra))
        n_unused = extra + max_rows - limit
    scored = choose_rows(labels, usable, limit, rng, ENOUGH_PEOPLE)
    check_size(labels[scored])
    unused = choose_rows(labels, usable[~np.isin(units[usable], units[scored])], n_unused, rng, ENOUGH_PEOPLE)
    train, known = None, scored[:0]
    if fitted is not None:
        fitted_labels = _numbered_like(fitted, audited)
        if not len(known := np.flatnonzero(fitted_labels.has_any_label)):
            raise InputError("None of the fitted rows has a class that the audited rows have.")
        known = choose_rows(fitted_labels, known, extra, rng, ENOUGH_PEOPLE)
        train = fitted_labels[known]
    sample = AuditSample(
        Split(labels[scored], train, labels[unused] or None), scored, unused, known, len(labels) - len(usable)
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
    if rows.test.is_labelled.mean() < 0.5:
        sizes = {name: each.is_labelled.sum() for name, each in rows.test.by_attribute().items()}
        fullest = max(sizes, key=lambda name: sizes[name])
        rows = rows.each(lambda part: part.by_attribute()[fullest])
    model = rows.test.labelled_rows()
    attribute, task = model.attribute.compacted(), model.task

    def complete(part: Dataset) -> Dataset:
        part = replace(part, attribute=part.attribute.numbered_like(attribute))
        part = replace(part, task=part.task if task is not None and task.known.any() else None)
        return part.labelled_rows()

    return rows.each(complete)


def mostly_unlabelled(labels: Dataset) -> bool:
    return bool(labels.has_any_label.mean() < 0.5)


def with_unlabelled_class(data: Dataset) -> Dataset:
    """Rows without a class form one more, so that every row counts in what an eraser keeps."""
    classes = data.attribute.as_classes()
    values = np.where(classes.known, classes.values, len(classes.names))
    return replace(data, attribute=Labels(values, (*classes.names, ""), nominal=True), conditional=False)


def check_size(audited: Dataset) -> None:
    for name, each in audited.by_attribute().items():
        usable, prefix = each.is_labelled, f"{name}: " if name else ""
        if (count := usable.sum()) < MIN_AUDITED_ROWS:
            raise InputError(
                f"{prefix}An audit needs at least {MIN_AUDITED_ROWS} labelled rows, and there are {count}."
            )
        if (count := len(np.unique(each.group_ids[usable]))) < FOLDS and not attribute_is_group(each):
            raise InputError(
                f"{prefix}An audit needs at least {FOLDS} groups to split the rows by, and there are {count}."
            )
