"""Fit an eraser, and let an outside judge score the test rows.

    python -m benchmarks.judged JUDGE.py shield target --seeds 3 --audit
    python -m benchmarks.judged JUDGE.py target --sets digits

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
from sklearn.datasets import load_digits

import efface
from efface.methods.registry import METHODS

SETS = {"glove": False, "bios": True, "dialect": True, "language": True, "age": False}  # whether conditional
TARGET, OTHER_TARGETS = 5, {"age": 1, "digits": 10}
FITTED_DIGITS = 1_200
FIGURES = ("leak", "leak_models", "chance", "retained", "neighbours", "task", "gap", "simlex", "fit_seconds")
ERASERS: dict[str, Callable[..., Any]] = {
    **METHODS,
    "single-pass": partial(efface.Shield, single_pass=True),
    "target": partial(efface.Shield, max_leakage=TARGET),
    "public-target": partial(efface.Shield, max_leakage=TARGET, public_eraser=True),
}


def load(judge: dict[str, Any], name: str) -> Any:
    """One of the judge's sets, or scikit-learn's digits, split in the order in which they come."""
    if name != "digits":
        return judge["load"](name)
    X, digit = load_digits(return_X_y=True)
    split = np.where(np.arange(len(X)) < FITTED_DIGITS, "train", "test")
    return judge["Benchmark"](X.astype(np.float32), digit.astype(str), None, split)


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
    estimator = ERASERS[method](conditional=SETS.get(name, False), random_state=seed)
    if method.endswith("target"):
        estimator.set_params(max_leakage=OTHER_TARGETS.get(name, TARGET))
    return estimator.fit(**labels(data, data.fit)).eraser_


def own_audit(name: str, data: Any, eraser: efface.Eraser) -> str:
    rows = labels(data, ~data.fit) | labels(data, data.fit, "fit_")
    report = efface.audit(**rows, eraser=eraser, conditional=SETS.get(name, False), quick=True)
    after = report.after
    with_eraser = "" if after.with_eraser is None else f", with the eraser {after.with_eraser.score:.1f}"
    return f"{after.leakage:.1f} ({after.adversary}), worst excess {report.excess:.1f}{with_eraser}"


def listed(eraser: efface.Eraser) -> str:
    """What Shield measured of its own choice."""
    if (point := eraser.info.get("point")) is None:
        return ""
    chosen = eraser.history[point]
    suppressed = f", {chosen['suppressed']:.0%} suppressed" if chosen.get("suppressed") else ""
    met = {True: ", target met", False: ", target NOT met", None: ""}[
        eraser.info.get("target", {}).get("met")
    ]
    return f"  (listed at {chosen['leakage']:.1f}{met}{suppressed})"


def line(scores: dict[str, float]) -> str:
    return "  ".join(
        f"{key} {scores[key]:.{3 if key == 'simlex' else 1}f}" for key in FIGURES if key in scores
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("judge")
    parser.add_argument("methods", nargs="+", choices=["untouched", *ERASERS])
    parser.add_argument("--sets", nargs="+", choices=[*SETS, "digits"], default=list(SETS))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--audit", action="store_true")
    options = parser.parse_args()
    judge = runpy.run_path(options.judge)
    warnings.simplefilter("ignore", efface.EffaceWarning)
    for name in options.sets:
        data = load(judge, name)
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
