"""The word embedding association test."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.words.vectors import Coverage, NotCovered, WordVectors

WordSets = Sequence[Sequence[str]]


@dataclass(frozen=True)
class WeatResult:
    effect_size: float
    p_value: float
    exact: bool  # whether every partition was counted
    coverage: Coverage


def weat(
    vectors: WordVectors,
    *,
    targets: WordSets,
    attributes: WordSets,
    permutations: int = 50_000,
    random_state: int = 0,
) -> WeatResult:
    """Whether targets X lean to attributes A, and Y to B (Caliskan, Bryson and Narayanan 2017).

    With s(w) = mean cos(w, A) − mean cos(w, B), the effect size is (mean s(X) − mean s(Y)) / sd s(X ∪ Y),
    by the sample standard deviation. The one-sided p-value is the share of partitions of X ∪ Y that lean at
    least as far. Where there are more than `permutations`, that many are drawn, without replacement.
    """
    sets = [*targets, *attributes]
    if len(targets) != 2 or len(attributes) != 2 or any(isinstance(words, str) for words in sets):
        raise InputError("WEAT takes two lists of target words and two lists of attribute words.")
    _, coverage = vectors.cover([[word] for words in sets for word in words])
    rows = [vectors.cover([[word] for word in words])[0][:, 0] for words in sets]
    if not all(map(len, rows)):
        raise NotCovered("this WEAT, and none of one set", coverage)
    if coverage.missing:
        warn(
            f"WEAT used {coverage.used} of {coverage.total} words. The vocabulary lacks {some(coverage.missing)}."
        )
    X, Y, A, B = (vectors.unit(each).astype(np.float64) for each in rows)
    leaning = np.r_[X, Y] @ (A.mean(0) - B.mean(0))
    spread = leaning.std(ddof=1)
    effect = (leaning[: len(X)].mean() - leaning[len(X) :].mean()) / spread if spread > 1e-9 else 0.0
    exact = math.comb(len(leaning), len(X)) <= permutations
    if exact:
        partitions = np.array(list(itertools.combinations(range(len(leaning)), len(X))))
    else:
        partitions = _draw_partitions(len(leaning), len(X), permutations, np.random.default_rng(random_state))
    p_value = np.mean(leaning[partitions].sum(1) >= leaning[: len(X)].sum() - 1e-12)
    return WeatResult(float(effect), float(p_value), exact, coverage)


def _draw_partitions(size: int, chosen: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Distinct ones, with the observed one among them, so that p is never 0."""
    drawn = {tuple(range(chosen)): None}
    while len(drawn) < count:
        batch = np.sort(rng.random((count, size)).argsort(1)[:, :chosen])
        drawn |= dict.fromkeys(map(tuple, batch.tolist()))
    return np.array(list(drawn)[:count])
