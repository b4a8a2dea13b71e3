"""Attacks on several rows at once. If one row gives an edge of ε, n rows of one person give about ε √n."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface.auditing.adversaries.targets import Outputs

MIN_PURITY = (
    0.8  # a group is a person if this share of its rows has one class, or of the variance is not within it
)
POOL_SIZES, MIN_BAGS = (1, 2, 5, 10, 20, 30), 12


@dataclass(frozen=True)
class Means:
    """The mean row of each bag, by its key. It may come from more rows than are in memory."""

    keys: np.ndarray
    X: np.ndarray

    @classmethod
    def of(cls, batches: Iterable[np.ndarray], keys: np.ndarray) -> "Means":
        distinct, bag, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        total, done = None, 0
        for batch in batches:
            own, done = bag[done : done + len(batch)], done + len(batch)
            averaging = csr_array((1 / sizes[own], (own, np.arange(len(batch)))), (len(distinct), len(batch)))
            total = averaging @ batch.astype(np.float64) + (0 if total is None else total)
        return cls(distinct, np.asarray(total))


def bag_keys(data: Dataset) -> np.ndarray:
    """A bag is a group's rows of one condition: a person's mix of task labels is what the task explains."""
    assert data.groups is not None
    n_conditions = len(data.task.names) if data.conditional and data.task else 1
    return np.where(
        data.groups.known, data.groups.values * n_conditions + data.conditions, -1 - np.arange(len(data))
    )


@dataclass(frozen=True)
class People:
    """The bags whose rows mostly have one value of the attribute. A site with people of every class is no person."""

    labels: Dataset  # a row for each
    rows: np.ndarray  # one of each one's rows
    averaging: csr_array  # from rows to people
    share: float  # of the rows that belong to one

    @classmethod
    def of(cls, data: Dataset, keys: np.ndarray) -> "People":
        _, first, bag, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        averaging = csr_array((1 / sizes[bag], (bag, np.arange(len(data)))))
        values = data.attribute.values
        if data.n_classes:
            shares = csr_array((1 / sizes[bag], (bag, values)))
            typical, purity = shares.argmax(1), shares.max(1).toarray().ravel()
        else:
            typical = averaging @ values
            purity = 1 - averaging @ (values - typical[bag]) ** 2 / (values.var() or 1)
        kept = np.flatnonzero(purity >= MIN_PURITY - 1e-9)
        labels = replace(data, linked=data.group_ids)[first[kept]]
        labels = replace(labels, attribute=Labels(np.ravel(typical)[kept], data.attribute.names))
        return cls(labels, first[kept], averaging[kept], float(sizes[kept].sum() / len(data)))


def summed(data: Dataset, outputs: Outputs, averaging: csr_array) -> Outputs:
    """Each adversary's mean output over each bag. Its bias towards one class goes first, since pooling magnifies it."""
    members = csr_array((data.weights, (data.conditions, np.arange(len(data)))))
    totals = members.sum(1).clip(1e-30)[:, None]
    return {
        key: averaging @ (each - (members @ each / totals)[data.conditions]) for key, each in outputs.items()
    }


def random_bags(data: Dataset, size: int, rng: np.random.Generator) -> People | None:
    """Bags of this many rows of one class and condition. None if the rows fill too few."""
    cell = data.conditions * data.n_classes + data.attribute.values
    order, sizes = np.lexsort((rng.random(len(data)), cell)), np.bincount(cell)
    rank = np.argsort(order) - (np.cumsum(sizes) - sizes)[cell]
    bags = People.of(data, cell * len(data) + rank // size)
    full = np.flatnonzero(np.diff(bags.averaging.indptr) == size)
    if len(full) < MIN_BAGS or len(np.unique(bags.labels.target[full])) < data.n_classes:
        return None
    return People(replace(bags.labels[full], linked=None), bags.rows[full], bags.averaging[full], 1.0)
