"""Erase each benchmark set, and audit its test rows: python -m benchmarks.headline [--erasers shield leace ...]

The audit's adversaries may also learn from the training rows.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import efface
from benchmarks.sets import SETS, BenchmarkSet
from benchmarks.tools import markdown
from efface.auditing.thresholds import DEFAULT_LIMIT
from efface.errors import InputError, MissingExtra

COLUMNS = (
    "Attribute",
    "Eraser",
    "Chance",
    "Leakage",
    "Fit",
    "Audit",
    "Task",
    "Variance kept",
    "Neighbours kept",
)
ERASERS: dict[str, Callable[..., Any]] = {
    "shield": efface.Shield,
    "no-target": partial(efface.Shield, max_leakage=None),
    "igbp": efface.IGBP,
    "leace": efface.LEACE,
    "rlace": efface.RLACE,
    "inlp": efface.INLP,
    "kernel": efface.KernelErasure,
}


def fit(data: BenchmarkSet, estimator: Any) -> efface.Eraser:
    """A fit that misses its target still has a row in the table."""
    try:
        return estimator.fit(**data.arguments(~data.is_test)).eraser_
    except efface.TargetNotMet as failure:
        return failure.eraser


def audit(data: BenchmarkSet, eraser: efface.Eraser, **settings: Any) -> Any:
    rows = data.arguments(data.is_test) | data.arguments(~data.is_test, "fit_")
    return efface.audit(**rows, eraser=eraser, conditional=data.conditional, quick=True, **settings)


def row_for(data: BenchmarkSet, name: str, seed: int, target: float = DEFAULT_LIMIT) -> list[str]:
    estimator = ERASERS[name](conditional=data.conditional, random_state=seed)
    if name == "shield":
        estimator.set_params(max_leakage=target)
    eraser = fit(data, estimator)
    report = audit(data, eraser, random_state=seed)
    before, after = report.before, report.after
    return [
        data.title + " (R²)" * data.is_continuous,
        name,
        f"{round(report.chance, 1):g}",
        f"{before.leakage:.1f} → {after.leakage:.1f} ({after.adversary})",
        eraser.info.get("audit", {}).get("verdict") or "",
        report.verdict(target).verdict,
        f"{before.utility['task']:.1f} → {after.utility['task']:.1f}" if "task" in after.utility else "",
        f"{report.kept.retained:.1f}",
        f"{report.kept.neighbours:.1f}",
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--erasers", nargs="+", choices=ERASERS, default=["shield"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-leakage", type=float, default=DEFAULT_LIMIT, help="for Shield and the audit")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore", efface.EffaceWarning)
    try:
        sets = [SETS[name]() for name in options.sets]
    except (InputError, MissingExtra) as error:
        parser.exit(2, f"Error: {error}\n")
    rows = []
    for data in sets:
        for name in options.erasers:
            rows.append(row_for(data, name, options.seed, options.max_leakage))
            print(" | ".join(rows[-1]), file=sys.stderr, flush=True)
    print(markdown(COLUMNS, rows), end="")


if __name__ == "__main__":
    main()
