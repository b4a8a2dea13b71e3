"""The IGBP paper's experiment on biographies: table 5, for frozen BERT."""

from collections.abc import Mapping
from typing import Any

import efface
from benchmarks.reproduce import published
from benchmarks.reproduce.data import Embedded
from benchmarks.reproduce.glove import Tables
from benchmarks.reproduce.store import Run, Store, cell, counted
from benchmarks.tools import markdown

COLUMNS = ("Method", "Accuracy", "TPR gap", "MLP", "Strongest adversary", "Variance retained")


def tables(
    data: Embedded, estimators: Mapping[str, Any], conditional: bool, seeds: int, store: Store
) -> Tables:
    """The paper's leakage is the score of an MLP that was trained on the fitted rows."""
    inputs = (*vars(data).values(), conditional, estimators, seeds)

    def work() -> Run:
        comparison = efface.compare(
            data.X,
            sensitive_features=data.attribute,
            y=data.task,
            test=data.test,
            conditional=conditional,
            methods=estimators,
            seeds=seeds,
            quick=True,
            resume=store.path("", *inputs),
        )
        return {summary.method: summary.runs for summary in comparison.methods}

    rows, notes = [], []
    for method, runs in store.run("biographies", work, *inputs).items():
        figures = [
            (run["task"], run["gap"], run["scores"]["seen_mlp"], run["leakage"], run["retained"])
            for run in runs
        ]
        theirs = [*published.BIOS.get(method, [""] * 3), "", ""]
        rows.append((method, *map(cell, zip(*figures, strict=True), [1] * len(theirs), theirs)))
        notes += [f"\n{method}, seed {run['seed']}: {run['failure']}\n" for run in runs if run.get("failure")]
    title = f"IGBP table 5: {len(data.X):,} biographies (%), {counted(seeds)}"
    yield title, markdown(COLUMNS, rows) + "".join(notes)
