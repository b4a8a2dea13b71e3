"""Fit an eraser, and let an outside judge score the test rows.

    python -m benchmarks.judged JUDGE.py shield target --seeds 3 --audit

The judge is a script with `load(name)` and `score(name, transform, benchmark)`. It comes with the benchmark
sets, and shares no code with efface. `--audit` sets efface's own headline beside the judge's, for one seed.
"""

import argparse
import runpy
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import efface
from efface.methods.registry import METHODS

SETS = {"glove": False, "bios": True, "dialect": True, "language": True, "age": False}  # whether conditional
TARGET, CONTINUOUS_TARGET = 5, 1
FIGURES = ("leak", "leak_models", "chance", "retained", "neighbours", "task", "gap", "simlex", "fit_seconds")
ERASERS: dict[str, Callable[..., Any]] = {
    **METHODS,
    "single-pass": partial(efface.Shield, single_pass=True),
    "target": partial(efface.Shield, max_leakage=TARGET),
    "public-target": partial(efface.Shield, max_leakage=TARGET, public_eraser=True),
}


def labels(data: Any, rows: np.ndarray, prefix: str = "") -> dict[str, Any]:
    named = {
        "X": data.X[rows],
        "y": None if data.y is None else data.y[rows],
        "sensitive_features": data.z[rows],
    }
    return {prefix + name: value for name, value in named.items()}


def fit(method: str, name: str, data: Any, seed: int) -> efface.Eraser:
    if method == "untouched":
        return efface.Eraser([], data.X.shape[1])
    estimator = ERASERS[method](conditional=SETS[name], random_state=seed)
    if method.endswith("target") and data.continuous:
        estimator.set_params(max_leakage=CONTINUOUS_TARGET)
    return estimator.fit(**labels(data, data.fit)).eraser_


def own_audit(name: str, data: Any, eraser: efface.Eraser) -> str:
    rows = labels(data, ~data.fit) | labels(data, data.fit, "fit_")
    report = efface.audit(**rows, eraser=eraser, conditional=SETS[name], quick=True)
    after = report.after
    with_eraser = "" if after.with_eraser is None else f", with the eraser {after.with_eraser.score:.1f}"
    return f"{after.leakage:.1f} ({after.adversary}), worst excess {report.excess:.1f}{with_eraser}"


def listed(eraser: efface.Eraser) -> str:
    """What Shield measured of its own choice."""
    if (point := eraser.info.get("point")) is None:
        return ""
    met = {True: ", target met", False: ", target NOT met", None: ""}[
        eraser.info.get("target", {}).get("met")
    ]
    return f"  (listed at {eraser.history[point]['leakage']:.1f}{met})"


def line(scores: dict[str, float]) -> str:
    return "  ".join(
        f"{key} {scores[key]:.{3 if key == 'simlex' else 1}f}" for key in FIGURES if key in scores
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("judge")
    parser.add_argument("methods", nargs="+", choices=["untouched", *ERASERS])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--audit", action="store_true")
    options = parser.parse_args()
    judge = runpy.run_path(options.judge)
    warnings.simplefilter("ignore", efface.EffaceWarning)
    for name in options.sets:
        data = judge["load"](name)
        for method in options.methods:
            runs = []
            for seed in range(options.seeds):
                started = time.perf_counter()
                eraser = fit(method, name, data, seed)
                runs.append(
                    {"fit_seconds": time.perf_counter() - started} | judge["score"](name, eraser, data)
                )
                print(f"{name}, {method}, seed {seed}: {line(runs[-1])}{listed(eraser)}", flush=True)
                if options.audit and seed == 0:
                    print(f"  audit: {own_audit(name, data, eraser)}", flush=True)
            if len(runs) > 1:
                mean = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
                print(f"{name}, {method}, mean: {line(mean)}", flush=True)


if __name__ == "__main__":
    main()
