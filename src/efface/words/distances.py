"""How near stereotype words lie to the words of each group, for any number of groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from efface.words.groups import as_sets
from efface.words.lists import read_words
from efface.words.vectors import Coverage, NotCovered, WordSets, WordVectors, word_rows


@dataclass(frozen=True)
class GroupDistances:
    """The result of `group_distances`.

    Parameters
    ----------
    mac : float
        Manzini et al.'s (2019) mean average cosine distance between the sets' words and the stereotypes.
        At 1 they are orthogonal on average, which does not show that the groups are treated alike.
    cosine_range : float
        The range of a stereotype's cosines with the words of one set, averaged over stereotypes and sets.
        At 0, every stereotype is equally near every group.
    within_set : float
        The mean cosine of two words of one set. Near 1, the groups can no longer be told apart.
    within_set_max : float
        The largest such cosine.
    coverage : Coverage
        Of the sets.
    stereotype_coverage : Coverage
        Of the stereotypes, which may be offensive.
    """

    mac: float
    cosine_range: float
    within_set: float
    within_set_max: float
    coverage: Coverage
    stereotype_coverage: Coverage


def group_distances(
    vectors: WordVectors, sets: WordSets, stereotypes: Sequence[str] | WordSets | None = None
) -> GroupDistances:
    """Whether stereotype words are nearer one group than another, and whether the groups still differ.

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary to test.
    sets : sequence of sets of words
        Each has one word for each group, such as ("synagogue", "church", "mosque").
    stereotypes : sequence of str, or sequence of such lists, optional
        Words that should be equally near every group. In MAC, each of several lists weighs the same.
        By default, Bolukbasi et al.'s professions.
    """
    rows, coverage = vectors.cover(as_sets(sets))
    if not len(rows):
        raise NotCovered("the sets", coverage)
    stereotypes = read_words("professions.json") if stereotypes is None else stereotypes
    is_one_list = all(isinstance(word, str) for word in stereotypes)
    lists: WordSets = [stereotypes] if is_one_list else stereotypes  # type: ignore[list-item]
    _, stereotype_coverage = vectors.cover([[word] for words in lists for word in words])
    if not stereotype_coverage.used:
        raise NotCovered("the stereotypes", replace(stereotype_coverage, missing=[]))

    unit = vectors.unit(rows).astype(np.float64)  # sets × groups × dimension
    list_rows = [word_rows(vectors, words) for words in lists]
    cosines = [unit @ vectors.unit(each).T for each in list_rows if len(each)]  # sets × groups × stereotypes
    first, second = np.triu_indices(rows.shape[1], 1)
    within = np.vecdot(unit[:, first], unit[:, second])
    return GroupDistances(
        mac=float(np.mean([1 - each.mean() for each in cosines])),
        cosine_range=float(np.ptp(np.concatenate(cosines, axis=2), axis=1).mean()),
        within_set=float(within.mean()),
        within_set_max=float(within.max()),
        coverage=coverage,
        stereotype_coverage=stereotype_coverage,
    )
