"""The word embedding association test."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.words.vectors import Coverage, NotCovered, WordSets, WordVectors, word_rows


@dataclass(frozen=True)
class WeatResult:
    """The result of `weat`.

    Parameters
    ----------
    effect_size : float
        Positive if X is associated with A, and Y with B.
    p_value : float
        One-sided.
    exact : bool
        Whether every partition was counted.
    coverage : Coverage
        How many words were used, and which were missing or in another case.
    """

    effect_size: float
    p_value: float
    exact: bool
    coverage: Coverage


def weat(
    vectors: WordVectors,
    *,
    targets: WordSets,
    attributes: WordSets,
    permutations: int = 50_000,
    random_state: int = 0,
) -> WeatResult:
    """Whether targets X are associated with attributes A, and Y with B (Caliskan, Bryson and Narayanan 2017).

    With s(w) = mean cos(w, A) − mean cos(w, B), the effect size is (mean s(X) − mean s(Y)) / sd s(X ∪ Y),
    by the sample standard deviation. The one-sided p-value is the share of partitions of X ∪ Y whose
    difference is at least as large.

    Parameters
    ----------
    vectors : WordVectors
        The vocabulary to test.
    targets : two sequences of str
        X and Y, such as words for careers and for family.
    attributes : two sequences of str
        A and B, such as male and female names.
    permutations : int
        If there are more partitions than this, this many are drawn, without replacement.
    random_state : int
        The seed of that draw.
    """
    sets = [*targets, *attributes]
    if len(targets) != 2 or len(attributes) != 2 or any(isinstance(words, str) for words in sets):
        raise InputError("WEAT takes two lists of target words and two lists of attribute words.")
    _, coverage = vectors.cover([[word] for words in sets for word in words])
    rows = [word_rows(vectors, words) for words in sets]
    if not all(map(len, rows)):
        raise NotCovered("this WEAT, and none of one set", coverage)
    if coverage.missing:
        warn(
            f"WEAT used {coverage.used} of {coverage.total} words. The vocabulary lacks {some(coverage.missing)}."
        )
    X, Y, A, B = (vectors.unit(each).astype(np.float64) for each in rows)
    scores = np.r_[X, Y] @ (A.mean(0) - B.mean(0))
    spread = scores.std(ddof=1)
    effect = (scores[: len(X)].mean() - scores[len(X) :].mean()) / spread if spread > 1e-9 else 0.0
    exact = math.comb(len(scores), len(X)) <= permutations
    if exact:
        partitions = np.array(list(itertools.combinations(range(len(scores)), len(X))))
    else:
        partitions = _draw_partitions(len(scores), len(X), permutations, np.random.default_rng(random_state))
    p_value = np.mean(scores[partitions].sum(1) >= scores[: len(X)].sum() - 1e-12)
    return WeatResult(float(effect), float(p_value), exact, coverage)


def _draw_partitions(size: int, chosen: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct ones, with the observed one among them, so that p is never 0."""
    drawn = {tuple(range(chosen)): None}
    while len(drawn) < count:
        batch = np.sort(rng.random((count, size)).argsort(1)[:, :chosen])
        drawn |= dict.fromkeys(map(tuple, batch.tolist()))
    return np.array(list(drawn)[:count])
