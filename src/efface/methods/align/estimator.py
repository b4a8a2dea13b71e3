"""The estimator that removes a batch effect. `fit.py` has the algorithm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from efface._data.alignment import aligned_columns
from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._numerics.clusters import MIN_MEAN_ROWS
from efface._utils import checks
from efface._utils.messages import some
from efface.auditing.alignment import AlignmentReport, alignment_report
from efface.auditing.erasure import aligned, with_aligned
from efface.eraser import Eraser, load
from efface.eraser.batches import Atlas, PickBatch
from efface.eraser.inputs import in_given_order
from efface.eraser.steps import Step
from efface.errors import InputError, warn
from efface.methods.align.batches import UNTYPED
from efface.methods.align.fit import Alignment, align
from efface.methods.align.reference import draw_rows, unmatched_mask
from efface.methods.base import Estimator
from efface.methods.fitting import Fit, FitInput, Trained

FITTED_ROWS, FITTED_BATCH_ROWS = 20_000, 1_000  # in all, unless that leaves a batch fewer than the second
MEASURED_ROWS = 3_000


@dataclass(kw_only=True, eq=False, repr=False)
class Align(Estimator):
    """Removes a batch effect: rows of one type come to lie together, whichever site, donor or speaker they are from.

    Batches may hold different types, in any proportions. The types need no labels. If `y` gives some, rows of
    different labels are kept apart. Several attributes are aligned in turn. The aim is not to hide the batch.

    After a fit, `report_` has its `scores`, the `clusters` that stayed apart or were moved far, and the
    `unmatched` rows that resemble nothing in the reference.

    Parameters
    ----------
    smoothness : float
        Higher values keep more of each row's neighbours within its batch, and mix the batches less.
    reference : Eraser, path or None
        An earlier aligner. The fit adds the batches that it lacks, and its own batches are moved as before.
    attribute_type : str or None
        'classes' if the batches are numbered with floats.
    """

    __metadata_request__transform: ClassVar = {"sensitive_features": True}
    method = "align"
    rules: ClassVar = {"smoothness": checks.POSITIVE}
    conditional = combine = False

    smoothness: float = 1.0
    reference: Any = None
    max_rows: int | None = 200_000
    attribute_type: str | None = None
    random_state: Any = None

    def transform(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Align vectors.

        Parameters
        ----------
        X : array of shape (n_samples, dimension)
            The vectors.
        sensitive_features : array or data frame, optional
            Each row's batch. Where it is not given, or is None or NaN, it is predicted.
        """
        check_is_fitted(self, "eraser_")
        labels = aligned_columns(X, {"sensitive_features": sensitive_features})
        return in_given_order(X, self.eraser_(self._validated(X, reset=False), **labels))

    def fit_transform(
        self, X: Any, y: Any = None, *, sensitive_features: Any = None, **more: Any
    ) -> np.ndarray:
        """Fit, and align the same vectors by their batches.

        Parameters
        ----------
        X : array of shape (n_samples, dimension)
            The vectors.
        y : array of shape (n_samples,), optional
            Each row's type, such as its cell type. None and NaN are unknown.
        sensitive_features : array or data frame
            Each row's batch, which is required: one column, or several.
        **more
            The other arguments of `fit`.
        """
        self.fit(X, y, sensitive_features=sensitive_features, **more)
        return self.transform(X, sensitive_features=sensitive_features)

    def _fit(self, given: FitInput) -> Fit:
        labels, columns = given.rows.labels, given.rows.columns
        if any(each.attribute.is_continuous for each in labels.by_attribute().values()):
            raise InputError(
                "A batch is a class, and this attribute is continuous. If its numbers name batches, set "
                "attribute_type='classes' (--attribute-type classes)."
            )
        reference, rng = self._reference(), np.random.default_rng(given.seed)
        numbers = _sampled(labels, self.max_rows, given.rng)
        data = given.with_model_labels(given.rows.load(numbers))
        data, numbers = data[usable := data.has_any_label], numbers[usable]
        X = data.X.astype(np.float32)
        types = np.full(len(X), UNTYPED) if data.task is None else data.task.as_classes().values
        steps: list[Step] = []
        found: dict[str, Alignment] = {}
        for name, (batch, own) in _paired(data, columns, reference).items():
            if reference is None or not set(batch.names) <= set(reference.batches[name]):
                found[name] = align(X, batch, types, name, own, float(self.smoothness), rng)
                own = found[name].steps
            X = aligned(Eraser(own, X.shape[1]), X, batch, {name: ""})
            steps += own
        if not found:
            raise InputError(
                "The reference knows every batch of these rows. Apply it, or name the new batches anew."
            )
        self.report_ = report = _report(given, data, numbers, Eraser(steps, X.shape[1]), reference)
        failure = " ".join(each.failure for each in found.values() if each.failure) or None
        for each in found.values():
            for message in each.warnings:
                warn(message)
        if report.apart and data.task is None and failure is None:
            warn(report.apart_sentence())
        extra = {"groups": {name: each.groups for name, each in found.items()}}
        if reference is not None and not columns:
            extra["attribute_columns"] = reference.info.get("attribute_columns", [])
        stopped, trained = " ".join(report.summary()), _trained(data, reference, rng)
        return Fit(steps, stopped, extra=extra, failure=failure, trained=trained, hides=False)

    def _reference(self) -> Eraser | None:
        if self.reference is None:
            return None
        reference = getattr(self.reference, "eraser_", self.reference)
        reference = reference if isinstance(reference, Eraser) else load(reference)
        if reference.method != self.method:
            raise InputError(f"The reference must be an aligner, but its method is {reference.method}.")
        reference.check_width(self.n_features_in_)
        return reference


def _trained(data: Dataset, reference: Eraser | None, rng: np.random.Generator) -> Trained:
    """The record covers the reference's rows too."""
    own = Trained.of(data, combine=False, check_types=False)
    if reference is None:
        return own
    sketch = own.sketch + reference.fitted_sketch if reference.fitted_sketch else own.sketch
    atlas = next(step for step in reference.steps if isinstance(step, Atlas))
    classes = list(dict.fromkeys([*reference.info["classes"], *own.classes]))
    return Trained(len(data), classes, sketch, np.r_[data.X, draw_rows(atlas, len(data), rng)])


def _sampled(labels: Dataset, max_rows: int | None, rng: np.random.Generator) -> np.ndarray:
    """Row numbers. A small batch keeps all of its rows, and large ones the same number each."""
    order, chosen = rng.permutation(len(labels)), np.zeros(len(labels), bool)
    for column in labels.by_attribute().values():
        values, count = column.attribute.values[order], max(column.n_classes, 1)
        limit = max(FITTED_BATCH_ROWS, FITTED_ROWS // count)
        if max_rows is not None and max_rows < len(labels):
            limit = min(limit, max(max_rows // count, MIN_MEAN_ROWS))
        for value in np.unique(values):
            chosen[order[values == value][:limit]] = True
    return np.flatnonzero(chosen)


def _paired(
    data: Dataset, names: Sequence[str], reference: Eraser | None
) -> dict[str, tuple[Labels, Sequence[Step]]]:
    """For each attribute, in the order of alignment: its labels, and the reference's steps for it."""
    columns = data.attribute.columns or {next(iter(names), ""): data.attribute}
    if reference is None:
        return {name: (labels.compacted(), []) for name, labels in columns.items()}
    steps: dict[str, list[Step]] = {}
    for step in reference.steps:
        name = step.attribute if isinstance(step, PickBatch) else next(reversed(steps))
        steps.setdefault(name, []).append(step)
    if len(columns) == len(steps) == 1:
        columns = dict(zip(steps, columns.values(), strict=True))
    if columns.keys() != steps.keys():
        raise InputError(f"The reference aligns {some(list(steps))}. Give the same attributes.")
    return {name: (columns[name].compacted(), own) for name, own in steps.items()}


def _report(
    given: FitInput, data: Dataset, numbers: np.ndarray, eraser: Eraser, reference: Eraser | None
) -> AlignmentReport:
    """`numbers` are those of `data` among the given rows."""
    rows = given.rows
    names = rows.numbers_of(np.arange(len(rows.labels)))
    scored = np.sort(given.rng.permutation(len(data))[:MEASURED_ROWS])
    read = with_aligned(rows, eraser, rows.name).erased
    assert read is not None
    versions = {"after": np.concatenate(list(read(numbers[scored]))), "predicted": eraser(data.X[scored])}
    report = alignment_report(rows.name, data[scored], versions, names[numbers[scored]], given.seed)
    if reference is None:
        return report
    atlas = next(step for step in reversed(reference.steps) if isinstance(step, Atlas))
    is_unmatched = unmatched_mask(atlas, read(np.arange(len(names))), given.rng)
    return replace(report, unmatched=names[is_unmatched].tolist())
