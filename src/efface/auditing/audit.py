"""`efface.audit`, for rows that are in memory."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from efface._data.alignment import aligned_rows
from efface._data.dataset import Dataset, read_rows
from efface._data.reader import Rows, Transform, named_rows
from efface._utils.checks import seed_from
from efface._utils.paths import locate
from efface.auditing.auditor import Auditor
from efface.auditing.protocols import MAX_ROWS
from efface.auditing.provenance import file_record
from efface.auditing.result import Audit
from efface.auditing.settings import AuditSettings
from efface.eraser import Eraser, load
from efface.eraser.inputs import as_matrix, unwrapped
from efface.errors import InputError, warn


def audit(
    X: Any,
    *,
    sensitive_features: Any,
    y: Any = None,
    eraser: Any = None,
    erased: Any = None,
    conditional: bool = False,
    attribute_type: str | None = None,
    groups: Any = None,
    matches: Any = None,
    queries: Any = None,
    fit_X: Any = None,
    fit_sensitive_features: Any = None,
    fit_y: Any = None,
    fit_erased: Any = None,
    fit_groups: Any = None,
    head: Any = None,
    max_leakage: float | None = None,
    certified: bool = False,
    normalize: bool = False,
    quick: bool = False,
    batches: bool | None = None,
    max_rows: int | None = MAX_ROWS,
    name: str | None = None,
    device: str | None = None,
    verbose: bool | None = None,
    random_state: Any = 0,
) -> Audit:
    """Measure how much of an attribute adversaries can read from rows that the eraser never saw.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, dimension)
        The vectors before erasure. With a pandas index, other pandas arguments are matched to it.
    sensitive_features : array or data frame
        The attribute: one column, or several, each of which is scored on its own. None and NaN are missing.
    y : array of shape (n_samples,), optional
        The task that erasure should keep.
    eraser : Eraser, path, fitted transformer or function, optional
        What to apply to X. Some adversaries call it too. An aligner is given each row's batch.
    erased : array or data frame, optional
        The rows after erasure, in place of an eraser. With neither, X is audited as it is.
    conditional : bool
        Count only what the task label `y` does not explain.
    attribute_type : {"classes", "continuous"}, optional
        By default floats are continuous, and other labels are classes. Many distinct integers are scored as both.
    groups : array of shape (n_samples,), optional
        A person or source for each row. A group's rows stay on one side of every split, and adversaries pool them.
    matches : sequence, optional
        An id, a list of ids, or None for each row. Rows that share an id are relevant to each other in search.
    queries : boolean array of shape (n_samples,), or array of shape (n_queries, dimension), optional
        Which rows are queries; the others are documents. Or other vectors that search the rows, and are not
        erased. Either way the audit reports MaxSkew. By default every row is both a query and a document.
    fit_X : array or data frame, optional
        The rows that the eraser was fitted on. Adversaries are then trained on these too, and are stronger.
    fit_sensitive_features : array or data frame, optional
        The attribute of `fit_X`.
    fit_y : array, optional
        The task labels of `fit_X`.
    fit_erased : array or data frame, optional
        `fit_X` after erasure. It goes with `erased`.
    fit_groups : array, optional
        The groups of `fit_X`. Adversaries are not trained on fitted rows whose group is also audited.
    head : model or path, optional
        Your own model of the task, which is not retrained: anything with `predict`, or an ONNX file.
    max_leakage : float, optional
        A limit in points over chance. The report then states its verdict, as `gate`.
    certified : bool
        Apply `max_leakage` to the bound on every adversary.
    normalize : bool
        Scale the erased rows to unit length, to score them as a cosine index serves them.
    quick : bool
        Leave out compression, the curves and the t-SNE maps. Leakage and the verdict are the same.
    batches : bool, optional
        Report on the removal of a batch effect, as `alignment`, in place of the tables of adversaries. By default
        it does, without `max_leakage`, for an aligner and for `erased` rows if "batch" is in the attribute's name.
    max_rows : int or None
        How many rows to score. Larger inputs are sampled.
    name : str, optional
        What the report calls the attribute.
    device : str, optional
        A torch device, such as 'cuda', for the networks, the kernels and the votes.
    verbose : bool, optional
        Whether to show a progress bar. By default it shows on a terminal.
    random_state : int, Generator or None
        The same seed gives the same figures.

    Returns
    -------
    Audit
        The figures, with `passes`, `verdict` and `save`.
    """
    options = {"conditional": conditional, "attribute_type": attribute_type}
    others = None
    if queries is not None and np.ndim(rows := unwrapped(queries)) == 2 and np.shape(rows)[1] > 1:
        others, queries = as_matrix(rows, "The queries"), None
    given = read_rows(X, sensitive_features, y, groups=groups, matches=matches, queries=queries, **options)
    transform = _as_transform(eraser)
    if attribute_type is None and isinstance(transform, Eraser):
        given = _typed_as_in_fit(given, sensitive_features, transform)
    audited = named_rows(given, sensitive_features, name, aligned_rows(X, erased, "erased"))
    fitted = None
    if fit_X is not None:
        if (erased is None) != (fit_erased is None):
            raise InputError("Give fit_erased together with erased: the fitted rows after erasure.")
        given_fit = read_rows(fit_X, fit_sensitive_features, fit_y, groups=fit_groups, **options)
        fitted = Rows.of(given_fit, aligned_rows(fit_X, fit_erased, "fit_erased"))
    settings = AuditSettings(
        seed=seed_from(random_state),
        normalize=normalize,
        quick=quick,
        batches=batches,
        max_rows=max_rows,
        max_leakage=max_leakage,
        certified=certified,
        head=head,
        device=device,
        verbose=verbose,
    )
    result = warned(Auditor(audited, fitted, settings, others).run(transform))
    if isinstance(eraser, str | os.PathLike):
        files = [file_record("eraser", locate(eraser))]
        return replace(result, provenance=result.provenance | {"files": files})
    return result


def warned(result: Audit) -> Audit:
    """Issue the audit's warnings."""
    for warning in result.warnings:
        warn(warning.message)
    return result


def _typed_as_in_fit(given: Dataset, column: Any, eraser: Eraser) -> Dataset:
    """Integer codes that are stored as floats read as classes only if some are missing, which may differ by split."""
    fitted_classes, labels = eraser.info.get("classes"), given.attribute
    if fitted_classes is None or labels.columns:
        return given
    if not fitted_classes and np.asarray(column).dtype.kind == "f":
        return replace(given, attribute=labels.as_numbers())
    classes = labels.each_value_a_class()
    return replace(given, attribute=classes) if set(classes.names) <= set(fitted_classes) else given


def _as_transform(eraser: Any) -> Transform | None:
    if isinstance(eraser, str | os.PathLike):
        return load(eraser)
    transform = getattr(eraser, "eraser_", None) or getattr(eraser, "transform", eraser)
    if transform is not None and not callable(transform):
        raise InputError("eraser must be an Eraser, its file, a fitted transformer or a function.")
    return transform
