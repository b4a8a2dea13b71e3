"""Means and covariances in float64, gathered block by block and mergeable in any order."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from efface._data.dataset import Dataset
from efface.errors import InputError

BLOCK_ROWS = 2048


@dataclass(frozen=True)
class Scatter:
    """The rows' total weight, mean, and summed outer products about that mean."""

    weight: float
    mean: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, weights: np.ndarray | None = None) -> "Scatter":
        """Sums over blocks are float64. Within a block, float32 rows are multiplied as float32.

        Centring first keeps that as exact as the rows themselves, at twice the speed.
        """
        dtype = np.promote_types(X.dtype, np.float32)
        origin = np.quantile(X[:: max(1, len(X) // 255)], 0.5, axis=0, method="lower").astype(dtype)
        roots = np.ones(len(X), dtype) if weights is None else np.sqrt(weights).astype(dtype)
        sums, products = np.zeros(X.shape[1]), np.zeros((X.shape[1], X.shape[1]))
        for start in range(0, len(X), BLOCK_ROWS):
            block, root = X[start : start + BLOCK_ROWS] - origin, roots[start : start + BLOCK_ROWS]
            if weights is not None:
                block *= root[:, None]
            sums += root @ block
            products += block.T @ block
        weight = float(len(X) if weights is None else weights.sum())
        shift = sums / weight
        return cls(weight, origin + shift, products - weight * np.outer(shift, shift))

    def __add__(self, other: "Scatter") -> "Scatter":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = np.outer(gap, gap) * (self.weight * other.weight / weight)
        return Scatter(
            weight, self.mean + gap * (other.weight / weight), self.products + other.products + between
        )

    @property
    def covariance(self) -> np.ndarray:
        return self.products / self.weight


def class_contrasts(data: Dataset) -> np.ndarray:
    """Weights on the rows, a column for each class, that sum to zero within each condition.

    Xᵀ times them spans the differences between class means. A continuous attribute has one column.
    """
    if not data.n_classes:
        return data.target[:, None]
    members = np.eye(data.n_classes)[data.target]
    present = data.cell_counts > 0
    expected = present / present.sum(1, keepdims=True).clip(1)
    return np.asarray((members - expected[data.conditions]) * data.weights[:, None])


Cell = tuple[str, str]  # the condition's name and the class's; "" where there is none


@dataclass(frozen=True)
class Moments:
    """All that a linear eraser needs to know of some rows. Add two to merge them.

    Cells are keyed by name, so batches need not have the same classes. Each holds its rows' count and
    sum, and for a continuous z, the sums of z, z² and z x.
    """

    scatter: Scatter
    cells: dict[Cell, np.ndarray]
    is_quantity: bool

    @classmethod
    def of(cls, data: Dataset) -> "Moments":
        classes = data.attribute.values if data.n_classes else np.zeros(len(data), int)
        keys, cell = np.unique(data.conditions * (classes.max() + 1) + classes, return_inverse=True)
        sums = np.zeros((len(keys), 2, data.X.shape[1] + 2))
        for start in range(0, len(data), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            ones = np.ones(len(cell[rows]))
            z = 0 * ones if data.n_classes else data.attribute.values[rows]
            for index, factor in enumerate([ones] if data.n_classes else [ones, z]):
                members = csr_array((factor, (cell[rows], np.arange(len(ones)))), (len(keys), len(ones)))
                sums[:, index, :2] += members @ np.c_[ones, z]
                sums[:, index, 2:] += members @ data.X[rows].astype(np.float64)
        conditions = data.task.as_classes().names if data.conditional and data.task else ("",)
        names = [divmod(key, classes.max() + 1) for key in keys]
        cells = {
            (conditions[c], (data.attribute.names or ("",))[k]): sums[i] for i, (c, k) in enumerate(names)
        }
        return cls(Scatter.of(data.X), cells, not data.n_classes)

    def __add__(self, other: "Moments") -> "Moments":
        if self.is_quantity != other.is_quantity:
            raise InputError(
                "The attribute is classes in one batch and continuous in another. Set attribute_type."
            )
        cells = self.cells | {cell: self.cells.get(cell, 0) + sums for cell, sums in other.cells.items()}
        return Moments(self.scatter + other.scatter, cells, self.is_quantity)

    @property
    def classes(self) -> list[str]:
        return [] if self.is_quantity else sorted({name for _, name in self.cells})

    def cross_covariance(self) -> np.ndarray:
        """Cov(x, z) within conditions, a column for each class. Classes weigh the same within each."""
        if self.is_quantity:
            count, z, x = (np.array([s[0, part] for s in self.cells.values()]) for part in (0, 1, np.s_[2:]))
            squares, products = (sum(s[1, part] for s in self.cells.values()) for part in (1, np.s_[2:]))
            variance = max(squares - z @ (z / count), 0) / count.sum()
            covariance = (products - (z / count) @ x) / count.sum()
            return np.asarray(covariance / (np.sqrt(variance) or np.inf))[:, None]
        column = {name: index for index, name in enumerate(self.classes)}
        by_condition: dict[str, dict[int, np.ndarray]] = {}
        for (condition, name), sums in self.cells.items():
            by_condition.setdefault(condition, {})[column[name]] = sums[0]
        cross = np.zeros((len(self.scatter.mean), len(column)))
        for members in by_condition.values():
            totals = np.array(list(members.values()))
            means = totals[:, 2:] / totals[:, :1]
            share = totals[:, 0].sum() / self.scatter.weight / len(members)
            cross[:, list(members)] += share * (means - means.mean(0)).T
        return cross
