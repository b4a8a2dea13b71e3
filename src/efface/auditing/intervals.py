"""Scoring adversaries' outputs on all the rows, and how sure those figures are."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from efface._data.dataset import Dataset
from efface.auditing.adversaries.targets import RANK, VALUE, Outputs, calibrated, predicted_classes, targets
from efface.auditing.protocols import FRESH, SEEN
from efface.auditing.scores import ALL, Score, strongest
from efface.auditing.thresholds import CONFIDENCE

NOISE_ERRORS = 3.2  # standard errors above chance, which the best of all the adversaries reaches on noise


def score_outputs(
    data: Dataset,
    outputs: Outputs,
    parts: np.ndarray,
    required: bool = True,
    is_coarse: bool = False,
    tests: int = 0,
) -> list[Score]:
    """Each adversary's score. The intervals hold for all of them at once, or for that many `tests`.

    Cross-validated scores fall slightly below chance on noise, because each row is missing from its own
    training fold. For people, or a few repeated values, they can fall far. `is_coarse` says so.
    """
    scores, size = [], effective_size(data, outputs)
    tests = tests or len(outputs)
    least, noise = resolution(data, size, tests), noise_level(data, size)
    for (name, protocol), output in outputs.items():
        deviations = _deviations(tests, protocol)
        blank = Score(ALL, name, protocol, 0, (0, 0), data.chance, len(data), False, required, least, noise)
        if data.n_classes:
            predictions = predicted_classes(data, output)
            bounds = interval(data, predictions, deviations)
            score = replace(blank, score=data.score(predictions), interval=bounds)
        else:
            score = _r_squared_score(blank, data, output, parts, deviations)
        # A negative R² is only a poor fit.
        may_be_low = bool(data.n_classes) and (protocol == SEEN or not is_coarse)
        low, high = score.interval
        scores.append(replace(score, significant=low > data.chance or (may_be_low and high < data.chance)))
    return scores


def _r_squared_score(
    blank: Score, data: Dataset, output: np.ndarray, parts: np.ndarray, deviations: float
) -> Score:
    """On the attribute's values or on its ranks, which outliers cannot lower, whichever is higher."""
    both, wanted = [], targets(data)
    for column in (VALUE, RANK):
        predictions = calibrated(output[:, [VALUE, RANK]], wanted[:, column], parts)
        score, error = r_squared(wanted[:, column], predictions, data.group_ids)
        bounds = score - deviations * error, min(score + deviations * error, 100)
        both.append(replace(blank, score=score, interval=bounds, on_ranks=column == RANK))
    return strongest(both)


def _deviations(tests: int, protocol: str) -> float:
    """Standard errors in half an interval, with a Bonferroni correction for taking the best of many.

    In cross-validation each row is both trained on and tested, which can double the variance.
    """
    return float(ndtri(1 - (1 - CONFIDENCE) / 2 / tests)) * (1 if protocol == SEEN else math.sqrt(2))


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
    """For balanced accuracy, at the effective number of rows."""
    size = effective_rows(predictions == data.target, data.weights, data.group_ids)
    return wilson(data.score(predictions) / 100, size, deviations)


def wilson(rate: float, size: float, deviations: float) -> tuple[float, float]:
    """Wilson's interval in percent, for a rate over this many independent rows."""
    rate, pull = min(rate, 1), deviations**2 / size
    centre = (rate + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return 100 * max(centre - reach, 0), 100 * min(centre + reach, 1)


def effective_size(data: Dataset, outputs: Outputs) -> float:
    """How many independent rows of equal weight these are worth, given how alike a group's results are."""
    shares = data.weights / data.weights.sum()
    if len(np.unique(data.group_ids)) == len(data):
        return 1 / float(shares @ shares)
    ratios, wanted = [], targets(data)
    for output in outputs.values():
        if data.n_classes:
            results = predicted_classes(data, output) == data.target
        else:
            results = (output[:, RANK] - output[:, RANK].mean()) * wanted[:, RANK]
        influence = shares * (results - shares @ results)
        ratios.append(clustered_variance(data.group_ids, influence) / (influence @ influence + 1e-300))
    return 1 / float(shares @ shares) / max(1.0, float(np.median(ratios)))


def resolution(data: Dataset, size: float, tests: int) -> float:
    """The least leakage, in points above chance, that rows of this effective size can tell from none."""
    spread = _deviations(tests, FRESH)
    if not data.n_classes:
        # An R² of r² stands r √n / 2 standard errors above zero.
        return min(100.0, 100 * (2 * spread) ** 2 / size)
    chance = data.chance / 100
    return 100 * spread * math.sqrt(chance * (1 - chance) / size)


def noise_level(data: Dataset, size: float) -> float:
    """About the most points above chance that the best of all the adversaries scores on pure noise."""
    chance = data.chance / 100
    return 100 * (
        NOISE_ERRORS * math.sqrt(chance * (1 - chance) / size) if chance else NOISE_ERRORS**2 / size
    )


def standard_error(noise: float, chance: float, excess: float) -> float:
    """Of a score this many points above chance, on rows with this `noise_level`."""
    return noise / NOISE_ERRORS if chance else 2 * math.sqrt(excess * noise) / NOISE_ERRORS


def effective_size_at(noise: float, chance: float) -> float:
    """The `effective_size` of rows with this `noise_level`."""
    return chance * (100 - chance) * (NOISE_ERRORS / noise) ** 2 if chance else 100 * NOISE_ERRORS**2 / noise
