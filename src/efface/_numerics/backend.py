"""Where probes are trained: in NumPy, or in torch on a device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from efface.eraser.eraser import run_steps
from efface.eraser.ops import NUMPY, TORCH, Array, Ops
from efface.eraser.steps import Step, forward
from efface.errors import InputError, require


class Backend:
    """NumPy. `xp` is the module of array functions; only names that torch shares are used."""

    xp: Any = np
    ops: Ops = NUMPY

    def put(self, array: np.ndarray) -> Array:
        return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array

    def get(self, array: Array) -> np.ndarray:
        """The result may share the array's memory."""
        return np.asarray(array)

    def run(self, steps: Sequence[Step], rows: Array) -> Array:
        return run_steps(steps, rows)


class TorchBackend(Backend):
    ops = TORCH

    def __init__(self, device: str) -> None:
        self.xp = require("torch", "train")
        try:
            self.device = self.xp.zeros(1, device=device).device
        except (AssertionError, RuntimeError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"torch cannot use the device {device!r} ({reason}). Leave it unset.") from error

    def put(self, array: np.ndarray) -> Array:
        return self.xp.tensor(super().put(array), device=self.device)

    def get(self, array: Array) -> np.ndarray:
        return np.asarray(array.cpu().numpy())

    def run(self, steps: Sequence[Step], rows: Array) -> Array:
        placed = [step.converted(self.put) for step in steps]
        return self.xp.cat([forward(placed, block, TORCH) for block in rows.split(32_768)])


CPU = Backend()


def backend_for(device: str | None) -> Backend:
    return CPU if device is None else TorchBackend(str(device))
