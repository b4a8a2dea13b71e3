"""The default audit of 5,000 × 768 rows, against the outside judge on the same set, both as commands.

python -m benchmarks.audit_speed JUDGE.py
"""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

import efface
from benchmarks.tools import markdown, run, run_efface, seconds

ROWS = 5_000


def main(judge: str) -> None:
    data = runpy.run_path(judge)["load"]("bios")
    X, z, y = data.X, data.z, data.y
    estimator = efface.IGBP(conditional=True, min_task=None, stop_margin=None, random_state=0)
    eraser = estimator.fit(X[ROWS:], y[ROWS:], sensitive_features=z[ROWS:]).eraser_
    with tempfile.TemporaryDirectory() as name:
        rows, stored, report = (Path(name) / file for file in ("rows.npz", "eraser", "audit.html"))
        np.savez(rows, X=X[:ROWS], z=z[:ROWS], y=y[:ROWS])
        eraser.save(stored)
        audit = ("audit", rows, "--attribute", "z", "--task", "y", "--conditional", "-o", report)
        times = {
            "the judge, on the whole set": seconds(lambda: run(judge, "bios")),
            "audit of untouched rows": seconds(lambda: run_efface(*audit)),
            "audit before and after an eraser": seconds(lambda: run_efface(*audit, "--eraser", stored)),
        }
    yardstick = next(iter(times.values()))
    lines = [(name, f"{time:.0f}", f"{time / yardstick:.1f}") for name, time in times.items()]
    print(markdown(("Command", "Seconds", "Times the judge's"), lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
