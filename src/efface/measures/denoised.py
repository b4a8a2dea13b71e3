"""The adversary that has the eraser's file, and runs it without its noise.

Its own labelled rows, erased with no noise, are templates. A noisy row is likely to have the class of the
templates that it resembles. It needs labelled vectors from before erasure, which the other adversaries do not.
"""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from efface._data.dataset import Dataset
from efface._numerics.neighbours import queries_per_block, unit_rows
from efface._utils.threads import parallel_map
from efface.eraser import Eraser
from efface.eraser.steps import Dither
from efface.measures.targets import training_targets

NULL_VARIANCE = 1e-6  # of the largest


def without_noise(eraser: Eraser) -> Eraser | None:
    """None if the eraser adds no noise."""
    steps = [step for step in eraser.steps if not isinstance(step, Dither)]
    return Eraser(steps, eraser.width) if len(steps) < len(eraser.steps) else None


def template_votes(test: Dataset, templates: Dataset, sharpnesses: Sequence[float]) -> list[np.ndarray]:
    """An output for each sharpness. The first templates are the test rows', and no row sees its own group's."""
    mean = test.X.mean(0, dtype=np.float64)
    centred = _centred(test.X, mean)
    whitener = _whitener(centred)
    queries = centred @ whitener
    # A template has unit length, so its product with an unrelated row is about standard normal.
    among = unit_rows(_centred(templates.X, mean) @ whitener)
    weights = templates.weights.astype(np.float32)
    ballots = training_targets(templates) * weights[:, None]
    block, groups = queries_per_block(len(among)), test.group_ids

    def vote(start: int) -> list[np.ndarray]:
        rows = slice(start, start + block)
        similarity = queries[rows] @ among.T
        similarity[:, : len(test)][groups[rows, None] == groups] = -np.inf
        similarity -= similarity.max(1, keepdims=True)
        likelihoods = (np.exp(np.maximum(np.float32(each) * similarity, -60)) for each in sharpnesses)
        return [each @ ballots / (each @ weights + 1e-30)[:, None] for each in likelihoods]

    blocks = parallel_map(vote, range(0, len(test), block))
    return [np.concatenate(parts, dtype=np.float64) for parts in zip(*blocks, strict=True)]


def _centred(X: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Subtracted in double precision, since the mean may dwarf the spread."""
    return np.asarray(np.subtract(X, mean, out=np.empty(X.shape, np.float32), casting="same_kind"))


def _whitener(centred: np.ndarray) -> np.ndarray:
    variances, axes = scipy.linalg.eigh(centred.T @ centred / len(centred), driver="evd")
    varying = variances > NULL_VARIANCE * variances.max()
    return np.asarray(axes[:, varying] / np.sqrt(variances[varying]))
