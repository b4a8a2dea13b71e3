"""An eraser as an ONNX model. Each step's own formula is run on graph nodes, which record it."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._utils.atomic import StrPath, write_bytes
from efface.eraser import Eraser
from efface.eraser.ops import Array, Ops
from efface.eraser.steps import forward
from efface.errors import InputError, require

onnx = require("onnx", "onnx")
OPSET, IR_VERSION = 17, 8
MAX_BYTES = 2_000_000_000  # a protocol buffer ends at 2 GiB
INPUT, OUTPUT = "vectors", "erased"


class _Graph(Ops):
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any, dtype: type = np.float32) -> "_Node":
        array: np.ndarray = np.asarray(value, dtype)
        name = f"constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return _Node(self, name, array.shape)

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> "_Node":
        names = [(value if isinstance(value, _Node) else self.constant(value)).name for value in inputs]
        self.nodes.append(
            onnx.helper.make_node(operator, names, [name := f"value_{len(self.nodes)}"], **attributes)
        )
        return _Node(self, name)

    def relu(self, x: Array) -> Array:
        return self.add("Relu", x)

    def tanh(self, x: Array) -> Array:
        return self.add("Tanh", x)

    def sin(self, x: Array) -> Array:
        return self.add("Sin", x)

    def positive(self, x: Array) -> Array:
        return self.add("Cast", self.add("Greater", x, 0), to=onnx.TensorProto.FLOAT)

    def dot(self, a: Array, b: Array) -> Array:
        return self.add("ReduceSum", a * b, self.constant([1], np.int64), keepdims=1)

    def softmax(self, x: Array) -> Array:
        return self.add("Softmax", x, axis=1)

    def top(self, x: Array) -> Array:
        return self.add("Hardmax", x, axis=1)

    def column(self, x: Array, index: int) -> Array:
        return self.add("Gather", x, self.constant([index], np.int64), axis=1)

    def lookup(self, table: Array, scores: Array) -> Array:
        return self.add("Gather", table, self.add("ArgMax", scores, axis=1, keepdims=0), axis=0)


@dataclass(frozen=True)
class _Node:
    graph: _Graph
    name: str
    shape: tuple[int, ...] = ()  # known for constants only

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


def to_onnx(eraser: Eraser) -> Any:
    """A model from float32 `vectors` to `erased`, both of shape (batch, dimension).

    Parameters
    ----------
    eraser : Eraser
        The eraser to convert.
    """
    size = sum(4 * array.size for step in eraser.steps for array in step.arrays().values())
    if size > MAX_BYTES:
        raise InputError(
            f"This eraser's weights take {size / 1e9:.1f} GB, and an ONNX file holds at most 2 GB. "
            "Take fewer rounds with `efface pick --rounds`, or serve it with NumPy or torch."
        )
    graph = _Graph()
    rows = forward((step.converted(graph.constant) for step in eraser.steps), _Node(graph, INPUT), graph)
    helper = onnx.helper
    nodes = [*graph.nodes, helper.make_node("Identity", [rows.name], [OUTPUT])]
    ends = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", eraser.width])]
        for name in (INPUT, OUTPUT)
    )
    model = helper.make_model(
        helper.make_graph(nodes, "eraser", *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="efface",
    )
    helper.set_model_props(model, {"efface": json.dumps(eraser.info, sort_keys=True)})
    onnx.checker.check_model(model)
    return model


def export_onnx(eraser: Eraser, path: StrPath) -> None:
    """Write an eraser as an ONNX model.

    Parameters
    ----------
    eraser : Eraser
        The eraser to convert.
    path : path
        The file to write.
    """
    write_bytes(path, to_onnx(eraser).SerializeToString())
