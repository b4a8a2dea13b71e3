"""Choosing and dividing rows, so that a person's rows, duplicates and a query's matches stay together."""

from dataclasses import replace

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface.auditing.duplicates import copy_sets
from efface.auditing.pooling import People, bag_keys
from efface.auditing.protocols import attribute_is_group

RARE_CLASS_ROWS = 100  # a sample keeps this many rows of a rare class, so that it can be judged
MIN_PEOPLE = 100  # in a sample; to keep that many, some of each one's rows are left out
MAX_COMPONENT_SHARE = 0.2  # of the rows; with a larger chain of matches, folds could not be balanced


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
    return with_matches_grouped(for_fitting(data).linked_by(copy_sets(data)))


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
    if labels.groups is None:
        return False
    columns = (
        each[labelled_mask(each)]
        for each in labels.labels_only().with_binned_conditions().by_attribute().values()
    )
    return any(People.of(each, bag_keys(each)).share > 0.5 for each in columns)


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
        free = np.setdiff1d(rows[labelled_mask(column)[rows]], chosen)
        wanted = (limit - len(chosen)) // (len(columns) - number)
        candidates = column.labels_only()[free]
        chosen = np.union1d(chosen, free[candidates.sample_rows(wanted, rng, RARE_CLASS_ROWS)])
    return chosen
