"""The IGBP paper's experiments on sentence vectors: tables 5 and 6, and figures 3, 4, 6 and 7."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from matplotlib.figure import Figure

import efface
from benchmarks.reproduce import published
from benchmarks.reproduce.data import Embedded
from benchmarks.reproduce.store import Run, Store, cell, digest
from benchmarks.tools import markdown

PROBES = {
    "linear": (),
    "d": (1,),
    "d, d": (1, 1),
    "2d": (2,),
    "d, d, d": (1, 1, 1),
    "3d": (3,),
}  # times the width
CURVES = {"leakage": "Leakage (%)", "accuracy": "Task accuracy (%)", "gap": "TPR gap (points)"}


@dataclass(frozen=True)
class Experiment:
    name: str
    data: Embedded
    conditional: bool
    store: Store

    @cached_property
    def _inputs(self) -> str:
        return digest(*vars(self.data).values(), self.conditional)

    def _compare(
        self, title: str, estimators: Mapping[str, Any], seeds: int, quick: bool
    ) -> dict[str, list[Run]]:
        data, inputs = self.data, (self._inputs, estimators, seeds)

        def work() -> Run:
            comparison = efface.compare(
                data.X,
                sensitive_features=data.attribute,
                y=data.task,
                test=data.test,
                conditional=self.conditional,
                methods=estimators,
                seeds=seeds,
                quick=quick,
                resume=self.store.path("", title, *inputs),
            )
            return {summary.method: summary.runs for summary in comparison.methods}

        return self.store.run(f"{self.name}, {title}", work, *inputs)

    def table(self, estimators: Mapping[str, Any], seeds: int) -> str:
        """The paper's leakage is an MLP's that learned from the fitted rows. The last column is the audit's."""
        rows = []
        for method, runs in self._compare("methods", estimators, seeds, quick=False).items():
            figures = [
                (run["task"], run["gap"], run["scores"]["seen_mlp"], run["compression"], run["leakage"])
                for run in runs
            ]
            theirs = [*published.TEXT[self.name].get(method, [""] * 4), ""]
            rows.append((method, *map(cell, zip(*figures, strict=True), (1, 1, 1, 2, 1), theirs)))
        return markdown(
            ("Method", "Accuracy", "TPR gap", "MLP leakage", "Compression", "Strongest adversary"), rows
        )

    def probe_study(self, rounds: int) -> str:
        width, fixed = self.data.X.shape[1], {"rounds": rounds, "stop_margin": None, "min_task": None}
        estimators = {
            name: efface.IGBP(hidden=[times * width for times in layers], **fixed)
            for name, layers in PROBES.items()
        }
        rows = [
            (name, *(cell([run[key] for run in runs]) for key in ("task", "gap", "leakage")))
            for name, runs in self._compare("probe sizes", estimators, 1, quick=True).items()
        ]
        return markdown(("Hidden layers", "Accuracy", "TPR gap", "Strongest adversary"), rows)

    def curves(self, rounds: int) -> str:
        estimator = efface.IGBP(
            rounds=rounds, stop_margin=None, min_task=None, conditional=self.conditional, random_state=0
        )
        points = self.store.run(
            f"{self.name}, curves", lambda: self._audit(estimator), self._inputs, estimator
        )["curve"]
        figure = Figure((9, 2.6), layout="constrained")
        for axes, (key, label) in zip(figure.subplots(1, len(CURVES)), CURVES.items(), strict=True):
            axes.plot(
                [point["rounds"] for point in points], [point[key] for point in points], "o-", color="#0072B2"
            )
            axes.set(xlabel="Rounds", ylabel=label)
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(f"IGBP on {self.name}")
        figure.savefig(self.store.folder / (file := f"rounds-{self.name.partition(',')[0]}.png"), dpi=100)
        return f"![Leakage, accuracy and gap against rounds on {self.name}]({file})\n"

    def _audit(self, estimator: efface.IGBP) -> Run:
        X, z, y, test = vars(self.data).values()
        estimator.fit(X[~test], y[~test], sensitive_features=z[~test])
        audit = efface.audit(
            X[test], sensitive_features=z[test], y=y[test], eraser=estimator, conditional=self.conditional
        )
        return {"curve": [asdict(point) for point in audit.curve]}
