"""Least-squares concept erasure (Belrose et al. 2023)."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar, Self

import numpy as np

from efface._data.dataset import Dataset, concatenated
from efface._data.reader import Rows
from efface._numerics.moments import Moments, Scatter
from efface._utils.threads import reproducible
from efface.eraser.fitted_rows import Sample, Sketch
from efface.eraser.steps import LowRankAffine
from efface.errors import InputError, warn
from efface.methods.base import Estimator
from efface.methods.fitting import Fit, FitInput, Trained, class_names, to_erase
from efface.methods.labelling import wants_labels
from efface.methods.outcome import ALL_ALIKE, CHECKED_ROWS

Gathered = tuple["Tally", list[Dataset]]
MIN_VARIANCE = 1e-4  # of the typical one; whitening magnifies no direction by more than a hundred


def leace_projection(scatter: Scatter, cross: np.ndarray, max_rank: int) -> LowRankAffine:
    """x − W⁺ P W (x − μ), where W whitens and P projects onto the span of W `cross`.

    W treats nearly constant directions as if they had `MIN_VARIANCE`. Otherwise the map would read their
    sampling noise with huge weights, and a little noise in a new row would throw it far away. The covariance
    with the attribute still vanishes exactly, and a constant coordinate is neither read nor written.
    """
    covariance = scatter.covariance
    variances = np.diag(covariance).clip(0)
    varying = variances > 0
    if not varying.any():
        raise InputError("All the vectors are the same, so there is nothing to erase.")
    typical = np.median(variances[variances > 1e-12 * variances.max()])
    inverse = varying / np.sqrt(np.maximum(variances, MIN_VARIANCE * typical))
    correlation = covariance * np.outer(inverse, inverse)
    np.fill_diagonal(correlation, 1)
    spectrum, axes = np.linalg.eigh(correlation)
    whiten = inverse[:, None] * axes / np.sqrt(np.maximum(spectrum, MIN_VARIANCE))
    _, strengths, mixtures = np.linalg.svd(whiten.T @ cross, full_matrices=False)
    rank = min(int((strengths > 1e-9).sum()), max_rank, int(varying.sum()))
    # Writing along Cov(x, z) itself makes the covariance vanish exactly, whatever the whitening's error.
    write = ((cross * varying[:, None]) @ mixtures[:rank].T / strengths[:rank]).T
    read = whiten @ (whiten.T @ write.T)
    return LowRankAffine(read, -scatter.mean @ read, write)


def leace_step(*attributes: Moments) -> LowRankAffine:
    """One direction for each class but one, or for a continuous value, of each attribute."""
    scatter = reduce(operator.add, (moments.scatter for moments in attributes))
    cross = np.concatenate([moments.cross_covariance() for moments in attributes], axis=1)
    return leace_projection(scatter, cross, sum(max(len(moments.classes) - 1, 1) for moments in attributes))


@dataclass(frozen=True)
class Tally:
    """What LEACE keeps of the rows it has seen. Add two to merge the work of two machines."""

    attributes: dict[str, Moments | None]  # of each that is erased; None if no row had its label
    sketch: Sketch
    sample: Sample  # for the eraser's summary
    given: int  # rows
    used: int  # rows that had a label
    origin: Mapping[str, Any]  # what the eraser's record says of the labels

    @classmethod
    def of(cls, given: Dataset, combine: bool = True, origin: Mapping[str, Any] | None = None) -> "Tally":
        """Gather one batch, which may lack classes or have no labelled row at all."""
        if given.conditional and given.task is not None and given.task.is_continuous:
            raise InputError(
                "In batches, conditional erasure needs a task of classes. Use fit, or bin the task."
            )
        X = given.where(given.is_labelled if combine else given.has_any_label).X
        columns = {name: data.labelled_rows() for name, data in to_erase(given, combine).items()}
        moments = {name: Moments.of(data) if data else None for name, data in columns.items()}
        return cls(moments, Sketch.of(X), Sample(X), len(given), len(X), origin or {})

    def __add__(self, other: "Tally") -> "Tally":
        if self.attributes.keys() != other.attributes.keys():
            raise InputError("Every batch must have the same attribute columns.")
        return Tally(
            {name: _merged(own, other.attributes[name]) for name, own in self.attributes.items()},
            self.sketch + other.sketch,
            self.sample + other.sample,
            self.given + other.given,
            self.used + other.used,
            {**self.origin, **other.origin},
        )


def _merged(first: Moments | None, second: Moments | None) -> Moments | None:
    return first + second if first and second else first or second


def _gather(combine: bool, share: float, batches: Iterable[Dataset]) -> Gathered:
    """The tally of some batches, and about this share of their rows."""
    rng = np.random.default_rng(0)
    return reduce(
        _added, ((Tally.of(each, combine), [each[rng.random(len(each)) < share]]) for each in batches)
    )


def _added(first: Gathered, second: Gathered) -> Gathered:
    return first[0] + second[0], first[1] + second[1]


@dataclass(kw_only=True, eq=False, repr=False)
class LEACE(Estimator):
    """The least change to the rows after which no linear model of the attribute beats a constant.

    It needs only means and covariances, so `partial_fit` can take any number of rows in batches.

    Parameters
    ----------
    random_state : int, Generator or None
        LEACE itself is not random. This seeds the classifier that labels more rows, where labels are scarce.
    """

    __metadata_request__partial_fit: ClassVar = {"sensitive_features": True}
    method = "leace"

    conditional: bool = False
    combine: bool = True
    attribute_type: str | None = None
    random_state: Any = 0

    def _fit(self, given: FitInput) -> Fit:
        """Every row is streamed, unless labels are so scarce that a classifier should first label some more."""
        given.check_labels()
        rows = given.rows
        if any(wants_labels(each.attribute, rows.dimension) for each in rows.labels.by_attribute().values()):
            rows = Rows.of(given.for_training(given.load()))
        work = partial(_gather, self.combine, CHECKED_ROWS / len(rows.labels))
        tally, some = reduce(_added, rows.with_labels(rows.labels.with_binned_conditions()).map_parts(work))
        self.tally_ = tally
        checked = concatenated(some)
        return self._solve(checked[checked.has_any_label])

    def partial_fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Self:
        """Add a batch of rows to those seen so far.

        Parameters
        ----------
        X : array of shape (n_samples, dimension)
            The batch's vectors.
        y : array of shape (n_samples,), optional
            Its task labels, which conditional erasure needs.
        sensitive_features : array or data frame
            Its attribute. A batch need not have every class.
        """
        first = not hasattr(self, "tally_")
        self.checked_settings()
        rows = self._read(X, y, sensitive_features, reset=first)
        tally = Tally.of(rows.load(np.arange(len(rows.labels))), self.combine, rows.origin)
        return self.fit_tally(tally if first else self.tally_ + tally)

    def fit_tally(self, tally: Tally) -> Self:
        """Fit from moments that were gathered elsewhere.

        Parameters
        ----------
        tally : Tally
            Such as `first.tally_ + second.tally_`, from two estimators that each saw a part of the rows.
        """
        self.tally_ = tally
        self.__dict__.pop("eraser_", None)
        for moments in filter(None, tally.attributes.values()):
            self.n_features_in_ = len(moments.scatter.mean)
        return self

    def __getattr__(self, name: str) -> Any:
        """After `partial_fit`, solve when the eraser is first asked for, and not after every batch."""
        if name not in ("eraser_", "n_unlabelled_") or "tally_" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        with reproducible():
            fit, tally = self._solve(), self.tally_
            self._conclude(
                fit, {"given": tally.given, "unlabelled": tally.given - tally.used}, tally.origin, None
            )
        return self.__dict__[name]

    def _solve(self, labelled: Dataset | None = None) -> Fit:
        """`labelled` are some of the rows, on which to see whether the eraser merges types of row."""
        tally, attributes = self.tally_, {}
        for name, moments in tally.attributes.items():
            if moments is None or len(moments.classes) == 1:
                raise InputError(
                    f"The rows so far have one class of {name or 'the attribute'}, or none. It needs at least two."
                )
            attributes[name] = moments
        first, *_ = attributes.values()
        step = leace_step(*attributes.values())
        classes = class_names({name: moments.classes for name, moments in attributes.items()})
        trained = Trained(tally.used, classes, tally.sketch, tally.sample.rows, labelled)
        failure = _check_rank(step, first.scatter, self.combine)
        return Fit([step], "It has a closed form.", failure=failure, trained=trained)


def _check_rank(step: LowRankAffine, scatter: Scatter, combine: bool) -> str | None:
    """Many classes take many directions. Warn if that is most of them, and fail if it is all."""
    removed = len(step.write)
    available = min(int((np.diag(scatter.products) > 0).sum()), round(scatter.weight) - 1)
    remedy = "Merge classes"
    if combine:
        remedy += ", or erase several columns each on its own (combine=False, --separate)"
    cause = f"The attribute takes {removed} of the {available} directions in which the rows vary. {remedy}."
    if removed >= available:
        return f"{ALL_ALIKE} {cause}"
    if removed > available / 2:
        warn(cause)
    return None
