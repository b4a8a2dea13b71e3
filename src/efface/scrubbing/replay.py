"""Reading one layer's output after another, while each block runs only about once.

The model's own forward pass still runs, since it alone knows the masks and positions that its blocks need. But
finished blocks are replaced by their saved output, and the pass stops at the layer that is being read.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch

from efface.eraser import Eraser
from efface.errors import InputError, warn
from efface.integrations.huggingface import device_of, torch
from efface.integrations.torch import main_output
from efface.scrubbing.corpus import TokenBatch
from efface.scrubbing.layers import Backbone


class _Stop(Exception):
    """Ends a forward pass that has reached the wanted layer."""


@contextmanager
def _replaced_forward(block: Any, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(block).get("forward")  # an offloaded block has one, in place of its class's
    block.forward = forward
    try:
        yield
    finally:
        del block.forward
        if own is not None:
            block.forward = own


def _trace(backbone: Backbone, layers: Iterable[str], batch: TokenBatch) -> list[tuple[str, Any]]:
    """These layers' names and outputs, in the order in which one forward pass finishes them."""
    calls = []

    def record(layer: str, module: Any, inputs: Any, output: Any) -> None:
        calls.append((layer, main_output(module, output).clone()))

    with ExitStack() as hooks:
        for layer in dict.fromkeys(layers):
            hooks.enter_context(backbone[layer].register_forward_hook(partial(record, layer)))
        backbone.run(batch)
    return calls


class LayerReader:
    """Yields the outputs of `layers`, which must be read in that order. States wait in `folder`."""

    def __init__(
        self, backbone: Backbone, batches: list[TokenBatch], folder: Path, checkpoints: dict[str, str | None]
    ) -> None:
        self.backbone, self.batches, self.folder = backbone, batches, folder
        self.layers = list(checkpoints)
        self._checkpoints = checkpoints  # for each layer, the last block that has finished by then
        self._saved_block: str | None = None
        self._container: tuple[type, int] | None = None  # if blocks return several outputs: in what, how many

    @classmethod
    def plan(
        cls, backbone: Backbone, layers: list[str], batches: list[TokenBatch], folder: Path
    ) -> "LayerReader":
        """Put the layers in running order, and check on one text that replaying blocks changes nothing."""
        one_text = TokenBatch(**{name: array[:1] for name, array in vars(batches[0]).items()})
        calls = _trace(backbone, [*layers, *backbone.blocks], one_text)
        outputs = dict(calls)
        for layer in layers:
            if (count := sum(name == layer for name, _ in calls)) != 1:
                raise InputError(f"The layer {layer!r} runs {count} times in a forward pass, and not once.")
            if outputs[layer].shape[:-1] != one_text.ids.shape:
                raise InputError(f"The layer {layer!r} does not return one vector for each token.")
        checkpoints, last_block = {}, None
        for name, _ in calls:
            last_block = name if name in backbone.blocks else last_block
            if name in layers:
                checkpoints[name] = last_block
        if cls(backbone, [one_text], folder, checkpoints)._reproduces(outputs):
            return cls(backbone, batches, folder, checkpoints)
        warn("This model's blocks share state, so each layer is read from the start. The fit will be slower.")
        return cls(backbone, batches, folder, dict.fromkeys(checkpoints))

    def _reproduces(self, outputs: Mapping[str, Any]) -> bool:
        try:
            for layer in self.layers:
                ((_, states),) = self.read(layer, {})
                if not torch.allclose(states, outputs[layer], rtol=1e-3, atol=1e-5, equal_nan=True):
                    return False
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return False  # a block needed something that a skipped one would have left for it
        return True

    def read(
        self, layer: str, erasers: Mapping[str, Eraser]
    ) -> Generator[tuple[TokenBatch, Any], None, None]:
        """Each batch with the layer's output, when the earlier layers have these erasers."""
        blocks, checkpoint = self.backbone.blocks, self._checkpoints[layer]
        skipped = blocks[: blocks.index(self._saved_block) + 1] if self._saved_block else []
        # A block's output is saved before its eraser is known, so the last skipped block keeps its hook.
        erasers = {name: eraser for name, eraser in erasers.items() if name not in skipped[:-1]}
        container = self._container
        path, saved, states = Path(), None, None

        def stop(output: Any) -> None:
            nonlocal states
            states = output
            raise _Stop

        with self.backbone.erase(erasers) as hooks:
            hooks.enter_context(self.backbone.observe({layer: stop}))
            for block in skipped:
                hooks.enter_context(_replaced_forward(self.backbone[block], lambda *_, **__: saved))
            if checkpoint not in (None, self._saved_block) and layer != self.layers[-1]:
                save = self.backbone[str(checkpoint)].register_forward_hook(
                    lambda module, inputs, output: self._save(path, output), prepend=True
                )
                hooks.enter_context(save)
            for number, batch in enumerate(self.batches):
                path = self.folder / f"{number}.states"
                saved = self._load(path, container) if skipped else None
                with suppress(_Stop):
                    self.backbone.run(batch)
                yield batch, states
        self._saved_block = checkpoint

    def _save(self, path: Path, output: Any) -> None:
        several = isinstance(output, tuple | list)
        self._container = (type(output), len(output)) if several else None
        tensors = {
            str(index): item.to("cpu", copy=True).contiguous()
            for index, item in enumerate(output if several else [output])
            if item is not None
        }
        path.write_bytes(safetensors.torch.save(tensors))

    def _load(self, path: Path, container: tuple[type, int] | None) -> Any:
        loaded = safetensors.torch.load(path.read_bytes())
        device = device_of(self.backbone.module)
        tensors = {int(index): tensor.to(device) for index, tensor in loaded.items()}
        if container is None:
            return tensors[0]
        sequence_type, length = container
        return sequence_type(map(tensors.get, range(length)))
