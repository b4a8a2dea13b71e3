"""Means and covariances of rows, and the centred, scaled coordinates that they give."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array, csr_array

from efface._data.dataset import Dataset
from efface._utils.linalg import new_directions
from efface.eraser.steps import Layers, Network
from efface.errors import InputError

BLOCK_ROWS = 2048
NEGLIGIBLE = 1e-6  # a direction with less than this share of the typical variance carries only rounding


@dataclass(frozen=True)
class Scatter:
    """The rows' total weight, mean, and summed outer products about that mean. Two can be added in any order."""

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


def group_means(X: np.ndarray, groups: np.ndarray, count: int | None = None) -> np.ndarray:
    """The mean row of each group, in the type of X. A group with no rows has a mean of zero."""
    shares = (1 / np.bincount(groups)[groups]).astype(X.dtype)
    shape = None if count is None else (count, len(X))
    return np.asarray(csc_array((shares, groups, np.arange(len(X) + 1)), shape) @ X)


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


@dataclass(frozen=True)
class Standardiser:
    """Gives every coordinate that varies at all unit variance, however little it varied."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> "Standardiser":
        deviation = X.std(0, dtype=np.float64)
        return cls(X.mean(0, dtype=np.float64), np.where(np.ptp(X, axis=0) > 0, deviation, np.inf))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return np.asarray((X - self.mean) / self.deviation, np.float32)


@dataclass(frozen=True)
class Normalizer:
    """One scale serves all coordinates, so that a projection in normalised coordinates is one in the input too."""

    centre: np.ndarray
    scale: float
    varying: np.ndarray  # which coordinates vary
    null: np.ndarray  # an orthonormal basis, over the varying coordinates, of directions that do not

    @classmethod
    def of(cls, X: np.ndarray) -> "Normalizer":
        scatter = Scatter.of(X)
        covariance = scatter.covariance
        variances = np.diag(covariance)
        if not variances.any():
            raise InputError("All the vectors are the same, so there is nothing to erase.")
        threshold = NEGLIGIBLE * np.median(variances[variances > 1e-12 * variances.max()])
        varying = variances > threshold
        spectrum, axes = np.linalg.eigh(covariance[np.ix_(varying, varying)])
        return cls(scatter.mean, float(np.sqrt(variances.mean())), varying, axes[:, spectrum < threshold])

    @property
    def rank(self) -> int:
        return int(self.varying.sum() - self.null.shape[1])

    def freeze_directions(self, directions: np.ndarray) -> "Normalizer":
        """Exclude these directions from updates, so that no step changes a row's product with them."""
        extra = new_directions(self.null, directions[self.varying])
        return replace(self, null=np.c_[self.null, extra]) if extra.shape[1] < self.rank else self

    def with_passthrough(self, count: int) -> "Normalizer":
        """For rows with `count` more coordinates at their end, which are neither read nor moved."""
        return Normalizer(
            np.r_[self.centre, np.zeros(count)],
            self.scale,
            np.r_[self.varying, [False] * count] > 0,
            self.null,
        )

    def transform(self, X: np.ndarray) -> np.ndarray:
        rows = np.subtract(X, self.centre, out=np.empty(X.shape, np.float32), casting="same_kind")
        rows *= (self.varying / self.scale).astype(np.float32)
        return rows

    def project_to_support(self, directions: np.ndarray) -> np.ndarray:
        """Columns without their part in constant directions.

        A move into one of those would write the erased score where nothing else hides it.
        """
        projected = directions * self.varying[:, None]
        projected[self.varying] -= self.null @ (self.null.T @ projected[self.varying])
        return projected

    def fold_into(self, layers: Layers) -> Layers:
        """A network trained in normalised coordinates, as one that takes the original rows."""
        weight, bias, *rest = layers
        weight = (weight / self.scale).astype(np.float32)
        return (weight, (bias - self.centre @ weight).astype(np.float32), *rest)

    def residual_network(self, layers: Layers) -> Network:
        """A network that was trained to move rows in normalised coordinates, as a step that moves the original rows."""
        *front, weight, bias = self.fold_into((self.project_to_support(layers[0]), *layers[1:]))
        weight, bias = (
            self.project_to_support(weight.T).T * self.scale,
            self.project_to_support(bias[:, None])[:, 0] * self.scale,
        )
        return Network((*front, weight, bias))
