"""k-means whose cells take the same share of every class.

A row goes to the nearest centre, but for a bias that depends on its predicted class. Rounds alternate
between moving the centres and fitting those biases.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array

from efface._data.dataset import Dataset
from efface._numerics.moments import group_means
from efface._numerics.neighbours import largest
from efface._utils.threads import parallel_map


class BalancingRound(NamedTuple):
    temperature: float  # a multiple of the typical lead of a row's nearest centre
    penalty: float  # on the imbalance, where the points' variance is 1
    moves_centres: bool
    steps: int = 15


# A high penalty at the start would empty cells rather than balance them.
SHAPING = (
    *[[BalancingRound(1.0, 0.3, True, 5)] * 4] * 3,
    [BalancingRound(0.7, 1.0, True, 10)] * 4,
    [BalancingRound(0.5, 2.0, True)] * 3,
)
SETTLING = [
    BalancingRound(temperature, 3.0, False) for temperature in (0.5, 0.5, 0.5, 0.3, 0.2, 0.1, 0.1, 0.05, 0.05)
]
WARM_ROUNDS, SETTLED = 3, 0.25  # the second is a share of the imbalance that sampling noise gives
MIN_CELL = 10  # different rows, or people; the mean of fewer would give them away
MIN_SIZE_SHARE = 0.3  # of the mean size; a smaller cell cannot be balanced reliably
LOPSIDED = 0.3  # Cramér's V², beyond which a cell's mix of classes is past repair
CANDIDATES = 10  # the cells among which a row can move in one round
MAX_MOVE = 1.5  # temperatures that a bias may move in a round; further, the candidates would be out of date
# The cost of a large cell. In many dimensions, a few central ones would take most of the rows.
CROWDING = 4.0
SHAPING_ROWS, SHAPING_ROWS_PER_CODE = 20_000, 80  # the larger count places the centres
BLOCK_CELLS = 2**20


class LinearRule(NamedTuple):
    """A row goes to the cell with the highest entry of x `weight` + `bias`."""

    weight: np.ndarray
    bias: np.ndarray

    def among(self, cells: np.ndarray) -> "LinearRule":
        return LinearRule(self.weight[:, cells], self.bias[cells])

    def codes(self, inputs: np.ndarray) -> np.ndarray:
        weight, bias = map(np.float32, self)
        blocks = np.array_split(inputs, len(inputs) * len(self.bias) // BLOCK_CELLS + 1)
        return np.concatenate(list(parallel_map(lambda block: (block @ weight + bias).argmax(1), blocks)))


@dataclass(frozen=True)
class Cells:
    """Centres, and for each of a row's probabilities, a bias on each cell's score."""

    centres: np.ndarray
    biases: np.ndarray
    # For the fitted rows: the cell whose centre each one helped to place, and what that adds to its score there.
    own: tuple[np.ndarray, np.ndarray] | None = None

    def __getitem__(self, kept: np.ndarray) -> "Cells":
        return Cells(self.centres[kept], self.biases[:, kept])

    @property
    def rule(self) -> LinearRule:
        """On a row's point, followed by its probabilities."""
        return LinearRule(np.r_[self.centres.T, self.biases], -0.5 * np.square(self.centres).sum(1))

    def best(
        self, points: np.ndarray, probabilities: np.ndarray, count: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's highest-scoring cells, and half its squared distance from each, less a constant."""
        layer = np.vstack(self.rule).astype(np.float32)

        def search(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores = np.c_[points[rows], probabilities[rows], np.ones(len(rows), np.float32)] @ layer
            if self.own is not None:
                scores[np.arange(len(rows)), self.own[0][rows]] -= self.own[1][rows]
            found = scores.argmax(1)[:, None] if count == 1 else largest(scores, min(count, layer.shape[1]))
            biases = np.einsum("ijr,ir->ij", self.biases.T[found], probabilities[rows])
            return found, biases - np.take_along_axis(scores, found, 1)

        blocks = np.array_split(np.arange(len(points)), len(points) * layer.shape[1] // BLOCK_CELLS + 1)
        found, costs = zip(*parallel_map(search, blocks), strict=True)
        return np.concatenate(found), np.concatenate(costs)

    def codes(self, points: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return self.best(points, probabilities)[0][:, 0]


class Imbalance:
    """The chi-squared distance between the classes' distributions over cells, within each condition."""

    def __init__(self, data: Dataset) -> None:
        self._rows = np.flatnonzero(data.is_labelled)
        data = data[self._rows]
        pairs = data.conditions * data.n_classes + data.attribute.values
        pairs, self._stratum = np.unique(pairs, return_inverse=True)
        conditions = pairs // data.n_classes
        same_condition = conditions[:, None] == conditions
        self._average = same_condition / same_condition.sum(1, keepdims=True)
        self._sizes = np.bincount(self._stratum)[:, None]
        weights = np.bincount(self._stratum, data.weights)[:, None]
        # Small task labels count for more than their rows, since the verdict judges each on its own too.
        weights = weights / np.sqrt(same_condition @ weights + 1e-12)
        # The distance grows with the classes, and so does the part of it that is only sampling noise.
        self._weights = weights / weights.sum() / np.sqrt(max(data.n_classes - 1, 1))

    def __call__(self, candidates: np.ndarray, shares: np.ndarray, n_codes: int) -> tuple[float, np.ndarray]:
        """Return the distance, and its gradient in each row's `shares` of its `candidates`."""
        index = self._stratum[:, None] * n_codes + candidates[self._rows]
        counts = np.bincount(index.ravel(), shares[self._rows].ravel(), len(self._sizes) * n_codes)
        distributions = counts.reshape(-1, n_codes) / self._sizes
        mean = self._average @ distributions
        relative = (distributions - mean) / (mean + 0.05 / n_codes)
        distance = float((self._weights * relative * (distributions - mean)).sum())
        grad = self._weights * (2 * relative - self._average @ relative**2) / self._sizes
        shares_grad = np.zeros(shares.shape)
        shares_grad[self._rows] = grad.ravel()[index]
        return distance, shares_grad


def fit_cells(
    points: np.ndarray,
    probabilities: np.ndarray,
    attributes: Sequence[Dataset],
    n_codes: int,
    rng: np.random.Generator,
) -> Cells:
    """Place the centres on a sample that takes labelled rows first, and balance the cells on all the rows."""
    count = max(SHAPING_ROWS, SHAPING_ROWS_PER_CODE * n_codes)
    rows = np.lexsort((rng.random(len(points)), ~attributes[0].is_labelled))[:count]
    cells = _shaped(points[rows], probabilities[rows], [data[rows] for data in attributes], n_codes, rng)
    # A row pulls its own centre towards it, and a new row does not. The last rounds leave that pull out.
    codes = cells.codes(points, probabilities)
    centres = cell_means(points, codes, cells.centres)
    pull = np.square(points - centres[codes]).sum(1) / np.maximum(np.bincount(codes)[codes] - 1, 1)
    cells = Cells(centres, cells.biases, (codes, pull))
    # Colder rounds fit these very rows, and new ones less. They are for clusters, which warm rounds leave lopsided.
    cells = balance(cells, points, probabilities, attributes, SETTLING[:WARM_ROUNDS])
    for current in SETTLING[WARM_ROUNDS:]:
        codes = cells.codes(points, probabilities)
        tests = (_pearson(data, codes, len(cells.centres)) for data in attributes)
        if all(statistic.sum() <= SETTLED * freedom * len(statistic) for statistic, freedom, _ in tests):
            break
        cells = balance(cells, points, probabilities, attributes, [current])
    return cells


def _shaped(
    points: np.ndarray,
    probabilities: np.ndarray,
    attributes: Sequence[Dataset],
    n_codes: int,
    rng: np.random.Generator,
) -> Cells:
    """Between phases, cells that are small or lopsided make way for halves of the largest."""
    seeds = points[rng.permutation(len(points))[:n_codes]]
    cells = Cells((seeds + points.mean(0)) / 2, np.zeros((probabilities.shape[1], len(seeds))))
    for phase in SHAPING:
        cells = balance(cells, points, probabilities, attributes, phase)
        codes = cells.codes(points, probabilities)
        sizes = np.bincount(codes, minlength=len(cells.centres))
        is_bad = sizes < max(MIN_CELL, MIN_SIZE_SHARE * len(points) / n_codes)
        if phase[0].penalty > SHAPING[0][0].penalty:  # the first phases hardly balance
            is_bad |= np.any([_lopsided(data, codes, len(sizes)) for data in attributes], axis=0)
        is_bad[sizes.argmax()] &= not is_bad.all()
        halved = np.argsort(-np.where(is_bad, 0, sizes))[: min(is_bad.sum(), (~is_bad).sum())]
        halved = halved[: 0 if phase is SHAPING[-1] else None]
        cells = cells[np.r_[halved, np.flatnonzero(~is_bad)]]
        for place, cell in enumerate(halved):
            cells.centres[place] += 0.05 * (
                points[rng.choice(np.flatnonzero(codes == cell))] - cells.centres[place]
            )
    return cells


def _lopsided(data: Dataset, codes: np.ndarray, n_codes: int) -> np.ndarray:
    """Whether each cell is far from the classes' usual shares within each condition, by more than chance explains."""
    statistic, freedom, sizes = _pearson(data, codes, n_codes)
    return np.asarray(statistic - 2 * freedom > LOPSIDED * (data.n_classes - 1) * sizes)


def _pearson(data: Dataset, codes: np.ndarray, n_codes: int) -> tuple[np.ndarray, int, np.ndarray]:
    """Each cell's chi-squared statistic for its mix of classes, the degrees of freedom, and the cells' sizes."""
    known = data.is_labelled
    counts = np.zeros((n_codes, data.conditions.max() + 1, data.n_classes))
    np.add.at(counts, (codes[known], data.conditions[known], data.attribute.values[known]), 1)
    totals = counts.sum(0)
    expected = counts.sum(2, keepdims=True) * totals / totals.sum(1, keepdims=True).clip(1)
    statistic = ((counts - expected) ** 2 / expected.clip(1)).sum((1, 2))
    return statistic, int(((totals > 0).sum(1) - 1).clip(0).sum()), counts.sum((1, 2))


def balance(
    cells: Cells,
    points: np.ndarray,
    probabilities: np.ndarray,
    attributes: Sequence[Dataset],
    rounds: Sequence[BalancingRound],
) -> Cells:
    """Improve the cells for each of the attributes, which label these rows."""
    imbalances = [Imbalance(data) for data in attributes if data.is_labelled.any()]

    def exact_imbalance(cells: Cells) -> float:
        codes = cells.codes(points, probabilities)[:, None]
        return sum(each(codes, np.ones(codes.shape), len(cells.centres))[0] for each in imbalances)

    for current in rounds if len(cells.centres) > 1 else ():
        if current.moves_centres:
            cells = Cells(cell_means(points, cells.codes(points, probabilities), cells.centres), cells.biases)
        candidates, costs = cells.best(points, probabilities, CANDIDATES)
        move = _fit_biases(cells.biases, probabilities, candidates, costs, imbalances, current) - cells.biases
        # The softened problem only approximates the real one, which therefore picks a last step's length.
        steps = [replace(cells, biases=cells.biases + length * move) for length in (1, 0.5, 0)]
        cells = steps[0] if current.moves_centres else min(steps, key=exact_imbalance)
    return cells


def cell_means(X: np.ndarray, codes: np.ndarray, default: np.ndarray) -> np.ndarray:
    """The mean row of each cell. An empty cell gets its row of `default`."""
    is_used = np.bincount(codes, minlength=len(default))[:, None] > 0
    means = group_means(X.astype(np.float64), codes, len(default))
    return np.where(is_used, means, default).astype(np.float32)


def _fit_biases(
    start: np.ndarray,
    probabilities: np.ndarray,
    candidates: np.ndarray,
    costs: np.ndarray,
    imbalances: Sequence[Imbalance],
    current: BalancingRound,
) -> np.ndarray:
    """Minimise distortion, crowding and imbalance, with the choice among a row's candidates softened to a softmax."""
    n_rows, n_codes = len(candidates), start.shape[1]
    nearest_two = np.sort(costs, axis=1)[:, :2]
    temperature = current.temperature * (float(np.median(nearest_two[:, 1] - nearest_two[:, 0])) or 1.0)
    row_starts = np.arange(n_rows + 1) * candidates.shape[1]

    def loss_and_grad(flat: np.ndarray) -> tuple[float, np.ndarray]:
        biases = flat.reshape(n_codes, -1)
        logits = np.einsum("ijr,ir->ij", biases[candidates], probabilities) - costs / temperature
        shares = np.exp(logits - logits.max(1, keepdims=True))
        shares /= shares.sum(1, keepdims=True)
        shares_grad = (costs + temperature * np.log(shares + 1e-300)) / n_rows
        loss = float((shares * shares_grad).sum())  # with the entropy, zero biases minimise the distortion
        mass = np.bincount(candidates.ravel(), shares.ravel(), n_codes) / n_rows
        crowding = CROWDING * temperature * np.log1p(n_codes * mass)
        loss += float((mass + 1 / n_codes) @ crowding)
        shares_grad += crowding[candidates] / n_rows
        for imbalance in imbalances:
            distance, grad = imbalance(candidates, shares, n_codes)
            loss += current.penalty * distance
            shares_grad += current.penalty * grad
        logits_grad = shares * (shares_grad - np.vecdot(shares, shares_grad)[:, None])
        by_cell = csr_array((logits_grad.ravel(), candidates.ravel(), row_starts), (n_rows, n_codes))
        return loss, (by_cell.T @ probabilities).ravel()

    options = {"maxiter": current.steps, "maxfun": 2 * current.steps, "gtol": 1e-8}
    flat = start.T.ravel() / temperature
    reach = Bounds(flat - MAX_MOVE, flat + MAX_MOVE)
    found = minimize(loss_and_grad, flat, method="L-BFGS-B", jac=True, bounds=reach, options=options)
    return np.asarray(found.x.reshape(n_codes, -1).T * temperature)
