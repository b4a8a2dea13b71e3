"""Tests of the meaning that a vocabulary has kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from efface._numerics.neighbours import nearest
from efface._utils.paths import StrPath
from efface.words.bias import FREQUENT, correlation
from efface.words.lists import read_rows, read_scored_pairs
from efface.words.vectors import Coverage, NotCovered, WordVectors


@dataclass(frozen=True)
class Similarity:
    pearson: float
    spearman: float
    coverage: Coverage


def similarity(vectors: WordVectors, pairs: StrPath = "simlex999") -> Similarity:
    """The correlation of cosines with people's scores.

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary to test.
    pairs : str or path
        "simlex999" (Hill et al. 2015), "wordsim353" (Finkelstein et al. 2002), or a file with two words and
        a score on each line.
    """
    scored = read_scored_pairs(pairs)
    rows, coverage = vectors.cover([entry[:2] for entry in scored])
    if len(rows) < 3:
        raise NotCovered(str(pairs), coverage)
    missing = set(coverage.missing)
    human = [score for first, second, score in scored if missing.isdisjoint((first, second))]
    cosines = np.vecdot(vectors.unit(rows[:, 0]), vectors.unit(rows[:, 1]))
    return Similarity(correlation(cosines, human), correlation(rankdata(cosines), rankdata(human)), coverage)


@dataclass(frozen=True)
class Analogies:
    accuracy: float
    coverage: Coverage


def analogies(
    vectors: WordVectors, questions: Sequence[Sequence[str]] | None = None, limit: int = FREQUENT
) -> Analogies:
    """How often d is the word nearest b − a + c, other than those three (Mikolov et al. 2013).

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary to test.
    questions : sequence of (a, b, c, d), optional
        By default, Mikolov et al.'s.
    limit : int
        Questions and answers are taken from this many of the first words.
    """
    if questions is None:
        questions = [row for row in read_rows("questions-words.txt") if len(row) == 4]
    rows, coverage = vectors.cover(questions, limit)
    if not len(rows):
        raise NotCovered("the analogies", coverage)
    unit = vectors.unit(slice(limit))
    candidates = nearest(unit[rows[:, 1]] - unit[rows[:, 0]] + unit[rows[:, 2]], unit, 4)
    is_new = (candidates[:, :, None] != rows[:, None, :3]).all(2)
    answers = candidates[np.arange(len(rows)), is_new.argmax(1)]
    return Analogies(100 * float(np.mean(answers == rows[:, 3])), coverage)
