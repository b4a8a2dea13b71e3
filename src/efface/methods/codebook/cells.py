"""k-means whose cells take the same share of every class.

A row goes to the nearest centre, but for a bias that depends on its predicted class. Rounds alternate
between moving the centres and fitting those biases.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from efface._data.dataset import Dataset, labelled_mask
from efface._utils.threads import ignoring_warnings
from efface.methods.codebook.features import Features


class Round(NamedTuple):
    temperature: float  # a multiple of the typical lead of a row's nearest centre
    penalty: float  # on the imbalance, where the vectors' variance is 1
    moves_centres: bool


# A high penalty at the start would empty cells rather than balance them.
SHAPING = (Round(1.0, 0.1, True), Round(1.0, 0.2, True), Round(0.7, 0.4, True), Round(0.5, 0.8, True))
SETTLING = (Round(0.4, 1.5, True), Round(0.3, 2.0, False), *[Round(0.2, 3.0, False)] * 3)
CANDIDATES = 10  # the cells among which a row can move in one round
STEPS_PER_ROUND = 15
MAX_MOVE = 1.5  # temperatures that a bias may move in a round; further, the candidates would be out of date
KMEANS_ROWS, KMEANS_ROWS_PER_CODE = 10_000, 50
BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class Cells:
    """Centres in the space of targets, and for each router probability a bias on each cell's score."""

    centres: np.ndarray
    biases: np.ndarray

    def layer(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """The weight and the bias of the linear layer that scores the cells."""
        weight = features.projection @ self.centres.T
        weight[features.n_axes :] += self.biases
        return weight, (-0.5 * np.square(self.centres).sum(1)).astype(np.float32)

    def best(self, features: Features, rows: np.ndarray, count: int = 1) -> np.ndarray:
        """Each of these rows' highest-scoring cells, the best first."""
        weight, bias = self.layer(features)
        found = np.empty((len(rows), min(count, len(bias))), int)
        for part in np.array_split(np.arange(len(rows)), len(rows) * len(bias) // BLOCK_CELLS + 1):
            scores = features.values[rows[part]] @ weight + bias
            for place in range(found.shape[1]):
                found[part, place] = top = scores.argmax(1)
                scores[np.arange(len(top)), top] = -np.inf
        return found


class Imbalance:
    """The chi-squared distance between the classes' distributions over cells, within each condition."""

    def __init__(self, data: Dataset) -> None:
        self._rows = np.flatnonzero(labelled_mask(data))
        data = data[self._rows]
        pairs = data.conditions * data.n_classes + data.attribute.values
        pairs, self._stratum = np.unique(pairs, return_inverse=True)
        conditions = pairs // data.n_classes
        same_condition = conditions[:, None] == conditions
        self._average = same_condition / same_condition.sum(1, keepdims=True)
        self._sizes = np.bincount(self._stratum)[:, None]
        self._weights = np.bincount(self._stratum, data.weights)[:, None] / data.weights.sum()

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


def initial_cells(features: Features, rows: np.ndarray, n_codes: int, rng: np.random.Generator) -> Cells:
    sample = rng.permutation(rows)[: max(KMEANS_ROWS, KMEANS_ROWS_PER_CODE * n_codes)]
    kmeans = KMeans(n_codes, n_init=1, max_iter=40, random_state=int(rng.integers(2**31)))
    with ignoring_warnings(ConvergenceWarning):
        kmeans.fit(features.values[sample] @ features.projection)
    return Cells(kmeans.cluster_centers_, np.zeros((features.values.shape[1] - features.n_axes, n_codes)))


def balance(
    cells: Cells, features: Features, rows: np.ndarray, attributes: Sequence[Dataset], rounds: Sequence[Round]
) -> Cells:
    """Improve the cells on these rows, for each of the attributes."""
    imbalances = [Imbalance(data[rows]) for data in attributes if labelled_mask(data)[rows].any()]
    targets = features.values[rows] @ features.projection
    probabilities = features.values[rows, features.n_axes :].astype(np.float64)

    def exact_imbalance(cells: Cells) -> float:
        codes = cells.best(features, rows)
        return sum(each(codes, np.ones(codes.shape), len(cells.centres))[0] for each in imbalances)

    for current in rounds:
        if current.moves_centres:
            codes = cells.best(features, rows)[:, 0]
            cells = Cells(cell_means(targets, codes, cells.centres), cells.biases)
        candidates = cells.best(features, rows, CANDIDATES)
        costs = np.stack(
            [np.square(targets - cells.centres[each]).sum(1) / 2 for each in candidates.T], axis=1
        )
        move = _fit_biases(cells.biases, probabilities, candidates, costs, imbalances, current) - cells.biases
        if current.moves_centres:
            cells = Cells(cells.centres, cells.biases + move)
        else:
            # The softened problem only approximates the real one, which therefore picks the step's length.
            steps = (Cells(cells.centres, cells.biases + length * move) for length in (0, 0.5, 1))
            cells = min(steps, key=exact_imbalance)
    return cells


def cell_means(X: np.ndarray, codes: np.ndarray, default: np.ndarray) -> np.ndarray:
    """The mean row of each cell. An empty cell gets its row of `default`."""
    counts = np.bincount(codes, minlength=len(default))[:, None]
    sums = csr_array((np.ones(len(X)), (codes, np.arange(len(X)))), (len(default), len(X))) @ X
    return np.where(counts > 0, sums / np.maximum(counts, 1), default).astype(np.float32)


def _fit_biases(
    start: np.ndarray,
    probabilities: np.ndarray,
    candidates: np.ndarray,
    costs: np.ndarray,
    imbalances: Sequence[Imbalance],
    current: Round,
) -> np.ndarray:
    """Minimise distortion plus imbalance, with the choice among a row's candidates softened to a softmax."""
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
        for imbalance in imbalances:
            distance, grad = imbalance(candidates, shares, n_codes)
            loss += current.penalty * distance
            shares_grad += current.penalty * grad
        logits_grad = shares * (shares_grad - np.vecdot(shares, shares_grad)[:, None])
        by_cell = csr_array((logits_grad.ravel(), candidates.ravel(), row_starts), (n_rows, n_codes))
        return loss, (by_cell.T @ probabilities).ravel()

    options = {"maxiter": STEPS_PER_ROUND, "maxfun": 2 * STEPS_PER_ROUND, "gtol": 1e-8}
    flat = start.T.ravel() / temperature
    reach = Bounds(flat - MAX_MOVE, flat + MAX_MOVE)
    found = minimize(loss_and_grad, flat, method="L-BFGS-B", jac=True, bounds=reach, options=options)
    return np.asarray(found.x.reshape(n_codes, -1).T * temperature)
