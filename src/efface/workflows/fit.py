"""Fitting an eraser on a file of any size."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from efface.errors import InputError
from efface.integrations.ray import connected
from efface.methods.base import Estimator
from efface.methods.codebook import Codebook
from efface.report.document import Grid
from efface.workflows.file_rows import file_rows
from efface.workflows.labelled_file import LabelledFile, Selection


def fit_file(
    selection: Selection,
    estimator: Estimator,
    ray: str | None = None,
    show: Callable[[Grid], None] = lambda _: None,
) -> None:
    """Fit the estimator on the rows that are not marked as test rows.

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
    numbers = file.training_rows()
    labels = file.labels(numbers)
    if file.described is not None:
        show(file.described.grid())
    if isinstance(estimator, Codebook) and estimator.audit_rows is None and file.is_test.any():
        estimator.set_params(audit_rows=int(file.is_test.sum()))
    with connected(ray, selection.data) if ray else nullcontext(map) as run:
        estimator.fit(file_rows(file, numbers, labels, run=run))
