"""The centred, scaled coordinates in which networks are trained."""

from dataclasses import dataclass, replace

import numpy as np

from efface._numerics.moments import Scatter
from efface._utils.linalg import new_directions
from efface.eraser.steps import Layers, Network
from efface.errors import InputError

NEGLIGIBLE = 1e-6  # a direction with less than this share of the typical variance carries only rounding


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
