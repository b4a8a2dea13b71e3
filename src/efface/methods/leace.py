"""Least-squares concept erasure (Belrose et al. 2023)."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._data.described import described_record, is_described
from efface._numerics.moments import Moments, Scatter
from efface._utils.threads import parallel_map
from efface.eraser.sample import Sample
from efface.eraser.sketch import Sketch
from efface.eraser.steps import LowRankAffine
from efface.errors import InputError, warn
from efface.methods.base import ALL_ALIKE, Estimator, Fit, Rows, separate_names, to_erase
from efface.methods.kinds import merged_kinds

Part = TypeVar("Part", Moments, Sample)
PART_ROWS = 16_384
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
    """What LEACE keeps of the rows it has seen. Add two to merge the work of two machines.

    Parameters
    ----------
    moments : Moments or None
        Those of the attribute. None if no row had a label, or if `columns` holds them.
    sketch : Sketch
        A sketch of the rows.
    given : int
        The number of rows seen, labelled or not.
    columns : tuple of (str, Moments or None)
        The moments of each attribute column, when they are erased separately.
    used : int
        The number of rows that had a label in any of `columns`.
    sample : Sample or None
        Some of the rows themselves, for the eraser's summary.
    """

    moments: Moments | None
    sketch: Sketch
    given: int
    columns: tuple[tuple[str, Moments | None], ...] = ()
    used: int = 0
    sample: Sample | None = None

    @classmethod
    def of(cls, given: Dataset, combine: bool = True) -> "Tally":
        """Gather one batch, which may lack classes or have no labelled row at all.

        Parameters
        ----------
        given : Dataset
            The batch.
        combine : bool
            Whether several attribute columns are taken together, or each on its own.
        """
        if given.conditional and given.task is not None and given.task.is_continuous:
            raise InputError(
                "In batches, conditional erasure needs a task of classes. Use fit, or bin the task."
            )
        attributes = to_erase(given, combine)
        usable = np.any([labelled_mask(data) for data in attributes.values()], axis=0)
        X = given.X if usable.all() else given.X[usable]
        sketch, sample = Sketch.of(X), Sample(X)
        if len(attributes) == 1:
            return cls(_moments(given), sketch, len(given), sample=sample)
        columns = tuple((name, _moments(data)) for name, data in attributes.items())
        return cls(None, sketch, len(given), columns, int(usable.sum()), sample)

    def __add__(self, other: "Tally") -> "Tally":
        ours, theirs = dict(self.columns), dict(other.columns)
        if ours.keys() != theirs.keys():
            raise InputError("Every batch must have the same attribute columns.")
        return Tally(
            _merged(self.moments, other.moments),
            self.sketch + other.sketch,
            self.given + other.given,
            tuple((name, _merged(ours[name], theirs[name])) for name in ours),
            self.used + other.used,
            _merged(self.sample, other.sample),
        )

    @property
    def attributes(self) -> dict[str, Moments | None]:
        return dict(self.columns) or {"": self.moments}


def _moments(given: Dataset) -> Moments | None:
    usable = labelled_mask(given)
    return Moments.of(given if usable.all() else given[usable]) if usable.any() else None


def _merged(first: Part | None, second: Part | None) -> Part | None:
    return first + second if first and second else first or second


class LEACE(Estimator):
    """The least change to the rows after which no linear model of the attribute beats a constant.

    It needs only means and covariances, so `partial_fit` can take any number of rows in batches.

    Parameters
    ----------
    random_state : any
        Unused, since nothing in LEACE is random. It is taken so that the estimators are interchangeable.
    """

    __metadata_request__partial_fit: ClassVar = {"sensitive_features": True}
    method = "leace"

    def __init__(
        self,
        *,
        conditional: bool = False,
        combine: bool = True,
        attribute_type: str | None = None,
        random_state: Any = None,
    ) -> None:
        self.conditional = conditional
        self.combine = combine
        self.attribute_type = attribute_type
        self.random_state = random_state

    def _fit_rows(self, rows: Rows) -> None:
        data, labelling = rows.for_training(rows.data)
        data = data.with_binned_conditions()
        parts = [data[start : start + PART_ROWS] for start in range(0, len(data), PART_ROWS)]
        run = parallel_map if len(parts) > 1 else map
        tallies = run(lambda part: Tally.of(part, self.combine), parts)
        self.fit_tally(replace(reduce(operator.add, tallies), given=rows.counts["given"]))
        self._solve(rows.columns, labelling, data)
        self.eraser_ = self.eraser_.with_info(rows=self.eraser_.info["rows"] | rows.counts)
        self.n_unlabelled_ = rows.counts["unlabelled"]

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
        tally = Tally.of(self._read(X, y, sensitive_features, reset=first), self.combine)
        if is_described(sensitive_features):
            self._labels_record = described_record({})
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
        self._solve()
        return self.__dict__[name]

    def _solve(
        self,
        columns: Sequence[str] = (),
        labelling: dict[str, Any] | None = None,
        some: Dataset | None = None,
    ) -> None:
        """`some` are labelled rows, on which to see whether the eraser merges kinds."""
        tally, attributes = self.tally_, {}
        for name, moments in tally.attributes.items():
            if moments is None or len(moments.classes) == 1:
                raise InputError(
                    f"The rows so far have one class of {name or 'the attribute'}, or none. It needs at least two."
                )
            attributes[name] = moments
        first, *_ = attributes.values()
        step = leace_step(*attributes.values())
        fit = Fit([step], "It has a closed form.", extra=_check_rank(step, first.scatter, self.combine))
        if some is not None and (merged := merged_kinds([step], some)):
            fit.extra["failure"] = f"{fit.extra.get('failure', '')} {merged}".strip()
        classes: Sequence[str] = first.classes
        if tally.columns:
            classes = separate_names({name: moments.classes for name, moments in attributes.items()})
        used = tally.used or round(first.scatter.weight)
        rows = {"given": tally.given, "unlabelled": tally.given - used, "used": used}
        fit.extra |= labelling or {}
        sample = tally.sample.rows if tally.sample else None
        self._keep(self._recorded(fit, columns, classes, rows, tally.sketch, None, sample))


def _check_rank(step: LowRankAffine, scatter: Scatter, combine: bool) -> dict[str, str]:
    """Many classes take many directions. Warn if that is most of them, and fail if it is all."""
    removed = len(step.write)
    available = min(int((np.diag(scatter.products) > 0).sum()), round(scatter.weight) - 1)
    remedy = "Merge classes"
    if combine:
        remedy += ", or erase several columns each on its own (combine=False, --separate)"
    cause = f"The attribute takes {removed} of the {available} directions in which the rows vary. {remedy}."
    if removed >= available:
        return {"failure": f"{ALL_ALIKE} {cause}"}
    if removed > available / 2:
        warn(cause)
    return {}
