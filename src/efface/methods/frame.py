"""The centred, scaled coordinates in which networks are trained."""

from dataclasses import dataclass, replace

import numpy as np

from efface.eraser.errors import InputError
from efface.eraser.steps import Layers, Network
from efface.methods.moments import Scatter, new_directions

DEAD = 1e-6  # a direction with less than this share of the typical variance carries only rounding


@dataclass(frozen=True)
class Frame:
    """One scale serves all coordinates, so that a projection in the frame is one in the input too."""

    centre: np.ndarray
    scale: float
    live: np.ndarray  # which coordinates vary
    null: np.ndarray  # an orthonormal basis, over the live coordinates, of directions that do not

    @classmethod
    def of(cls, X: np.ndarray) -> "Frame":
        scatter = Scatter.of(X)
        covariance = scatter.covariance
        variances = np.diag(covariance)
        if not variances.any():
            raise InputError("All the vectors are the same, so there is nothing to erase.")
        dead = DEAD * np.median(variances[variances > 1e-12 * variances.max()])
        live = variances > dead
        spectrum, axes = np.linalg.eigh(covariance[np.ix_(live, live)])
        return cls(scatter.mean, float(np.sqrt(variances.mean())), live, axes[:, spectrum < dead])

    @property
    def rank(self) -> int:
        return int(self.live.sum() - self.null.shape[1])

    def sparing(self, directions: np.ndarray) -> "Frame":
        """With these columns taken for dead too, so that no move changes a row's product with them."""
        extra = new_directions(self.null, directions[self.live])
        return replace(self, null=np.c_[self.null, extra]) if extra.shape[1] < self.rank else self

    def ignoring_last(self, count: int) -> "Frame":
        """For rows with `count` more coordinates at their end, which are neither read nor moved."""
        return Frame(
            np.r_[self.centre, np.zeros(count)], self.scale, np.r_[self.live, [False] * count] > 0, self.null
        )

    def enter(self, X: np.ndarray) -> np.ndarray:
        rows = np.subtract(X, self.centre, out=np.empty(X.shape, np.float32), casting="same_kind")
        rows *= (self.live / self.scale).astype(np.float32)
        return rows

    def confine(self, directions: np.ndarray) -> np.ndarray:
        """Columns without their part in dead directions.

        A move into one of those would write the erased score where nothing else hides it.
        """
        confined = directions * self.live[:, None]
        confined[self.live] -= self.null @ (self.null.T @ confined[self.live])
        return confined

    def reading_input(self, layers: Layers) -> Layers:
        """A network trained in this frame, as one that takes the original rows."""
        weight, bias, *rest = layers
        weight = (weight / self.scale).astype(np.float32)
        return (weight, (bias - self.centre @ weight).astype(np.float32), *rest)

    def residual_network(self, layers: Layers) -> Network:
        """A network that was trained to move rows in this frame, as a step that moves the original rows."""
        *front, weight, bias = self.reading_input((self.confine(layers[0]), *layers[1:]))
        weight, bias = self.confine(weight.T).T * self.scale, self.confine(bias[:, None])[:, 0] * self.scale
        return Network((*front, weight, bias))
