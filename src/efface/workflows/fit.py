"""Fitting an eraser on a file of any size."""

import operator
from functools import reduce

from efface.dataset import labelled
from efface.eraser import Eraser
from efface.methods.base import Estimator, seed_from
from efface.methods.leace import LEACE, Tally
from efface.workflows.labelled_file import LabelledFile, Selection, Share, row_counts
from efface.workflows.runner import runner_for


def _tally(share: Share) -> Tally:
    return reduce(operator.add, map(Tally.of, share.batches()))


def fit_file(selection: Selection, estimator: Estimator, ray: str | None = None) -> Eraser:
    """LEACE streams every row's moments. The others train on at most their `max_rows`."""
    file = LabelledFile(selection)
    rows = file.training_rows()
    labels = file.labels(rows)
    labelled(labels)  # refuse hopeless labels before reading any vectors
    estimator.set_params(conditional=selection.conditional, attribute_type=selection.attribute_type)
    with runner_for(ray, selection.data) as run:
        if isinstance(estimator, LEACE):
            shares = file.shares(rows, labels.with_binned_conditions())
            return estimator.fit_tally(reduce(operator.add, run(_tally, shares))).eraser_
        limit = estimator.checked_settings()["max_rows"]
        data = file.load(rows, labels, limit, seed_from(estimator.random_state), run)
    eraser = estimator.fit(data.X, data.task, sensitive_features=data.attribute).eraser_
    return eraser.with_info(rows=eraser.info["rows"] | row_counts(labels))
