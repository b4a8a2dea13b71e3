"""Fit with default settings, and let an outside judge score the test rows.

    python -m benchmarks.judged JUDGE.py shield --seeds 3 --audit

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
from efface.methods.shield.estimator import STAGES

SETS = {"glove": False, "bios": True, "dialect": True, "language": True, "age": False}  # whether conditional
FIGURES = ("leak", "chance", "seen_linear", "seen_rbf", "neighbours", "task", "gap", "simlex", "fit_seconds")
ERASERS: dict[str, Callable[..., Any]] = {
    **METHODS,
    "single-pass": partial(efface.Shield, single_pass=True),
    **{
        f"without-{stage}": partial(efface.Shield, stages=[other for other in STAGES if other != stage])
        for stage in STAGES
    },
}


def fit(method: str, name: str, data: Any, seed: int) -> efface.Eraser:
    if method == "untouched":
        return efface.Eraser([], data.X.shape[1])
    task = None if data.y is None else data.y[data.fit]
    estimator = ERASERS[method](conditional=SETS[name], random_state=seed)
    return estimator.fit(data.X[data.fit], task, sensitive_features=data.z[data.fit]).eraser_


def own_audit(name: str, data: Any, eraser: efface.Eraser) -> str:
    """On the test rows alone, so that it is the judge's fresh adversaries that it has to match."""
    test = ~data.fit
    found = efface.audit(
        eraser(data.X[test]),
        sensitive_features=data.z[test],
        y=None if data.y is None else data.y[test],
        conditional=SETS[name],
        quick=True,
    ).after
    return f"{found.leakage:.1f} ({found.adversary})"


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
                print(f"{name}, {method}, seed {seed}: {line(runs[-1])}", flush=True)
                if options.audit and seed == 0:
                    fresh = max(score for key, score in runs[0].items() if key.startswith("fresh"))
                    print(
                        f"  on unseen rows: judge {fresh}, audit {own_audit(name, data, eraser)}", flush=True
                    )
            if len(runs) > 1:
                mean = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
                print(f"{name}, {method}, mean: {line(mean)}", flush=True)


if __name__ == "__main__":
    main()
