"""Which group of an attribute each word of a vocabulary is associated with."""

from collections.abc import Sequence

import numpy as np

from efface._utils.linalg import unit_rows
from efface.errors import InputError
from efface.words.lexicon import check_sets
from efface.words.vectors import WordSets, WordVectors, set_rows

LABELLED_VOCABULARY = 150_000
MAX_LABELLED, LABELLED_SHARE = 15_000, 0.4


def as_sets(groups: Sequence[str] | WordSets) -> WordSets:
    """One set of words, or several, as a list of sets."""
    is_one_set = all(isinstance(word, str) for word in groups)
    sets: WordSets = [groups] if is_one_set else groups  # type: ignore[list-item]
    check_sets(sets)
    return sets


def group_directions(vectors: WordVectors, sets: WordSets) -> np.ndarray:
    """One unit row for each group, from the sets' centre to the mean of that group's words."""
    means = vectors.vectors[set_rows(vectors, sets)].mean(0)
    return unit_rows(means - means.mean(0))


def associations(vectors: WordVectors, sets: WordSets, limit: int | None = None) -> np.ndarray:
    """The cosine of each of the first `limit` words with each group's direction: words × groups."""
    return np.asarray(vectors.unit(slice(limit)) @ group_directions(vectors, sets).T)


def most_associated(cosines: np.ndarray, count: int, candidates: np.ndarray | None = None) -> np.ndarray:
    """The `count` words nearest each group's direction: groups × count.

    A word belongs to its nearest group only, so every group gets fewer if one has too few. Nearness is
    relative to the median word, since a whole vocabulary may lie to one side.
    """
    candidates = np.arange(len(cosines)) if candidates is None else candidates
    nearest_group = (cosines[candidates] - np.median(cosines[candidates], axis=0)).argmax(1)
    ranked = []
    for group in range(cosines.shape[1]):
        members = candidates[nearest_group == group]
        ranked.append(members[np.argsort(-cosines[members, group], kind="stable")])
    count = min(count, *map(len, ranked))
    return np.stack([members[:count] for members in ranked])


def label_ends(
    vectors: WordVectors, pair: Sequence[str] | WordSets, spared: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Label the frequent words that lie nearest each group's direction, to fit an estimator on.

    As in appendix D.2 of Iskander et al. 2023, that is 15,000 words in all, or 40% of a small vocabulary.

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary, with its most frequent words first.
    pair : sequence of str, or sequence of such sets
        One word for each group, such as ("she", "he"). The directions of several sets are averaged.
    spared : ndarray of bool, optional
        For each word of the vocabulary, whether to leave it unlabelled.

    Returns
    -------
    rows : ndarray of int
        The labelled words' rows, in equal numbers for each group.
    labels : ndarray of str
        Each one's group, named by its word in the first set.
    """
    sets = as_sets(pair)
    cosines = associations(vectors, sets, LABELLED_VOCABULARY)
    candidates = np.arange(len(cosines))
    if spared is not None:
        candidates = candidates[~spared[candidates]]
    total = min(MAX_LABELLED, int(LABELLED_SHARE * len(candidates)))
    rows = most_associated(cosines, total // cosines.shape[1], candidates)
    if rows.shape[1] < 4:
        raise InputError(f"{len(candidates)} words are too few to fit an estimator on. Try --method hard.")
    if len(rows) == 2:  # in order from one end of the direction to the other
        rows = np.stack([rows[0], rows[1, ::-1]])
    return rows.ravel(), np.repeat(sets[0], rows.shape[1])
