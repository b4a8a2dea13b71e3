"""Relaxed linear adversarial concept erasure (Ravfogel et al. 2022a)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.moments import Normalizer
from efface._numerics.networks import Examples
from efface._utils import checks
from efface._utils.linalg import new_directions
from efface._utils.progress import progress_bar
from efface.errors import InputError
from efface.methods.base import Estimator
from efface.methods.fitting import Fit, each_attribute
from efface.methods.inlp import projection_step

EXTRA_AXES = 8  # eigenvectors tracked beyond the rank
CHECK_EVERY = 20
SETTLED = 1e-4  # of the classifier's first gradient


def project_to_fantope(spectrum: np.ndarray, rank: int) -> np.ndarray:
    """The nearest eigenvalues in [0, 1] that sum to `rank`: all shifted by one amount, then clipped."""
    shifts = np.sort(np.r_[spectrum, spectrum - 1])
    totals = np.clip(spectrum - shifts[:, None], 0, 1).sum(1)  # linear between these shifts
    return np.asarray(np.clip(spectrum - np.interp(-rank, -totals, shifts), 0, 1))


class RelaxedProjection:
    """A point of the Fantope, P = U diag(λ) Uᵀ, kept as its few non-zero eigenvalues.

    The game's gradient has low rank, so after a step the new eigenvectors lie in the span of the old
    ones and the gradient's. A small eigendecomposition there replaces one of the full width.
    """

    def __init__(self, start: np.ndarray, rank: int) -> None:
        self.rank, self.axes = rank, np.linalg.qr(start)[0]
        self.spectrum = np.full(self.axes.shape[1], rank / self.axes.shape[1])

    def remove(self, columns: np.ndarray) -> np.ndarray:
        return np.asarray(columns - (self.axes * self.spectrum) @ (self.axes.T @ columns))

    def ascend(self, left: np.ndarray, right: np.ndarray) -> None:
        """Add the symmetric part of `left @ right.T`, and return to the Fantope."""
        span = np.linalg.qr(np.c_[self.axes, left, right])[0]
        old, change = span.T @ self.axes, (span.T @ left) @ (span.T @ right).T
        spectrum, axes = np.linalg.eigh((old * self.spectrum) @ old.T + (change + change.T) / 2)
        kept = slice(-(self.rank + EXTRA_AXES), None)
        self.axes, self.spectrum = span @ axes[:, kept], project_to_fantope(spectrum[kept], self.rank)

    def rounded(self) -> np.ndarray:
        return self.axes[:, -self.rank :]


def play(
    data: Dataset, rank: int, steps: int, rng: np.random.Generator, verbose: bool | None
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """max over P, min over θ, of the loss of θᵀ(I − P)x, on centred rows. Returns the basis to remove.

    The loss is convex in θ, so the classifier can gain nothing exactly when its gradient at zero vanishes.
    That gradient's length picks the best of the rounded projections, and ends the game.
    """
    examples, everyone = Examples.of(data), np.arange(len(data))
    weights = data.weights.astype(np.float32)[:, None]
    X = data.X - np.average(data.X, axis=0, weights=data.weights).astype(np.float32)

    def gradient(theta: np.ndarray) -> np.ndarray:
        return np.asarray(
            X.T @ (weights * examples.loss_grad(X @ theta.astype(np.float32), everyone)), np.float64
        )

    theta = np.zeros((X.shape[1], examples.outputs))
    signal = gradient(theta)
    strength = float(np.linalg.norm(signal, 2)) or 1.0
    curvature = _top_variance(X * np.sqrt(weights), rng) / (2 if data.n_classes else 1)
    start = X.T @ rng.standard_normal((len(X), min(rank + EXTRA_AXES, X.shape[1])), np.float32)
    relaxed = RelaxedProjection(start.astype(np.float64), rank)
    best, lowest, history = relaxed.rounded(), np.inf, []
    with progress_bar("RLACE", steps, verbose) as advance:
        for step in range(1, steps + 1):
            grad = gradient(relaxed.remove(theta))
            # The classifier's penalty equals the loss's curvature, which damps the circling of such games.
            theta -= (relaxed.remove(grad) + curvature * theta) / (2 * curvature)
            relaxed.ascend(-grad * (curvature / strength**2), theta)
            advance()
            if step % CHECK_EVERY and step < steps:
                continue
            basis = relaxed.rounded()
            left = float(np.linalg.norm(signal - basis @ (basis.T @ signal))) / strength
            history.append({"step": step, "gradient": round(left, 6)})
            if left < lowest:
                best, lowest = basis, left
            if left < SETTLED:
                break
    return best, history


def _top_variance(X: np.ndarray, rng: np.random.Generator) -> float:
    direction = rng.standard_normal(X.shape[1], np.float32)
    for _ in range(20):
        direction = X.T @ (X @ (direction / (np.linalg.norm(direction) or 1))) / len(X)
    return float(np.linalg.norm(direction)) or 1.0


def game_rank(rank: int | None, data: Dataset, available: int) -> int:
    if rank is not None and rank > available:
        raise InputError(f"rank is {rank}, but the rows vary in only {available} directions.")
    return rank or min(max(data.n_classes - 1, 1), available)


def game_outcome(history: list[dict[str, Any]]) -> str:
    if history[-1]["gradient"] < SETTLED:
        return f"The game settled after {history[-1]['step']} steps."
    return f"The game ran all {history[-1]['step']} steps without settling. A higher rank or more steps may help."


@dataclass(kw_only=True, eq=False, repr=False)
class RLACE(Estimator):
    """The orthogonal projection of a given rank that wins a minimax game against a linear model.

    Parameters
    ----------
    rank : int or None
        How many directions to remove. None takes one fewer than the classes, which is enough.
    steps : int
        The most steps of the game, each on all the rows.
    """

    method = "rlace"
    rules: ClassVar = {"rank": checks.optional(checks.COUNT), "steps": checks.COUNT}

    rank: int | None = None
    steps: int = 1000
    max_rows: int | None = 100_000
    conditional: bool = False
    combine: bool = True
    attribute_type: str | None = None
    verbose: bool | None = None
    random_state: Any = None

    @each_attribute
    def _fit(self, data: Dataset, rng: np.random.Generator) -> Fit:
        normalizer = Normalizer.of(data.X)
        rank = game_rank(self.rank, data, normalizer.rank)
        basis, history = play(
            data.with_rows(normalizer.transform(data.X)), rank, self.steps, rng, self.verbose
        )
        basis = (
            new_directions(basis[:, :0], normalizer.project_to_support(basis)) * normalizer.varying[:, None]
        )
        return Fit([projection_step(basis)], game_outcome(history), history)
