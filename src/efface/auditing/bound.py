"""An upper bound on what any adversary can read from outputs that repeat. docs/audit.md has the proof."""

import math
from dataclasses import dataclass, field

import numpy as np

from efface._data.dataset import Dataset

CONFIDENCE = 0.95
SHUFFLES = 8
MAX_SHUFFLED_ROWS = 2_000_000  # over all the shuffles


@dataclass(frozen=True)
class Bound:
    """A bound on every adversary's balanced accuracy, with its parts. All are in percent or points.

    Parameters
    ----------
    chance : float
        What guessing scores.
    memorised : float
        What an adversary scores on these rows if it has memorised their labels for each output.
    margin : float
        The allowance for sampling error.
    noise : float
        How far `memorised` lies above chance when the labels are shuffled. It is no part of the bound.
    rows : int
        How many rows were counted.
    by_class : dict
        With three classes or more, a bound on telling each class from the rest, where chance is 50.
    """

    chance: float
    memorised: float
    margin: float
    noise: float
    rows: int
    by_class: dict[str, float] = field(default_factory=dict)

    @property
    def value(self) -> float:
        return min(100.0, self.memorised + self.margin)

    @property
    def signal(self) -> float:
        """An estimate, not a bound, of the best adversary's points above chance. Noise adds in quadrature."""
        return math.sqrt(max((self.memorised - self.chance) ** 2 - self.noise**2, 0))

    def forecast(self, rows: int) -> float:
        """Estimate the bound that this many rows of the same kind would give."""
        shrink = math.sqrt(self.rows / rows)
        return min(100.0, self.chance + math.hypot(self.signal, shrink * self.noise) + shrink * self.margin)


def compute_bound(codes: np.ndarray, labels: Dataset, groups: np.ndarray, seed: int = 0) -> Bound:
    """Bound the balanced accuracy of every function of a row's code, and of its task label if conditional.

    Parameters
    ----------
    codes : integer array of shape (n_samples,)
        Equal for two rows only if their erased vectors are equal.
    labels : Dataset
        The rows' labels, all known. Its vectors are not used.
    groups : integer array of shape (n_samples,)
        Rows of different groups are assumed to be independent.
    seed : int
        For the shuffles that estimate the noise. The bound does not depend on it.
    """
    classes, conditions = labels.attribute.values, labels.conditions
    weights = labels.weights / labels.weights.sum()
    codes = np.unique(codes, return_inverse=True)[1]
    cells = np.unique(codes * (conditions.max() + 1) + conditions, return_inverse=True)[1]

    rng = np.random.default_rng(seed)
    by_condition = np.argsort(conditions, kind="stable")
    shuffled_scores = []
    for _ in range(np.clip(MAX_SHUFFLED_ROWS // len(cells), 1, SHUFFLES)):
        shuffled = cells[np.lexsort((rng.random(len(cells)), conditions))]
        shuffled_scores.append(_memorised(shuffled, classes[by_condition], weights[by_condition]))

    by_class = {}
    for value, name in enumerate(labels.attribute.names if labels.n_classes > 2 else ()):
        member = classes == value
        if (balanced := _one_against_rest(member, conditions, weights)) is not None:
            by_class[name] = min(100.0, _memorised(cells, member, balanced) + _margin(balanced, groups))
    return Bound(
        chance=labels.chance,
        memorised=_memorised(cells, classes, weights),
        margin=_margin(weights, groups),
        noise=max(float(np.mean(shuffled_scores)) - labels.chance, 0.0),
        rows=len(labels),
        by_class=by_class,
    )


def _memorised(cells: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> float:
    """The sum over cells of the greatest weight that one class has there."""
    n_classes = int(classes.max()) + 1
    pairs, pair_of_row = np.unique(cells * n_classes + classes, return_inverse=True)
    heaviest = np.zeros(cells.max() + 1)
    np.maximum.at(heaviest, pairs // n_classes, np.bincount(pair_of_row, weights))
    return 100 * float(heaviest.sum())


def _margin(weights: np.ndarray, groups: np.ndarray) -> float:
    """Hoeffding's inequality, with each group as one variable between 0 and its total weight."""
    squares = np.square(np.bincount(groups, weights)).sum()
    return 100 * math.sqrt(-math.log(1 - CONFIDENCE) * squares / 2)


def _one_against_rest(member: np.ndarray, conditions: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Weights under which a class and the rest weigh the same in each condition that has both."""
    inside = np.bincount(conditions, weights * member)[conditions]
    outside = np.bincount(conditions, weights * ~member)[conditions]
    compared = (inside > 0) & (outside > 0)
    if not compared.any():
        return None
    side_total = np.where(compared, np.where(member, inside, outside), np.inf)
    balanced = weights * (inside + outside) / side_total
    return np.asarray(balanced / balanced.sum())
