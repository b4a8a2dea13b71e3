"""The maps of which a search eraser is made."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from efface._data.dataset import Dataset
from efface._data.matches import Matches
from efface._numerics.classifiers import fit_router, route
from efface._numerics.moments import group_means
from efface._numerics.neighbours import search
from efface._utils.linalg import matrix_power, unit_rows
from efface.eraser.steps import LowRankAffine, Mixture, Step

MAX_RANK = 128
MAX_WORKING_DIMENSION = 512
RARE_CLASS_ROWS = 50  # the mean of a class this small is half trusted

MAX_PAIRED_ROWS = 6_000
# Covariances are shrunk by adding the identity, times these multiples of their mean variance.
NEIGHBOUR_SHRINKAGE, MATCH_SHRINKAGE, CLASS_SHRINKAGE = 10.0, 2.0, 2.0
MAX_ALIGNED_CLASSES, MAX_ALIGNED_PARAMETERS = 8, 5_000_000
MIN_ROUTER_CONFIDENCE = 0.75  # a router that is less sure would average the classes' maps away

STEPS, BATCH_QUERIES, BATCH_DOCUMENTS = 20, 512, 3_000
TEMPERATURE, WEIGHT_DECAY = 0.1, 0.2
LEARNING_RATE, MOMENTUM, MAX_GRADIENT_NORM = 0.5, 0.7, 1.0
MIN_GAIN = 0.05


@dataclass(frozen=True)
class Rescaling:
    """Multiply each of some orthonormal `directions`, which are columns, by its gain."""

    directions: np.ndarray
    gains: np.ndarray

    @classmethod
    def strongest(cls, directions: np.ndarray, gains: np.ndarray) -> "Rescaling":
        """Keep the directions that change most, so that serving stays cheap."""
        kept = np.argsort(-np.abs(np.log(gains)), kind="stable")[:MAX_RANK]
        return cls(directions[:, kept], gains[kept])

    def __call__(self, X: np.ndarray) -> np.ndarray:
        change = (self.directions * (1 - self.gains)).T.astype(X.dtype)
        return np.asarray(X - X @ self.directions.astype(X.dtype) @ change)

    def power(self, strength: float) -> "Rescaling":
        return Rescaling(self.directions, self.gains**strength)


def as_step(centre: np.ndarray, rescalings: Iterable[Rescaling]) -> LowRankAffine:
    """Centre, then rescale in turn, as one step."""
    read, write = np.zeros((len(centre), 0)), np.zeros((0, len(centre)))
    for each in rescalings:
        read = np.c_[read, each.directions - read @ (write @ each.directions)]
        write = np.r_[write, (each.directions * (1 - each.gains)).T]
    # The last column reads nothing. Its offset of 1 subtracts the centre.
    return LowRankAffine(
        np.c_[read, np.zeros(len(centre))], np.r_[-centre @ read, 1.0], np.r_[write, centre[None]]
    )


def keep_constant(step: Step, varying: np.ndarray) -> Step:
    """Stop a step from writing into constant coordinates, where even its rounding errors would stand out."""
    if isinstance(step, Mixture):
        return replace(step, maps=tuple(part * varying for part in step.maps))
    assert isinstance(step, LowRankAffine)
    return replace(step, write=np.r_[step.write[:-1] * varying, step.write[-1:]])  # the last row centres


def shrink_class_means(attributes: Iterable[Dataset]) -> tuple[np.ndarray, Rescaling]:
    """Return the centre, and a map that shrinks the directions in which the classes' means differ.

    A direction's gain is the squared share of its variance that lies within classes. So a direction that is
    mostly the attribute goes, and one that is mostly content, or sampling error in a mean, stays.
    """
    centres, offsets, residuals = [], [], []
    for data in attributes:
        data = data.labelled_rows()
        classes = np.unique(data.attribute.as_classes().values, return_inverse=True)[1]
        counts = np.bincount(classes)
        shares = counts / (counts + RARE_CLASS_ROWS)
        shares /= shares.sum()
        X = data.X.astype(np.float64)
        centres.append(shares @ group_means(X, classes))
        X -= group_means(X, data.conditions)[data.conditions]
        means = group_means(X, classes)
        offsets.append((means - shares @ means) * np.sqrt(shares)[:, None])
        residuals.append((X - means[classes]).astype(np.float32))
    _, spreads, axes = np.linalg.svd(np.concatenate(offsets), full_matrices=False)
    real = spreads > 1e-6 * spreads[0]
    directions, between = axes[real].T, spreads[real] ** 2
    within = np.min([(rows @ directions.astype(np.float32)).var(0) for rows in residuals], axis=0)
    return np.mean(centres, axis=0), Rescaling(directions, (within / (within + between)) ** 2)


def whiten_neighbour_differences(X: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> Rescaling:
    """Mildly shrink the directions in which mutual nearest neighbours from different classes differ.

    Such neighbours stand in for matching pairs. The fewer there are, the less is changed.
    """
    sample = rng.permutation(np.flatnonzero(classes >= 0))[:MAX_PAIRED_ROWS]
    unit, classes = unit_rows(X[sample]), classes[sample]
    nearest = search(unit, unit, 1, (classes, classes))[0][:, 0]
    rows = np.arange(len(unit))
    mutual = (nearest[nearest] == rows) & (rows < nearest) & (classes != classes[nearest])
    shrinkage = NEIGHBOUR_SHRINKAGE * max(1, X.shape[1] / max(mutual.sum(), 1))
    return _whiten(unit[mutual] - unit[nearest[mutual]], shrinkage)


def whiten_match_differences(X: np.ndarray, matches: Matches, rng: np.random.Generator) -> Rescaling:
    """Shrink the directions in which queries differ from their relevant documents."""
    queries = rng.permutation(np.flatnonzero(matches.relevant_counts()))[: MAX_PAIRED_ROWS // 2]
    query, document = matches.relevance(queries).nonzero()
    pairs = rng.permutation(len(query))[: MAX_PAIRED_ROWS // 2]
    return _whiten(unit_rows(X[queries[query[pairs]]]) - unit_rows(X[document[pairs]]), MATCH_SHRINKAGE)


def _whiten(differences: np.ndarray, shrinkage: float) -> Rescaling:
    dimension = differences.shape[1]
    if not differences.any():
        return Rescaling(np.zeros((dimension, 0)), np.zeros(0))
    _, spreads, axes = randomized_svd(
        differences, min(MAX_RANK, *differences.shape), n_iter=3, random_state=0
    )
    variances = spreads.astype(np.float64) ** 2 * dimension / np.square(differences).sum()
    return Rescaling(axes.T, (1 + variances / shrinkage) ** -0.5)


def align_classes(X: np.ndarray, classes: np.ndarray, first: LowRankAffine) -> Mixture | None:
    """Follow `first` with a map for each predicted class, which moves its covariance towards the common one.

    Each map is a full matrix, so there is none where the classes or the dimension are too many.
    """
    X, classes = X[classes >= 0], np.unique(classes[classes >= 0], return_inverse=True)[1]
    n_classes, identity = classes.max() + 1, np.eye(X.shape[1])
    if not 1 < n_classes <= min(MAX_ALIGNED_CLASSES, MAX_ALIGNED_PARAMETERS // identity.size):
        return None
    router = fit_router(X, classes)
    probabilities = route(router, X)
    if probabilities.max(1).mean() < MIN_ROUTER_CONFIDENCE:
        return None
    unit = unit_rows(first(X))
    prior = CLASS_SHRINKAGE * identity / X.shape[1]
    covariances = [(unit.T * shares) @ unit / shares.sum() + prior for shares in probabilities.T]
    common = matrix_power(np.mean(covariances, axis=0), 0.5)
    weight, bias = identity - first.read @ first.write, -first.offset @ first.write
    aligned = [matrix_power(covariance, -0.5) @ common for covariance in covariances]
    maps = [(part @ alignment).astype(np.float32) for alignment in aligned for part in (weight, bias)]
    return Mixture(router, tuple(maps))


def learn_from_matches(X: np.ndarray, matches: Matches, rng: np.random.Generator) -> Rescaling:
    """Learn a symmetric map near the identity that ranks relevant documents first, by a contrastive loss."""
    unit = unit_rows(X)
    basis = np.eye(X.shape[1], dtype=np.float32)
    if X.shape[1] > MAX_WORKING_DIMENSION:
        seed = int(rng.integers(2**31))
        basis = randomized_svd(unit, min(MAX_WORKING_DIMENSION, len(X)), n_iter=1, random_state=seed)[2].T
        unit = unit @ basis
    all_queries = np.flatnonzero(matches.relevant_counts())
    all_documents = np.flatnonzero(matches.is_document)
    change, velocity, average = np.zeros((3, basis.shape[1], basis.shape[1]), np.float32)
    for step in range(STEPS):
        queries = rng.permutation(all_queries)[:BATCH_QUERIES]
        relevance = matches.relevance(queries)
        positives = rng.permutation(np.unique(relevance.indices))[: BATCH_DOCUMENTS // 2]
        documents = np.union1d(positives, rng.permutation(all_documents)[: BATCH_DOCUMENTS - len(positives)])
        itself = queries[:, None] == documents
        gradient = _contrastive_gradient(
            change, unit[queries], unit[documents], relevance[:, documents], itself
        )
        gradient /= max(1.0, float(np.linalg.norm(gradient)) / MAX_GRADIENT_NORM)
        velocity = MOMENTUM * velocity + gradient + WEIGHT_DECAY * change
        change = change - LEARNING_RATE * velocity
        if step >= STEPS // 2:
            average += change / (STEPS - STEPS // 2)
    changes, axes = np.linalg.eigh(average.astype(np.float64))
    return Rescaling.strongest(basis @ axes, np.maximum(1 + changes, MIN_GAIN))


def _contrastive_gradient(
    change: np.ndarray, queries: np.ndarray, documents: np.ndarray, relevance: csr_array, itself: np.ndarray
) -> np.ndarray:
    """The gradient in `change` of InfoNCE, in which each relevant pair competes with the irrelevant documents."""
    mapped = [rows + rows @ change for rows in (queries, documents)]
    lengths = [np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12 for rows in mapped]
    unit = [rows / length for rows, length in zip(mapped, lengths, strict=True)]
    powers = np.exp((unit[0] @ unit[1].T - 1) / TEMPERATURE)
    pairs = relevance.nonzero()
    positive = powers[pairs]
    powers[pairs] = powers[itself] = 0
    negative = powers.sum(1) + 1e-30
    missed = negative[pairs[0]] / (negative[pairs[0]] + positive) / len(positive)
    score_grad = powers * (np.bincount(pairs[0], missed, len(queries)) / negative).astype(np.float32)[:, None]
    score_grad[pairs] = -missed

    gradient = np.zeros_like(change)
    unit_grads = [score_grad @ unit[1], score_grad.T @ unit[0]]
    for rows, direction, length, grad in zip((queries, documents), unit, lengths, unit_grads, strict=True):
        gradient += rows.T @ ((grad - direction * np.vecdot(grad, direction)[:, None]) / length)
    return np.asarray((gradient + gradient.T) / (2 * TEMPERATURE))
