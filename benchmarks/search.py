"""What erasers do to search, as an outside judge scores the test rows.

    python -m benchmarks.search JUDGE_SEARCH.py
    python -m benchmarks.search JUDGE_SEARCH.py --erasers untouched shield

The judge comes with the search sets, and shares no code with efface. The audit's own figure stands beside its.
"""

import argparse
import runpy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import efface
from benchmarks.tools import markdown
from efface._data.dataset import read_rows
from efface._data.reader import array_reader
from efface.measures.kept.search import SearchBenchmark

ESTIMATORS: dict[str, Callable[[], Any]] = {
    "leace": efface.LEACE,
    "shield": lambda: efface.Shield(random_state=0),
    "shield-matches": lambda: efface.Shield(random_state=0),
    "search": lambda: efface.Shield(goal="search", random_state=0),
    "search-matches": lambda: efface.Shield(goal="search", random_state=0),
}


def labels(table: Any, attribute: str, with_matches: bool) -> dict[str, Any]:
    relevance = {"matches": table.match.str.split(), "queries": table.role} if with_matches else {}
    return {"sensitive_features": table[attribute], **relevance}


def fit(name: str, X: np.ndarray, table: Any, attribute: str) -> Callable[[np.ndarray], np.ndarray]:
    if name == "untouched":
        return np.asarray
    if name == "centred":
        return lambda rows: rows - X.mean(0)
    return ESTIMATORS[name]().fit(X, **labels(table, attribute, name.endswith("-matches"))).eraser_


def main() -> None:
    names = ["untouched", "centred", *ESTIMATORS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("judge")
    parser.add_argument("--erasers", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", type=int, help="fit on only so many rows, taken topic by topic")
    options = parser.parse_args()
    judge = runpy.run_path(options.judge)
    warnings.simplefilter("ignore", efface.EffaceWarning)
    rows = []
    for dataset, attribute in judge["ATTRIBUTES"].items():
        X, table = judge["load"](dataset)
        test = (table.split == "test").to_numpy()
        benchmark = SearchBenchmark(read_rows(X[test], **labels(table[test], attribute, True)))
        train = table[~test]
        if options.rows:
            train = train.sort_values("topic", kind="stable").head(options.rows)
        for name in options.erasers:
            eraser = fit(name, X[train.index], train, attribute)
            theirs, ours = judge["score"](dataset, eraser), benchmark.score(array_reader(eraser(X[test])))
            rows.append([dataset, name, theirs["map"], f"{ours.map:.1f}", theirs["own"], theirs["even"]])
    print(markdown(["Set", "Eraser", "MAP", "MAP by the audit", "Own class", "Even"], rows))


if __name__ == "__main__":
    main()
