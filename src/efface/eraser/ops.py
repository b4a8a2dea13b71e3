"""The few operations that steps need beyond `@ + - * /`, so that one formula serves every back end."""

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


class TorchOps(Ops):
    """On torch tensors, through their methods, so that torch is never imported here."""

    def relu(self, x: Array) -> Array:
        return x.relu()

    def tanh(self, x: Array) -> Array:
        return x.tanh()

    def sin(self, x: Array) -> Array:
        return x.sin()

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


NUMPY, TORCH = Ops(), TorchOps()
