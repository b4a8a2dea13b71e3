"""How fast erasers apply in memory, and how far back ends differ: python -m benchmarks.apply_speed"""

import warnings
from functools import partial

import numpy as np
import onnxruntime
import torch

import efface
from benchmarks.tools import glove_excerpt, markdown, seconds
from efface.integrations.onnx import to_onnx
from efface.integrations.torch import EraserModule

ROWS = 30_000
HUNDRED = {"rounds": 100, "stop_margin": None, "random_state": 0}
ESTIMATORS = {
    "igbp, 100 of the paper's probes": efface.IGBP.paper(epochs=1, **HUNDRED),
    "igbp, 100 rounds": efface.IGBP(**HUNDRED),
    "shield": efface.Shield(random_state=0),
    "shield, no target": efface.Shield(max_leakage=None, random_state=0),
    "shield, no target, single pass": efface.Shield(max_leakage=None, single_pass=True, random_state=0),
    "kernel": efface.KernelErasure(random_state=0),
    "leace": efface.LEACE(),
}


def agreement(eraser: efface.Eraser, X: np.ndarray) -> list[str]:
    """The share of rows that ONNX Runtime, and then torch, put within 1e-4 of NumPy's."""
    session = onnxruntime.InferenceSession(to_onnx(eraser).SerializeToString())
    others = (session.run(None, {"vectors": X})[0], EraserModule(eraser)(torch.from_numpy(X)).numpy())
    ours = eraser(X)
    return [f"{(np.abs(ours - theirs).max(1) < 1e-4).mean():.2%}" for theirs in others]


def main() -> None:
    warnings.simplefilter("ignore", efface.EffaceWarning)
    X, z, test = glove_excerpt()
    rows = np.resize(X[test], (ROWS, X.shape[1]))
    erasers = {
        name: each.fit(X[~test], sensitive_features=z[~test]).eraser_ for name, each in ESTIMATORS.items()
    }
    speeds = {name: ROWS / seconds(partial(eraser, rows), repeats=3) for name, eraser in erasers.items()}
    slowest = next(iter(speeds.values()))
    lines = [
        (name, f"{speeds[name]:,.0f}", f"{speeds[name] / slowest:.1f}", *agreement(eraser, X[test]))
        for name, eraser in erasers.items()
    ]
    columns = ("Eraser", "Rows a second", "Times the first", "ONNX agrees", "torch agrees")
    print(markdown(columns, lines))


if __name__ == "__main__":
    main()
