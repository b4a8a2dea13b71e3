"""Fitting an eraser on a file of any size."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from efface._data.dataset import Dataset, concatenated
from efface._data.described import described_record
from efface._utils.checks import seed_from
from efface.auditing.result import Audit
from efface.eraser import Eraser
from efface.errors import InputError
from efface.methods import outcome
from efface.methods.base import Estimator, rows_to_fit
from efface.methods.codebook import Codebook
from efface.methods.kinds import CHECKED_ROWS
from efface.methods.labelling import wants_labels
from efface.methods.leace import LEACE, Tally
from efface.report.document import Grid
from efface.workflows.audit import command_record
from efface.workflows.labelled_file import LabelledFile, Selection, Shard
from efface.workflows.runner import Runner, runner_for

MAX_LABELLED_ROWS = 100_000  # that LEACE loads, if a classifier is to label some


def _tally(combine: bool, share: float, shard: Shard) -> tuple[Tally, list[Dataset]]:
    """The moments of a shard's rows, and about this share of the rows themselves."""
    rng, tally, some = np.random.default_rng(0), None, []
    for batch in shard.batches():
        tally = Tally.of(batch, combine) if tally is None else tally + Tally.of(batch, combine)
        some.append(batch[rng.random(len(batch)) < share])
    assert tally is not None
    return tally, some


def _stream(leace: LEACE, file: LabelledFile, rows: np.ndarray, labels: Dataset, run: Runner) -> None:
    shards, total, some = file.shards(rows, labels.with_binned_conditions()), None, list[Dataset]()
    for tally, parts in run(partial(_tally, leace.combine, CHECKED_ROWS / len(rows)), shards):
        total, some = tally if total is None else total + tally, some + parts
    assert total is not None
    leace.fit_tally(total)._solve(some=concatenated(some))


def fit_file(
    selection: Selection,
    estimator: Estimator,
    ray: str | None = None,
    command: str | None = None,
    show: Callable[[Grid], None] = lambda _: None,
) -> tuple[Eraser, Audit | None]:
    """The eraser, and its audit if the method runs one. With a `command`, that records it and the files' hashes.

    LEACE streams every row's moments. The others train on at most their `max_rows`.
    `show` is given a table of model-labelled rows, before the fit.
    """
    # Either the flags or the estimator's own settings may say how to read the labels.
    settings = estimator.checked_settings()
    if selection.conditional:
        if "conditional" not in settings:
            raise InputError(
                f"{estimator.method} has no setting 'conditional'. It keeps the task without it."
            )
        estimator.set_params(conditional=True)
    estimator.set_params(attribute_type=selection.attribute_type or estimator.attribute_type)
    selection = replace(selection, conditional=estimator.conditional, attribute_type=estimator.attribute_type)
    file = LabelledFile(selection)
    rows = file.training_rows()
    labels = file.labels(rows)
    usable = estimator._usable_mask(labels)  # refuse hopeless labels before reading any vectors
    if file.described is not None:
        show(file.described.grid())
    estimator._labels_record = described_record(file.described.record) if file.described else {}
    if isinstance(estimator, Codebook) and estimator.audit_rows is None and file.is_test.any():
        estimator.set_params(audit_rows=int(file.is_test.sum()))
    with runner_for(ray, selection.data) as run:
        is_scarce = any(
            wants_labels(each.attribute, file.source.width) for each in labels.by_attribute().values()
        )
        if isinstance(estimator, LEACE) and not is_scarce:
            _stream(estimator, file, rows, labels, run)
        else:
            limit = settings.get("max_rows", MAX_LABELLED_ROWS)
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
