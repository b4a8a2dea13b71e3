"""Rounds of IGBP: train a probe, move every row along its gradient, and repeat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.moments import Normalizer
from efface._numerics.networks import Backend, Examples, Probe, Schedule
from efface.eraser.ops import Array
from efface.eraser.steps import CrossEntropyAscent, Layers, ProbeProjection, ProbeStep

VANISHING = 1e-8  # a squared gradient below this, in normalised units, is taken for none


@dataclass(frozen=True)
class RoundConfig:
    hidden: Sequence[int]
    schedule: Schedule
    restart_every: int
    ascent_rate: float | None = None  # λ of the cross-entropy step; None projects
    input_noise: float = 0.0  # its standard deviation while the probe trains


@dataclass(frozen=True)
class Round:
    step: ProbeStep  # takes rows in the input's coordinates
    normalized_step: ProbeStep  # the same move in normalised coordinates
    probe: Probe
    rows: Array  # the training rows after the move, in normalised coordinates


def train_rounds(
    data: Dataset, normalizer: Normalizer, config: RoundConfig, backend: Backend, rng: np.random.Generator
) -> Iterator[Round]:
    """An endless run of rounds.

    Between restarts, each probe goes on from the last one. It then spends its few batches on what the
    move left behind, rather than on finding the same features again.
    """
    examples, rows = Examples.of(data, backend), backend.put(normalizer.transform(data.X))
    while True:
        probe = Probe(data.X.shape[1], config.hidden, examples, rng)
        for _ in range(config.restart_every):
            probe.forget_momentum()
            layers = _prepared(probe.train(rows, config.schedule, config.input_noise).snapshot(), normalizer)
            normalized_step = _step(layers, 1.0, config)
            rows = backend.run([normalized_step], rows)
            yield Round(
                _step(normalizer.fold_into(layers), normalizer.scale, config), normalized_step, probe, rows
            )


def _prepared(layers: Layers, normalizer: Normalizer) -> Layers:
    prepared = [normalizer.project_to_support(layers[0]), *layers[1:]]
    if len(prepared[-1]) > 1:  # only differences between logits mean anything
        prepared[-2:] = [array - array.mean(-1, keepdims=True) for array in prepared[-2:]]
    return tuple(prepared)


def _step(layers: Layers, scale: float, config: RoundConfig) -> ProbeStep:
    if config.ascent_rate is None:
        return ProbeProjection(layers, np.full((1, 1), VANISHING / scale**2, np.float32))
    return CrossEntropyAscent(layers, np.full((1, 1), config.ascent_rate * scale**2, np.float32))
