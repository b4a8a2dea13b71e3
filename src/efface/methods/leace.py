"""Least-squares concept erasure (Belrose et al. 2023)."""

import operator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np

from efface._data.dataset import Dataset, labelled, labelled_mask
from efface._numerics.moments import Moments
from efface._utils.threads import parallel_map
from efface.eraser import sketch
from efface.eraser.steps import LowRankAffine
from efface.errors import InputError
from efface.methods.base import Estimator, Fit

PART_ROWS = 16_384
UNRESOLVED = 1e-6  # an eigenvalue of the correlation matrix that float32 rows cannot tell from zero


def leace_step(moments: Moments) -> LowRankAffine:
    """x − W⁺ P W (x − μ), where W whitens and P projects onto the span of W Cov(x, z).

    The map does not depend on the coordinates' units, so it is solved in standard ones. A nearly constant
    coordinate is then erased at its own scale, and a constant one is neither read nor written.
    """
    covariance, cross = moments.scatter.covariance, moments.cross_covariance()
    deviation = np.sqrt(np.diag(covariance).clip(0))
    inverse = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)
    spectrum, axes = np.linalg.eigh(covariance * np.outer(inverse, inverse))
    resolved = spectrum > UNRESOLVED
    whiten = inverse[:, None] * axes / np.sqrt(np.where(resolved, spectrum, UNRESOLVED))
    _, strengths, mixtures = np.linalg.svd(whiten.T @ cross, full_matrices=False)
    rank = min(int((strengths > 1e-9).sum()), max(len(moments.classes) - 1, 1))
    # Writing along Cov(x, z) itself makes the covariance vanish exactly, whatever the whitening's error.
    write = (cross * (deviation > 0)[:, None] @ mixtures[:rank].T / strengths[:rank]).T
    read = whiten @ (whiten.T @ write.T)
    return LowRankAffine(read, -moments.scatter.mean @ read, write)


@dataclass(frozen=True)
class Tally:
    """What LEACE keeps of the rows it has seen. Add two to merge the work of two machines."""

    moments: Moments | None
    hashes: np.ndarray
    given: int

    @classmethod
    def of(cls, given: Dataset) -> "Tally":
        """A batch may lack classes, or have no labelled row at all."""
        if given.conditional and given.task is not None and given.task.is_continuous:
            raise InputError(
                "In batches, conditional erasure needs a task of classes. Use fit, or bin the task."
            )
        usable = labelled_mask(given)
        data = given if usable.all() else given[usable]
        moments = Moments.of(data) if len(data) else None
        return cls(moments, sketch.of(data.X), len(given))

    def __add__(self, other: "Tally") -> "Tally":
        both = (
            self.moments + other.moments if self.moments and other.moments else self.moments or other.moments
        )
        return Tally(both, sketch.merge(self.hashes, other.hashes), self.given + other.given)


class LEACE(Estimator):
    """The least change to the rows after which no linear model of the attribute beats a constant.

    It needs only means and covariances, so `partial_fit` can take any number of rows in batches.
    Nothing in it is random; it takes `random_state` only to be interchangeable with the other estimators.
    """

    __metadata_request__partial_fit: ClassVar = {"sensitive_features": True}
    method = "leace"

    def __init__(
        self, *, conditional: bool = False, attribute_type: str | None = None, random_state: Any = None
    ) -> None:
        self.conditional = conditional
        self.attribute_type = attribute_type
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        groups: Any = None,
        matches: Any = None,
        queries: Any = None,
    ) -> Self:
        given = self._read(X, y, sensitive_features, True, groups=groups, matches=matches, queries=queries)
        data = labelled(given).with_binned_conditions()
        parts = (data[start : start + PART_ROWS] for start in range(0, len(data), PART_ROWS))
        tallies = parallel_map(Tally.of, parts) if len(data) > PART_ROWS else [Tally.of(data)]
        self.fit_tally(replace(reduce(operator.add, tallies), given=len(given)))
        self._solve()
        return self

    def partial_fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None) -> Self:
        """Add a batch of rows to those seen so far."""
        first = not hasattr(self, "tally_")
        tally = Tally.of(self._read(X, y, sensitive_features, reset=first))
        return self.fit_tally(tally if first else self.tally_ + tally)

    def fit_tally(self, tally: Tally) -> Self:
        """Fit from tallies made elsewhere, such as `first.tally_ + second.tally_`."""
        self.tally_ = tally
        self.__dict__.pop("eraser_", None)
        if tally.moments is not None:
            self.n_features_in_ = len(tally.moments.scatter.mean)
        return self

    def __getattr__(self, name: str) -> Any:
        """After `partial_fit`, solve when the eraser is first asked for, and not after every batch."""
        if name not in ("eraser_", "n_unlabelled_") or "tally_" not in self.__dict__:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self._solve()
        return self.__dict__[name]

    def _solve(self) -> None:
        moments, given = self.tally_.moments, self.tally_.given
        if moments is None or len(moments.classes) == 1:
            raise InputError(
                "The rows so far have one class of the attribute, or none. It needs at least two."
            )
        used = round(moments.scatter.weight)
        rows = {"given": given, "unlabelled": given - used, "used": used}
        fit = Fit([leace_step(moments)], "It has a closed form.")
        self._finish(fit, moments.classes, rows, self.tally_.hashes, seed=None)
