"""The IGBP paper's experiments on sentence vectors: tables 5 and 6, and figures 3 to 7."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import efface
from benchmarks.reproduce import published
from benchmarks.reproduce.store import Run, Store, digest, fitted, row
from benchmarks.tools import markdown
from efface._data.dataset import Dataset, read_rows
from efface._numerics.classifiers import TaskHead
from efface.auditing.compression import compression, probe_accuracy
from efface.auditing.utility.fairness import evaluate_head

# Appendix E.2's hidden layers, as multiples of the vectors' dimension d.
PROBES = {"linear": (), "d": (1,), "d, d": (1, 1), "2d": (2,), "d, d, d": (1, 1, 1), "3d": (3,)}
CURVE_ROUNDS = (0, 1, 2, 5, 10, 20, 30, 50, 75, 100)
COLUMNS = {
    "accuracy": ("Accuracy", 1),
    "gap": ("TPR gap", 1),
    "leakage": ("Leakage", 1),
    "compression": ("Compression", 2),
    "strongest": ("Strongest adversary", 1),
}


def _without_stopping(rounds: int, **settings: Any) -> efface.IGBP:
    return efface.IGBP(rounds=rounds, stop_margin=None, min_task=None, **settings)


class Experiment:
    """One set of vectors. Each eraser, and each of its scores, is computed once."""

    def __init__(
        self, name: str, X: np.ndarray, table: pd.DataFrame, conditional: bool, store: Store
    ) -> None:
        self.name, self.X, self.conditional, self.store = name, X, conditional, store
        self.z, self.y, self.test = (np.array(table[key].tolist()) for key in ("attribute", "task", "test"))
        self._data = digest(X, self.z, self.y, self.test, conditional)

    def eraser(self, estimator: Any, seed: int) -> efface.Eraser:
        if not (path := self.store.path(".safetensors", self._data, estimator, seed)).exists():
            self._fit(estimator, seed).save(path)
        return efface.load(path)

    def methods_table(self, estimators: Mapping[str, Any], seeds: int, audited_seeds: int) -> str:
        """Tables 5 and 6."""
        rows, notes = [], []
        for method, estimator in {"untouched": None, **estimators}.items():
            runs = [self._run(method, self._paper_scores, estimator, seed) for seed in range(seeds)]
            runs += [
                self._run(f"{method}, audit", self._audit, estimator, seed) for seed in range(audited_seeds)
            ]
            digits = {key: digits for key, (_, digits) in COLUMNS.items()}
            rows.append((method, *row(runs, digits, published.TEXT[self.name].get(method, ()))))
            notes += [
                f"\n{method}, seed {n}: {run['failure']}\n"
                for n, run in enumerate(runs)
                if run.get("failure")
            ]
        return markdown(("Method", *(title for title, _ in COLUMNS.values())), rows) + "".join(notes)

    def probes_table(self, rounds: int, seeds: int) -> str:
        """Figures 3 and 6."""

        def scores(estimator: Any, seed: int) -> Run:
            return self._task_scores(self._fit(estimator, seed)(self.X))  # too large an eraser to keep

        rows = []
        for name, layers in PROBES.items():
            estimator = _without_stopping(rounds, hidden=[times * self.X.shape[1] for times in layers])
            runs = [self._run(f"probe {name}", scores, estimator, seed) for seed in range(seeds)]
            rows.append((name, *row(runs, {"accuracy": 1, "gap": 1})))
        return markdown(("Hidden layers", "Accuracy", "TPR gap"), rows)

    def curves(self, seeds: int) -> list[Run]:
        """Figures 4 and 7: for each seed, the accuracy and the gap after each of `CURVE_ROUNDS`."""

        def scores(estimator: Any, seed: int) -> Run:
            eraser = self._fit(estimator, seed)
            points = [self._task_scores(eraser.first(n)(self.X) if n else self.X) for n in CURVE_ROUNDS]
            return {"rounds": CURVE_ROUNDS} | {key: [point[key] for point in points] for key in points[0]}

        estimator = _without_stopping(CURVE_ROUNDS[-1])
        return [self._run(f"rounds {CURVE_ROUNDS}", scores, estimator, seed) for seed in range(seeds)]

    def _run(self, title: str, work: Any, estimator: Any, seed: int) -> Run:
        title = f"{self.name}, {title}, seed {seed}"
        return self.store.run(title, partial(work, estimator, seed), self._data, estimator)

    def _fit(self, estimator: Any, seed: int) -> efface.Eraser:
        estimator, train = clone(estimator).set_params(conditional=self.conditional), ~self.test
        return fitted(estimator, seed, self.X[train], self.z[train], self.y[train])

    def _split(self, X: np.ndarray) -> tuple[Dataset, Dataset]:
        data = read_rows(X, self.z, self.y, conditional=self.conditional)
        return data[~self.test], data[self.test]

    def _task_scores(self, X: np.ndarray) -> Run:
        train, test = self._split(X)
        head = evaluate_head(test, TaskHead(train).predict(test.X))
        return {"accuracy": head.accuracy, "gap": head.gap}

    def _paper_scores(self, estimator: Any, seed: int) -> Run:
        """Appendix D.3.1: compression of the erased training rows, and the same probe's accuracy on the test rows."""
        eraser = None if estimator is None else self.eraser(estimator, seed)
        X = self.X if eraser is None else eraser(self.X)
        train, test = self._split(X)
        return self._task_scores(X) | {
            "leakage": probe_accuracy(train, test, seed),
            "compression": compression(train, seed),
            "failure": eraser and eraser.record.failure,
        }

    def _audit(self, estimator: Any, seed: int) -> Run:
        train, test = ~self.test, self.test
        audit = efface.audit(
            self.X[test],
            sensitive_features=self.z[test],
            y=self.y[test],
            eraser=None if estimator is None else self.eraser(estimator, seed),
            fit_X=self.X[train],
            fit_sensitive_features=self.z[train],
            fit_y=self.y[train],
            conditional=self.conditional,
            quick=True,
            random_state=seed,
        )
        return {"strongest": audit.after.leakage, "adversary": audit.after.adversary}
