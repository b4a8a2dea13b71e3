"""An eraser as an ONNX model. Each step's own formula is run on graph nodes, which record it.

The graph computes in float64. In float32, a linear eraser would leave a trace of its score, and a GPU's TF32
would change the result.
"""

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
FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE


class _Graph(Ops):
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, array: np.ndarray) -> "_Node":
        name = f"efface_constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return _Node(self, name)

    def weight(self, array: np.ndarray) -> "_Node":
        """It is stored in its own type, and the runtime widens it when it loads the model."""
        return _Node(self, self.add("Cast", self.constant(array), to=DOUBLE).name, array.shape)

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> "_Node":
        nodes = [
            value if isinstance(value, _Node) else self.constant(np.array(value, float)) for value in inputs
        ]
        name = f"efface_value_{len(self.nodes)}"
        self.nodes.append(
            onnx.helper.make_node(operator, [node.name for node in nodes], [name], **attributes)
        )
        return _Node(self, name)

    def relu(self, x: Array) -> Array:
        return self.add("Relu", x)

    def tanh(self, x: Array) -> Array:
        return self.add("Tanh", x)

    def sin(self, x: Array) -> Array:
        return self.add("Sin", x)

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


@dataclass(frozen=True)
class _Node:
    graph: _Graph
    name: str
    shape: tuple[int, ...] = ()  # known for weights only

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


def add_eraser(model: Any, eraser: Eraser, source: str, result: str) -> None:
    """Extend an ONNX model with nodes that erase one of its float32 values.

    Parameters
    ----------
    model : onnx.ModelProto
        It is changed in place.
    eraser : Eraser
        The eraser to convert.
    source, result : str
        The name of the value to erase, and a name for the erased value, which becomes an output.
    """
    graph = _Graph()
    rows = graph.add("Cast", _Node(graph, source), to=DOUBLE)
    erased = forward((step.converted(graph.weight) for step in eraser.steps), rows, graph)
    model.graph.initializer.extend(graph.constants)
    model.graph.node.extend([*graph.nodes, onnx.helper.make_node("Cast", [erased.name], [result], to=FLOAT)])
    model.graph.output.append(onnx.helper.make_tensor_value_info(result, FLOAT, ["batch", eraser.width]))
    onnx.helper.set_model_props(model, {"efface": json.dumps(eraser.info, sort_keys=True)})


def to_onnx(eraser: Eraser) -> Any:
    """A model from float32 `vectors` to `erased`, both of shape (batch, dimension).

    Parameters
    ----------
    eraser : Eraser
        The eraser to convert.
    """
    size = sum(array.nbytes for step in eraser.steps for array in step.arrays().values())
    if size > MAX_BYTES:
        raise InputError(
            f"This eraser's weights take {size / 1e9:.1f} GB, and an ONNX file holds at most 2 GB. "
            "Take fewer rounds with `efface pick --rounds`, or serve it with NumPy or torch."
        )
    vectors = onnx.helper.make_tensor_value_info(INPUT, FLOAT, ["batch", eraser.width])
    model = onnx.helper.make_model(
        onnx.helper.make_graph([], "eraser", [vectors], []),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="efface",
    )
    add_eraser(model, eraser, INPUT, OUTPUT)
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
