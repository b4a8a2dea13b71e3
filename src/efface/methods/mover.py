"""One small network, trained against a critic, that does in a single pass what many rounds do."""

from collections.abc import Iterator

import numpy as np

from efface.dataset import Dataset
from efface.eraser.steps import Network, input_gradient
from efface.methods.backend import Backend
from efface.methods.frame import Frame
from efface.methods.probe import Examples, Probe, Schedule, TrainableNetwork

HIDDEN, CRITIC_HIDDEN = 384, 256
PENALTIES = (14, 9, 6, 3)  # on the mean squared move: each lets rows go further than the last
LEG = Schedule(steps=350, rate=2e-3, anneal=True)
CRITIC_RATE, CRITIC_DECAY, MOMENTUM = 6e-3, 1.0, 0.5  # more momentum makes the two players circle


def train_movers(
    data: Dataset, frame: Frame, backend: Backend, rng: np.random.Generator
) -> Iterator[Network]:
    """A residual network after each leg of one training run.

    The critic learns the attribute from the moved rows. The mover lowers the critic's score for each
    row's own class, at a price for how far the row goes.
    """
    examples, rows = Examples(data, backend), backend.put(frame.enter(data.X))
    width, live = rows.shape[1], backend.put(frame.live * 1.0)
    mover = TrainableNetwork([width, HIDDEN, width], rng, backend, MOMENTUM)
    mover.layers[-2] *= 0  # start from the identity
    critic = Probe(width, [CRITIC_HIDDEN], examples, rng, MOMENTUM)
    for penalty in PENALTIES:
        for step, batch in enumerate(examples.batches(LEG, rng)):
            outputs = mover.forward(rows[batch])
            move = outputs[-1] * live
            judged = critic.forward(moved := outputs[0] + move)
            critic.backward(judged, examples.error(judged[-1], batch))
            critic.update(CRITIC_RATE, CRITIC_DECAY)
            _, *hidden, verdict = critic.forward(moved)
            # The error of a zero output keeps the push the same, however sure the critic is.
            towards_own = examples.error(verdict * 0, batch) * -2
            slope = input_gradient(tuple(critic.layers), hidden, towards_own, backend.ops)
            mover.backward(outputs, (slope + move * (2 * penalty / width / len(batch))) * live)
            mover.update(LEG.rate_at(step))
        yield frame.residual_network(mover.snapshot())
