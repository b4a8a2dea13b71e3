"""Shield's stages at one width: a first move in closed form, then ever stronger erasers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from efface.dataset import Dataset
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Step
from efface.methods.backend import Backend
from efface.methods.frame import Frame
from efface.methods.latent import Latent
from efface.methods.leace import leace_step
from efface.methods.moments import Moments
from efface.methods.mover import train_movers
from efface.methods.probe import Schedule
from efface.methods.rounds import Recipe, train_rounds
from efface.methods.transport import transport_step

RECIPE = Recipe(
    hidden=(128,), schedule=Schedule(60, rate=4e-3, weight_decay=0.3, anneal=True), restart_every=5
)
MAX_TRANSPORT_WEIGHTS = 2**24


@dataclass(frozen=True)
class Plan:
    """How to grow erasers, apart from the rows and the width."""

    stages: tuple[str, ...]
    single_pass: bool
    rounds: int
    backend: Backend


def grow(
    data: Dataset, latent: Latent, axes: int, plan: Plan, rng: np.random.Generator
) -> Iterator[list[Step]]:
    """Yield the steps so far, from the input into the latent space: first at level 0, then at each next.

    A level is a round of IGBP, or in the single-pass form a leg of the network's training.
    """
    steps: list[Step] = [latent.entry(axes)]
    data = data.with_rows(run_steps(steps, data.X.astype(np.float32, copy=False)))
    if "transport" in plan.stages:
        steps.append(_first_move(data, _frame(data, latent), plan.backend, rng))
        data = data.with_rows(run_steps(steps[1:], data.X))
    yield steps
    if "rounds" not in plan.stages or not np.ptp(data.X[:, : axes + latent.n_scores], axis=0).any():
        return
    frame = _frame(data, latent)
    if plan.single_pass:
        yield from ([*steps, network] for network in train_movers(data, frame, plan.backend, rng))
        return
    for latest in itertools.islice(train_rounds(data, frame, RECIPE, plan.backend, rng), plan.rounds):
        yield (steps := [*steps, latest.step])


def _frame(data: Dataset, latent: Latent) -> Frame:
    return Frame.of(data.X[:, : data.X.shape[1] - latent.n_scores]).ignoring_last(latent.n_scores)


def _first_move(data: Dataset, frame: Frame, backend: Backend, rng: np.random.Generator) -> Step:
    """Transport, or LEACE for a quantity and where a map for each class would be too large."""
    if 0 < data.n_classes * data.X.shape[1] ** 2 <= MAX_TRANSPORT_WEIGHTS:
        return transport_step(data, frame, backend, rng)
    return leace_step(Moments.of(data.with_rows(data.X * frame.live))).converted(np.float32)
