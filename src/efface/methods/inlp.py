"""Iterative null-space projection (Ravfogel et al. 2020)."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.linear_model import Ridge

from efface.dataset import Dataset
from efface.eraser.steps import LowRankAffine
from efface.eraser.threads import one_core
from efface.measures.utility import fit_logistic
from efface.methods import base
from efface.methods.base import Estimator, Fit
from efface.methods.frame import Frame
from efface.methods.moments import new_directions
from efface.progress import progress_bar

MIN_HELD_ROWS = 50


def projection_step(basis: np.ndarray, ranks: Sequence[int] = ()) -> LowRankAffine:
    """x − x B Bᵀ, for orthonormal columns B."""
    return LowRankAffine(basis, np.zeros(basis.shape[1]), basis.T, tuple(ranks))


class INLP(Estimator):
    """Remove the row space of one linear model of the attribute after another.

    Parameters
    ----------
    rounds : the most models to remove. Each takes one direction, or one fewer than the classes.
    C : the inverse of each model's penalty, on centred rows of unit scale.
    stop_margin : stop once a new model is within this many points of chance on held-out rows.
        None runs all the rounds, on all the rows.
    """

    method = "inlp"
    rules: ClassVar = {
        "rounds": base.COUNT,
        "C": base.POSITIVE,
        "stop_margin": base.optional(base.NOT_NEGATIVE),
        "held_out": base.HELD_SHARE,
    }

    def __init__(
        self,
        *,
        rounds: int = 50,
        C: float = 0.01,
        stop_margin: float | None = 2.0,
        held_out: float = 0.1,
        max_rows: int | None = 100_000,
        conditional: bool = False,
        attribute_type: str | None = None,
        verbose: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.rounds = rounds
        self.C = C
        self.stop_margin = stop_margin
        self.held_out = held_out
        self.max_rows = max_rows
        self.conditional = conditional
        self.attribute_type = attribute_type
        self.verbose = verbose
        self.random_state = random_state

    def _fit(self, data: Dataset, rng: np.random.Generator) -> Fit:
        frame = Frame.of(data.X)
        train = held = data.with_rows(frame.enter(data.X))
        if self.stop_margin is not None and len(data) * self.held_out >= MIN_HELD_ROWS:
            train, held = train.split(self.held_out, rng)
        ranks: list[int] = []
        basis, history = np.zeros((data.X.shape[1], 0)), []
        stopped = f"It ran all {self.rounds} rounds."
        with progress_bar("INLP", self.rounds, self.verbose) as advance, one_core():
            for number in range(1, self.rounds + 1):
                model = self._model(train)
                score = held.score(model.predict(held.X))
                if ranks and self.stop_margin is not None and score <= held.chance + self.stop_margin:
                    stopped = f"A new linear model scored within {self.stop_margin:g} points of chance."
                    break
                directions = new_directions(basis, frame.confine(np.atleast_2d(model.coef_).T.astype(float)))
                if not directions.size or basis.shape[1] >= frame.rank:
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
