"""Kernelised concept erasure (Ravfogel et al. 2022b)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.moments import Normalizer
from efface._numerics.networks import Schedule, TorchBackend, TrainableNetwork
from efface._utils import checks
from efface._utils.linalg import matrix_power
from efface._utils.progress import progress_bar
from efface.eraser.ops import Array
from efface.eraser.steps import Layers
from efface.methods.base import Estimator
from efface.methods.fitting import Fit, each_attribute
from efface.methods.rlace import game_outcome, game_rank, play

GAME_STEPS = 400
REMOVED_WEIGHT = 10.0  # at 1, the network only shrinks the removed directions, and they can be read again


class NystromFeatures:
    """φ(x) = k(x, L) k(L, L)^−½ for landmark rows L, so that φ(a) · φ(b) approximates k(a, b)."""

    def __init__(
        self, landmarks: Array, kernel: str, gamma: float, degree: int, backend: TorchBackend
    ) -> None:
        self.landmarks, self.kernel, self.degree, self.torch = landmarks, kernel, degree, backend.xp
        self.gamma = gamma / landmarks.shape[1]
        gram = backend.get(self.similarity(landmarks)).astype(np.float64)
        self.whiten = backend.put(matrix_power(gram, -0.5, floor=1e-4))

    def similarity(self, x: Array) -> Array:
        if self.kernel == "laplacian":
            return (-self.gamma * self.torch.cdist(x, self.landmarks, p=1)).exp()
        products = x @ self.landmarks.T
        if self.kernel == "polynomial":
            return (self.gamma * products + 1) ** self.degree
        squares = x.square().sum(1, keepdim=True) + self.landmarks.square().sum(1)
        return (self.gamma * (2 * products - squares)).exp()

    def __call__(self, x: Array) -> Array:
        return self.similarity(x) @ self.whiten


@dataclass(kw_only=True, eq=False, repr=False)
class KernelErasure(Estimator):
    """Play RLACE's game on kernel features, then train a network to move rows to the erased features.

    It needs torch (the `train` extra) to fit, but not to apply.

    Parameters
    ----------
    kernel : str
        "rbf", "polynomial" or "laplacian".
    gamma : float
        The kernel's γ times the dimension, on centred rows of unit scale.
    degree : int
        The degree of the polynomial kernel.
    landmarks : int
        The number of Nyström features.
    rank : int or None
        How many feature directions to remove. None takes one fewer than the classes.
    hidden : int
        The size of the hidden layer of the network that finds the pre-image.
    steps : int
        Batches for which that network trains.
    """

    method = "kernel"
    rules: ClassVar = {
        "kernel": checks.one_of("rbf", "polynomial", "poly", "laplacian"),
        "gamma": checks.POSITIVE,
        "degree": checks.COUNT,
        "landmarks": checks.COUNT,
        "rank": checks.optional(checks.COUNT),
        "hidden": checks.COUNT,
        "steps": checks.COUNT,
    }

    kernel: str = "rbf"
    gamma: float = 0.1
    degree: int = 2
    landmarks: int = 1024
    rank: int | None = None
    hidden: int = 256
    steps: int = 600
    max_rows: int | None = 50_000
    conditional: bool = False
    combine: bool = True
    attribute_type: str | None = None
    device: str | None = None
    verbose: bool | None = None
    random_state: Any = None

    @each_attribute
    def _fit(self, data: Dataset, rng: np.random.Generator) -> Fit:
        backend, normalizer = TorchBackend(self.device or "cpu"), Normalizer.of(data.X)
        rows = backend.put(normalizer.transform(data.X))
        kernel = "polynomial" if self.kernel == "poly" else self.kernel
        landmarks = rows[backend.put(rng.permutation(len(rows))[: self.landmarks])]
        features = NystromFeatures(landmarks, kernel, self.gamma, self.degree, backend)
        mapped = np.concatenate([backend.get(features(block)) for block in rows.split(2048)])
        centre, spread = mapped.mean(0), math.sqrt(mapped.var(0).sum())
        mapped = (mapped - centre) / spread
        rank = game_rank(self.rank, data, mapped.shape[1])
        basis, history = play(data.with_rows(mapped), rank, GAME_STEPS, rng, self.verbose)
        removed, origin, wanted = backend.put(basis), backend.put(centre), backend.put(mapped)
        wanted -= wanted @ removed @ removed.T

        def loss(moved: Array, batch: Array) -> Array:
            """The distance from the erased features, plus the part that is left in the removed directions."""
            reached = (features(moved) - origin) / spread
            distance, left = (reached - wanted[batch]).square().sum(), (reached @ removed).square().sum()
            return (distance + REMOVED_WEIGHT * left) / len(batch)

        layers = self._train_pre_image(rows, loss, backend, rng)
        return Fit([normalizer.residual_network(layers)], game_outcome(history), history)

    def _train_pre_image(
        self, rows: Array, loss: Any, backend: TorchBackend, rng: np.random.Generator
    ) -> Layers:
        network = TrainableNetwork([rows.shape[1], self.hidden, rows.shape[1]], rng, backend)
        network.layers[-2] *= 0  # start from the identity
        schedule = Schedule(self.steps, rate=2e-3, anneal=True)
        with progress_bar("Pre-image", self.steps, self.verbose) as advance:
            for step in range(self.steps):
                batch = backend.put(rng.integers(len(rows), size=min(schedule.batch_size, len(rows))))
                outputs = network.forward(rows[batch])
                moved = (outputs[0] + outputs[-1]).requires_grad_()
                with backend.xp.enable_grad():
                    (loss_grad,) = backend.xp.autograd.grad(loss(moved, batch), moved)
                network.backward(outputs, loss_grad)
                network.update(schedule.rate_at(step))
                advance()
        return network.snapshot()
