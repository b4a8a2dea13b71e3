"""Rows that are served, but that the audit's main attack does not score: unlabelled rows and fitted rows."""

from dataclasses import replace

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._data.labels import Labels
from efface._data.reader import Reader, Rows
from efface.auditing.adversaries.attack import quick_scores
from efface.auditing.adversaries.lineup import FAST_ADVERSARIES, TREES
from efface.auditing.duplicates import copy_sets
from efface.auditing.sample import MIN_AUDITED_ROWS
from efface.auditing.scores import FITTED_ROWS, Score, Unlabelled

COMPARED_ROWS = 1_500  # with a label, and without
SCORED_FITTED_ROWS = 3_000


def unscored_mask(labels: Dataset) -> np.ndarray:
    """The rows that should have a label, and lack it. A row that is only a query need not have one."""
    return np.asarray(~labelled_mask(labels) & (labels.matches is None or labels.matches.is_document))


def compare_unlabelled(
    labels: Dataset, erased: Reader, unmatched: Rows | None, population: Dataset, seed: int
) -> Unlabelled:
    """Rows without a label cannot be scored. A verdict speaks for them only if they look like the rows that can.

    `labels` are a sample of the `population`. The `unmatched` rows are erased rows that belong to no label at all.
    """
    rng, n_unmatched = np.random.default_rng(seed), 0 if unmatched is None else len(unmatched.labels)
    lacking = np.r_[np.flatnonzero(unscored_mask(labels)), len(labels) + np.arange(n_unmatched)]
    sides = np.flatnonzero(labelled_mask(labels)), lacking
    rows = np.sort(np.concatenate([rng.permutation(side)[:COMPARED_ROWS] for side in sides]))
    own, others = rows[rows < len(labels)], rows[rows >= len(labels)] - len(labels)
    batches = [*erased(own), *(unmatched.original(others) if unmatched and len(others) else ())]
    attribute = Labels(np.isin(rows, lacking).astype(int), ("labelled", "unlabelled"))
    people = np.r_[labels.person_ids[own], -1 - others]
    data = Dataset(np.concatenate(batches), attribute, linked=people)
    found = quick_scores(data.linked_by(copy_sets(data)), [*FAST_ADVERSARIES, TREES], seed)
    count = int(unscored_mask(population).sum()) + n_unmatched
    return Unlabelled(count, 100 * count / (len(population) + n_unmatched), found.leakage, found.interval[0])


def score_fitted_rows(erased: Dataset, seed: int) -> list[Score]:
    """An eraser overfits the rows that it was fitted on. Someone who has some of their labels can use that."""
    erased = erased[labelled_mask(erased)].sample(SCORED_FITTED_ROWS, np.random.default_rng(seed))
    if len(np.unique(erased.group_ids)) < MIN_AUDITED_ROWS:
        return []
    worst = max(quick_scores(erased, FAST_ADVERSARIES, seed).scores, key=lambda each: each.excess)
    return [replace(worst, kind=FITTED_ROWS, suspected=False)]
