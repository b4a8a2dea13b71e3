"""How well adversaries read the attribute, and how sure that figure is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from efface._data.dataset import Dataset
from efface._numerics.scaling import Standardiser, whitener
from efface._utils.threads import parallel_map
from efface.measures.adversaries import Adversary

FOLDS = 3
FRESH, SEEN = "fresh", "seen"


@dataclass(frozen=True)
class Score:
    """One adversary's result in percent. `protocol` says which rows it learned from:

    "fresh" is cross-validation within the audited rows, and "seen" the rows that the eraser was fitted on.
    """

    adversary: str
    protocol: str
    score: float
    interval: tuple[float, float]


def attack(
    data: Dataset, fitted: Dataset | None, adversaries: Sequence[Adversary], seed: int, folds: int = FOLDS
) -> list[Score]:
    """Score each adversary on `data`. The intervals hold for all of them at once, with 95% confidence."""
    fold = data.folds(folds, np.random.default_rng(seed))
    views = _views(data, fitted, any(adversary.whitened for adversary in adversaries))
    parts: list[int | None] = [*np.unique(fold).tolist(), *([] if fitted is None else [None])]
    jobs = [(adversary, part) for adversary in adversaries for part in parts]

    def predict(numbered: tuple[int, tuple[Adversary, int | None]]) -> np.ndarray:
        number, (adversary, part) = numbered
        rows, seen_rows = views[adversary.whitened]
        if part is None and fitted is not None:
            train, X_test = fitted.with_rows(seen_rows), rows
        else:
            train, X_test = data.with_rows(rows)[fold != part], rows[fold == part]
        if len(np.unique(train.target[train.weights > 0])) < 2:
            return np.full(len(X_test), train.target[0] if len(train) else 0)
        return adversary.predict(train, X_test, np.random.default_rng([seed, number]))

    predictions: dict[tuple[str, str], np.ndarray] = {}
    for (adversary, part), found in zip(jobs, parallel_map(predict, enumerate(jobs)), strict=True):
        key = (adversary.name, SEEN if part is None else FRESH)
        test_mask = np.ones(len(data), bool) if part is None else fold == part
        predicted = predictions.setdefault(key, np.zeros(len(data)))
        predicted[test_mask] = found
    return [
        Score(
            name, protocol, data.score(found), interval(data, found, _deviations(len(predictions), protocol))
        )
        for (name, protocol), found in predictions.items()
    ]


def _views(data: Dataset, fitted: Dataset | None, whiten: bool) -> dict[bool, list[np.ndarray]]:
    """The audited and the fitted rows, standardised and whitened. Neither uses a label."""
    rows = data.X if fitted is None else np.concatenate([data.X, fitted.X])
    views = {False: Standardiser.of(rows)(rows)}
    if whiten:
        views[True] = views[False] @ whitener(views[False])
    return {whitened: np.split(view, [len(data)]) for whitened, view in views.items()}


def _deviations(tests: int, protocol: str) -> float:
    """Standard errors in half an interval, with Bonferroni's allowance for taking the best of many.

    In cross-validation each row both teaches and is tested, which can double the variance.
    """
    return float(ndtri(1 - 0.025 / tests)) * (math.sqrt(2) if protocol == FRESH else 1)


def _variance(data: Dataset, influence: np.ndarray) -> float:
    """Rows of one group rise and fall together, so they count as one."""
    return float((np.bincount(data.group_ids, influence) ** 2).sum())


def interval(data: Dataset, predictions: np.ndarray, deviations: float) -> tuple[float, float]:
    """Wilson's interval at the effective number of rows; for R², the delta method."""
    score = data.score(predictions) / 100
    if not data.n_classes:
        influence = ((predictions - data.target) ** 2 - (1 - score) * data.target**2) / len(data)
        reach = deviations * math.sqrt(_variance(data, influence))
        return 100 * (score - reach), 100 * min(score + reach, 1)
    shares = data.weights / data.weights.sum()
    rows = 1 / float(shares @ shares)
    if 0 < score < 1 and (variance := _variance(data, shares * ((predictions == data.target) - score))):
        rows = min(rows, score * (1 - score) / variance)
    pull = deviations**2 / rows
    centre = (score + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * score * (1 - score) + pull**2 / 4) / (1 + pull)
    return 100 * max(centre - reach, 0), 100 * min(centre + reach, 1)


def resolution(data: Dataset, tests: int) -> float:
    """The least leakage, in points above chance, that these rows can tell from none."""
    spread = _deviations(tests, FRESH)
    if not data.n_classes:
        # An R² of r² stands r √n / 2 standard errors above zero.
        return min(100.0, 100 * (2 * spread) ** 2 * _variance(data, np.full(len(data), 1 / len(data))))
    chance = data.chance / 100
    return (
        100 * spread * math.sqrt(chance * (1 - chance) * _variance(data, data.weights / data.weights.sum()))
    )


def strongest(scores: Sequence[Score]) -> Score:
    return max(scores, key=lambda score: score.score)
