"""Iterative null-space projection (Ravfogel et al. 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.linear_model import Ridge

from efface._data.dataset import Dataset
from efface._numerics.classifiers import fit_logistic
from efface._numerics.moments import Normalizer
from efface._utils import checks
from efface._utils.linalg import new_directions
from efface._utils.messages import in_points
from efface._utils.progress import progress_bar
from efface._utils.threads import single_threaded
from efface.eraser.steps import LowRankAffine
from efface.methods.base import Estimator
from efface.methods.fitting import Fit, each_attribute

MIN_HELD_ROWS = 50


def projection_step(basis: np.ndarray, ranks: Sequence[int] = ()) -> LowRankAffine:
    """x − x B Bᵀ, for orthonormal columns B."""
    return LowRankAffine(basis, np.zeros(basis.shape[1]), basis.T, tuple(ranks))


@dataclass(kw_only=True, eq=False, repr=False)
class INLP(Estimator):
    """Remove the row space of one linear model of the attribute after another.

    Parameters
    ----------
    rounds : int
        The most models to remove. Each takes one direction, or one fewer than the classes.
    C : float
        The inverse of each model's L2 penalty, on centred rows of unit scale.
    stop_margin : float or None
        Stop once a new model is within this many points of chance on held-out rows.
        None runs all the rounds, on all the rows.
    held_out : float
        The share of rows set aside for that stopping rule.
    """

    method = "inlp"
    rules: ClassVar = {
        "rounds": checks.COUNT,
        "C": checks.POSITIVE,
        "stop_margin": checks.optional(checks.NOT_NEGATIVE),
        "held_out": checks.HELD_SHARE,
    }

    rounds: int = 50
    C: float = 0.01
    stop_margin: float | None = 2.0
    held_out: float = 0.1
    max_rows: int | None = 100_000
    conditional: bool = False
    combine: bool = True
    attribute_type: str | None = None
    verbose: bool | None = None
    random_state: Any = None

    @each_attribute
    def _fit(self, data: Dataset, rng: np.random.Generator) -> Fit:
        normalizer = Normalizer.of(data.X)
        train = held = data.with_rows(normalizer.transform(data.X))
        if self.stop_margin is not None and len(data) * self.held_out >= MIN_HELD_ROWS:
            train, held = train.split(self.held_out, rng)
        ranks: list[int] = []
        basis, history = np.zeros((data.X.shape[1], 0)), []
        stopped = f"It ran all {self.rounds} rounds."
        with progress_bar("INLP", self.rounds, self.verbose) as advance, single_threaded():
            for number in range(1, self.rounds + 1):
                model = self._model(train)
                score = held.score(model.predict(held.X))
                if ranks and self.stop_margin is not None and score <= held.chance + self.stop_margin:
                    stopped = f"A new linear model scored within {in_points(self.stop_margin)} of chance."
                    break
                directions = new_directions(
                    basis, normalizer.project_to_support(np.atleast_2d(model.coef_).T.astype(float))
                )
                if not directions.size or basis.shape[1] >= normalizer.rank:
                    stopped = "No direction was left to remove."
                    break
                basis = np.c_[basis, directions]
                ranks.append(basis.shape[1])
                history.append({"round": number, "probe": round(score, 2)})
                remove = projection_step(directions).converted(np.float32)
                train, held = train.with_rows(remove(train.X)), held.with_rows(remove(held.X))
                advance(note=f"probe {score:.1f}%")
        return Fit([projection_step(basis, ranks)], stopped, history, extra={"chance": held.chance})

    def _model(self, train: Dataset) -> Any:
        if train.n_classes:
            return fit_logistic(train.X, train.target, train.weights, self.C)
        return Ridge(alpha=1 / self.C).fit(train.X, train.target)
