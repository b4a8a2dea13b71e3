"""Shield's stages at one width: a first move in closed form, then ever stronger erasers."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.backend import Backend
from efface._numerics.moments import Moments
from efface._numerics.normalizer import Normalizer
from efface._numerics.probe import Schedule
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Step
from efface.methods.leace import leace_step
from efface.methods.rounds import RoundConfig, train_rounds
from efface.methods.shield.single_pass import train_residual_networks
from efface.methods.shield.task_basis import TaskBasis
from efface.methods.shield.transport import transport_step

ROUND_CONFIG = RoundConfig(
    hidden=(128,), schedule=Schedule(60, rate=4e-3, weight_decay=0.3, anneal=True), restart_every=5
)
MAX_TRANSPORT_WEIGHTS = 2**24


@dataclass(frozen=True)
class ShieldConfig:
    """How to grow erasers, apart from the rows and the width."""

    stages: tuple[str, ...]
    single_pass: bool
    rounds: int
    backend: Backend


def grow(
    data: Dataset, basis: TaskBasis, axes: int, config: ShieldConfig, rng: np.random.Generator
) -> Iterator[list[Step]]:
    """Yield the steps so far, from the input into the latent space: first at level 0, then at each next.

    A level is a round of IGBP, or in the single-pass form a phase of the network's training.
    """
    steps: list[Step] = [basis.entry(axes)]
    data = data.with_rows(run_steps(steps, data.X.astype(np.float32, copy=False)))
    if "transport" in config.stages:
        steps.append(_first_move(data, _normalizer(data, basis), config.backend, rng))
        data = data.with_rows(run_steps(steps[1:], data.X))
    yield steps
    if "rounds" not in config.stages or not np.ptp(data.X[:, : axes + basis.n_scores], axis=0).any():
        return
    normalizer = _normalizer(data, basis)
    if config.single_pass:
        yield from (
            [*steps, network] for network in train_residual_networks(data, normalizer, config.backend, rng)
        )
        return
    for latest in itertools.islice(
        train_rounds(data, normalizer, ROUND_CONFIG, config.backend, rng), config.rounds
    ):
        yield (steps := [*steps, latest.step])


def _normalizer(data: Dataset, basis: TaskBasis) -> Normalizer:
    return Normalizer.of(data.X[:, : data.X.shape[1] - basis.n_scores]).with_passthrough(basis.n_scores)


def _first_move(data: Dataset, normalizer: Normalizer, backend: Backend, rng: np.random.Generator) -> Step:
    """Transport, or LEACE for a quantity and where a map for each class would be too large."""
    if 0 < data.n_classes * data.X.shape[1] ** 2 <= MAX_TRANSPORT_WEIGHTS:
        return transport_step(data, normalizer, backend, rng)
    return leace_step(Moments.of(data.with_rows(data.X * normalizer.varying))).converted(np.float32)
