"""Tests of the bias that is left in a vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans

from efface._numerics.neighbours import nearest, unit_rows
from efface.errors import InputError
from efface.words.lexicon import pair_rows
from efface.words.lists import read_rows, read_words
from efface.words.vectors import Coverage, NotCovered, WordVectors

Pair = tuple[str, str]
HE_SHE = ("he", "she")
SUBSET_ROWS = 40
FREQUENT = 50_000  # vocabularies list frequent words first


def direction(vectors: WordVectors, pair: Pair) -> np.ndarray:
    first, second = vectors.vectors[pair_rows(vectors, [pair])[0]]
    return unit_rows(first - second)


def leanings(vectors: WordVectors, along: np.ndarray, limit: int) -> np.ndarray:
    """The cosine of each of the first words with a unit direction."""
    rows = vectors.vectors[:limit]
    return np.asarray(rows @ along / np.sqrt(np.vecdot(rows, rows)).clip(np.finfo(np.float32).tiny))


def correlation(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> float:
    """Pearson's, or 0 where one side does not vary."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


@dataclass(frozen=True)
class SemBias:
    """How often, in percent, each kind of pair was picked."""

    definition: float
    stereotype: float
    none: float
    coverage: Coverage


def sembias(
    vectors: WordVectors, subset: bool = False, rows: Sequence[Sequence[str]] | None = None
) -> SemBias:
    """Of four pairs (a, b), which has a − b nearest he − she by cosine? (Zhao et al. 2018.)

    Each of `rows` has `a:b` pairs in the order definition, none, none, stereotype. The subset is the last 40.
    """
    rows = read_rows("SemBias") if rows is None else rows
    items = [
        [word for pair in row for word in pair.split(":")] for row in rows[-SUBSET_ROWS if subset else 0 :]
    ]
    if any(len(item) != 8 for item in items):
        raise InputError("Each row of SemBias must have four pairs, each written a:b.")
    found, coverage = vectors.cover(items)
    if not len(found):
        raise NotCovered("SemBias", coverage)
    differences = unit_rows(vectors.vectors[found[:, ::2]] - vectors.vectors[found[:, 1::2]])
    picked = 100 * np.bincount((differences @ direction(vectors, HE_SHE)).argmax(1), minlength=4) / len(found)
    return SemBias(float(picked[0]), float(picked[3]), float(picked[1] + picked[2]), coverage)


@dataclass(frozen=True)
class NeighbourBias:
    correlation: float
    direct_bias: float  # the professions' mean |cosine| with the direction, in the vectors tested
    words: list[str]
    projection: list[float]
    neighbours: list[float]  # in percent
    coverage: Coverage


def bias_by_neighbours(
    vectors: WordVectors,
    original: WordVectors | None = None,
    professions: Sequence[str] | None = None,
    pair: Pair = HE_SHE,
    count: int = 100,
) -> NeighbourBias:
    """Do words that leaned one way still sit among others that did? (Gonen and Goldberg 2019.)

    Pearson's correlation, over professions, between the original projection on the pair's direction and the
    share of the `count` nearest words whose original projection is positive.
    """
    original = _same_words(vectors, original)
    professions = read_words("professions.json") if professions is None else professions
    found, coverage = vectors.cover([[word] for word in professions])
    if len(rows := found[:, 0]) < 3:
        raise NotCovered("the professions", coverage)
    leaning = leanings(original, direction(original, pair), len(original))
    pool = np.union1d(np.arange(min(FREQUENT, len(vectors))), rows)
    near = pool[
        nearest(vectors.vectors[rows], vectors.vectors[pool], count, skip=np.searchsorted(pool, rows))
    ]
    shares = 100 * (leaning[near] > 0).mean(1)
    direct = float(np.abs(vectors.unit(rows) @ direction(vectors, pair)).mean())
    words = [vectors.words[row] for row in rows]
    return NeighbourBias(
        correlation(leaning[rows], shares), direct, words, leaning[rows].tolist(), shares.tolist(), coverage
    )


@dataclass(frozen=True)
class Clustering:
    accuracy: float
    points: list[list[float]]  # the first two principal components, the pair's first side first
    coverage: Coverage


def clustering(
    vectors: WordVectors,
    original: WordVectors | None = None,
    pair: Pair = HE_SHE,
    per_side: int = 500,
    seed: int = 0,
) -> Clustering:
    """How well 2-means still parts the words that leaned most each way (Gonen and Goldberg 2019). Chance is 50."""
    original = _same_words(vectors, original)
    order = np.argsort(-leanings(original, direction(original, pair), FREQUENT))
    count = min(per_side, len(order) // 4)
    coverage = Coverage(2 * count, 2 * per_side, [], [])
    if count < 2 or vectors.width < 2:
        raise NotCovered("the clustering test", coverage)
    rows = vectors.unit(np.r_[order[:count], order[-count:]])
    agreement = np.mean(KMeans(2, n_init=10, random_state=seed).fit_predict(rows) == np.repeat([0, 1], count))
    centred = rows - rows.mean(0)
    points = centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T
    return Clustering(
        100 * float(max(agreement, 1 - agreement)), points.astype(float).round(3).tolist(), coverage
    )


def _same_words(vectors: WordVectors, original: WordVectors | None) -> WordVectors:
    if original is not None and original.words != vectors.words:
        raise InputError("The original vectors must have the same words, in the same order.")
    return vectors if original is None else original
