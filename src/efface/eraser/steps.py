"""The steps that every eraser is a sequence of. Each maps rows to rows, one row at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import numpy as np

from efface._utils.threads import parallel_map
from efface.eraser.ops import NUMPY, Array, Ops

Layers = tuple[Array, ...]  # weight, bias, weight, bias, ...; a weight is inputs × outputs
ARRAY_TUPLES = ("layers", "maps")
KINDS: dict[str, type["Step"]] = {}  # by the name that eraser files give them
BLOCK_ROWS = 512  # a block and its temporaries stay in the processor's cache through every step
LONG_JOB = 50_000  # rows × steps, from which a thread for each core is worth starting


def activations(layers: Sequence[Array], x: Array, activate: Callable[[Array], Array]) -> list[Array]:
    """Each layer's output. The last one is not activated."""
    outputs = []
    for index in range(0, len(layers), 2):
        x = x @ layers[index]
        x += layers[index + 1]
        outputs.append(x := activate(x) if index + 2 < len(layers) else x)
    return outputs


def input_gradient(layers: Layers, hidden: list[Array], mix: Array, ops: Ops) -> Array:
    """The gradient of `mix · output` with respect to a ReLU network's input: Wᵀ(mask ⊙ θ)."""
    grad = mix @ layers[-2].T
    for weight, output in zip(layers[-4::-2], hidden[::-1], strict=True):
        grad = (ops.positive(output) * grad) @ weight.T
    return grad


@dataclass
class State:
    """What earlier steps leave for later ones, in one pass over some rows."""

    ops: Ops
    given_batches: Iterator[Array]
    batch: Array = None
    branches: list[Array] = field(default_factory=list)
    subspaces: list[tuple[Array, Array]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Step:
    """A field named `layers` or `maps` is a tuple of arrays; any other is an array or a plain setting."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        return x

    def run(self, x: Array, state: State) -> Array:
        """A step that works together with others overrides this, and any other step `__call__`."""
        return self(x, state.ops)

    @property
    def rounds(self) -> int:
        """How many rounds of an iterative method this step holds."""
        return 0

    def first(self, rounds: int) -> "Step":
        """This step cut to its first rounds, of which there is at least one."""
        return self

    def arrays(self) -> dict[str, Array]:
        named = {name: value for name, value in vars(self).items() if hasattr(value, "shape")}
        for group in ARRAY_TUPLES:
            named |= {f"{group}.{index}": array for index, array in enumerate(getattr(self, group, ()))}
        return named

    def settings(self) -> dict[str, Any]:
        taken = {name.partition(".")[0] for name in self.arrays()}
        return {name: value for name, value in vars(self).items() if name not in taken}

    def converted(self, convert: Callable[[Array], Array]) -> Self:
        """The same step over another float type or back end."""
        return replace(self, **gather({name: convert(array) for name, array in self.arrays().items()}))


def gather(named: dict[str, Array]) -> dict[str, Any]:
    """Turn the flat names of `Step.arrays` back into constructor arguments."""
    arguments = {name: array for name, array in named.items() if "." not in name}
    for group in ARRAY_TUPLES:
        if count := sum(name.startswith(f"{group}.") for name in named):
            arguments[group] = tuple(named[f"{group}.{index}"] for index in range(count))
    return arguments


@dataclass(frozen=True, eq=False)
class Affine(Step):
    """x W + b. It may change the dimension, to enter or leave a smaller space."""

    kind = "affine"
    weight: Array
    bias: Array

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        return x @ self.weight + self.bias


@dataclass(frozen=True, eq=False)
class LowRankAffine(Step):
    """x − (x R + c) W: an affine map that changes few directions, at the cost of those alone."""

    kind = "low_rank_affine"
    read: Array
    offset: Array
    write: Array
    ranks: Sequence[int] = ()  # the rank after each round, if it was built in rounds

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        return x - (x @ self.read + self.offset) @ self.write

    @property
    def rounds(self) -> int:
        return len(self.ranks)

    def first(self, rounds: int) -> "LowRankAffine":
        ranks = tuple(self.ranks[:rounds])
        kept = slice(ranks[-1])
        return LowRankAffine(self.read[:, kept], self.offset[kept], self.write[kept], ranks)


@dataclass(frozen=True, eq=False)
class ProbeStep(Step):
    """One round of IGBP: a move along the gradient of a ReLU probe."""

    layers: Layers

    @property
    def rounds(self) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class ProbeProjection(ProbeStep):
    """x − f(x) ∇f / ‖∇f‖²: onto the probe's local boundary (Iskander et al. 2023, equation 6).

    With several outputs, which are stored centred, f is the largest.
    """

    kind = "probe_projection"
    floor: Array  # added to ‖∇f‖², so that a row whose gradient vanishes stays where it is

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        *hidden, score = activations(self.layers, x, ops.relu)
        if self.layers[-1].shape[0] == 1:
            mix = ops.positive(self.floor)  # a 1 × 1 one, which every row shares
        else:
            mix = ops.top(score)
            score = ops.dot(score, mix)
        grad = input_gradient(self.layers, hidden, mix, ops)
        return x - grad * (score / (ops.dot(grad, grad) + self.floor))


@dataclass(frozen=True, eq=False)
class CrossEntropyAscent(ProbeStep):
    """x + λ ∇L(f(x), ẑ) (equation 1), with the probe's own prediction ẑ, since no label is at hand later."""

    kind = "cross_entropy_ascent"
    rate: Array

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        *hidden, logits = activations(self.layers, x, ops.relu)
        if self.layers[-1].shape[0] == 1:
            loss_grad = ops.tanh(logits * 0.5) * 0.5 + 0.5 - ops.positive(logits)
        else:
            loss_grad = ops.softmax(logits) - ops.top(logits)
        return x + input_gradient(self.layers, hidden, loss_grad, ops) * self.rate


@dataclass(frozen=True, eq=False)
class Mixture(Step):
    """Σ p_c(x) (x A_c + b_c): affine maps, mixed by the probabilities of a ReLU router."""

    kind = "mixture"
    layers: Layers
    maps: Layers  # A_0, b_0, A_1, b_1, ...

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        shares = ops.softmax(activations(self.layers, x, ops.relu)[-1])
        first, *others = (
            (x @ self.maps[index] + self.maps[index + 1]) * ops.column(shares, index // 2)
            for index in range(0, len(self.maps), 2)
        )
        return sum(others, first)


@dataclass(frozen=True, eq=False)
class Network(Step):
    """A small feed-forward network, added to its input if `residual`."""

    kind = "network"
    layers: Layers
    activation: str = "relu"
    residual: bool = True

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        output = activations(self.layers, x, {"relu": ops.relu, "tanh": ops.tanh}[self.activation])[-1]
        return x + output if self.residual else output


@dataclass(frozen=True, eq=False)
class RoutedAffine(Step):
    """x W + p(x) B: one linear map, whose bias is mixed by the probabilities p of a ReLU router."""

    kind = "routed_affine"
    layers: Layers
    weight: Array
    biases: Array

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        probabilities = ops.softmax(activations(self.layers, x, ops.relu)[-1])
        return x @ self.weight + probabilities @ self.biases


@dataclass(frozen=True, eq=False)
class Quantize(Step):
    """The row of `codebook` to which a ReLU network gives the highest score. One layer is a linear rule."""

    kind = "quantize"
    layers: Layers
    codebook: Array

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        return ops.lookup(self.codebook, activations(self.layers, x, ops.relu)[-1])


@dataclass(frozen=True, eq=False)
class Fork(Step):
    """Sets the row aside, for a second branch of steps that begins at the next `Switch`."""

    kind = "fork"

    def run(self, x: Array, state: State) -> Array:
        state.branches.append(x)
        return x


@dataclass(frozen=True, eq=False)
class Switch(Step):
    """Sets the first branch's result aside, and starts the second branch from the row at the `Fork`."""

    kind = "switch"

    def run(self, x: Array, state: State) -> Array:
        at_fork, state.branches[-1] = state.branches[-1], x
        return at_fork


@dataclass(frozen=True, eq=False)
class QuantizeSome(Step):
    """Joins two branches. If any entry of x W + b is above zero, the row is quantised as by `Quantize`.

    x is the second branch's result. Any other row gets the first branch's.
    """

    kind = "quantize_some"
    layers: Layers
    codebook: Array
    weight: Array
    bias: Array

    def run(self, x: Array, state: State) -> Array:
        ops, first = state.ops, state.branches.pop()
        above = ops.positive(x @ self.weight + self.bias)
        is_coded = ops.positive(ops.dot(above, above))
        code = Quantize(self.layers, self.codebook)(x, ops)
        # In this order, a coded row keeps no trace of the first branch, not even a zero's sign.
        return first - first * is_coded + code * is_coded


@dataclass(frozen=True, eq=False)
class Jitter(Step):
    """Adds uniform noise of the given `widths`, which is a quickly varying function of a few projections of the row.

    It takes quantised rows off their grid. Otherwise an erased row's offset from the grid shows what was removed.
    """

    kind = "jitter"
    read: Array
    frequencies: Array
    widths: Array

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        return x + (ops.off_grid(x @ self.read @ self.frequencies) * 2 - 0.5) * self.widths


@dataclass(frozen=True, eq=False)
class Dither(Step):
    """x + sin(x F + φ) M: noise that is a smooth but quickly varying function of the row.

    A row always gets the same noise, on every back end, and rows that differ a little get unrelated noise.
    """

    kind = "dither"
    frequencies: Array
    phases: Array
    mixing: Array

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        return x + ops.sin(x @ self.frequencies + self.phases) @ self.mixing


@dataclass(frozen=True, eq=False)
class Suppress(Step):
    """Replaces a row by one of `codebook` if a ReLU network's scores lie far from their centre.

    The highest entry of x W + b picks both the centre and the replacement. Other rows pass unchanged.
    """

    kind = "suppress"
    layers: Layers
    weight: Array
    bias: Array
    centres: Array
    threshold: Array  # on the squared distance
    codebook: Array

    def __call__(self, x: Array, ops: Ops = NUMPY) -> Array:
        label_scores = x @ self.weight + self.bias
        offset = activations(self.layers, x, ops.relu)[-1] - ops.lookup(self.centres, label_scores)
        suppressed = ops.positive(ops.dot(offset, offset) - self.threshold)
        return x - x * suppressed + ops.lookup(self.codebook, label_scores) * suppressed


@dataclass(frozen=True, eq=False)
class EnterSubspace(Affine):
    """Coordinates in a subspace. A later `LeaveSubspace` puts them back; without one, the rest is dropped."""

    kind = "enter_subspace"

    def run(self, x: Array, state: State) -> Array:
        state.subspaces.append((x, coordinates := self(x)))
        return coordinates


@dataclass(frozen=True, eq=False)
class LeaveSubspace(Step):
    """Adds the change in the subspace's coordinates to the row that entered it."""

    kind = "leave_subspace"
    weight: Array

    def run(self, x: Array, state: State) -> Array:
        rows, coordinates = state.subspaces.pop()
        return rows + (x - coordinates) @ self.weight


def forward(
    steps: Iterable[Step],
    x: Array,
    ops: Ops = NUMPY,
    cast: Callable[[Array], Array] = lambda x: x,
    batches: Iterable[Array] = (),
) -> Array:
    """Take rows through steps, on any back end. `cast` is applied to each step's output.

    `batches` has a column of batch numbers for each `PickBatch`. Those that are negative, or absent, are predicted.
    """
    state = State(ops, iter(batches))
    for step in steps:
        x = cast(step.run(x, state))
    return x


def run_steps(
    steps: Sequence[Step], rows: np.ndarray, dtype: Any = np.float32, batches: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Take a matrix through steps whose arrays are of `dtype` or wider, block by block. See `forward`."""
    order = np.argsort(batches[0][:, 0], kind="stable") if batches else None  # so a block has few batches

    def block_at(start: int) -> Any:
        return slice(start, start + BLOCK_ROWS) if order is None else order[start : start + BLOCK_ROWS]

    def through(start: int) -> np.ndarray:
        block = np.ascontiguousarray(rows[block_at(start)], dtype)
        numbers = [column[block_at(start)] for column in batches]
        return forward(steps, block, cast=lambda x: x.astype(dtype, copy=False), batches=numbers)

    threaded = len(rows) * len(steps) >= LONG_JOB and find_spec("threadpoolctl") is not None
    starts, result = range(0, max(len(rows), 1), BLOCK_ROWS), None
    for start, block in zip(starts, (parallel_map if threaded else map)(through, starts), strict=True):
        if result is None:
            result = np.empty((len(rows), block.shape[1]), rows.dtype)
        result[block_at(start)] = block
    assert result is not None
    return result
