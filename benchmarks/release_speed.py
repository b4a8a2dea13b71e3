"""The speed of the audit and of `apply`, against another checkout: python -m benchmarks.release_speed OTHER/src

Both audit the same eraser without a target, which the other checkout fits. Each applies its own eraser for a
target of 5. They run as commands, in turns, and the best of the runs counts.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.tools import glove_excerpt, markdown, seconds

SOURCE = Path(__file__).parent.parent / "src"
APPLIED_ROWS, TURNS = 300_000, 2


def efface(source: Path, folder: str, command: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "efface", *command.split()],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(source)},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stderr


def main(other: Path) -> None:
    X, z, is_test = glove_excerpt()
    rows = "rows.npz --attribute z --split-column split"
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "rows.npz"), X=X, z=z, split=np.where(is_test, "test", "train"))
        np.save(Path(folder, "many.npy"), np.resize(X, (APPLIED_ROWS, X.shape[1])))
        ours, theirs = partial(efface, SOURCE, folder), partial(efface, other, folder)
        no_target = "--max-leakage none" * (other / "efface/methods/ladder.py").exists()
        theirs(f"fit {rows} {no_target} -o mild.safetensors")
        theirs(f"fit {rows} --max-leakage 5 -o theirs.safetensors")
        ours(f"fit {rows} -o ours.safetensors")
        jobs = {
            "`audit --quick`": f"audit {rows} --eraser mild.safetensors --quick",
            "`apply`": "apply {}.safetensors many.npy -o erased.npy",
        }
        lines = []
        for title, command in jobs.items():
            turns = [partial(ours, command.format("ours")), partial(theirs, command.format("theirs"))]
            here, there = np.min([[seconds(turn) for turn in turns] for _ in range(TURNS)], axis=0)
            lines.append((title, f"{here:.1f}", f"{there:.1f}", f"{there / here:.1f}"))
    print(markdown(("Command", "This (s)", "Other (s)", "Times as fast"), lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
