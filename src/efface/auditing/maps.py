"""Two-dimensional t-SNE maps of the rows, before and after."""

from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from efface._data.dataset import Dataset
from efface._utils.threads import parallel_map

OVERALL_ROWS, LABEL_ROWS, MIN_MAP_ROWS, MAX_LABELS = 400, 200, 20, 4
BATCH_ROWS = 1_000


@dataclass(frozen=True)
class Map:
    """`label` is the task label whose rows are drawn, or None for all. `groups` index `names`.

    An aligner's map also has each row's task label: `kinds` index `kind_names`, and are -1 where it has none.
    """

    label: str | None
    names: list[str]
    groups: list[int]
    before: list[list[float]]
    after: list[list[float]]
    kinds: list[int] = field(default_factory=list)
    kind_names: list[str] = field(default_factory=list)


def _embed(X: np.ndarray, seed: int) -> list[list[float]]:
    if not np.ptp(X, axis=0).any():
        return np.zeros((len(X), 2)).tolist()
    X = X.astype(np.float64)
    if X.shape[1] > 50:
        X = PCA(min(50, len(X) - 1), random_state=seed).fit_transform(X)
    tsne = TSNE(
        perplexity=min(30, len(X) / 4),
        max_iter=350,
        angle=0.8,
        init="pca" if X.shape[1] > 1 else "random",
        random_state=seed,
    )
    return list(tsne.fit_transform(X / X.std()).astype(float).round(2).tolist())


def draw_maps(before: Dataset, after: Dataset, seed: int) -> list[Map]:
    """All rows, then those of the commonest task labels (Iskander et al. 2023, figure 5)."""
    rng = np.random.default_rng(seed)
    chosen: dict[str | None, np.ndarray] = {None: before.sample_rows(OVERALL_ROWS, rng)}
    if (task := before.task) is not None and not task.is_continuous:
        for number in np.argsort(-np.bincount(task.values[task.known]), kind="stable")[:MAX_LABELS]:
            chosen[task.names[number]] = rng.permutation(np.flatnonzero(task.values == number))[:LABEL_ROWS]
    return _drawn(before, after, chosen, seed)


def draw_batch_maps(before: Dataset, after: Dataset, seed: int) -> list[Map]:
    """One larger map, which can be coloured by batch and by type."""
    rows = before.sample_rows(BATCH_ROWS, np.random.default_rng(seed))
    maps = _drawn(before, after, {None: rows}, seed)
    if before.task is None or not before.task.known.any():
        return maps
    types = before.task.as_classes()
    return [replace(each, kinds=types.values[rows].tolist(), kind_names=list(types.names)) for each in maps]


def _drawn(before: Dataset, after: Dataset, chosen: dict[str | None, np.ndarray], seed: int) -> list[Map]:
    groups = before.attribute.as_classes()
    chosen = {label: rows for label, rows in chosen.items() if len(rows) >= MIN_MAP_ROWS}
    sides = [before] if after is before else [before, after]
    jobs = [side.X[rows] for rows in chosen.values() for side in sides]
    points = list(parallel_map(lambda X: _embed(X, seed), jobs))
    return [
        Map(label, list(groups.names), groups.values[rows].tolist(), points[at], points[at + len(sides) - 1])
        for at, (label, rows) in zip(range(0, len(jobs), len(sides)), chosen.items(), strict=True)
    ]
