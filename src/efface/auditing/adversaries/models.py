"""Models that try to read the attribute. Each is trained on some rows, and gives outputs for others.

`targets.py` says what the columns of an output mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax
from sklearn.tree import DecisionTreeRegressor

from efface._numerics.classifiers import fit_logistic
from efface._numerics.networks import Backend, Examples, Probe, Schedule
from efface._utils.linalg import ridge
from efface.auditing.adversaries.evidence import Evidence, View, Views, Work
from efface.auditing.adversaries.targets import TrainingSet, n_outputs
from efface.auditing.protocols import Protocols
from efface.eraser.ops import NUMPY, Array
from efface.eraser.steps import activations

MLP_HIDDEN, SMALL_HIDDEN = (512, 512), (192, 96)
MLP_FULL_DIMENSION = 1024  # beyond this the first layer narrows, so that its cost stays the same
MLP_STEPS, MLP_MIN_STEPS, MLP_EPOCHS = 300, 75, 30
TREE_COORDINATES, TREE_BINS, TREE_ROWS = 48, 16, 2_000
PREDICTED_BLOCK, KERNEL_BLOCK = 6_144, 256
KERNEL_ITERATIONS, KERNEL_TOLERANCE = 200, 0.02
QUADRATIC_AXES = 256  # along more, the noise in the covariances would swamp their difference
UNSEEN_CLASS = -30.0  # the log-probability of a class that the training rows lack
Predict = Callable[[TrainingSet, np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class ModelWork:
    """A model of one view of the rows, which with `unit` are first scaled to unit length.

    With `by_task`, one is trained for each task label, and only in a conditional audit.
    """

    model: Predict
    view: View = "rotated"
    unit: bool = False
    by_task: bool = False

    def __call__(self, protocols: Protocols, evidence: Evidence) -> Work | None:
        labels, views = protocols.labels, evidence.erased_views(self.unit)
        if views is None or (self.by_task and not labels.conditional):
            return None
        if self.view == "codes" and len(views.distinct) == len(views.numbers):
            return None  # no row repeats
        predict = _predicting(self.model, getattr(views, self.view), views, protocols, evidence)

        def predict_by_task(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            output, conditions = np.zeros((len(scored), n_outputs(labels))), labels.conditions
            for condition in np.unique(conditions[scored]):
                own, members = train[conditions[train] == condition], conditions[scored] == condition
                if protocols.can_learn(own):
                    output[members] = predict(own, scored[members], rng)
            return output

        return predict_by_task if self.by_task else predict


def quadratic_work(protocols: Protocols, evidence: Evidence) -> Work | None:
    views, axes = evidence.erased.features, evidence.erased.axes
    if not axes.variances.size:
        return None
    whitened = axes.scores[:, :QUADRATIC_AXES] / np.sqrt(axes.variances[:QUADRATIC_AXES], dtype=np.float32)
    return _predicting(quadratic, whitened[views.first], views, protocols, evidence)


def _predicting(
    model: Predict, view: np.ndarray, views: Views, protocols: Protocols, evidence: Evidence
) -> Work:
    """`view` has a row for each of the distinct rows."""
    numbers = views.numbers[protocols.rows]

    def predict(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        asked, inverse = np.unique(numbers[scored], return_inverse=True)
        training = TrainingSet.of(view, numbers[train], protocols.labels[train], evidence.backend)
        return model(training, view[asked], rng)[inverse]

    return predict


def linear(train: TrainingSet, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Logistic regression, or ridge regression for a continuous attribute."""
    if train.is_continuous:
        return np.asarray(X_test @ _ridge_coefficients(train))
    rows, classes = train.targets.nonzero()
    model = fit_logistic(train.X[rows], classes, train.weights[rows] * train.targets[rows, classes], C=0.1)
    output = np.full((len(X_test), train.targets.shape[1]), UNSEEN_CLASS)
    output[:, model.classes_] = log_probabilities(model.decision_function(X_test).reshape(len(X_test), -1))
    return output


def _ridge_coefficients(train: TrainingSet) -> np.ndarray:
    """The penalty equals the dimension: a prior that the rows explain about half of the variance."""
    roots = np.sqrt(train.weights, dtype=np.float32)[:, None]
    X = train.X - np.average(train.X, axis=0, weights=train.weights).astype(np.float32)
    return ridge(X * roots, train.centred_targets * roots, penalty=X.shape[1])


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """A single column is the logit of the second of two classes."""
    both = np.c_[np.zeros(len(logits)), logits] if logits.shape[1] == 1 else logits
    return np.asarray(log_softmax(both, axis=1))


def lookup(train: TrainingSet, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The mean target of the training rows that equal each row. Its view is a number for each distinct row."""
    table = np.zeros((max(train.X.max(), X_test.max()) + 1, train.targets.shape[1]))
    table[train.X[:, 0]] = train.centred_targets * (train.weights / (train.weights + 1))[:, None]
    return table[X_test[:, 0]]


def rbf(train: TrainingSet, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A least-squares SVM with a Gaussian kernel, which solves for all the outputs at once."""
    backend, gamma = train.backend, 1 / (float(train.X.var(0).sum()) or 1)
    X = backend.put(train.X)
    ridges = 1 / train.weights.clip(1e-3, 50)
    right_sides = np.c_[train.centred_targets, np.ones(len(train), np.float32)]
    solution = solve_kernel(gaussian_kernel(X, X, gamma, backend), ridges, right_sides, backend)
    intercept = solution[:, :-1].sum(0) / solution[:, -1].sum()
    coefficients = backend.put(solution[:, :-1] - np.outer(solution[:, -1], intercept))
    blocks = map(backend.put, np.split(X_test, range(PREDICTED_BLOCK, len(X_test), PREDICTED_BLOCK)))
    outputs = [backend.get(gaussian_kernel(block, X, gamma, backend) @ coefficients) for block in blocks]
    return np.asarray(np.concatenate(outputs) + intercept)


def quadratic(train: TrainingSet, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For whitened rows: the log-likelihood ratio of Gaussian classes, to first order in their differences.

    Matching the classes' means and covariances on one sample leaves a small error in every entry. This sums them.
    """
    weights = (train.weights / train.weights.sum()).astype(np.float32)

    def response(row_weights: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(row_weights)
        weighted = train.X[used] * row_weights[used, None]
        moments = weighted.T @ train.X[used]
        return np.asarray(
            X_test @ weighted.sum(0) + (np.vecdot(X_test @ moments, X_test) - np.trace(moments)) / 2
        )

    responses = np.stack([response(weights * column) for column in train.targets.T], axis=1)
    overall = response(weights) if train.is_continuous else responses.sum(1)
    return np.asarray(responses - np.outer(overall, weights @ train.targets))


def trees(
    train: TrainingSet, X_test: np.ndarray, rng: np.random.Generator, rounds: int = 20, rate: float = 0.25
) -> np.ndarray:
    """Boosted regression trees, on the coordinates whose histograms say most about the attribute."""
    residual = train.centred_targets.astype(np.float64)
    chosen = _telling_coordinates(train.X, residual * train.weights[:, None])
    X, X_test = (np.ascontiguousarray(rows[:, chosen], np.float32) for rows in (train.X, X_test))
    output = np.zeros((len(X_test), residual.shape[1]))
    # Each tree sees a sample. Rows of rare classes weigh more, so they are nearly always in it.
    total = train.weights.sum()
    included = np.minimum(train.weights * TREE_ROWS / total, 1) if len(train) > TREE_ROWS else 1.0
    weights = train.weights / included
    for _ in range(rounds):
        rows = rng.random(len(train)) < included
        tree = DecisionTreeRegressor(
            max_leaf_nodes=12,
            max_features=min(len(chosen), 16),
            min_weight_fraction_leaf=min(0.025, 10 / min(total, TREE_ROWS)),
            random_state=int(rng.integers(2**31)),
        ).fit(X[rows], residual[rows], sample_weight=weights[rows], check_input=False)
        residual -= rate * tree.predict(X, check_input=False)
        output += rate * tree.predict(X_test, check_input=False)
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


def mlp_hidden(dimension: int, hidden: Sequence[int] = ()) -> tuple[int, int]:
    first, second = hidden or MLP_HIDDEN
    return min(first, max(first * MLP_FULL_DIMENSION // dimension, 64)), second


def _probe(train: TrainingSet, hidden: Sequence[int], rng: np.random.Generator) -> Probe:
    is_binary = not train.is_continuous and train.targets.shape[1] == 2
    targets = train.targets[:, 1:] if is_binary else train.targets
    examples = Examples(targets, train.weights, train.is_continuous, train.backend)
    return Probe(train.X.shape[1], mlp_hidden(train.X.shape[1], hidden), examples, rng)


def _log_probabilities_by(probe: Probe, X: np.ndarray) -> np.ndarray:
    return log_probabilities(probe.output(probe.backend.put(X)))


def mlp(train: TrainingSet, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two hidden layers of 512, the adversary of Iskander et al. 2023."""
    if train.is_continuous:
        return _regression_mlp(train, X_test, rng, MLP_HIDDEN, rate=1e-3)
    steps = np.clip(MLP_EPOCHS * len(train) // Schedule.batch_size, MLP_MIN_STEPS, MLP_STEPS)
    probe, X = _probe(train, MLP_HIDDEN, rng), train.backend.put(train.X)
    watched = train[rng.permutation(len(train))[:500]]
    for _ in range(steps // 25):
        probe.train(X, Schedule(25, rate=1e-3))
        if -np.vecdot(_log_probabilities_by(probe, watched.X), watched.targets).mean() < 0.01:
            break  # it has memorised the rows
    return _log_probabilities_by(probe, X_test)


def small_mlp(
    train: TrainingSet,
    X_test: np.ndarray,
    rng: np.random.Generator,
    noise: float = 0.0,
    steps: int = MLP_STEPS,
) -> np.ndarray:
    """A narrower network on a faster schedule. `noise` on its input keeps it from memorising wide rows."""
    if train.is_continuous:
        return _regression_mlp(train, X_test, rng, SMALL_HIDDEN, rate=2e-3)
    steps = int(np.clip(MLP_EPOCHS * len(train) // (2 * Schedule.batch_size), MLP_MIN_STEPS, steps))
    schedule = Schedule(steps, rate=5e-3, weight_decay=0.5, anneal=True)
    noise *= min(1, train.X.shape[1] / 256)
    probe = _probe(train, SMALL_HIDDEN, rng).train(train.backend.put(train.X), schedule, noise)
    return _log_probabilities_by(probe, X_test)


def _regression_mlp(
    train: TrainingSet, X_test: np.ndarray, rng: np.random.Generator, hidden: Sequence[int], rate: float
) -> np.ndarray:
    """A regression overfits within a few batches, so it stops when held-out rows no longer gain."""
    is_held = rng.permutation(train.groups.max() + 1)[train.groups] % 10 == 0
    if min(is_held.sum(), (~is_held).sum()) < 2:
        return np.zeros((len(X_test), train.targets.shape[1]))
    inner, held = train[~is_held], train[np.flatnonzero(is_held)[:600]]
    probe, X, X_held = _probe(inner, hidden, rng), train.backend.put(inner.X), train.backend.put(held.X)
    best, stale = -np.inf, 0
    for _ in range(MLP_STEPS // 10):
        found = probe.train(X, Schedule(10, rate)).output(X_held)
        correlations = (held.centred_targets * found).mean(0) / (found.std(0) + 1e-12)
        if (gain := correlations.sum()) > best + 0.01:
            best, layers, stale = gain, probe.snapshot(), 0
        elif (stale := stale + 1) == 2:
            break
    return np.asarray(activations(layers, X_test, NUMPY.relu)[-1])


def gaussian_kernel(A: Array, B: Array, gamma: float, backend: Backend) -> Array:
    """exp(−γ ‖a − b‖²) for each pair. It is finished block by block, to stay in the cache."""
    kernel = A @ B.T  # NumPy halves the work if B is A
    first, second = (gamma * backend.ops.dot(rows, rows) for rows in (A, B))
    for start in range(0, len(A), KERNEL_BLOCK):
        block = kernel[start : start + KERNEL_BLOCK]
        block *= 2 * gamma
        block -= first[start : start + KERNEL_BLOCK]
        block -= second.T
        backend.xp.exp(backend.xp.clip(block, -30, 0, out=block), out=block)
    return kernel


def solve_kernel(kernel: Array, ridges: np.ndarray, right_sides: np.ndarray, backend: Backend) -> np.ndarray:
    """(K + diag(ridges))⁻¹ right_sides, by conjugate gradients on all the columns at once."""
    ridges, residual = ridges[:, None], right_sides.astype(np.float64)
    solution, goal = np.zeros_like(residual), KERNEL_TOLERANCE**2 * np.square(residual).sum(0)
    direction = residual / ridges
    size = (residual * direction).sum(0)
    for _ in range(KERNEL_ITERATIONS):
        image = backend.get(backend.put(direction.T) @ kernel).T + ridges * direction
        step = size / ((direction * image).sum(0) + 1e-300)
        solution += step * direction
        residual -= step * image
        if (np.square(residual).sum(0) <= goal).all():
            break
        last, size = size, (residual**2 / ridges).sum(0)
        direction = residual / ridges + direction * (size / (last + 1e-300))
    return solution
