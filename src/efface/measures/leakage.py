"""How well adversaries read the attribute, and how sure that figure is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from efface._data.dataset import Dataset
from efface._data.split import Split
from efface.measures.adversaries import AnyAdversary
from efface.measures.attacker import FOLDS, FRESH, Attacker, Outputs
from efface.measures.targets import RANK, VALUE, calibrated, predicted_classes, targets

SELECTION_PARTS = 5


@dataclass(frozen=True)
class Score:
    """One adversary's result in percent: balanced accuracy, or R².

    `protocol` says which rows it was trained on; see `Attacker`. `on_ranks` is true if the R² is that of
    the attribute's ranks, which outliers cannot lower, because it was higher than that of the values.
    """

    adversary: str
    protocol: str
    score: float
    interval: tuple[float, float]
    on_ranks: bool = False


def attack(
    data: Dataset, fitted: Dataset | None, adversaries: Sequence[AnyAdversary], seed: int, folds: int = FOLDS
) -> list[Score]:
    """Train each adversary, within `data` and on the `fitted` rows, and score it on `data`."""
    return score_outputs(data, Attacker(Split(data, fitted), seed, folds).outputs(adversaries), seed)


def score_outputs(data: Dataset, outputs: Outputs, seed: int) -> list[Score]:
    """The intervals hold for all the adversaries at once, with 95% confidence."""
    scores = []
    wanted, parts = targets(data), selection_parts(data, seed)
    for (name, protocol), output in outputs.items():
        deviations = _deviations(len(outputs), protocol)
        if data.n_classes:
            predictions = predicted_classes(data, output)
            scores.append(
                Score(name, protocol, data.score(predictions), interval(data, predictions, deviations))
            )
            continue
        both = []
        for column in (VALUE, RANK):
            predictions = calibrated(output[:, [VALUE, RANK]], wanted[:, column], parts)
            score, error = r_squared(wanted[:, column], predictions, data.group_ids)
            reach = score - deviations * error, min(score + deviations * error, 100)
            both.append(Score(name, protocol, score, reach, on_ranks=column == RANK))
        scores.append(strongest(both))
    return scores


def selection_parts(data: Dataset, seed: int) -> np.ndarray:
    """Parts of the test rows. Whatever is chosen by its score is chosen on some, and scored on the others."""
    return data.folds(SELECTION_PARTS, np.random.default_rng([seed, 1]))


def _deviations(tests: int, protocol: str) -> float:
    """Standard errors in half an interval, with a Bonferroni correction for taking the best of many.

    In cross-validation each row is both trained on and tested, which can double the variance.
    """
    return float(ndtri(1 - 0.025 / tests)) * (math.sqrt(2) if protocol == FRESH else 1)


def clustered_variance(groups: np.ndarray, influence: np.ndarray) -> float:
    """The variance of a sum, where the rows of one group rise and fall together."""
    return float((np.bincount(groups, influence) ** 2).sum())


def r_squared(target: np.ndarray, predictions: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """R² of a centred target in percent, and its standard error by the delta method."""
    errors, total = (predictions - target) ** 2, float(target @ target)
    if not total:
        return 0.0, 0.0
    unexplained = float(errors.sum()) / total
    influence = (errors - unexplained * target**2) / total
    # Constant predictions have no error by this method, and rounding would then look significant.
    error = max(math.sqrt(clustered_variance(groups, influence)), 1 / len(target))
    return 100 * (1 - unexplained), 100 * error


def effective_rows(hits: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    """How many independent rows of equal weight would estimate the rate of hits as precisely."""
    shares = weights / weights.sum()
    if hits[weights > 0].all() or not hits[weights > 0].any():
        return 1 / clustered_variance(groups, shares)
    rate = float(shares @ hits)
    variance = clustered_variance(groups, shares * (hits - rate))
    return min(1 / float(shares @ shares), rate * (1 - rate) / max(variance, 1e-300))


def interval(data: Dataset, predictions: np.ndarray, deviations: float) -> tuple[float, float]:
    """Wilson's interval for balanced accuracy, at the effective number of rows."""
    score = min(data.score(predictions) / 100, 1)
    pull = deviations**2 / effective_rows(predictions == data.target, data.weights, data.group_ids)
    centre = (score + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * score * (1 - score) + pull**2 / 4) / (1 + pull)
    return 100 * max(centre - reach, 0), 100 * min(centre + reach, 1)


def resolution(data: Dataset, tests: int) -> float:
    """The least leakage, in points above chance, that these rows can tell from none."""
    spread = _deviations(tests, FRESH)
    variance = clustered_variance(data.group_ids, data.weights / data.weights.sum())
    if not data.n_classes:
        # An R² of r² stands r √n / 2 standard errors above zero.
        return min(100.0, 100 * (2 * spread) ** 2 * variance)
    chance = data.chance / 100
    return 100 * spread * math.sqrt(chance * (1 - chance) * variance)


def strongest(scores: Sequence[Score]) -> Score:
    return max(scores, key=lambda score: score.score)


def below_chance(scores: Sequence[Score], chance: float) -> list[Score]:
    """Scores clearly below chance. A negative R², where chance is 0, is only a poor fit."""
    return [score for score in scores if chance > 0 and score.interval[1] < chance]
