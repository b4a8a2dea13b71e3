"""Synthetic batches, and an independent score of their alignment."""

import numpy as np
from sklearn.metrics import euclidean_distances


def cells(holds=((0, 1, 2), (0, 1), (1, 2)), shift=0.7, rows=100, width=10, seed=0):
    """Batch `b0`, `b1`, ... has `rows` of each kind that it `holds`. The seed changes only the noise."""
    layout, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
    centres, shifts = 4 * layout.standard_normal((8, width)), shift * layout.standard_normal((8, width))
    batch, kind = np.repeat([(b, k) for b, kinds in enumerate(holds) for k in kinds], rows, axis=0).T
    X = centres[kind] + shifts[batch] + rng.standard_normal((len(kind), width))
    return X.astype(np.float32), np.char.add("b", batch.astype(str)), kind


def scores(X, aligned, batch, kind):
    """Mixing, purity, transfer and local, from their definitions."""
    same_batch, same_kind = batch[:, None] == batch, kind[:, None] == kind

    def nearest(rows, allowed, count):
        return np.argpartition(np.where(allowed & ~np.eye(len(X), dtype=bool), rows, np.inf), count)[
            :, :count
        ]

    before, after = (euclidean_distances(each.astype(float)) for each in (X, aligned))
    foreign = (batch[nearest(after, same_kind, 30)] != batch[:, None]).mean(1)
    even = (same_kind & ~same_batch).sum(1) / (same_kind.sum(1) - 1)
    parts = [(batch == b) & (kind == k) for b, k in set(zip(batch[even > 0], kind[even > 0], strict=True))]
    pure = (kind[nearest(after, True, 30)] == kind[:, None]).mean(1)
    voted = np.array([np.bincount(row).argmax() for row in kind[nearest(after, ~same_batch, 15)]]) == kind
    kept = map(np.intersect1d, nearest(before, same_batch, 10), nearest(after, same_batch, 10))
    return {
        "mixing": 100 * np.mean([min(foreign[part].mean() / even[part][0], 1) for part in parts] or 0),
        "purity": 100 * np.mean([pure[kind == k].mean() for k in set(kind)]),
        "transfer": 100 * np.mean([voted[kind == k].mean() for k in set(kind)]),
        "local": 10 * np.mean(list(map(len, kept))),
    }
