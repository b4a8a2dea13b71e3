"""`efface.label`: classes for rows that have none, from a description of each class."""

import itertools
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from efface._utils.linalg import unit_rows
from efface.eraser.inputs import as_floats, as_matrix
from efface.errors import InputError

BLOCK_ROWS, MIXTURE_ROWS = 8_192, 20_000
# Two descriptions divide the rows if these vary between them this many times more than in a typical direction,
# or form two clusters this many standard deviations apart.
MIN_VARIANCE_RATIO, MIN_SEPARATION = 2.0, 3.5
MIN_CLASS_ROWS = 10


class ModelLabels(np.ndarray):
    """Class names that a model gave. A fit or an audit that is given them, or a part of them, says so.

    Attributes
    ----------
    confidence : array of shape (n_samples,) or None
        By how much each row's class beat the next. Only the order of these means anything. A part has None.
    """

    confidence: np.ndarray | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)  # a comparison gives no labels


def label(X: Any, *, descriptions: Mapping[str, Any]) -> ModelLabels:
    """Give each row the class whose description it is most like. The result is model-labelled, and has errors.

    Descriptions that do not divide the rows are refused.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, dimension)
        The vectors.
    descriptions : mapping of str to array
        For each class, one vector or several: from the encoder of X, or from its text tower.

    Returns
    -------
    array of str, of shape (n_samples,)
        The classes. Sort by its `confidence` to see which rows were labelled most and least surely.
    """
    X = as_matrix(X)
    return label_batches(np.split(X, range(BLOCK_ROWS, len(X), BLOCK_ROWS)), descriptions)


def label_batches(batches: Iterable[np.ndarray], descriptions: Mapping[str, Any]) -> ModelLabels:
    """`label`, for rows that need not fit in memory."""
    names, vectors = _read(descriptions)
    parts, total = [], np.zeros(vectors.shape[1])
    for batch in batches:
        if batch.shape[1] != vectors.shape[1]:
            raise InputError(
                f"The descriptions have dimension {vectors.shape[1]}, but the rows have {batch.shape[1]}. "
                "Use the rows' own encoder."
            )
        rows = unit_rows(batch, np.float64)
        parts.append(rows @ vectors.T)
        total += rows.sum(0)
    scores = np.concatenate(parts)
    typical = (1 - np.square(total / len(scores)).sum()) / vectors.shape[1]
    # Some descriptions are nearer to every row than others are.
    scores -= scores.mean(0)
    ranked, separation = _refined(scores)

    for first, second in itertools.combinations(range(len(names)), 2):
        gap = np.square(vectors[first] - vectors[second]).sum()
        varies = np.var(scores[:, first] - scores[:, second]) > MIN_VARIANCE_RATIO * typical * gap + 1e-12
        if not (varies or separation[first, second] > MIN_SEPARATION):
            raise InputError(
                f"The descriptions of {names[first]!r} and {names[second]!r} do not divide the rows: these vary "
                "between the two about as in any direction. Describe what the rows show, with their own encoder."
            )
    chosen = ranked.argmax(1)
    sizes = np.bincount(chosen, minlength=len(names))
    if sizes.min() < np.clip(len(chosen) // (5 * len(names)), 2, MIN_CLASS_ROWS):
        raise InputError(
            f"The descriptions do not divide the rows: only {sizes.min()} of {len(chosen):,} are like "
            f"{names[sizes.argmin()]!r}. Describe that class otherwise, or leave it out."
        )
    labels = np.array(names)[chosen].view(ModelLabels)
    labels.confidence = np.diff(np.sort(ranked)[:, -2:])[:, 0]
    return labels


def is_described(labels: Any) -> bool:
    return any(
        isinstance(each, ModelLabels) for each in (labels.values() if isinstance(labels, dict) else [labels])
    )


def described_record(details: Mapping[str, Any]) -> dict[str, Any]:
    """The entry in the record of an eraser that was fitted on such labels."""
    return {"described": {"labels": "model-labelled", **details}}


def _read(descriptions: Any) -> tuple[list[str], np.ndarray]:
    """The classes' names, and a vector of unit length for each."""
    if not isinstance(descriptions, Mapping) or len(descriptions) < 2:
        raise InputError("Describe at least two classes, as a mapping from each one's name to its vectors.")
    vectors = []
    for name, given in descriptions.items():
        if any(isinstance(each, str) for each in (given if isinstance(given, list | tuple) else [given])):
            raise InputError(
                f"The description of {name!r} is text. Turn it into vectors with efface.text.encoder.embed_texts."
            )
        rows = as_matrix(np.atleast_2d(as_floats(given)), f"The description of {name!r}")
        vectors.append(unit_rows(rows, np.float64).mean(0))
    if len({len(each) for each in vectors}) > 1:
        raise InputError("The descriptions must all have the same dimension.")
    return list(map(str, descriptions)), unit_rows(np.array(vectors), np.float64)


def _refined(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Better scores, and the distance between each two classes' clusters in standard deviations.

    Centred scores cut a large class in two. If they form clusters, a Gaussian mixture finds the classes' sizes.
    It sees the scores alone, so it cannot drift to what no description mentions.
    """
    count = scores.shape[1]
    contrasts, start = scores[:, 1:] - scores[:, :1], scores.argmax(1)
    if np.bincount(start, minlength=count).min() < 2 or contrasts.std(0).min() < 1e-6:
        return scores, np.zeros((count, count))
    contrasts /= contrasts.std(0)
    sample = np.random.default_rng(0).permutation(contrasts)[:MIXTURE_ROWS]
    means = [contrasts[start == number].mean(0) for number in range(count)]
    spread = np.atleast_2d(np.cov((contrasts - np.array(means)[start]).T)) + 1e-6 * np.eye(count - 1)
    mixture = GaussianMixture(
        count,
        covariance_type="tied",
        tol=1e-5,
        weights_init=np.bincount(start) / len(start),
        means_init=means,
        precisions_init=np.linalg.inv(spread),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if mixture.fit(sample).bic(sample) >= GaussianMixture(random_state=0).fit(sample).bic(sample):
            return scores, np.zeros((count, count))
    centres, rows = (each @ mixture.precisions_cholesky_ for each in (mixture.means_, contrasts))
    logits = rows @ centres.T - np.square(centres).sum(1) / 2 + np.log(mixture.weights_)
    return logits, np.linalg.norm(centres[:, None] - centres, axis=2)
