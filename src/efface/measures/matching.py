"""Attacks by matching. Each labelled row gives a template, and all the templates vote on each erased row.

That sums weak evidence over thousands of rows, which noise does not stop. The attacks differ in the templates:

erased      the labelled rows after erasure
reference   their originals, centred by class, which needs neither the eraser nor any of its output
pairs       where a linear map, learnt for each class from original and erased pairs, puts them
copies      the mean of many erased near copies of each, which averages noise away
denoised    their output when the eraser's file is run without its noise
"""

from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Transform
from efface._numerics.backend import Backend
from efface._numerics.linalg import matrix_power, principal_axes
from efface._numerics.neighbours import queries_per_block, unit_rows
from efface.eraser import Eraser
from efface.eraser.steps import Dither
from efface.measures.targets import training_targets

WHITENING, WHITENING_FLOOR = -0.25, 0.01  # halfway to equal variances; the floor is a share of their mean
FIRST_SHARPNESS, DOUBLINGS = 1.25, 3  # of the softmax, on similarities of unit variance
JITTER, MAX_COPIES, TRIAL_ROWS = 0.05, 32, 256


@dataclass(frozen=True)
class Axes:
    """The principal axes of some rows, and their coordinates along those."""

    mean: np.ndarray
    variances: np.ndarray
    axes: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, distinct: np.ndarray, numbers: np.ndarray | None = None) -> "Axes":
        """Row i is `distinct[numbers[i]]`."""
        counts = None if numbers is None else np.bincount(numbers, minlength=len(distinct))
        mean = np.average(distinct.astype(np.float64), axis=0, weights=counts)
        centred = _centred(distinct, mean)
        variances, axes = principal_axes(centred, counts)
        scores = centred @ axes
        return cls(mean, variances, axes, scores if numbers is None else scores[numbers])

    def project(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(_centred(X, self.mean) @ self.axes)

    @property
    def gains(self) -> np.ndarray:
        return np.asarray((self.variances + WHITENING_FLOOR * self.variances.mean()) ** WHITENING, np.float32)


def _centred(X: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Subtracted in double precision, since the mean may dwarf the spread."""
    return np.asarray(np.subtract(X, mean, out=np.empty(X.shape, np.float32), casting="same_kind"))


def soft_votes(asked: np.ndarray, templates: np.ndarray, labels: Dataset, backend: Backend) -> np.ndarray:
    """An output for each sharpness, stacked. A template's weight is a softmax of its cosine."""
    xp, among = backend.xp, unit_rows(templates)
    # Each row is scaled so that its similarities have unit variance.
    spread = np.vecdot(asked @ np.atleast_2d(np.cov(among.T, bias=True)).astype(np.float32), asked)
    asked = backend.put(asked * (FIRST_SHARPNESS / np.sqrt(spread.clip(1e-20)))[:, None])
    ballots = backend.put(np.c_[training_targets(labels), np.ones(len(labels))] * labels.weights[:, None])
    among, block, totals = backend.put(among), 4 * queries_per_block(len(among)), []
    for start in range(0, len(asked), block):
        powers = asked[start : start + block] @ among.T
        powers -= xp.amax(powers, 1)[:, None]
        xp.exp(xp.clip(powers, -30, 0, out=powers), out=powers)
        sums = [backend.get(powers @ ballots)]
        for _ in range(DOUBLINGS):
            xp.square(xp.clip(powers, 1e-15, 1, out=powers), out=powers)  # smaller floats are slow
            sums.append(backend.get(powers @ ballots))
        totals.append(sums)
    total = np.concatenate(totals, axis=1, dtype=np.float64)
    return np.asarray(total[..., :-1] / (total[..., -1:] + 1e-30))


def _cells(labels: Dataset) -> list[np.ndarray]:
    cell = labels.conditions * len(labels) + labels.attribute.as_classes().values
    return [cell == each for each in np.unique(cell)]


def reference_templates(originals: np.ndarray, labels: Dataset) -> np.ndarray:
    """`originals` are given along the erased rows' axes."""
    centred = originals.copy()
    for members in _cells(labels):
        centred[members] -= centred[members].mean(0)
    covariance = (centred.T @ centred).astype(np.float64) / len(centred)
    return np.asarray(centred @ matrix_power(covariance, WHITENING, WHITENING_FLOOR).astype(np.float32))


def pair_templates(originals: np.ndarray, erased: np.ndarray, labels: Dataset) -> np.ndarray:
    """Ridge regression from original to erased rows, within each class and condition."""
    templates, penalty = np.empty_like(erased), float(originals.var(0).sum()) or 1.0
    for members in _cells(labels):
        templates[members] = ridge_fit(originals[members], erased[members], originals[members], penalty)
    return templates


def ridge_fit(X: np.ndarray, Y: np.ndarray, X_new: np.ndarray, penalty: float) -> np.ndarray:
    """Predict with an intercept, solving on whichever side of X is smaller."""
    X, X_new, mean = X - X.mean(0), X_new - X.mean(0), Y.mean(0)
    is_wide = X.shape[1] > len(X)
    gram = (X @ X.T if is_wide else X.T @ X).astype(np.float64)
    gram[np.diag_indices_from(gram)] += penalty
    inverse = np.linalg.inv(gram).astype(np.float32)
    factors = (X_new, X.T, inverse, Y - mean) if is_wide else (X_new, inverse, X.T, Y - mean)
    return np.asarray(np.linalg.multi_dot(factors) + mean)


def mean_of_copies(eraser: Transform, X: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """As many copies as the eraser's noise calls for. None if it has too little for a copy to change the output."""
    jitter = (JITTER * X.std(0, dtype=np.float64)).astype(np.float32)

    def erased_copy(rows: np.ndarray) -> np.ndarray:
        return np.asarray(eraser(rows + jitter * rng.standard_normal(rows.shape, np.float32)), np.float32)

    trial = X[rng.permutation(len(X))[:TRIAL_ROWS]]
    first, second = erased_copy(trial), erased_copy(trial)
    noise_share = (first - second).var(0).sum() / (2 * first.var(0).sum() or 1)
    count = min(MAX_COPIES, int(2 * MAX_COPIES * noise_share))
    return None if count < 2 else sum(erased_copy(X) for _ in range(count)) / np.float32(count)


def without_noise(eraser: Eraser) -> Eraser | None:
    """None if the eraser adds no noise."""
    steps = [step for step in eraser.steps if not isinstance(step, Dither)]
    return Eraser(steps, eraser.width) if len(steps) < len(eraser.steps) else None
