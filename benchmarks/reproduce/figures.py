"""The IGBP paper's plots: figures 4, 5 and 7."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from benchmarks.reproduce.sentences import Experiment
from benchmarks.reproduce.store import Run, Store

COLOURS = ("#0072B2", "#D55E00")
CURVES = {"accuracy": "Task accuracy (%)", "gap": "TPR gap (points)"}
MAP_ROWS = 1_000


def rounds(curves: Mapping[str, list[Run]], store: Store) -> str:
    """A column for each set. The line is the mean over seeds, and the band their range."""
    figure = Figure((4 * len(curves), 4.4), layout="constrained")
    grid = figure.subplots(len(CURVES), len(curves), sharex=True, squeeze=False)
    for column, (name, runs) in zip(grid.T, curves.items(), strict=True):
        for axes, (key, label), colour in zip(column, CURVES.items(), COLOURS, strict=True):
            scores = np.array([run[key] for run in runs])
            axes.plot(runs[0]["rounds"], scores.mean(0), ".-", color=colour)
            axes.fill_between(runs[0]["rounds"], scores.min(0), scores.max(0), color=colour, alpha=0.2, lw=0)
            axes.set_ylabel(label)
            axes.spines[["top", "right"]].set_visible(False)
        column[0].set_title(name)
        column[-1].set_xlabel("Rounds of IGBP")
    return _saved(figure, "rounds.png", "Task accuracy and TPR gap against rounds of IGBP", store)


def maps(experiment: Experiment, igbp: Any) -> str:
    """Test rows of the two commonest task labels and of all, before IGBP and after."""
    X, z, y = (values[experiment.test] for values in (experiment.X, experiment.z, experiment.y))
    sides = {"Before": X, "After IGBP": experiment.eraser(igbp, 0)(X)}
    labels, counts = np.unique(y, return_counts=True)
    chosen = {str(label): y == label for label in labels[np.argsort(-counts)[:2]]}
    chosen["all professions"] = np.ones(len(y), bool)

    figure = Figure((8, 5.4), layout="constrained")
    for column, (title, mask) in zip(figure.subplots(2, len(chosen)).T, chosen.items(), strict=False):
        rows = np.random.default_rng(0).permutation(np.flatnonzero(mask))[:MAP_ROWS]
        for axes, (side, vectors) in zip(column, sides.items(), strict=True):
            points = _embedded(vectors[rows], f"t-SNE, {title}, {side}", experiment.store)
            group = np.searchsorted(np.unique(z), z[rows])
            axes.scatter(*points.T, s=6, c=np.array(COLOURS)[group], lw=0)
            axes.set(title=f"{side}: {title}", xticks=[], yticks=[])
    handles = [axes.scatter([], [], color=colour) for colour in COLOURS]
    figure.legend(handles, map(str, np.unique(z)), loc="outside lower center", ncols=2, frameon=False)
    return _saved(figure, "maps.png", "t-SNE maps by gender, before and after IGBP", experiment.store)


def _embedded(X: np.ndarray, title: str, store: Store) -> np.ndarray:
    tsne = TSNE(perplexity=min(30, len(X) / 4), random_state=0)
    return np.array(store.run(title, lambda: {"points": tsne.fit_transform(X).tolist()}, X)["points"])


def _saved(figure: Figure, name: str, description: str, store: Store) -> str:
    figure.savefig(store.folder / name, dpi=100)
    return f"![{description}]({name})\n"
