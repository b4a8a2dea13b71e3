"""Attacks by matching. Each labelled row gives a template, and all the templates vote on each erased row.

That sums weak evidence over thousands of rows, which noise does not stop. The attacks differ in the templates:

erased      the labelled rows after erasure
reference   their originals, centred by class, which needs neither the eraser nor any of its output
pairs       where a linear map, learnt for each class from original and erased pairs, puts them
copies      the mean of many erased near copies of each, which averages noise away
denoised    their output when the eraser's file is run without its noise
"""

from collections.abc import Callable

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Transform
from efface._numerics.backend import Backend
from efface._numerics.neighbours import queries_per_block, unit_rows
from efface._utils.linalg import matrix_power, ridge_predict
from efface.auditing.adversaries.evidence import WHITENING, WHITENING_FLOOR, Evidence, Work
from efface.auditing.adversaries.targets import training_targets
from efface.auditing.protocols import Protocols

FIRST_SHARPNESS, DOUBLINGS = 1.25, 3  # of the softmax, on similarities of unit variance
LEAST_EXPONENT = -80 / 2**DOUBLINGS  # so that no weight becomes a subnormal float, which is slow
JITTER, MAX_COPIES, TRIAL_ROWS = 0.05, 32, 256


def matching_work(kind: str, protocols: Protocols, evidence: Evidence) -> Work | None:
    """None if the evidence does not give this kind of template."""
    axes, labels = evidence.erased.axes, protocols.labels
    if not axes.variances.size:
        return None
    erased, numbers = (
        axes.scores[protocols.rows] * axes.gains,
        evidence.erased.features.numbers[protocols.rows],
    )
    templates = erased.__getitem__ if kind == "erased" else _templates(kind, erased, protocols, evidence)
    if templates is None:
        return None

    def vote(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        _, first, inverse = np.unique(numbers[scored], return_index=True, return_inverse=True)
        return soft_votes(erased[scored[first]], templates(train), labels[train], evidence.backend)[
            :, inverse
        ]

    return vote


def _templates(
    kind: str, erased: np.ndarray, protocols: Protocols, evidence: Evidence
) -> Callable[[np.ndarray], np.ndarray] | None:
    """The templates of any training rows. They use no other row's label, so none leaks to a scored row."""
    original, axes, labels = evidence.original, evidence.erased.axes, protocols.labels
    if original is None:
        return None
    if kind == "pairs":
        scores = original.axes.scores[protocols.rows]
        return lambda train: pair_templates(scores[train], erased[train], labels[train])
    if kind == "reference" and evidence.in_one_space:
        along_axes = axes.project(original.X)[protocols.rows]
        return lambda train: reference_templates(along_axes[train], labels[train])
    expected = None
    if kind == "denoised" and evidence.noiseless is not None:
        expected = evidence.noiseless(original.X[protocols.rows])
    elif kind == "copies" and evidence.eraser is not None and evidence.noiseless is None:
        expected = mean_of_copies(
            evidence.eraser, original.X[protocols.rows], np.random.default_rng(protocols.seed)
        )
    return None if expected is None else (axes.project(expected) * axes.gains).__getitem__


def soft_votes(asked: np.ndarray, templates: np.ndarray, labels: Dataset, backend: Backend) -> np.ndarray:
    """An output for each sharpness, stacked. A template's weight is a softmax of its cosine."""
    xp, among = backend.xp, unit_rows(templates)
    # Each row is scaled so that its similarities have unit variance.
    centred = among - among.mean(0)
    spread = np.vecdot(asked @ (centred.T @ centred / len(centred)), asked)
    asked = backend.put(asked * (FIRST_SHARPNESS / np.sqrt(spread.clip(1e-20)))[:, None])
    ballots = backend.put(np.c_[training_targets(labels), np.ones(len(labels))] * labels.weights[:, None])
    among, block, totals = backend.put(among), 4 * queries_per_block(len(among)), []
    for start in range(0, len(asked), block):
        powers = asked[start : start + block] @ among.T
        powers -= xp.amax(powers, 1)[:, None]
        xp.exp(xp.clip(powers, LEAST_EXPONENT, 0, out=powers), out=powers)
        sums = [backend.get(powers @ ballots)]
        for _ in range(DOUBLINGS):
            xp.square(powers, out=powers)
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
        templates[members] = ridge_predict(originals[members], erased[members], originals[members], penalty)
    return templates


def mean_of_copies(eraser: Transform, X: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """As many copies as the eraser's noise calls for. None if it has too little for a copy to change the output."""
    jitter = (JITTER * X.std(0, dtype=np.float64)).astype(np.float32)

    def erased_copy(rows: np.ndarray) -> np.ndarray:
        return np.asarray(eraser(rows + jitter * rng.standard_normal(rows.shape, np.float32)), np.float32)

    trial = X[rng.permutation(len(X))[:TRIAL_ROWS]]
    first, second = erased_copy(trial), erased_copy(trial)
    noise_share = (first - second).var(0).sum() / (2 * first.var(0).sum() or 1)
    count = min(MAX_COPIES, int(2 * MAX_COPIES * noise_share))
    return None if count < 2 else np.asarray(sum(erased_copy(X) for _ in range(count)) / count)
