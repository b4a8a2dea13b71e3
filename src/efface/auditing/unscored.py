"""Rows that are served, but that the audit's main attack does not score: unlabelled rows and fitted rows."""

from dataclasses import replace

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Attribute, Labels
from efface._data.reader import Reader, Rows
from efface.auditing.adversaries.lineup import FAST_ADVERSARIES, TREES
from efface.auditing.duplicates import duplicate_sets
from efface.auditing.erasure import Erasure
from efface.auditing.sampling import MIN_AUDITED_ROWS
from efface.auditing.scorer import quick_scores
from efface.auditing.scores import FITTED_ROWS, Score, Unlabelled
from efface.auditing.settings import AuditSettings

COMPARED_ROWS = 1_500  # with a label, and without
SCORED_FITTED_ROWS = 3_000


def compare_unlabelled(
    attribute: Attribute, audited: Rows, fitted: Rows | None, erasure: Erasure, settings: AuditSettings
) -> Unlabelled | None:
    """Rows without a label cannot be scored. A verdict speaks for them only if they look like the rows that can.

    An erased file also holds the fitted rows, and perhaps rows that match no original one.
    """
    labels = audited.labels.read_as(attribute)
    population = settings.population.read_as(attribute) if settings.population else labels
    others: list[tuple[Reader, np.ndarray]] = []  # each with a mask of its unlabelled rows
    if fitted is not None and fitted.erased is not None:
        others.append((fitted.erased, _unscored(fitted.labels.read_as(attribute))))
    if (unmatched := audited.unmatched_erased) is not None:
        others.append((unmatched.original, np.ones(len(unmatched.labels), bool)))
    sources = [(erasure.reader, _unscored(labels)), *others]
    if not (n_lacking := sum(int(mask.sum()) for _, mask in sources)):
        return None
    rng, parts, chosen = np.random.default_rng(settings.seed), list[np.ndarray](), []
    shares = [COMPARED_ROWS / labels.is_labelled.sum(), *[COMPARED_ROWS / n_lacking] * len(sources)]
    for (read, mask), share in zip([(erasure.reader, labels.is_labelled), *sources], shares, strict=True):
        rows = np.flatnonzero(mask & (rng.random(len(mask)) < share))
        parts += erasure.served(read)(rows) if len(rows) else []
        chosen.append(rows)
    # The rows of one person stay on one side of each split. Only the audited rows' groups are known.
    own = labels.person_ids[np.concatenate(chosen[:2])]
    X, n_labelled = np.concatenate(parts), len(chosen[0])
    classes = Labels((np.arange(len(X)) >= n_labelled).astype(int), ("labelled", "unlabelled"))
    data = Dataset(X, classes, linked=np.r_[own, -1 - np.arange(len(X) - len(own))])
    found = quick_scores(data.linked_by(duplicate_sets(data)), [*FAST_ADVERSARIES, TREES], settings.seed)
    served = np.concatenate([_unscored(population), *(mask for _, mask in others)])
    return Unlabelled(int(served.sum()), 100 * float(served.mean()), found.leakage, found.interval[0])


def _unscored(labels: Dataset) -> np.ndarray:
    """The rows that should have a label, and lack it. A row that is only a query need not have one."""
    return np.asarray(~labels.is_labelled & (labels.matches is None or labels.matches.is_document))


def score_fitted_rows(erased: Dataset, seed: int) -> list[Score]:
    """An eraser overfits the rows that it was fitted on. Someone who has some of their labels can use that."""
    erased = erased.labelled_rows().sample(SCORED_FITTED_ROWS, np.random.default_rng(seed))
    if len(np.unique(erased.group_ids)) < MIN_AUDITED_ROWS:
        return []
    worst = max(quick_scores(erased, FAST_ADVERSARIES, seed).scores, key=lambda each: each.excess)
    return [replace(worst, kind=FITTED_ROWS, suspected=False)]
