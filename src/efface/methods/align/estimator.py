"""The estimator that removes a batch effect. `fit.py` has the algorithm."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from efface._data.alignment import aligned_columns
from efface._data.attributes import with_any_label
from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._data.split import Split
from efface._utils import checks
from efface._utils.messages import some
from efface.auditing.utility.batches import Local, Mixing
from efface.eraser import Eraser, load
from efface.eraser.batches import PREDICT
from efface.eraser.eraser import run_steps
from efface.eraser.rows import in_given_order
from efface.eraser.steps import Atlas, PickBatch, Step
from efface.errors import InputError, warn
from efface.methods.align.clusters import MIN_ROWS, UNTYPED
from efface.methods.align.fit import Alignment, align
from efface.methods.align.reference import draw_rows
from efface.methods.base import Estimator
from efface.methods.fitting import Fit, FitInput, Trained

FITTED_ROWS, BATCH_ROWS = 20_000, 1_000  # in all, unless that leaves a batch fewer than the second
MEASURED_ROWS = 2_000


class Align(Estimator):
    """Removes a batch effect: rows of one kind come to lie together, whichever site, donor or speaker they are from.

    Batches may hold different kinds, in any proportions. The kinds need no labels. If `y` gives some, only rows
    of the same label are compared. Several attributes are aligned in turn. The aim is not to hide the batch.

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

    def __init__(
        self,
        *,
        smoothness: float = 1.0,
        reference: Any = None,
        max_rows: int | None = 200_000,
        attribute_type: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.smoothness = smoothness
        self.reference = reference
        self.max_rows = max_rows
        self.attribute_type = attribute_type
        self.random_state = random_state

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
            Each row's kind, such as its cell type. None and NaN are unknown.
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
        reference, rng = self._reference(), given.rng
        data = given.with_model_labels(given.rows.load(_sampled(labels, rng)))
        data = data[with_any_label(data)]
        X = data.X.astype(np.float32)
        types = np.full(len(X), UNTYPED) if data.task is None else data.task.as_classes().values
        steps: list[Step] = []
        found: dict[str, Alignment] = {}
        for name, (batch, own) in _paired(data, columns, reference).items():
            if not own or not set(batch.names) <= set(_picker(own).batches):
                found[name] = align(X, batch, types, name, own, float(self.smoothness), rng)
                own = found[name].steps
            X = run_steps(
                [step.converted(np.float32) for step in own], X, batches=[_numbers(_picker(own), batch)]
            )
            steps += own
        if not found:
            raise InputError(
                "The reference knows every batch of these rows. Apply it, or name the new batches anew."
            )
        if too_small := [name for each in found.values() for name in each.too_small]:
            warn(f"A batch of fewer than {MIN_ROWS} rows is left where it is: {some(too_small)}.")
        apart = " ".join(_apart(name, each.groups) for name, each in found.items() if len(each.groups) > 1)
        extra = {"groups": {name: each.groups for name, each in found.items()}}
        if reference is not None and not columns:
            extra["attribute_columns"] = reference.info.get("attribute_columns", [])
        stopped, trained = _outcome(data, X, given.seed), _trained(data, reference, rng)
        return Fit(steps, stopped, extra=extra, failure=apart or None, trained=trained, hides=False)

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


def _sampled(data: Dataset, rng: np.random.Generator) -> np.ndarray:
    """Row numbers. A small batch keeps all of its rows, and large ones the same number each."""
    order, chosen = rng.permutation(len(data)), np.zeros(len(data), bool)
    for column in data.labels_only().by_attribute().values():
        values, limit = (
            column.attribute.values[order],
            max(BATCH_ROWS, FITTED_ROWS // max(column.n_classes, 1)),
        )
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


def _picker(steps: Sequence[Step]) -> PickBatch:
    assert isinstance(steps[0], PickBatch)
    return steps[0]


def _numbers(picker: PickBatch, batch: Labels) -> np.ndarray:
    return batch.numbered_like(Labels(batch.values, tuple(picker.batches))).values.clip(PREDICT)[:, None]


def _apart(attribute: str, groups: list[list[str]]) -> str:
    listed = "; ".join(some(group, 3) for group in groups[:5]) + "; and more" * (len(groups) > 5)
    return (
        f"These {len(groups)} groups of batches{f' of {attribute}' * bool(attribute)} share no kind of row that the "
        f"fit could find, so they were not merged: {listed}. If they do share kinds, label some rows of each with "
        "their kind, as y (--task)."
    )


def _outcome(data: Dataset, aligned: np.ndarray, seed: int) -> str:
    rows = data.sample_rows(MEASURED_ROWS, np.random.default_rng(seed))
    before, after = (Split(replace(data[rows], X=X[rows])) for X in (data.X, aligned))
    kept = f"{Local(before, seed).measure(after).score:.0f}% of each row's nearest neighbours in its batch were kept."
    if not Mixing.applies(before):
        return f"On {len(rows):,} of the fitted rows, {kept}"
    mixing = Mixing(before, seed)
    return (
        f"On {len(rows):,} of the fitted rows, mixing went from {mixing.measure(before).score:.0f}% to "
        f"{mixing.measure(after).score:.0f}%, and {kept}"
    )
