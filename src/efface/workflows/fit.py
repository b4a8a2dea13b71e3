"""Fitting an eraser on a file of any size."""

import operator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from efface._utils.checks import seed_from
from efface.eraser import Eraser
from efface.evaluation.result import Audit
from efface.methods import outcome
from efface.methods.base import Estimator, rows_to_fit, usable_rows
from efface.methods.codebook import Codebook
from efface.methods.labelling import wants_labels
from efface.methods.leace import LEACE, Tally
from efface.workflows.audit import command_record
from efface.workflows.labelled_file import LabelledFile, Selection, Shard
from efface.workflows.runner import runner_for

MAX_LABELLED_ROWS = 100_000  # that LEACE loads, if a classifier is to label some


def _tally(combine: bool, shard: Shard) -> Tally:
    return reduce(operator.add, (Tally.of(batch, combine) for batch in shard.batches()))


def fit_file(
    selection: Selection, estimator: Estimator, ray: str | None = None, command: str | None = None
) -> tuple[Eraser, Audit | None]:
    """The eraser, and its audit if the method runs one. With a `command`, that records it and the files' hashes.

    LEACE streams every row's moments. The others train on at most their `max_rows`.
    """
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
        is_scarce = any(
            wants_labels(each.attribute, file.source.width) for each in labels.by_attribute().values()
        )
        if isinstance(estimator, LEACE) and not is_scarce:
            shards = file.shards(rows, labels.with_binned_conditions())
            estimator.fit_tally(reduce(operator.add, run(partial(_tally, estimator.combine), shards)))
        else:
            limit = estimator.checked_settings().get("max_rows", MAX_LABELLED_ROWS)
            chosen = rows_to_fit(
                labels, usable, limit, np.random.default_rng(seed_from(estimator.random_state))
            )
            estimator._fit_checked(file.load(rows[chosen], labels[chosen], run), selection.attribute)
    eraser = estimator.eraser_
    counts = {"given": len(labels), "unlabelled": int((~usable).sum())}
    entries = {
        "rows": eraser.info["rows"] | counts | file.unmatched,
        "attribute_columns": list(selection.attribute),
    }
    eraser = eraser.with_info(**entries, **({"encoder": file.source.encoder} if file.source.encoder else {}))
    if (audit := getattr(estimator, "report_", None)) is None:
        return eraser, None
    audit = replace(audit, provenance=audit.provenance | command_record(command, selection))
    return eraser, outcome.attached(audit, eraser)
