"""Fitting an eraser on a file of any size."""

import operator
from dataclasses import replace
from functools import reduce

from efface._data.dataset import labelled
from efface._utils.checks import seed_from
from efface.eraser import Eraser
from efface.methods.base import Estimator
from efface.methods.leace import LEACE, Tally
from efface.workflows.labelled_file import LabelledFile, Selection, Shard, row_counts
from efface.workflows.runner import runner_for


def _tally(shard: Shard) -> Tally:
    return reduce(operator.add, map(Tally.of, shard.batches()))


def fit_file(selection: Selection, estimator: Estimator, ray: str | None = None) -> Eraser:
    """LEACE streams every row's moments. The others train on at most their `max_rows`."""
    # Either the flags or the estimator's own settings may say how to read the labels.
    conditional = selection.conditional or estimator.checked_settings()["conditional"]
    attribute_type = selection.attribute_type or estimator.attribute_type
    selection = replace(selection, conditional=conditional, attribute_type=attribute_type)
    file = LabelledFile(selection)
    rows = file.training_rows()
    labels = file.labels(rows)
    labelled(labels)  # refuse hopeless labels before reading any vectors
    estimator.set_params(conditional=selection.conditional, attribute_type=selection.attribute_type)
    with runner_for(ray, selection.data) as run:
        if isinstance(estimator, LEACE):
            shards = file.shards(rows, labels.with_binned_conditions())
            return estimator.fit_tally(reduce(operator.add, run(_tally, shards))).eraser_
        limit = estimator.checked_settings().get("max_rows")
        data = file.load(rows, labels, limit, seed_from(estimator.random_state), run)
    eraser = estimator.fit(data.X, data.task, sensitive_features=data.attribute).eraser_
    return eraser.with_info(rows=eraser.info["rows"] | row_counts(labels))
