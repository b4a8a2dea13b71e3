"""Tests of the bias that is left in a vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans

from efface._numerics.neighbours import nearest
from efface._utils.linalg import principal_axes, unit_rows
from efface.errors import InputError
from efface.words.groups import as_sets, associations, group_directions, most_associated
from efface.words.lists import read_rows, read_words
from efface.words.vectors import Coverage, NotCovered, WordSets, WordVectors

HE_SHE = ("he", "she")
SUBSET_ROWS = 40
FREQUENT = 50_000  # vocabularies list frequent words first


def correlation(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> float:
    """Pearson's, or 0 where one side does not vary."""
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


@dataclass(frozen=True)
class SemBias:
    """How often, in percent, each type of pair was picked."""

    definition: float
    stereotype: float
    none: float
    coverage: Coverage


def sembias(
    vectors: WordVectors, subset: bool = False, rows: Sequence[Sequence[str]] | None = None
) -> SemBias:
    """Of four pairs (a, b), which has a − b nearest he − she by cosine? (Zhao et al. 2018.)

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary to test.
    subset : bool
        Use only the last 40 questions, whose definition pairs are in no published training list.
    rows : sequence of sequences of str, optional
        Your own questions, each with four `a:b` pairs in the order definition, none, none, stereotype.
    """
    rows = read_rows("SemBias") if rows is None else rows
    rows = rows[-SUBSET_ROWS:] if subset else rows
    items = [[word for pair in row for word in pair.split(":")] for row in rows]
    if any(len(item) != 8 for item in items):
        raise InputError("Each row of SemBias must have four pairs, each written a:b.")
    found, coverage = vectors.cover(items)
    if not len(found):
        raise NotCovered("SemBias", coverage)
    differences = unit_rows(vectors.vectors[found[:, ::2]] - vectors.vectors[found[:, 1::2]])
    answers = (differences @ group_directions(vectors, [HE_SHE])[0]).argmax(1)
    picked = 100 * np.bincount(answers, minlength=4) / len(found)
    return SemBias(float(picked[0]), float(picked[3]), float(picked[1] + picked[2]), coverage)


@dataclass(frozen=True)
class NeighbourBias:
    """`projection` and `neighbours` are each word's scores for the first group."""

    correlation: float
    direct_bias: float  # the professions' mean |cosine| with the groups' directions, in the vectors tested
    words: list[str]
    projection: list[float]
    neighbours: list[float]  # in percent
    coverage: Coverage


def bias_by_neighbours(
    vectors: WordVectors,
    original: WordVectors | None = None,
    professions: Sequence[str] | None = None,
    pair: Sequence[str] | WordSets = HE_SHE,
    count: int = 100,
) -> NeighbourBias:
    """Do words that were associated with a group still lie among others that were? (Gonen and Goldberg 2019.)

    This is Pearson's correlation, over professions, between the original cosine with a group's direction and
    the share of the nearest words that were originally nearest that group. It is averaged over the groups.

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary to test.
    original : WordVectors, optional
        The same words before debiasing. By default, `vectors`.
    professions : sequence of str, optional
        Words that should not have the attribute. By default, Bolukbasi et al.'s professions.
    pair : sequence of str, or sequence of such sets
        One word for each group. The directions of several sets are averaged.
    count : int
        The number of neighbours, which are sought among the 50,000 most frequent words.
    """
    original, sets = _same_words(vectors, original), as_sets(pair)
    professions = read_words("professions.json") if professions is None else professions
    found, coverage = vectors.cover([[word] for word in professions])
    rows = found[:, 0]
    if len(rows) < 3:
        raise NotCovered("the professions", coverage)
    cosines = associations(original, sets)
    pool = np.union1d(np.arange(min(FREQUENT, len(vectors))), rows)
    in_pool = nearest(vectors.vectors[rows], vectors.vectors[pool], count, skip=np.searchsorted(pool, rows))
    neighbours_group = cosines[pool[in_pool]].argmax(2)
    shares = [100 * (neighbours_group == group).mean(1) for group in range(cosines.shape[1])]
    correlations = [correlation(cosines[rows, group], share) for group, share in enumerate(shares)]
    return NeighbourBias(
        correlation=float(np.mean(correlations)),
        direct_bias=float(np.abs(vectors.unit(rows) @ group_directions(vectors, sets).T).mean()),
        words=[vectors.words[row] for row in rows],
        projection=cosines[rows, 0].tolist(),
        neighbours=shares[0].tolist(),
        coverage=coverage,
    )


@dataclass(frozen=True)
class Clustering:
    """`points` are the words on their first two principal components, group by group."""

    accuracy: float
    points: list[list[float]]
    coverage: Coverage


def clustering(
    vectors: WordVectors,
    original: WordVectors | None = None,
    pair: Sequence[str] | WordSets = HE_SHE,
    per_side: int = 500,
    seed: int = 0,
) -> Clustering:
    """How well k-means still separates the most biased words (Gonen and Goldberg 2019). Chance is 100 / k.

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary to test.
    original : WordVectors, optional
        The same words before debiasing, in which the most biased are chosen. By default, `vectors`.
    pair : sequence of str, or sequence of such sets
        One word for each of the k groups. The directions of several sets are averaged.
    per_side : int
        The number of words for each group.
    seed : int
        The seed of k-means.
    """
    cosines = associations(_same_words(vectors, original), as_sets(pair), FREQUENT)
    n_words, n_groups = cosines.shape
    chosen = most_associated(cosines, min(per_side, n_words // (2 * n_groups)))
    coverage = Coverage(chosen.size, n_groups * per_side, [], [])
    if chosen.shape[1] < 2 or vectors.width < 2:
        raise NotCovered("the clustering test", coverage)
    rows = vectors.unit(chosen.ravel())
    clusters = KMeans(n_groups, n_init=10, random_state=seed).fit_predict(rows).reshape(chosen.shape)
    counts = np.stack([np.bincount(of_group, minlength=n_groups) for of_group in clusters])
    matched = counts[linear_sum_assignment(counts, maximize=True)].sum()
    centred = rows - rows.mean(0)
    _, axes = principal_axes(centred, count=2)
    points = np.pad(centred @ axes, ((0, 0), (0, 2 - axes.shape[1])))  # the words may lie on a line
    return Clustering(100 * float(matched / len(rows)), points.astype(float).round(3).tolist(), coverage)


def _same_words(vectors: WordVectors, original: WordVectors | None) -> WordVectors:
    if original is not None and original.words != vectors.words:
        raise InputError("The original vectors must have the same words, in the same order.")
    return vectors if original is None else original
