"""The default audit against the outside judge: the time of each as a command, and the leakage that each reports.

python -m benchmarks.audit_speed JUDGE.py [--sets glove age] [--erasers FOLDER]

Each set is erased by Shield, unless FOLDER holds SET.safetensors. The audit is given the fitted rows, and writes HTML.
"""

import argparse
import json
import re
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import efface
from benchmarks.tools import markdown

SETS = ("glove", "bios", "dialect", "language", "age")


def timed(*arguments: object) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    )
    return time.perf_counter() - started, done.stdout


def compare_on(name: str, data: Any, judge: str, eraser: Path, folder: Path) -> tuple[str, ...]:
    has_task = data.y is not None
    if not eraser.exists():
        estimator = efface.Shield(conditional=has_task, random_state=0)
        task = data.y[data.fit] if has_task else None
        estimator.fit(data.X[data.fit], task, sensitive_features=data.z[data.fit]).eraser_.save(eraser)
    rows = folder / f"{name}.npz"
    np.savez(rows, X=data.X, z=data.z, split=data.split, **({"y": data.y} if has_task else {}))
    flags = ["--attribute", "z", "--split-column", "split", *["--task", "y", "--conditional"] * has_task]
    theirs, judged = timed(judge, name, eraser)
    ours, printed = timed(
        "-m", "efface", "audit", rows, *flags, "--eraser", eraser, "-o", folder / "audit.html"
    )
    headline = re.search(r"scored\s+(-?[\d.]+)%", printed)
    assert headline is not None
    return (
        name,
        headline[1],
        str(json.loads(judged)["leak"]),
        f"{ours:.0f}",
        f"{theirs:.0f}",
        f"{ours / theirs:.2f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("judge")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--erasers", type=Path)
    options = parser.parse_args()
    load = runpy.run_path(options.judge)["load"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        lines = [
            compare_on(
                name, load(name), options.judge, (options.erasers or folder) / f"{name}.safetensors", folder
            )
            for name in options.sets
        ]
    print(markdown(("Set", "Audit's leakage", "Judge's", "Audit's seconds", "Judge's", "Ratio"), lines))


if __name__ == "__main__":
    main()
