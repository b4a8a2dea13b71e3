"""An eraser as a `torch.nn.Module`, on its own or inside a model."""

from collections import OrderedDict
from collections.abc import Callable, Mapping, MutableMapping
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any

from efface.eraser import Eraser
from efface.eraser.batches import batch_numbers
from efface.eraser.ops import TORCH
from efface.eraser.steps import forward
from efface.errors import InputError, require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "train")

CPU = torch.device("cpu")
# Where a layer that returns a mapping has its result. A sentence-transformers module passes its inputs on too.
OUTPUT_KEYS = ("sentence_embedding", "token_embeddings", "last_hidden_state")


class EraserModule(torch.nn.Module):
    """Erases tensors of any leading shape. It has nothing to train, and gradients pass through it.

    It computes in float64, and returns the input's type. In float32, a linear eraser would leave a trace of
    its score, and TF32 would change the result.

    Parameters
    ----------
    eraser : Eraser
        The eraser to apply along the last axis.
    """

    def __init__(self, eraser: Eraser) -> None:
        super().__init__()
        self.eraser = eraser
        # They are not buffers, which `model.half()` would round for good.
        convert = partial(torch.tensor, dtype=torch.float64, device=CPU)
        with torch.inference_mode(False):
            self._placed = {CPU: [step.converted(convert) for step in eraser.steps]}

    def _steps(self, device: torch.device) -> list[Any]:
        if device not in self._placed:
            with torch.inference_mode(False):
                self._placed[device] = [step.converted(lambda x: x.to(device)) for step in self._placed[CPU]]
        return self._placed[device]

    def forward(self, vectors: torch.Tensor, sensitive_features: Any = None) -> torch.Tensor:
        """Return the erased vectors.

        Parameters
        ----------
        vectors : torch.Tensor of shape (..., dimension)
            The vectors to erase.
        sensitive_features : array or data frame, optional
            For an aligner, each row's batch. Without it, the batch is predicted.
        """
        self.eraser.check_width(vectors.shape[-1] if vectors.ndim else 0)
        rows = vectors.cpu() if vectors.is_mps else vectors  # Apple's GPUs have no float64
        rows = rows.reshape(-1, self.eraser.width).double()
        numbers = batch_numbers(self.eraser.pickers, sensitive_features, len(rows))
        batches = [rows.new_tensor(column) for column in numbers]
        erased = forward(self._steps(rows.device), rows, TORCH, batches=batches)
        dtype = vectors.dtype if vectors.is_floating_point() else torch.float32
        return erased.to(dtype).to(vectors.device).reshape(vectors.shape)


def _main_key(layer: torch.nn.Module, output: Mapping[str, Any]) -> str | None:
    declared = getattr(layer, "module_output_name", None)  # by sentence-transformers modules
    return next((key for key in (declared, *OUTPUT_KEYS, *output) if key in output), None)


def main_output(layer: torch.nn.Module, output: Any) -> torch.Tensor:
    """The vectors in what a layer returned: the tensor itself, its embeddings, or the first of several."""
    vectors = output
    if isinstance(output, Mapping):
        vectors = output.get(_main_key(layer, output))
    elif isinstance(output, (tuple, list)) and output:
        vectors = output[0]
    if not (isinstance(vectors, torch.Tensor) and vectors.is_floating_point()):
        raise InputError(
            f"{type(layer).__name__} does not return vectors as its first output. Choose another layer."
        )
    return vectors


def _replaced(output: Any, old: torch.Tensor, new: torch.Tensor | None) -> Any:
    """Replace the tensor wherever it occurs: `last_hidden_state` is also the last of `hidden_states`."""
    if output is old:
        return new
    if isinstance(output, MutableMapping):
        for key, value in list(output.items()):
            output[key] = _replaced(value, old, new)
    elif isinstance(output, (tuple, list)):
        items = [_replaced(item, old, new) for item in output]
        if any(item is not former for item, former in zip(items, output, strict=True)):
            return getattr(output, "_make", type(output))(items)  # `_make` builds a named tuple
    return output


def _pooled_again(layer: torch.nn.Module, output: Any, states: torch.Tensor) -> Any:
    """A Hugging Face model pools before the hook runs, and a classifier's head reads that unerased result."""
    pooler: Any = getattr(layer, "pooler", None)
    pooled = None
    if isinstance(output, Mapping):
        pooled = output.get("pooler_output")
    elif isinstance(output, tuple) and pooler is not None and hasattr(layer, "base_model_prefix"):
        pooled = output[1] if len(output) > 1 else None
    if not isinstance(pooled, torch.Tensor) or pooled is states:
        return output
    takes_states = type(pooler).__name__.endswith("Pooler")  # as BertPooler does
    return _replaced(output, pooled, pooler(states) if takes_states else None)


def _make_compiled_code_see_hooks() -> None:
    """By default, torch.compile reuses code that it compiled before a hook was added, and skips the hook."""
    setting = torch._dynamo.config._config["skip_nnmodule_hook_guards"]  # type: ignore[attr-defined]
    if setting.default:
        setting.default = False  # assigning to the setting would change it for this thread alone
        torch.compiler.reset()


def _forward_then_hooks(
    layer: Any, run: Callable[..., Any], hooks: Mapping[int, Any], /, *inputs: Any, **named: Any
) -> Any:
    output = run(*inputs, **named)
    for hook in hooks.values():
        output = hook(layer, inputs, output)
    return output


def _hook_inside_forward(model: Any, hook: Callable[..., Any]) -> "torch.utils.hooks.RemovableHandle":
    """sentence-transformers calls a Hugging Face model's `forward` directly, which skips ordinary hooks."""
    if "_efface_hooks" not in vars(model):
        model._efface_hooks = OrderedDict()
        wrapper = partial(_forward_then_hooks, model, model.forward, model._efface_hooks)
        model.forward = update_wrapper(wrapper, model.forward)
    handle = torch.utils.hooks.RemovableHandle(model._efface_hooks)
    model._efface_hooks[handle.id] = hook
    return handle


def map_output(
    layer: torch.nn.Module, function: Callable[[torch.Tensor], torch.Tensor]
) -> "torch.utils.hooks.RemovableHandle":
    """Pass the layer's main output through a function, until the returned handle is removed."""

    def hook(layer: torch.nn.Module, inputs: Any, output: Any) -> Any:
        vectors = main_output(layer, output)
        mapped = function(vectors)
        if mapped is vectors:
            return output
        return _pooled_again(layer, _replaced(output, vectors, mapped), mapped)

    layer = getattr(layer, "_orig_mod", layer)  # the methods of torch.compile's wrapper call this one
    if isinstance(layer, torch.jit.ScriptModule) or type(layer).forward is torch.nn.Module.forward:
        raise InputError(
            f"A {type(layer).__name__} is never called from Python, so it cannot be erased. Give one layer, "
            "of a model that has not been through TorchScript or torch.export."
        )
    _make_compiled_code_see_hooks()
    if hasattr(layer, "base_model_prefix"):
        return _hook_inside_forward(layer, hook)
    handle = layer.register_forward_hook(hook)
    # Transformers records hidden states with hooks that it never removes. They must see what we return.
    # Only they are moved, so that nested erasers and the caller's own hooks keep their order.
    for key, other in list(layer._forward_hooks.items()):
        if (getattr(other, "__module__", None) or "").startswith("transformers."):
            layer._forward_hooks.move_to_end(key)  # type: ignore[union-attr]
    return handle


def erase_inside(layer: torch.nn.Module, eraser: Eraser) -> "torch.utils.hooks.RemovableHandle":
    """Erase a layer's output, both for the layers after it and in the model's `hidden_states`.

    Parameters
    ----------
    layer : torch.nn.Module
        Any module, compiled or not. Of several outputs, the first is erased. Of a sentence-transformers
        module's, the sentence embedding is erased or, before pooling, the token embeddings.
    eraser : Eraser
        An eraser that was fitted on that output.

    Returns
    -------
    torch.utils.hooks.RemovableHandle
        Erasure ends with its `remove()`, or at the end of its `with` block.
    """
    module = EraserModule(eraser)

    def erase(vectors: torch.Tensor) -> torch.Tensor:
        # A SentenceTransformer truncates after its forward pass, and the eraser was fitted on the result.
        if getattr(layer, "truncate_dim", None) == eraser.width:
            vectors = vectors[..., : eraser.width]
        erased: torch.Tensor = module(vectors)
        return erased

    return map_output(layer, erase)
