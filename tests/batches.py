"""Synthetic batches, and an independent score of their alignment."""

import numpy as np
import pytest
from sklearn.metrics import euclidean_distances


@pytest.fixture(scope="module", autouse=True)
def one_mixture():
    """Averaging several only steadies the result, and takes most of a small fit's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("efface.methods.align.fit.MAX_MIXTURES", 1)
        yield


def cells(holds=((0, 1, 2), (0, 1), (1, 2)), shift=0.7, rows=100, width=10, seed=0):
    """Batch `b0`, `b1`, ... has `rows` of each type that it `holds`. The seed changes only the noise."""
    layout, rng = np.random.default_rng(0), np.random.default_rng([seed, 1])
    centres, shifts = 4 * layout.standard_normal((8, width)), shift * layout.standard_normal((8, width))
    batch, cell_type = np.repeat([(b, k) for b, types in enumerate(holds) for k in types], rows, axis=0).T
    X = centres[cell_type] + shifts[batch] + rng.standard_normal((len(cell_type), width))
    return X.astype(np.float32), np.char.add("b", batch.astype(str)), cell_type


def scores(X, aligned, batch, cell_type):
    """Mixing, purity, transfer and local, from their definitions."""
    same_batch, same_kind = batch[:, None] == batch, cell_type[:, None] == cell_type

    def nearest(rows, allowed, count):
        return np.argpartition(np.where(allowed & ~np.eye(len(X), dtype=bool), rows, np.inf), count)[
            :, :count
        ]

    before, after = (euclidean_distances(each.astype(float)) for each in (X, aligned))
    foreign = (batch[nearest(after, same_kind, 30)] != batch[:, None]).mean(1)
    even = (same_kind & ~same_batch).sum(1) / (same_kind.sum(1) - 1)
    parts = [
        (batch == b) & (cell_type == k)
        for b, k in set(zip(batch[even > 0], cell_type[even > 0], strict=True))
    ]
    pure = (cell_type[nearest(after, True, 30)] == cell_type[:, None]).mean(1)
    voted = (
        np.array([np.bincount(row).argmax() for row in cell_type[nearest(after, ~same_batch, 15)]])
        == cell_type
    )
    kept = map(np.intersect1d, nearest(before, same_batch, 10), nearest(after, same_batch, 10))
    return {
        "mixing": 100 * np.mean([min(foreign[part].mean() / even[part][0], 1) for part in parts] or 0),
        "purity": 100 * np.mean([pure[cell_type == k].mean() for k in set(cell_type)]),
        "transfer": 100 * np.mean([voted[cell_type == k].mean() for k in set(cell_type)]),
        "local": 10 * np.mean(list(map(len, kept))),
    }
