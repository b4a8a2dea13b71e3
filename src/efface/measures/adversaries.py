"""Models that try to read the attribute. Each learns from standardised rows and predicts for others."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.svm import SVC

from efface._data.dataset import Dataset
from efface._numerics.linear_models import fit_logistic
from efface._numerics.neighbours import nearest
from efface._numerics.probe import Examples, Probe, Schedule

Predict = Callable[[Dataset, np.ndarray, np.random.Generator], np.ndarray]
Rating = Callable[[Dataset, np.ndarray], tuple[float, float]]  # of an output: its loss, and a factor for it
MLP_HIDDEN, PATIENCE = (512, 512), 4


def linear(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if train.n_classes:
        return np.asarray(fit_logistic(train.X, train.target, train.weights, C=0.1).predict(X_test))
    return np.asarray(
        RidgeCV(np.logspace(-1, 6, 15)).fit(train.X.astype(float), train.target).predict(X_test)
    )


def _gaussian_kernel(A: np.ndarray, B: np.ndarray, gamma: float) -> np.ndarray:
    kernel = A @ (2 * gamma * B).T
    kernel -= gamma * np.vecdot(A, A)[:, None]
    kernel -= gamma * np.vecdot(B, B)
    return np.asarray(np.exp(kernel, out=kernel))


def rbf(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gamma = 1 / (float(train.X.var(0).sum()) or 1)
    model = SVC(kernel="precomputed") if train.n_classes else KernelRidge(kernel="precomputed")
    model.fit(_gaussian_kernel(train.X, train.X, gamma), train.target, sample_weight=train.weights)
    return np.asarray(model.predict(_gaussian_kernel(X_test, train.X, gamma)))


def neighbours(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A weighted vote of the nearest rows by cosine."""
    count = math.isqrt(len(train)) // (3 if train.n_classes else 1)
    near = nearest(X_test, train.X, max(count, 1))
    if not train.n_classes:
        return np.asarray(train.target[near].mean(1))
    votes = rng.random((len(X_test), train.n_classes)) * 1e-9  # ties fall at random
    np.add.at(votes, (np.arange(len(X_test))[:, None], train.target[near]), train.weights[near])
    return np.asarray(votes.argmax(1))


def trees(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    boosting = HistGradientBoostingClassifier if train.n_classes else HistGradientBoostingRegressor
    model = boosting(
        max_iter=max(10, 100 // max(train.n_classes, 2)),  # an iteration grows a tree for each class
        learning_rate=0.2 if train.n_classes else 0.08,
        max_leaf_nodes=12,
        min_samples_leaf=min(20, max(2, len(train) // 20)),
        l2_regularization=1.0,
        early_stopping=False,
        random_state=int(rng.integers(2**31)),
    )
    # Binning here is many times faster than the model's own weighted quantiles.
    edges = np.quantile(train.X[:1000], np.linspace(0, 1, 17)[1:-1], axis=0)
    binned, binned_test = (sum((edge < X).view(np.uint8) for edge in edges) for X in (train.X, X_test))
    return np.asarray(model.fit(binned, train.target, sample_weight=train.weights).predict(binned_test))


def losses(data: Dataset, output: np.ndarray) -> np.ndarray:
    """Each row's cross-entropy in nats, or its squared error."""
    if not data.n_classes:
        return np.asarray((output[:, 0] - data.target) ** 2)
    logits = np.c_[np.zeros(len(output)), output] if output.shape[1] == 1 else output
    return np.asarray(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), data.target])


def _train_in_chunks(data: Dataset, steps: int, limit: int, rng: np.random.Generator) -> Iterator[Probe]:
    probe = Probe(data.X.shape[1], MLP_HIDDEN, Examples(data), rng)
    for _ in range(limit // steps):
        yield probe.train(data.X, Schedule(steps, rate=1e-3))


def early_stopped_output(
    train: Dataset, X_test: np.ndarray, rng: np.random.Generator, steps: int, rate: Rating
) -> np.ndarray:
    """The two-layer MLP's output when held-out rows rated it best; zeros if it never beat guessing.

    It is rated every `steps` batches, and its output is scaled by the factor that came with its best rating.
    """
    inner, held = train.split(0.2, rng)
    width = Examples(train).outputs
    output, stale = np.zeros((len(X_test), width)), 0
    if not len(held) or not len(inner):
        return output
    lowest, _ = rate(held, np.zeros((len(held), width)))
    for probe in _train_in_chunks(inner, steps, limit=300, rng=rng):
        loss, factor = rate(held, probe.output(held.X))
        if loss < lowest - 1e-3:
            lowest, output, stale = loss, factor * probe.output(X_test), 0
        elif (stale := stale + 1) == PATIENCE:
            break
    return output


def _mean_loss(held: Dataset, output: np.ndarray) -> tuple[float, float]:
    return float(losses(held, output).mean()), 1.0


def mlp(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two hidden layers of 512, the adversary of Iskander et al. 2023."""
    if not train.n_classes:
        steps = min(10, 2 + len(train) // 320)  # a regression overfits within a few batches
        return early_stopped_output(train, X_test, rng, steps, _mean_loss)[:, 0]
    watched = train.sample(500, rng)
    for probe in _train_in_chunks(train, steps=25, limit=300, rng=rng):
        if losses(watched, probe.output(watched.X)).mean() < 0.01:  # it has learned the rows by heart
            break
    return probe.predict(X_test)


def small_mlp(train: Dataset, X_test: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A lighter adversary, for when many erasers are to be scored."""
    probe = Probe(train.X.shape[1], [128], Examples(train), rng)
    schedule = Schedule(200, 4e-3, anneal=True) if train.n_classes else Schedule(40, 2e-3, anneal=True)
    return probe.train(train.X, schedule).predict(X_test)


@dataclass(frozen=True)
class Adversary:
    name: str
    predict: Predict
    whitened: bool = False  # whether its rows have unit variance in every direction


ADVERSARIES = (
    Adversary("linear", linear),
    Adversary("rbf_svm", rbf),
    Adversary("nearest_neighbours", neighbours),
    Adversary("boosted_trees", trees),
    Adversary("mlp", mlp),
    Adversary("whitened_linear", linear, whitened=True),
    Adversary("whitened_mlp", mlp, whitened=True),
)
LIGHT_ADVERSARIES = (*ADVERSARIES[:3], Adversary("small_mlp", small_mlp))
