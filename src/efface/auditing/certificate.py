"""The certificate: an upper bound on what any adversary can read from outputs that repeat.

It counts an eraser's outputs on every audited row, and checks what the bound assumes. docs/audit.md has the proof.
"""

import hashlib
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

from efface._data.dataset import Dataset, joined
from efface._data.reader import BATCH_ROWS, Reader
from efface.auditing.duplicates import near_sets
from efface.auditing.thresholds import CONFIDENCE
from efface.eraser.fitted_rows import Sketch

SHUFFLES = 8
MAX_SHUFFLED_ROWS = 2_000_000  # over all the shuffles
MIN_ROWS_PER_OUTPUT = 2
TRIAL_ROWS, TRIAL_DISTINCT_SHARE = 10_000, 0.99  # counting stops early if the first rows hardly repeat
MAX_ALLOWED_FOR = 0.05  # the share of fitted rows that is added to the bound; real data repeats a few
RECHECKED_ROWS, MAX_CHANGED_SHARE = 256, 0.02  # rounding may move a row that lies on a cell's boundary
NEAR = 0.35  # wider than the audit's own search for copies, since joining too many rows only widens the bound
MIN_PURITY = 0.8
FORECAST_FACTORS = (4, 16, 100)


@dataclass(frozen=True)
class Bound:
    """A bound on every adversary's balanced accuracy, with the parts that `Certificate` describes."""

    chance: float
    memorised: float
    margin: float
    noise: float  # how far `memorised` lies above chance on shuffled labels; it is no part of the bound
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

    `codes` are equal only for equal erased vectors, and rows of different `groups` are assumed to be independent.
    The `seed` is for the shuffles that estimate the noise, and the bound does not depend on it.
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


@dataclass(frozen=True)
class BoundForecast:
    """An estimate of the `bound` that an audit of this many `rows` would give."""

    rows: int
    bound: float


@dataclass(frozen=True)
class Certificate:
    """A bound on every adversary, or the reason why there is none. Figures are in percent or points.

    Parameters
    ----------
    bound : float or None
        No function of an erased row has a higher balanced accuracy on new rows of this kind.
    withheld : str or None
        Why there is no bound: "continuous", "outputs_differ", "not_a_function", "fitted_rows" or
        "contradicted".
    reason : str or None
        The same in plain words.
    confidence : float
        The probability with which the bound holds.
    chance : float or None
        What guessing scores on the counted rows.
    memorised, margin, fitted_allowance : float or None
        The bound's three terms: the score of an adversary that memorised these rows, the allowance for
        sampling error, and the weight of rows that the eraser was fitted on.
    fitted_checked : bool
        Whether the fitted rows were known, so that the audited rows could be checked against them.
    rows, groups, outputs : int or None
        How many rows, independent groups of rows, and distinct erased vectors were counted.
    by_class : dict
        With three classes or more, a bound on telling each class from the rest, where chance is 50.
    forecasts : list of BoundForecast
        What more rows would give.
    """

    bound: float | None = None
    withheld: str | None = None
    reason: str | None = None
    confidence: float = 100 * CONFIDENCE
    chance: float | None = None
    memorised: float | None = None
    margin: float | None = None
    fitted_allowance: float | None = None
    fitted_checked: bool = False
    rows: int | None = None
    groups: int | None = None
    outputs: int | None = None
    by_class: dict[str, float] = field(default_factory=dict)
    forecasts: list[BoundForecast] = field(default_factory=list)

    @property
    def excess(self) -> float | None:
        """The bound's points over chance."""
        return None if self.bound is None or self.chance is None else self.bound - self.chance

    def passes(self, max_leakage: float) -> bool:
        """Whether there is a bound, and it lies within `max_leakage` points of chance."""
        return self.excess is not None and self.excess <= max_leakage

    def checked_against(self, lower_ends: Iterable[float]) -> "Certificate":
        """Withhold the bound if the lower end of some adversary's interval lies above it."""
        highest = max(lower_ends, default=0.0)
        if self.bound is None or highest <= self.bound:
            return self
        reason = (
            f"An adversary scored at least {highest:.1f}%, above the {self.bound:.1f}% that counting gave, so an "
            "assumption fails. The rows may not be independent: name their person or source with groups "
            "(--group-column)."
        )
        return replace(self, bound=None, withheld="contradicted", reason=reason, by_class={}, forecasts=[])


def certify(
    labels: Dataset,
    original: Reader,
    erased: Reader,
    fitted_sketch: Sketch | None = None,
    fitted_X: np.ndarray | None = None,
    seed: int = 0,
) -> Certificate:
    """Bound every adversary, from all the labelled rows. Memory holds 48 numbers a row, and one batch.

    The audited rows are checked against the eraser's sketch and against `fitted_X`, where those are known.
    """
    if labels.attribute.is_continuous:
        reason = "The bound is for classes, and this attribute is continuous. Cut it into ranges to get one."
        return Certificate(withheld="continuous", reason=reason)
    rows = np.flatnonzero(labels.is_labelled)
    labels = labels[rows]
    labels = replace(labels, attribute=labels.attribute.compacted())

    codes = _output_codes(erased(rows))
    n_outputs = len(np.unique(codes))
    if n_outputs * MIN_ROWS_PER_OUTPUT > len(codes):
        reason = (
            f"The vectors hardly repeat: {len(codes):,} rows have {n_outputs:,} different values. A bound needs "
            "far fewer outputs than rows, as efface.Codebook (--method codebook) gives."
        )
        return Certificate(withheld="outputs_differ", reason=reason)
    counted = Certificate(chance=labels.chance, rows=len(rows), outputs=n_outputs)

    again = np.sort(np.random.default_rng(seed).permutation(len(codes))[:RECHECKED_ROWS])
    if np.mean(_output_codes(erased(rows[again])) != codes[again]) > MAX_CHANGED_SHARE:
        reason = (
            "The eraser gave other outputs when it was given the same rows in another batch. The bound needs a "
            "fixed function of one row."
        )
        return replace(counted, withheld="not_a_function", reason=reason)

    fitted = [] if fitted_X is None else np.array_split(fitted_X, len(fitted_X) // BATCH_ROWS + 1)
    sets, fitted_sets = np.split(near_sets(itertools.chain(original(rows), fitted), NEAR), [len(rows)])
    sets = _without_common_values(sets, labels, fitted_sets)
    fitted_share = float(np.average(np.isin(sets, fitted_sets), weights=labels.weights))
    if fitted_sketch is not None:
        fitted_share = max(fitted_share, fitted_sketch.share_of(original(rows)))
    counted = replace(counted, fitted_checked=fitted_X is not None or fitted_sketch is not None)
    if fitted_share > MAX_ALLOWED_FOR:
        reason = (
            f"About {fitted_share:.0%} of the audited rows, or near copies of them, were used to fit the "
            "eraser. Rows that chose an eraser cannot certify it. Audit rows that it never saw."
        )
        return replace(counted, withheld="fitted_rows", reason=reason)

    groups = joined(labels.group_ids, sets)
    bound = compute_bound(codes, labels, groups, seed)
    allowance = 100 * fitted_share

    def allowing(value: float) -> float:
        return min(100.0, value + allowance)

    larger = [factor * len(rows) for factor in FORECAST_FACTORS]
    return replace(
        counted,
        bound=allowing(bound.value),
        memorised=bound.memorised,
        margin=bound.margin,
        fitted_allowance=allowance,
        groups=len(np.unique(groups)),
        by_class={name: allowing(value) for name, value in bound.by_class.items()},
        forecasts=[BoundForecast(count, allowing(bound.forecast(count))) for count in larger],
    )


def _output_codes(batches: Iterable[np.ndarray]) -> np.ndarray:
    """A 64-bit digest of each row's exact bytes: an adversary can read a difference in the last bit."""
    parts: list[np.ndarray] = []
    n_rows = 0
    for batch in batches:
        digests = b"".join(hashlib.sha256(row.data).digest()[:8] for row in np.ascontiguousarray(batch))
        parts.append(np.frombuffer(digests, np.int64))
        trial_ends = n_rows < TRIAL_ROWS <= n_rows + len(batch)
        n_rows += len(batch)
        if trial_ends and len(np.unique(np.concatenate(parts))) > TRIAL_DISTINCT_SHARE * n_rows:
            break
    return np.concatenate(parts)


def _without_common_values(sets: np.ndarray, labels: Dataset, taken: np.ndarray) -> np.ndarray:
    """Copies of a row are no new evidence. A vector that occurs with several classes is a common value instead.

    Its rows get numbers of their own, none of which is `taken`.
    """
    weights = csr_array((labels.weights, (sets, labels.attribute.values)))
    is_copy = weights.max(1).toarray().ravel() >= MIN_PURITY * weights.sum(1)
    return np.where(is_copy[sets], sets, max(sets.max(), taken.max(initial=0)) + 1 + np.arange(len(sets)))
