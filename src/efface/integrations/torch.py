"""An eraser as a `torch.nn.Module`, on its own or inside a model."""

from typing import TYPE_CHECKING, Any

from efface.eraser import Eraser
from efface.eraser.ops import TORCH
from efface.errors import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "train")


class EraserModule(torch.nn.Module):
    """Erases tensors of any leading shape. It has nothing to train, and gradients pass through it.

    Half-precision input is erased in float32 and returned in its own type.
    """

    def __init__(self, eraser: Eraser) -> None:
        super().__init__()
        self.eraser = eraser
        self._placed: dict[tuple[torch.device, torch.dtype], list[Any]] = {}

    def _steps(self, device: torch.device, dtype: torch.dtype) -> list[Any]:
        """Made on demand rather than kept as buffers, which `model.half()` would round for good."""
        if (device, dtype) not in self._placed:
            with torch.inference_mode(False):
                self._placed[device, dtype] = [
                    step.converted(lambda array: torch.tensor(array, dtype=dtype, device=device))
                    for step in self.eraser.steps
                ]
        return self._placed[device, dtype]

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        self.eraser.check_width(vectors.shape[-1])
        rows = vectors.reshape(-1, self.eraser.width).to(torch.promote_types(vectors.dtype, torch.float32))
        with torch.autocast(rows.device.type, enabled=False):
            for step in self._steps(rows.device, rows.dtype):
                rows = step(rows, TORCH)
        return rows.to(vectors.dtype if vectors.is_floating_point() else rows.dtype).reshape(vectors.shape)


def erase_inside(layer: torch.nn.Module, eraser: Eraser) -> "torch.utils.hooks.RemovableHandle":
    """Erase the layer's output, or the first of its outputs, until the handle's `remove` or `with` ends."""
    module = EraserModule(eraser)

    def hook(layer: torch.nn.Module, inputs: Any, output: Any) -> Any:
        if isinstance(output, torch.Tensor):
            return module(output)
        if isinstance(output, dict):  # as Hugging Face models return
            first = next(iter(output))
            output[first] = module(output[first])
            return output
        return (module(output[0]), *output[1:])

    return layer.register_forward_hook(hook)
