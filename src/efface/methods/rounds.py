"""Rounds of IGBP: train a probe, move every row along its gradient, and repeat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from efface.dataset import Dataset
from efface.eraser.ops import Array
from efface.eraser.steps import CrossEntropyAscent, Layers, ProbeProjection, ProbeStep
from efface.methods.backend import Backend
from efface.methods.frame import Frame
from efface.methods.probe import Examples, Probe, Schedule

VANISHING = 1e-8  # a squared gradient below this, in the frame's units, is taken for none


@dataclass(frozen=True)
class Recipe:
    hidden: Sequence[int]
    schedule: Schedule
    restart_every: int
    ascent_rate: float | None = None  # λ of the cross-entropy step; None projects


@dataclass(frozen=True)
class Round:
    step: ProbeStep  # takes rows in the input's coordinates
    framed: ProbeStep  # the same move within the frame
    probe: Probe
    rows: Array  # the training rows after the move, within the frame


def train_rounds(
    data: Dataset, frame: Frame, recipe: Recipe, backend: Backend, rng: np.random.Generator
) -> Iterator[Round]:
    """An endless run of rounds.

    Between restarts, each probe goes on from the last one. It then spends its few batches on what the
    move left behind, rather than on finding the same features again.
    """
    examples, rows = Examples(data, backend), backend.put(frame.enter(data.X))
    while True:
        probe = Probe(data.X.shape[1], recipe.hidden, examples, rng)
        for _ in range(recipe.restart_every):
            probe.forget_momentum()
            layers = _prepared(probe.train(rows, recipe.schedule).snapshot(), frame)
            framed = _step(layers, 1.0, recipe)
            rows = backend.run([framed], rows)
            yield Round(_step(frame.reading_input(layers), frame.scale, recipe), framed, probe, rows)


def _prepared(layers: Layers, frame: Frame) -> Layers:
    prepared = [frame.confine(layers[0]), *layers[1:]]
    if len(prepared[-1]) > 1:  # only differences between logits mean anything
        prepared[-2:] = [array - array.mean(-1, keepdims=True) for array in prepared[-2:]]
    return tuple(prepared)


def _step(layers: Layers, scale: float, recipe: Recipe) -> ProbeStep:
    if recipe.ascent_rate is None:
        return ProbeProjection(layers, np.full((1, 1), VANISHING / scale**2, np.float32))
    return CrossEntropyAscent(layers, np.full((1, 1), recipe.ascent_rate * scale**2, np.float32))
