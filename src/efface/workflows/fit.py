"""Fitting an eraser on a file of any size."""

import operator
from dataclasses import replace
from functools import partial, reduce

from efface._data.dataset import Dataset
from efface._utils.checks import seed_from
from efface.eraser import Eraser
from efface.methods.base import Estimator, usable_rows
from efface.methods.codebook import Codebook
from efface.methods.leace import LEACE, Tally
from efface.workflows.labelled_file import LabelledFile, Selection, Shard
from efface.workflows.runner import runner_for


def _tally(combine: bool, shard: Shard) -> Tally:
    return reduce(operator.add, (Tally.of(batch, combine) for batch in shard.batches()))


def fit_file(selection: Selection, estimator: Estimator, ray: str | None = None) -> Eraser:
    """LEACE streams every row's moments. The others train on at most their `max_rows`."""
    # Either the flags or the estimator's own settings may say how to read the labels.
    conditional = selection.conditional or estimator.checked_settings()["conditional"]
    attribute_type = selection.attribute_type or estimator.attribute_type
    selection = replace(selection, conditional=conditional, attribute_type=attribute_type)
    file = LabelledFile(selection)
    rows = file.training_rows()
    labels = file.labels(rows)
    _, usable = usable_rows(labels, estimator.combine)  # refuse hopeless labels before reading any vectors
    estimator.set_params(conditional=selection.conditional, attribute_type=selection.attribute_type)
    if isinstance(estimator, Codebook) and estimator.audit_rows is None and file.is_test.any():
        estimator.set_params(audit_rows=int(file.is_test.sum()))
    with runner_for(ray, selection.data) as run:
        if isinstance(estimator, LEACE):
            shards = file.shards(rows, labels.with_binned_conditions())
            estimator.fit_tally(reduce(operator.add, run(partial(_tally, estimator.combine), shards)))
        else:
            limit, seed = estimator.checked_settings().get("max_rows"), seed_from(estimator.random_state)
            _fit_rows(estimator, file.load(rows, labels, limit, seed, run))
    eraser = estimator.eraser_
    counts = {"given": len(labels), "unlabelled": int((~usable).sum())}
    eraser = eraser.with_info(rows=eraser.info["rows"] | counts | file.unmatched)
    return eraser.with_info(encoder=file.source.encoder) if file.source.encoder else eraser


def _fit_rows(estimator: Estimator, data: Dataset) -> None:
    """An estimator with a `fit` of its own need not take groups and matches, unless they are given."""
    more = {name: value for name in ("groups", "matches") if (value := getattr(data, name)) is not None}
    estimator.fit(data.X, data.task, sensitive_features=data.attribute, **more)
