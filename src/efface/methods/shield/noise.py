"""A noisy bottleneck: it blurs the fine detail in which neighbouring rows give their class away.

Retained variance grows in proportion to each axis's share of signal. What two noisy rows reveal of each
other grows with its square. So many noisy axes keep more than a few clean ones, for the same leakage.
"""

from collections.abc import Sequence

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.linalg import matrix_power
from efface._numerics.linear_models import fit_logistic
from efface._numerics.moments import Scatter
from efface._utils.threads import single_threaded
from efface.eraser.steps import Affine, Dither, RoutedAffine, Step
from efface.methods.shield.task_basis import TaskBasis
from efface.methods.shield.transport import MAX_MATCHED_AXES, ROWS_PER_AXIS, effective_class_sizes

MIN_AXES = 48
TILT = 0.6  # an axis's signal-to-noise ratio grows as this power of the variance that it explains
FREQUENCY = 20.0  # rows that differ by a tenth of their spread get unrelated noise
MIN_WAVES = 64
TASK_NOISE = 0.2  # of the standard deviation of the task's probabilities, or of its score


class Bottleneck:
    """Built once on rows in the task basis. `steps` then gives an eraser for any level of noise."""

    def __init__(
        self, moved: Dataset, originals: np.ndarray, basis: TaskBasis, n_axes: int, rng: np.random.Generator
    ) -> None:
        """`moved` are the rows after transport, and `originals` what the output should reconstruct."""
        self._moved, self._basis = moved, basis
        self._mean = originals.mean(0, dtype=np.float64)
        self._targets = (originals - self._mean).astype(np.float32)
        columns = slice(basis.n_scores, basis.n_scores + n_axes)
        scatter = Scatter.of(moved.X[:, columns])
        whiten = matrix_power(scatter.covariance, -0.5, floor=1e-3)
        loadings = whiten @ ((moved.X[:, columns] - scatter.mean.astype(np.float32)).T @ self._targets)
        explained, rotation = np.linalg.eigh(loadings @ loadings.T / len(moved) ** 2)
        self._explained = explained[::-1].clip(1e-30) / self._targets.var(0).sum()
        self._read = np.zeros((moved.X.shape[1], n_axes))
        self._read[columns] = whiten @ rotation[:, ::-1]
        self._seed = int(rng.integers(2**31))

    def steps(self, signal_to_noise: float, restored: float) -> list[Step]:
        """Encode, add noise, and decode by least squares. `signal_to_noise` is that of an average axis."""
        ratios = signal_to_noise * (self._explained / self._explained.mean()) ** TILT
        # An axis that recovers less than a linear fit on these rows would lose to it only leaks.
        worthwhile = self._explained * ratios / (1 + ratios) > 0.5 / len(self._moved)
        worthwhile[0] = True
        encoder, n_task = self._encoder(self._read[:, worthwhile], restored)
        codes = encoder(self._moved.X)
        deviations = np.r_[TASK_NOISE * codes[:, :n_task].std(0) + 1e-3, ratios[worthwhile] ** -0.5]
        scatter = Scatter.of(codes)
        cross = (codes.T @ self._targets) / len(codes)
        weight = np.linalg.solve(scatter.covariance + np.diag(deviations**2), cross)
        decoder = Affine(weight, self._mean - scatter.mean @ weight)
        dither = _dither(deviations, np.trace(scatter.covariance), np.random.default_rng(self._seed))
        return [step.converted(np.float32) for step in (encoder, dither, decoder)]

    def _encoder(self, read: np.ndarray, restored: float) -> tuple[Step, int]:
        """To `[task, axes]`. A task of classes passes as probabilities, which saturate where the head is sure."""
        data, scores = self._moved, self._basis.mixed_scores(self._moved.X.shape[1], restored)
        if scores.size:
            scores = scores / (data.X @ scores).std(0).clip(1e-30)
        if data.task is None or data.task.is_continuous or not scores.size:
            weight = np.c_[scores, read].astype(np.float32)
            return Affine(weight, -data.X.mean(0) @ weight), scores.shape[1]
        known = data.task.known
        with single_threaded():
            head = fit_logistic(data.X[known] @ scores, data.task.values[known], None, C=1.0)
        slopes, intercepts = head.coef_.T, head.intercept_
        if len(intercepts) == 1:  # one logit stands for two classes
            slopes, intercepts = np.c_[0 * slopes, slopes], np.r_[0, intercepts]
        n_task = len(intercepts)
        weight = np.c_[np.zeros((len(read), n_task)), read]
        biases = np.eye(n_task, weight.shape[1]) - data.X.mean(0) @ weight
        return RoutedAffine((scores @ slopes, intercepts), weight, biases).converted(np.float32), n_task


def bottleneck_axes(attributes: Sequence[Dataset], available: int) -> int:
    """About as many as the transport matched exactly for a typical class."""
    sizes = [
        np.quantile(effective_class_sizes(each), 0.5, method="lower") if each.n_classes else len(each)
        for each in attributes
    ]
    return min(available, int(np.clip(min(sizes) // ROWS_PER_AXIS, MIN_AXES, MAX_MATCHED_AXES)))


def _dither(deviations: np.ndarray, total_variance: float, rng: np.random.Generator) -> Dither:
    """Each coordinate's noise is a sum of many sine waves, so it is close to Gaussian."""
    n_waves = max(2 * len(deviations), MIN_WAVES)
    frequencies = rng.standard_normal((len(deviations), n_waves)) * FREQUENCY / np.sqrt(total_variance or 1)
    mixing = np.linalg.qr(rng.standard_normal((n_waves, len(deviations))))[0] * np.sqrt(2) * deviations
    return Dither(frequencies, rng.uniform(0, 2 * np.pi, n_waves), mixing)
