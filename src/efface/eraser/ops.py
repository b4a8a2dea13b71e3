"""The few operations that steps need beyond `@ + - * /`, so that one formula serves every back end."""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any  # a NumPy array, a torch tensor, or a node of an ONNX graph


class Ops:
    """On NumPy arrays. Reductions run along each row and keep a column, ready to broadcast."""

    def relu(self, x: Array) -> Array:
        """May overwrite `x`."""
        return np.maximum(x, 0, out=x)

    def tanh(self, x: Array) -> Array:
        return np.tanh(x)

    def sin(self, x: Array) -> Array:
        return np.sin(x)

    def off_grid(self, x: Array) -> Array:
        """The distance to the nearest integer. It is continuous, and uniform between 0 and 1/2."""
        return np.abs(x - np.rint(x))

    def positive(self, x: Array) -> Array:
        """1 where `x` is above zero, and 0 elsewhere."""
        return (x > 0).astype(x.dtype)

    def dot(self, a: Array, b: Array) -> Array:
        return np.vecdot(a, b)[:, None]

    def softmax(self, x: Array) -> Array:
        powers = np.exp(x - x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    def top(self, x: Array) -> Array:
        """1 at each row's largest entry (the first, in a tie), and 0 elsewhere."""
        return np.eye(x.shape[1], dtype=x.dtype)[x.argmax(1)]

    def column(self, x: Array, index: int) -> Array:
        return x[:, index : index + 1]

    def lookup(self, table: Array, scores: Array) -> Array:
        """For each row of scores, an exact copy of the table's row at the largest (the first, in a tie)."""
        return table[scores.argmax(1)]

    def outer(self, a: Array, b: Array) -> Array:
        """Each row's outer product, as one long row."""
        return (a[:, :, None] * b[:, None, :]).reshape(a.shape[0], a.shape[1] * b.shape[1])

    def filled(self, numbers: Array, others: Callable[[], Array]) -> Array:
        """`others()` where a number is negative."""
        return np.where(numbers < 0, others(), numbers) if (numbers < 0).any() else numbers

    def times_own(self, x: Array, matrices: Array, numbers: Array) -> Array:
        """Each row times the matrix of its number. A row whose number has no matrix gives zeros."""
        result, numbers = np.zeros((len(x), matrices.shape[2]), x.dtype), numbers[:, 0].astype(int)
        for number in np.unique(numbers[(numbers >= 0) & (numbers < len(matrices))]):
            rows = numbers == number
            result[rows] = x[rows] @ matrices[number]
        return result


class TorchOps(Ops):
    """On torch tensors, through their methods, so that torch is never imported here."""

    def relu(self, x: Array) -> Array:
        return x.relu()

    def tanh(self, x: Array) -> Array:
        return x.tanh()

    def sin(self, x: Array) -> Array:
        return x.sin()

    def off_grid(self, x: Array) -> Array:
        """It serves as noise, so no gradient flows through it."""
        return (x - x.round()).abs().detach()

    def positive(self, x: Array) -> Array:
        return (x > 0).to(x.dtype)

    def dot(self, a: Array, b: Array) -> Array:
        return (a * b).sum(1, keepdim=True)

    def softmax(self, x: Array) -> Array:
        return x.softmax(1)

    def top(self, x: Array) -> Array:
        return x.new_zeros(x.shape).scatter(1, x.argmax(1, keepdim=True), 1.0)

    def lookup(self, table: Array, scores: Array) -> Array:
        """Adding zero keeps the result in the autograd graph, with its true gradient of zero."""
        return table[scores.argmax(1)] + 0 * scores[:, :1]

    def filled(self, numbers: Array, others: Callable[[], Array]) -> Array:
        return numbers.where(numbers >= 0, others())

    def times_own(self, x: Array, matrices: Array, numbers: Array) -> Array:
        """It visits every matrix, so that a trace does not depend on the rows that it was made with."""
        result = x.new_zeros((x.shape[0], matrices.shape[2]))
        for number, matrix in enumerate(matrices):
            rows = (numbers[:, 0] == number).nonzero()[:, 0]
            result.index_add_(0, rows, x[rows] @ matrix)
        return result


NUMPY, TORCH = Ops(), TorchOps()
