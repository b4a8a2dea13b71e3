"""A model's blocks and other layers: finding them, running them and hooking them."""

import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from efface._utils.messages import some
from efface.eraser import Eraser
from efface.errors import InputError, require, warn
from efface.integrations.huggingface import device_of, torch, unwrap
from efface.integrations.torch import erase_inside, map_output
from efface.scrubbing.corpus import TokenBatch

SAMPLED_WEIGHTS = 16  # of each block, by which a scrubber recognises its model
_ACTIVE: WeakKeyDictionary[Any, list[Eraser]] = WeakKeyDictionary()  # the erasers now hooked to each layer


class Hooks(ExitStack):
    """Hooks that stay on a model until `remove()`, or until the end of a `with` block."""

    def remove(self) -> None:
        self.close()


def model_inputs(model: Any, batch: TokenBatch) -> dict[str, Any]:
    device = device_of(model)
    inputs = {
        "input_ids": torch.tensor(batch.ids, device=device),
        "attention_mask": torch.tensor(batch.mask, dtype=torch.long, device=device),
    }
    if batch.ids.max() >= model.get_input_embeddings().weight.shape[0]:
        raise InputError("The tokenizer gives tokens that the model does not have. Use the model's own.")
    if "use_cache" in inspect.signature(model.forward).parameters:
        inputs["use_cache"] = False
    return inputs


def is_encoder_decoder(model: Any) -> bool:
    return "decoder_input_ids" in inspect.signature(unwrap(model).base_model.forward).parameters


class Backbone:
    """A model without its head. Layers are named within it, so that one scrubber suits every head."""

    def __init__(self, model: Any) -> None:
        self._given = model
        self.model = unwrap(model)
        self.module = self.model.base_model
        if is_encoder_decoder(self.model):
            raise InputError(
                f"{type(self.model).__name__} is an encoder-decoder model. Scrub its get_encoder() instead."
            )
        self.blocks = self._find_blocks()

    def __getitem__(self, layer: str) -> Any:
        """A wrapper may add to a name or take from it: T5's `block.0` is T5EncoderModel's `encoder.block.0`."""
        path = layer.split(".")
        parents = self.blocks[0].split(".")[:-2] if self.blocks else []
        names = [".".join([*parents[:depth], *path]) for depth in range(len(parents) + 1)]
        for name in (*names, layer.partition(".")[2] or layer):
            with suppress(AttributeError):
                module = self.module.get_submodule(name)
                return getattr(module, "_orig_mod", module)  # the layer inside torch.compile's wrapper
        raise InputError(f"The model has no layer {layer!r}.")

    def _find_blocks(self) -> list[str]:
        """The blocks are the largest list of modules that is as long as the model is deep."""
        depth = getattr(self.module.config.get_text_config(), "num_hidden_layers", 0)
        sizes = {
            name: sum(parameter.numel() for parameter in module.parameters())
            for name, module in self.module.named_modules()
            if isinstance(module, torch.nn.ModuleList) and 0 < len(module) == depth
        }
        if not sizes:
            return []
        largest = max(sizes, key=lambda name: sizes[name])
        return [f"{largest}.{index}" for index in range(depth)]

    def resolve(self, layers: Iterable[int | str] | None) -> list[str]:
        """The names, within the backbone, of layers as a caller gives them."""
        if layers is None:
            if not self.blocks:
                raise InputError(f"Cannot find the blocks of {type(self.model).__name__}. Name the layers.")
            return self.blocks
        listed = layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
        names = list(dict.fromkeys(self._name_of(layer) for layer in listed))
        if not names:
            raise InputError("layers is empty. Leave it out to scrub every block.")
        return names

    def _name_of(self, layer: Any) -> str:
        count = len(self.blocks)
        if isinstance(layer, numbers.Integral):
            if not -count <= int(layer) < count:
                raise InputError(
                    f"The model has {count} blocks, numbered from 0, so there is no block {layer}."
                )
            return self.blocks[int(layer)]
        names = {
            module: name.replace("._orig_mod", "") for name, module in self.module.named_modules() if name
        }
        for root in (self.module, self.model, self._given):
            for name, module in root.named_modules():
                if module in names and (name == layer or module is layer):
                    return names[module]
        raise InputError(
            f"The model has no layer {layer!r} below its head. Give block numbers, or names such as "
            f"{some(self.blocks or list(names.values()), 2)}."
        )

    def run(self, batch: TokenBatch) -> Any:
        return self.module(**model_inputs(self.module, batch))

    def erase(self, erasers: Mapping[str, Eraser]) -> Hooks:
        modules = [self[layer] for layer in erasers]  # so that a missing layer leaves no hook behind
        hooks = Hooks()
        for module, eraser in zip(modules, erasers.values(), strict=True):
            hooks.enter_context(erase_inside(module, eraser))
            active = _ACTIVE.setdefault(module, [])
            active.append(eraser)
            hooks.callback(active.remove, eraser)
        return hooks

    def observe(self, observers: Mapping[str, Callable[[Any], None]]) -> Hooks:
        """Show each of these layers' outputs to a function, after any erasers that are already in place."""

        def show(observer: Callable[[Any], None], states: Any) -> Any:
            observer(states)
            return states

        hooks = Hooks()
        for layer, observer in observers.items():
            hooks.enter_context(map_output(self[layer], partial(show, observer)))
        return hooks

    def check_is_unscrubbed(self, erasers: Mapping[str, Eraser]) -> None:
        """Inside `apply`, an audit would take the scrubbed model for the original, and report no cost."""
        for layer, eraser in erasers.items():
            if any(eraser.to_bytes() == active.to_bytes() for active in _ACTIVE.get(self[layer], ())):
                raise InputError(
                    "The scrubber is already applied to this model. Audit outside its with block."
                )

    def identity(self) -> dict[str, Any]:
        """What a scrubber records of its model."""
        config = self.module.config
        return {
            "name": str(config.name_or_path or config.model_type),
            "type": config.model_type,
            "blocks": len(self.blocks),
            "dimension": getattr(config.get_text_config(), "hidden_size", None),
            "weights": [self._sample_weights(self[block]) for block in self.blocks or [""]],
        }

    @staticmethod
    def _sample_weights(block: Any) -> list[float]:
        """Evenly spaced entries of its first matrix; none if that is quantized."""
        name, matrix = next((each for each in block.named_parameters() if each[1].ndim == 2), ("", None))
        if matrix is None or not matrix.is_floating_point() or matrix.element_size() < 2:
            return []
        if matrix.is_meta:  # device_map offloaded it
            owner = block.get_submodule(name.rpartition(".")[0])
            with require("accelerate.utils", "text").align_module_device(owner, "cpu"):
                matrix = block.get_parameter(name)
        places = np.linspace(0, matrix.numel() - 1, SAMPLED_WEIGHTS).astype(int).tolist()
        return list(matrix.detach().flatten()[places].float().tolist())

    def check_is(self, fitted: Mapping[str, Any]) -> None:
        """Erasers for another model would run without an error, and erase nothing."""
        given = self.identity()
        same_weights = given["blocks"] == fitted["blocks"] and all(
            # The tolerance is bfloat16's rounding.
            len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=2**-7, atol=1e-7)
            for ours, theirs in zip(fitted["weights"], given["weights"], strict=True)
        )
        # The same weights may have another type under a wrapper, as the text model of a multimodal one does.
        keys = ("dimension",) if same_weights and all(given["weights"]) else ("type", "blocks", "dimension")
        if any(given[key] != fitted[key] for key in keys):
            shape = "{name} ({type}, {blocks} blocks of dimension {dimension})"
            raise InputError(
                f"The scrubber was fitted on {shape.format(**fitted)}, but this is {shape.format(**given)}."
            )
        if not same_weights:
            warn(
                f"This model's weights are not those of {fitted['name']}, which the scrubber was fitted "
                "on. It may erase little here: audit it, or fit it again."
            )
