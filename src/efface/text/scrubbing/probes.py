"""Linear and non-linear probes, light enough to run on every layer of a model."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.sparse import csr_array

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._numerics.moments import Scatter
from efface._numerics.probe import Examples, Probe, Schedule
from efface._numerics.scaling import Standardiser
from efface.errors import InputError
from efface.text.scrubbing.result import Probed, Score

RIDGE_PENALTIES = (1e-6, 1e-2, 1.0, 100.0)  # added to the variance of each standardized direction
PLAIN_RIDGE_PENALTY = 1e-4
MLP_HIDDEN = (256,)
TRAINING_STEPS = 300
RESAMPLES = 200


class _Ridge:
    """Weighted least squares with an intercept, for any penalty at the cost of one decomposition."""

    def __init__(self, X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        scatter = Scatter.of(X.astype(np.float64), weights)
        self.mean, self.intercept = scatter.mean, np.average(targets, 0, weights)
        variances, self.axes = np.linalg.eigh(scatter.covariance)
        self.variances = variances.clip(0)
        self.cross = self.axes.T @ (X.T @ ((targets - self.intercept) * weights[:, None])) / weights.sum()

    def output(self, X: np.ndarray, penalty: float) -> np.ndarray:
        coefficients = self.axes @ (self.cross / (self.variances + penalty)[:, None])
        return np.asarray((X - self.mean) @ coefficients + self.intercept)

    def whitener(self) -> np.ndarray:
        """Evens out the stronger half of the directions, without magnifying the noise in the weakest."""
        return np.asarray(self.axes / np.sqrt(self.variances + np.median(self.variances) + 1e-9), np.float32)


class ProbeTask:
    """One split of some labelled rows, on which every layer's vectors are probed.

    Probes train on two thirds of the groups, and are scored on the rest. A group is a text.
    """

    def __init__(self, labels: Labels, groups: np.ndarray, seed: int) -> None:
        self.seed = seed
        rows = Dataset(np.empty((len(labels), 0)), labels, groups=Labels(groups))
        is_test = rows.folds(3, np.random.default_rng(seed)) == 0
        scored = np.ones(len(labels), bool)
        if not labels.is_continuous:
            scored = np.isin(labels.values, np.intersect1d(labels.values[is_test], labels.values[~is_test]))
        self.unscored = [labels.names[index] for index in np.unique(labels.values[~scored])]
        self.train_rows, self.test_rows = np.flatnonzero(scored & ~is_test), np.flatnonzero(scored & is_test)
        self.train_labels = labels[self.train_rows].compacted()
        self.test_labels = labels[self.test_rows].compacted()
        if min(len(np.unique(part.values)) for part in (self.train_labels, self.test_labels)) < 2:
            raise InputError(
                "There are too few test texts to train and score probes. Each needs several different texts "
                "for at least two values of the attribute."
            )
        self.classes = list(self.test_labels.names)
        self.chance = 100 / len(self.classes) if self.classes else 0.0
        self.majority = None
        if self.classes:
            self.majority = float(100 * np.bincount(self.test_labels.values).max() / len(self.test_rows))
        _, self._test_groups = np.unique(groups[self.test_rows], return_inverse=True)
        count = self._test_groups.max() + 1
        # How often each group is counted: once each in the first row, and at random in the others.
        resamples = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), RESAMPLES)
        self._group_counts = np.vstack([np.ones(count), resamples])

    def probe(self, X: np.ndarray) -> Probed:
        standardize = Standardiser.of(X[self.train_rows])
        train = Dataset(standardize(X[self.train_rows]), self.train_labels)
        X_test = standardize(X[self.test_rows])
        targets = np.eye(train.n_classes)[train.target] if self.classes else train.target[:, None]
        ridge = _Ridge(train.X, targets, train.weights)
        outputs = [ridge.output(X_test, penalty) for penalty in RIDGE_PENALTIES]
        if not self.classes:
            linear = self._best(output[:, 0] for output in outputs)
            return Probed(linear, self._best(self._regression_mlp(train, X_test)), None)
        whitener = ridge.whitener()
        logistic = self._classifier(train.with_rows(train.X @ whitener), (), 2e-3).predict(X_test @ whitener)
        mlp = self._classifier(train, MLP_HIDDEN, 3e-3).predict(X_test)
        plain = _Ridge(train.X, targets, np.ones(len(train))).output(X_test, PLAIN_RIDGE_PENALTY).argmax(1)
        return Probed(
            self._best([logistic, *(output.argmax(1) for output in outputs)]),
            self._best([mlp]),
            float(100 * np.mean(plain == self.test_labels.values)),
        )

    def _classifier(self, train: Dataset, hidden: tuple[int, ...], learning_rate: float) -> Probe:
        probe = Probe(train.X.shape[1], hidden, Examples.of(train), np.random.default_rng(self.seed))
        return probe.train(train.X, Schedule(TRAINING_STEPS, learning_rate, anneal=True))

    def _regression_mlp(self, train: Dataset, X_test: np.ndarray) -> Iterator[np.ndarray]:
        """Predictions at several points of the training, since a regression can overfit within a few batches."""
        probe = Probe(train.X.shape[1], MLP_HIDDEN, Examples.of(train), np.random.default_rng(self.seed))
        for steps in (10, 20, 70, 200):
            yield probe.train(train.X, Schedule(steps, 2e-3, anneal=True)).predict(X_test)

    def _best(self, predictions: Iterable[np.ndarray]) -> Score:
        score = self._balanced_accuracy if self.classes else self._r_squared
        best = max(map(score, predictions), key=lambda scores: scores[0])
        return Score(float(best[0]), np.percentile(best[1:], [2.5, 97.5]).tolist())

    def _sums(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """For each resample, the sum of the test rows' values in each column."""
        by_group = csr_array((values.astype(np.float64), (self._test_groups, columns)))
        return np.asarray(self._group_counts @ by_group)

    def _balanced_accuracy(self, predictions: np.ndarray) -> np.ndarray:
        truth = self.test_labels.values
        correct, total = self._sums(predictions == truth, truth), self._sums(np.ones(len(truth)), truth)
        return np.asarray(100 * (correct / total.clip(1)).sum(1) / (total > 0).sum(1))

    def _r_squared(self, predictions: np.ndarray) -> np.ndarray:
        truth = (self.test_labels.values - self.train_labels.values.mean()) / self.train_labels.values.std()
        one_column = np.zeros(len(truth), int)
        errors = self._sums((predictions - truth) ** 2, one_column)[:, 0]
        counts = self._sums(np.ones(len(truth)), one_column)[:, 0]
        return np.asarray(100 * (1 - errors / counts / truth.var()))
