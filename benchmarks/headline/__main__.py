"""Print the README's table: python -m benchmarks.headline

Each set is built from pinned public files, encoded once and cached. Shield is fitted on the training rows.
efface.audit then scores the test rows, and its adversaries may also learn from all the training rows.

EFFACE_CACHE moves the cache. EFFACE_MIRROR replaces raw.githubusercontent.com. EFFACE_DATA names a folder that
is tried first, with labeled_17k.csv, LANGUAGE/train_text.txt and LANGUAGE/train_labels.txt.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import efface
from benchmarks.headline.sets import SETS, BenchmarkSet
from benchmarks.tools import markdown
from efface.errors import InputError, MissingExtra
from efface.evaluation.result import Audit

COLUMNS = (
    "Attribute",
    "Eraser",
    "Chance",
    "Leakage before",
    "After (strongest adversary)",
    "With the eraser file",
    "Gate",
    "Task",
    "Neighbours kept",
    "Variance retained",
)
MAX_LEAKAGE, MAX_LEAKAGE_CONTINUOUS = 5, 1


def fit_and_audit(data: BenchmarkSet, estimator: Any, seed: int) -> Audit:
    train, test = ~data.is_test, data.is_test
    y_train, y_test = (None, None) if data.task is None else (data.task[train], data.task[test])
    estimator.fit(data.X[train], y_train, sensitive_features=data.attribute[train])
    return efface.audit(
        data.X[test],
        sensitive_features=data.attribute[test],
        y=y_test,
        eraser=estimator.eraser_,
        conditional=data.conditional,
        attribute_type=estimator.attribute_type,
        fit_X=data.X[train],
        fit_sensitive_features=data.attribute[train],
        fit_y=y_train,
        max_rows=None,
        quick=True,
        random_state=seed,
    )


def figures(report: Audit, max_leakage: float) -> list[str]:
    """The cells from "Chance" on."""
    before, after, kept = report.before, report.after, report.kept
    assert kept is not None
    task = "–"
    if before.task is not None and after.task is not None:
        task = f"{before.task.accuracy:.1f}% → {after.task.accuracy:.1f}%"
    verdict = report.verdict(max_leakage).verdict
    return [
        f"{round(report.chance, 1):g}%",
        f"{before.leakage:.1f}%",
        f"{after.leakage:.1f}% ({after.adversary})",
        "–" if after.with_eraser is None else f"{after.with_eraser.score:.1f}%",
        f"{verdict} at {max_leakage:g}",
        task,
        f"{kept.neighbours:.1f}%",
        f"{kept.retained:.1f}%",
    ]


def rows_for(data: BenchmarkSet, erasers: list[str], seed: int) -> Iterator[list[str]]:
    max_leakage = MAX_LEAKAGE_CONTINUOUS if data.is_continuous else MAX_LEAKAGE
    title = f"{data.title} (R²)" if data.is_continuous else data.title
    attribute_type = "quantity" if data.is_continuous else "classes"
    for name in erasers:
        settings = {"max_leakage": max_leakage} if name == "target" else {}
        shield = efface.Shield(
            **settings, conditional=data.conditional, attribute_type=attribute_type, random_state=seed
        )
        call = f"`Shield(max_leakage={max_leakage})`" if settings else "`Shield()`"
        yield [title, call, *figures(fit_and_audit(data, shield, seed), max_leakage)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    erasers = ["default", "target"]
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument(
        "--erasers", nargs="+", choices=erasers, default=erasers, help="target sets max_leakage"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--build-only", action="store_true", help="download and encode the sets, then stop")
    options = parser.parse_args(arguments)
    try:
        sets = [SETS[name]() for name in options.sets]
    except (InputError, MissingExtra) as error:
        parser.exit(2, f"Error: {error}\n")
    rows = []
    for data in sets:
        sizes = f"{np.sum(~data.is_test):,} training and {np.sum(data.is_test):,} test rows"
        print(f"{data.title}: {sizes}, dimension {data.X.shape[1]}", file=sys.stderr, flush=True)
        if options.build_only:
            continue
        for row in rows_for(data, options.erasers, options.seed):
            print(" | ".join(row), file=sys.stderr, flush=True)
            rows.append(row)
    if rows:
        print(markdown(COLUMNS, rows), end="")


if __name__ == "__main__":
    main()
