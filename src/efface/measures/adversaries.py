"""Models that try to read the attribute. Each is trained on some rows, and gives outputs for others.

`targets.py` says what the columns of an output mean.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg
from scipy.special import log_softmax
from sklearn.tree import DecisionTreeRegressor

from efface._data.dataset import Dataset
from efface._numerics.linalg import cholesky_in_place
from efface._numerics.linear_models import fit_logistic
from efface._numerics.probe import Examples, Probe, Schedule
from efface.eraser.ops import NUMPY
from efface.eraser.steps import activations
from efface.measures.features import View
from efface.measures.targets import n_outputs, training_targets

Predict = Callable[[Dataset, np.ndarray, np.random.Generator], np.ndarray]
MLP_HIDDEN = (512, 512)
MLP_FULL_DIMENSION = 1024  # beyond this the first layer narrows, so that its cost stays the same
MLP_STEPS, MLP_MIN_STEPS, MLP_EPOCHS = 300, 75, 30
TREE_COORDINATES, TREE_BINS, TREE_ROWS = 48, 16, 2_000
KERNEL_BLOCK, PREDICTED_BLOCK = 384, 6_144
UNSEEN_CLASS = -30.0  # the log-probability of a class that the training rows lack


def linear(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Logistic regression, or ridge regression for a continuous attribute."""
    if not train.n_classes:
        return np.asarray(X_test @ _ridge_coefficients(train.X, training_targets(train)))
    model = fit_logistic(train.X, train.target, train.weights, C=0.1)
    output = np.full((len(X_test), train.n_classes), UNSEEN_CLASS)
    output[:, model.classes_] = log_probabilities(model.decision_function(X_test).reshape(len(X_test), -1))
    return output


def _ridge_coefficients(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """The penalty equals the dimension: a prior that the rows explain about half of the variance."""
    X = X - X.mean(0)
    gram = (X.T @ X).astype(np.float64)
    gram[np.diag_indices_from(gram)] += X.shape[1]
    return np.asarray(np.linalg.solve(gram, X.T @ Y), np.float32)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """A single column is the logit of the second of two classes."""
    both = np.c_[np.zeros(len(logits)), logits] if logits.shape[1] == 1 else logits
    return np.asarray(log_softmax(both, axis=1))


def _gaussian_kernel(A: np.ndarray, B: np.ndarray, gamma: float) -> np.ndarray:
    """Block by block, to stay in the cache. If B is A, only the lower triangle is filled."""
    kernel = np.zeros((len(A), len(B)), np.float32)
    squares = gamma * np.vecdot(B, B)
    for start in range(0, len(A), KERNEL_BLOCK):
        rows = A[start : start + KERNEL_BLOCK]
        end = start + len(rows) if B is A else len(B)
        block = (2 * gamma * rows) @ B[:end].T
        block -= gamma * np.vecdot(rows, rows)[:, None]
        block -= squares[:end]
        np.exp(block.clip(-30, 0, out=block), out=kernel[start : start + len(rows), :end])
    return kernel


def rbf(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A least-squares SVM with a Gaussian kernel, which solves for all the outputs at once."""
    gamma = 1 / (float(train.X.var(0).sum()) or 1)
    kernel = _gaussian_kernel(train.X, train.X, gamma)
    kernel[np.diag_indices_from(kernel)] += 1 / train.weights.clip(1e-3, 50)
    upper = cholesky_in_place(kernel).T
    right_sides = np.c_[training_targets(train), np.ones(len(train), np.float32)]
    solution = scipy.linalg.cho_solve((upper, False), right_sides, check_finite=False)
    intercept = solution[:, :-1].sum(0) / solution[:, -1].sum()
    coefficients = solution[:, :-1] - np.outer(solution[:, -1], intercept)
    blocks = np.split(X_test, range(PREDICTED_BLOCK, len(X_test), PREDICTED_BLOCK))
    outputs = [_gaussian_kernel(block, train.X, gamma) @ coefficients for block in blocks]
    return np.asarray(np.concatenate(outputs) + intercept)


def trees(
    train: Dataset, X_test: np.ndarray, rng: np.random.Generator, rounds: int = 20, rate: float = 0.25
) -> np.ndarray:
    """Boosted regression trees, on the coordinates whose histograms say most about the attribute."""
    residual = training_targets(train).astype(np.float64)
    chosen = _telling_coordinates(train.X, residual * train.weights[:, None])
    X, X_test = train.X[:, chosen], X_test[:, chosen]
    output = np.zeros((len(X_test), residual.shape[1]))
    # Each tree sees a sample. Rows of rare classes weigh more, so they are nearly always in it.
    included = np.minimum(train.weights * TREE_ROWS / len(train), 1) if len(train) > TREE_ROWS else 1.0
    weights = train.weights / np.maximum(included, 1e-12)
    for _ in range(rounds):
        rows = rng.random(len(train)) < included
        tree = DecisionTreeRegressor(
            max_leaf_nodes=12,
            max_features=min(len(chosen), 16),
            min_samples_leaf=min(10, max(2, len(train) // 40)),
            random_state=int(rng.integers(2**31)),
        ).fit(X[rows], residual[rows], sample_weight=weights[rows])
        residual -= rate * tree.predict(X)
        output += rate * tree.predict(X_test)
    return output


def _telling_coordinates(X: np.ndarray, weighted_targets: np.ndarray) -> np.ndarray:
    """The coordinates with the largest chi-squared statistic between their bins and any one target."""
    if X.shape[1] <= TREE_COORDINATES:
        return np.arange(X.shape[1])
    columns = np.c_[weighted_targets / (weighted_targets.std(0) + 1e-12), np.ones(len(X))].astype(np.float32)
    edges = np.quantile(X[:: max(1, len(X) // 500)], np.arange(1, TREE_BINS) / TREE_BINS, axis=0)
    below = [columns.T @ (edge >= X).astype(np.float32) for edge in edges.astype(np.float32)]
    totals = np.broadcast_to(columns.sum(0)[:, None], below[0].shape)
    in_bins = np.diff([np.zeros_like(totals), *below, totals], axis=0)
    statistic = (in_bins[:, :-1] ** 2 / np.maximum(in_bins[:, -1:], 1)).sum(0)
    return np.argsort(-statistic.max(0), kind="stable")[:TREE_COORDINATES]


class _AllTargets(Examples):
    """For a continuous attribute, a network learns every column of the targets."""

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        if self.is_continuous:
            self.outputs, self.targets = n_outputs(data), training_targets(data)

    def loss_grad(self, output: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.is_continuous:
            return np.asarray((output - self.targets[rows]) / len(rows))
        return np.asarray(super().loss_grad(output, rows))


def mlp_hidden(dimension: int) -> tuple[int, int]:
    first, second = MLP_HIDDEN
    return min(first, max(first * MLP_FULL_DIMENSION // dimension, 64)), second


def _network_output(probe: Probe, X: np.ndarray) -> np.ndarray:
    output = probe.output(X)
    return output if probe.examples.is_continuous else log_probabilities(output)


def _train_in_chunks(data: Dataset, steps: int, chunk: int, rng: np.random.Generator) -> Iterator[Probe]:
    probe = Probe(data.X.shape[1], mlp_hidden(data.X.shape[1]), _AllTargets(data), rng)
    for _ in range(max(1, steps // chunk)):
        yield probe.train(data.X, Schedule(chunk, rate=1e-3))


def mlp(train: Dataset, X_test: np.ndarray, rng: np.random.Generator, steps: int = MLP_STEPS) -> np.ndarray:
    """Two hidden layers of 512, the adversary of Iskander et al. 2023."""
    if not train.n_classes:
        return _regression_mlp(train, X_test, rng, steps)
    steps = min(steps, max(MLP_MIN_STEPS, MLP_EPOCHS * len(train) // Schedule.batch_size))
    watched = train.sample(500, rng)
    for probe in _train_in_chunks(train, steps, 25, rng):
        fitted = _network_output(probe, watched.X)[np.arange(len(watched)), watched.target]
        if -fitted.mean() < 0.01:  # it has memorised the rows
            break
    return _network_output(probe, X_test)


def _regression_mlp(train: Dataset, X_test: np.ndarray, rng: np.random.Generator, steps: int) -> np.ndarray:
    """A regression overfits within a few batches, so it stops when held-out rows no longer gain."""
    inner, held = train.split(0.1, rng)
    if len(held) < 2 or len(inner) < 2:
        return np.zeros((len(X_test), n_outputs(train)))
    held = held.sample(600, rng)
    wanted, best, stale = training_targets(held), -np.inf, 0
    for probe in _train_in_chunks(inner, steps, 10, rng):
        found = probe.output(held.X)
        correlations = (wanted * found).mean(0) / (found.std(0) + 1e-12)
        if (gain := correlations.sum()) > best + 0.01:
            best, layers, stale = gain, probe.snapshot(), 0
        elif (stale := stale + 1) == 2:
            break
    *_, output = activations(layers, X_test, NUMPY.relu)
    return np.asarray(output)


def small_mlp(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A lighter network, for when many erasers are to be scored."""
    probe = Probe(train.X.shape[1], [128], _AllTargets(train), rng)
    schedule = Schedule(200, 4e-3, anneal=True) if train.n_classes else Schedule(40, 2e-3, anneal=True)
    return _network_output(probe.train(train.X, schedule), X_test)


@dataclass(frozen=True)
class Adversary:
    """A model. With `by_task`, one is trained for each task label, and only in a conditional audit."""

    name: str
    predict: Predict
    whitened: bool = False
    lengths: bool = False  # whether it sees only how long each row is
    by_task: bool = False

    @property
    def view(self) -> View:
        if self.lengths:
            return "whitened_lengths" if self.whitened else "lengths"
        return "whitened" if self.whitened else "standardised"


@dataclass(frozen=True)
class Vote:
    """A vote of the `k` nearest labelled rows, by cosine."""

    name: str
    k: int
    continuous_only: bool = False


@dataclass(frozen=True)
class Informed:
    """A network that may call the eraser. It is trained on `rows` synthetic rows, once they are erased."""

    name: str
    rows: int = 50_000
    steps: int = 900


@dataclass(frozen=True)
class Denoised:
    """A vote of labelled rows that were erased without the eraser's noise. The sharper, the fewer count."""

    name: str
    sharpness: float


AnyAdversary = Adversary | Vote | Informed | Denoised
_LINEAR, _RBF = Adversary("linear", linear), Adversary("rbf_svm", rbf)
_few_trees = partial(trees, rounds=6, rate=0.5)
_NEIGHBOURS = Vote("nearest_neighbours", 40)

LIGHT_ADVERSARIES: tuple[AnyAdversary, ...] = (_LINEAR, _RBF, _NEIGHBOURS, Adversary("small_mlp", small_mlp))
FAST_ADVERSARIES: tuple[AnyAdversary, ...] = (
    _LINEAR,
    _RBF,
    Vote("nearest_1", 1),
    Vote("nearest_10", 10),
    _NEIGHBOURS,
    Vote("nearest_160", 160, continuous_only=True),
    Adversary("length", _few_trees, lengths=True),
    Adversary("by_task_linear", linear, by_task=True),
    Adversary("by_task_rbf", rbf, by_task=True),
)
SLOW_ADVERSARIES: tuple[AnyAdversary, ...] = (
    Adversary("boosted_trees", trees),
    Adversary("mlp", mlp),
    Adversary("whitened_linear", linear, whitened=True),
    Adversary("whitened_mlp", mlp, whitened=True),
    Adversary("whitened_length", _few_trees, whitened=True, lengths=True),
    Informed("informed_mlp"),
)
ADVERSARIES = FAST_ADVERSARIES + SLOW_ADVERSARIES
# A separate threat, which counts only if the eraser's file is public.
DENOISED_ADVERSARIES: tuple[AnyAdversary, ...] = (
    Denoised("denoised_vote_broad", 1),
    Denoised("denoised_vote", 2),
    Denoised("denoised_vote_sharp", 4),
)
