"""Training ReLU networks in NumPy, or in torch on a device, with the backward pass written out.

These networks are so small that a framework's bookkeeping costs as much as their arithmetic.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._data.dataset import Dataset
from efface.eraser.ops import NUMPY, TORCH, Array, Ops
from efface.eraser.steps import Layers, Step, activations, forward, run_steps
from efface.errors import InputError, require

NOISE_ROWS = 4096


class Backend:
    """NumPy. `xp` is the module of array functions; only names that torch shares are used."""

    xp: Any = np
    ops: Ops = NUMPY

    def put(self, array: np.ndarray) -> Array:
        return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array

    def get(self, array: Array) -> np.ndarray:
        """The result may share the array's memory."""
        return np.asarray(array)

    def run(self, steps: Sequence[Step], rows: Array) -> Array:
        return run_steps(steps, rows)


class TorchBackend(Backend):
    ops = TORCH

    def __init__(self, device: str) -> None:
        self.xp = require("torch", "train")
        try:
            self.device = self.xp.zeros(1, device=device).device
        except (AssertionError, RuntimeError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"torch cannot use the device {device!r} ({reason}). Leave it unset.") from error

    def put(self, array: np.ndarray) -> Array:
        return self.xp.tensor(super().put(array), device=self.device)

    def get(self, array: Array) -> np.ndarray:
        return np.asarray(array.cpu().numpy())

    def run(self, steps: Sequence[Step], rows: Array) -> Array:
        placed = [step.converted(self.put) for step in steps]
        return self.xp.cat([forward(placed, block, TORCH) for block in rows.split(32_768)])


CPU = Backend()


def backend_for(device: str | None) -> Backend:
    return CPU if device is None else TorchBackend(str(device))


class TrainableNetwork:
    """A ReLU network and its AdamW state. All parameters lie in one buffer, so an update is a few calls."""

    def __init__(
        self, widths: Sequence[int], rng: np.random.Generator, backend: Backend = CPU, momentum: float = 0.9
    ) -> None:
        self.backend, self.momentum = backend, momentum
        arrays = []
        for inputs, outputs in itertools.pairwise(widths):
            arrays += [rng.uniform(-1, 1, (inputs, outputs)) / math.sqrt(inputs), np.zeros(outputs)]
        self._values = backend.put(np.concatenate([array.ravel() for array in arrays]))
        self._grads, self._mean, self._square, self._scratch = (self._values * 0 for _ in range(4))
        ends = list(itertools.accumulate(array.size for array in arrays))
        self.layers, self._layer_grads = (
            [flat[end - a.size : end].reshape(a.shape) for a, end in zip(arrays, ends, strict=True)]
            for flat in (self._values, self._grads)
        )
        self._updates = 0

    def forward(self, x: Array) -> list[Array]:
        """The input, then each layer's output."""
        return [x, *activations(self.layers, x, self.backend.ops.relu)]

    def backward(self, outputs: list[Array], loss_grad: Array) -> list[Array]:
        """The parameters' gradients, given the loss's gradient at the last output."""
        for index in reversed(range(len(outputs) - 1)):
            self.backend.xp.matmul(outputs[index].T, loss_grad, out=self._layer_grads[2 * index])
            self._layer_grads[2 * index + 1][:] = loss_grad.sum(0)
            if index:
                weight = self.layers[2 * index]
                loss_grad = loss_grad * weight.T if weight.shape[1] == 1 else loss_grad @ weight.T
                loss_grad *= outputs[index] > 0
        return self._layer_grads

    def update(self, rate: float, weight_decay: float = 0.0) -> None:
        """AdamW. The moments are kept as plain decayed sums, and their factors folded into the rate."""
        xp, scratch = self.backend.xp, self._scratch
        self._updates += 1
        mean_factor = (1 - self.momentum) / (1 - self.momentum**self._updates)
        root_factor = math.sqrt(0.001 / (1 - 0.999**self._updates))
        self._mean *= self.momentum
        self._mean += self._grads
        self._square *= 0.999
        self._square += xp.multiply(self._grads, self._grads, out=scratch)
        xp.sqrt(self._square, out=scratch)
        scratch += 1e-8 / root_factor
        xp.divide(self._mean, scratch, out=scratch)
        scratch *= rate * mean_factor / root_factor
        if weight_decay:
            self._values *= 1 - rate * weight_decay
        self._values -= scratch

    def forget_momentum(self) -> None:
        self._mean *= 0
        self._square *= 0
        self._updates = 0

    def snapshot(self) -> Layers:
        return tuple(self.backend.get(layer).copy() for layer in self.layers)


@dataclass(frozen=True)
class Schedule:
    """A fixed number of batches, so that the cost does not grow with the rows."""

    steps: int
    rate: float
    batch_size: int = 256
    weight_decay: float = 0.01
    anneal: bool = False

    def rate_at(self, step: int) -> float:
        return self.rate * (min(1, 2 * (1 - step / self.steps)) if self.anneal else 1)


class Examples:
    """Targets on a back end, and batches of row numbers drawn by their weights.

    Classes have a column of shares each, or one column for the second of two.
    """

    def __init__(
        self, targets: np.ndarray, weights: np.ndarray, is_continuous: bool, backend: Backend = CPU
    ) -> None:
        self.backend, self.is_continuous = backend, is_continuous
        self.targets, self.outputs = backend.put(targets), targets.shape[1]
        self._cumulative = np.cumsum(weights)

    @classmethod
    def of(cls, data: Dataset, backend: Backend = CPU) -> "Examples":
        targets = np.eye(data.n_classes)[data.target] if data.n_classes > 2 else data.target[:, None] * 1.0
        return cls(targets, data.weights, not data.n_classes, backend)

    def batches(self, schedule: Schedule, rng: np.random.Generator) -> Array:
        size = min(schedule.batch_size, len(self._cumulative))
        draws = rng.random((schedule.steps, size)) * self._cumulative[-1]
        return self.backend.put(np.searchsorted(self._cumulative, draws))

    def loss_grad(self, output: Array, rows: Array) -> Array:
        """The gradient of the mean cross-entropy, or of half the mean squared error."""
        if not self.is_continuous:
            ops = self.backend.ops
            output = ops.softmax(output) if self.outputs > 1 else ops.tanh(output * 0.5) * 0.5 + 0.5
        return (output - self.targets[rows]) / len(rows)


class Probe(TrainableNetwork):
    """A network that learns the attribute from rows of about unit scale."""

    def __init__(
        self,
        width: int,
        hidden: Sequence[int],
        examples: Examples,
        rng: np.random.Generator,
        momentum: float = 0.9,
    ) -> None:
        super().__init__([width, *hidden, examples.outputs], rng, examples.backend, momentum)
        self.examples, self.rng = examples, rng

    def train(self, X: Array, schedule: Schedule, input_noise: float = 0.0) -> "Probe":
        batches = self.examples.batches(schedule, self.rng)
        if input_noise:  # slices of one pool, since drawing noise costs more than a training step
            pool = self.backend.put(
                input_noise * self.rng.standard_normal((NOISE_ROWS, X.shape[1]), np.float32)
            )
        for step, rows in enumerate(batches):
            inputs = X[rows]
            if input_noise:
                start = int(self.rng.integers(NOISE_ROWS - len(rows)))
                inputs += pool[start : start + len(rows)]
            outputs = self.forward(inputs)
            self.backward(outputs, self.examples.loss_grad(outputs[-1], rows))
            self.update(schedule.rate_at(step), schedule.weight_decay)
        return self

    def output(self, X: Array) -> np.ndarray:
        return self.backend.get(self.forward(X)[-1])

    def predict(self, X: Array) -> np.ndarray:
        output = self.output(X)
        if self.examples.outputs > 1:
            return np.asarray(output.argmax(1))
        return output[:, 0] if self.examples.is_continuous else (output[:, 0] > 0).astype(int)
