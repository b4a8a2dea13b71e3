"""An eraser as an ONNX model. Each step's own formula is run on graph nodes, which record it.

The graph computes in float64. In float32, a linear eraser would leave a trace of its score, and a GPU's TF32
would change the result.
"""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from efface._utils.atomic import write_bytes
from efface._utils.paths import StrPath
from efface.eraser import Eraser
from efface.eraser.batches import Atlas
from efface.eraser.ops import Array, Ops
from efface.eraser.steps import forward
from efface.errors import InputError, require

onnx = require("onnx", "onnx")
OPSET, IR_VERSION = 17, 8
MAX_BYTES = 2_000_000_000  # a protocol buffer ends at 2 GiB
INPUT, BATCHES, OUTPUT = "vectors", "batches", "erased"
FLOAT, DOUBLE, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64


class _Graph(Ops):
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, array: np.ndarray) -> "_Node":
        name = f"efface_constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return _Node(self, name)

    def weight(self, array: np.ndarray) -> "_Node":
        return _Weight(self, array)

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> "_Node":
        nodes = [
            value if isinstance(value, _Node) else self.constant(np.array(value, float)) for value in inputs
        ]
        sources = [node.name for node in nodes]  # first, since a weight adds a node when it is first named
        name = f"efface_value_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, sources, [name], **attributes))
        return _Node(self, name)

    def relu(self, x: Array) -> Array:
        return self.add("Relu", x)

    def tanh(self, x: Array) -> Array:
        return self.add("Tanh", x)

    def sin(self, x: Array) -> Array:
        return self.add("Sin", x)

    def off_grid(self, x: Array) -> Array:
        return self.add("Abs", x - self.add("Round", x))

    def positive(self, x: Array) -> Array:
        return self.add("Cast", self.add("Greater", x, 0), to=DOUBLE)

    def dot(self, a: Array, b: Array) -> Array:
        return self.add("ReduceSum", a * b, self.constant(np.array([1])), keepdims=1)

    def softmax(self, x: Array) -> Array:
        return self.add("Softmax", x, axis=1)

    def top(self, x: Array) -> Array:
        scores = self.add("Cast", x, to=FLOAT)  # ONNX Runtime has no Hardmax for float64
        return self.add("Cast", self.add("Hardmax", scores, axis=1), to=DOUBLE)

    def column(self, x: Array, index: int) -> Array:
        return self.add("Gather", x, self.constant(np.array([index])), axis=1)

    def lookup(self, table: Array, scores: Array) -> Array:
        return self.add("Gather", table, self.add("ArgMax", scores, axis=1, keepdims=0), axis=0)

    def _integers(self, *values: int) -> "_Node":
        return self.constant(np.array(values, np.int64))

    def outer(self, a: Array, b: Array) -> Array:
        product = self.add("Unsqueeze", a, self._integers(2)) * self.add("Unsqueeze", b, self._integers(1))
        return self.add("Flatten", product, axis=1)

    def filled(self, numbers: Array, others: Callable[[], Array]) -> Array:
        return self.add("Where", self.add("Less", numbers, 0), others(), numbers)

    def times_own(self, x: Array, matrices: Array, numbers: Array) -> Array:
        """Each matrix takes its own rows. To gather a matrix for each row would take far more memory."""
        numbers = self.add("Squeeze", numbers, self._integers(1))
        places, products = [], []
        for number in range(matrices.shape[0]):
            places.append(self.add("NonZero", self.add("Equal", numbers, number)).T)
            matrix = self.add("Gather", matrices, self.constant(np.array(number, np.int64)), axis=0)
            rows = self.add("Squeeze", places[-1], self._integers(1))
            products.append(self.add("Gather", x, rows, axis=0) @ matrix)
        shape = self.add("Concat", self.add("Shape", numbers), self._integers(matrices.shape[2]), axis=0)
        joined = (self.add("Concat", *parts, axis=0) for parts in (places, products))
        return self.add("ScatterND", self.add("Expand", 0, shape), *joined)

    def batch_numbers(self, source: str, column: int, count: int) -> "_Node":
        """A number beyond the last batch is an error, since the table that it passes through ends there."""
        given = self.add("Gather", _Node(self, source), self._integers(column), axis=1)
        known = self.add("Gather", self.constant(np.arange(count, dtype=float)), given, axis=0)
        return self.add("Where", self.add("Less", given, self._integers(0)), -1, known)


class _Node:
    def __init__(self, graph: _Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __add__(self, other: Any) -> "_Node":
        return self.graph.add("Add", self, other)

    def __sub__(self, other: Any) -> "_Node":
        return self.graph.add("Sub", self, other)

    def __mul__(self, other: Any) -> "_Node":
        return self.graph.add("Mul", self, other)

    def __truediv__(self, other: Any) -> "_Node":
        return self.graph.add("Div", self, other)

    def __matmul__(self, other: Any) -> "_Node":
        return self.graph.add("MatMul", self, other)

    @property
    def T(self) -> "_Node":
        return self.graph.add("Transpose", self)


class _Weight(_Node):
    """It is stored in its own type if it is used, and the runtime widens it when it loads the model."""

    def __init__(self, graph: _Graph, array: np.ndarray) -> None:
        self.graph, self.array, self.shape = graph, array, array.shape

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return self.graph.add("Cast", self.graph.constant(self.array), to=DOUBLE).name

    @cached_property
    def T(self) -> "_Node":
        """A constant of its own: OpenVINO confuses a square weight with its transpose when they share one."""
        return _Weight(self.graph, self.array.T) if self.shape[0] == self.shape[1] else super().T


def add_eraser(model: Any, eraser: Eraser, source: str, result: str, batches: str | None = None) -> None:
    """Extend an ONNX model, in place, with nodes that erase its float32 value `source` into a new output `result`.

    For an aligner, `batches` may name a value that holds each row's batch numbers.
    """
    graph = _Graph()
    rows = graph.add("Cast", _Node(graph, source), to=DOUBLE)
    steps = (step.converted(graph.weight) for step in eraser.steps if not isinstance(step, Atlas))
    numbers = [
        graph.batch_numbers(batches, column, len(picker.batches))
        for column, picker in enumerate(eraser.pickers)
        if batches is not None
    ]
    erased = forward(steps, rows, graph, batches=numbers)
    model.graph.initializer.extend(graph.constants)
    model.graph.node.extend([*graph.nodes, onnx.helper.make_node("Cast", [erased.name], [result], to=FLOAT)])
    model.graph.output.append(onnx.helper.make_tensor_value_info(result, FLOAT, ["batch", eraser.width]))
    record = {"efface": json.dumps(eraser.info, sort_keys=True)}
    if batches is not None:
        record[BATCHES] = json.dumps([[picker.attribute, picker.batches] for picker in eraser.pickers])
    onnx.helper.set_model_props(model, record)


def weight_bytes(model: Any) -> int:
    return sum(len(weight.raw_data) for weight in model.graph.initializer)


def to_onnx(eraser: Eraser, with_batches: bool = False) -> Any:
    """A model from float32 `vectors` to `erased`, both of shape (batch, dimension).

    Parameters
    ----------
    eraser : Eraser
        The eraser to convert.
    with_batches : bool
        For an aligner: add the int64 input `batches`, with a column for each attribute. It holds each row's position
        in `eraser.batches`, or -1 to predict it. Without this input, every batch is predicted.
    """
    if with_batches and not eraser.batches:
        raise InputError("Only an aligner takes each row's batch. Leave out with_batches (--with-batches).")
    inputs = [onnx.helper.make_tensor_value_info(INPUT, FLOAT, ["batch", eraser.width])]
    if with_batches:
        inputs.append(onnx.helper.make_tensor_value_info(BATCHES, INT64, ["batch", len(eraser.pickers)]))
    model = onnx.helper.make_model(
        onnx.helper.make_graph([], "eraser", inputs, []),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="efface",
    )
    add_eraser(model, eraser, INPUT, OUTPUT, BATCHES if with_batches else None)
    if (size := weight_bytes(model)) > MAX_BYTES:
        raise InputError(
            f"This eraser's weights take {size / 1e9:.1f} GB, and an ONNX file holds at most 2 GB. "
            "Take fewer rounds with `efface pick --rounds`, or serve it with NumPy or torch."
        )
    onnx.checker.check_model(model)
    return model


def export_onnx(eraser: Eraser, path: StrPath, with_batches: bool = False) -> None:
    """Write an eraser as an ONNX model.

    Parameters
    ----------
    eraser : Eraser
        The eraser to convert.
    path : path
        The file to write.
    with_batches : bool
        For an aligner: add an input for each row's batch, as `to_onnx` describes.
    """
    write_bytes(path, to_onnx(eraser, with_batches).SerializeToString())
