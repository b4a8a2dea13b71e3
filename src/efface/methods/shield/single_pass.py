"""One small network, trained against a critic, that does in a single pass what many rounds do."""

from collections.abc import Iterator

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.moments import Normalizer
from efface._numerics.networks import Backend, Examples, Probe, Schedule, TrainableNetwork
from efface.eraser.steps import Network, input_gradient

HIDDEN, CRITIC_HIDDEN = 384, 256
PENALTIES = (14, 9, 6, 3)  # on the mean squared move: each lets rows go further than the last
PHASE = Schedule(steps=350, rate=2e-3, anneal=True)
CRITIC_RATE, CRITIC_DECAY, MOMENTUM = 6e-3, 1.0, 0.5  # more momentum makes the two players circle


def train_residual_networks(
    data: Dataset, normalizer: Normalizer, backend: Backend, rng: np.random.Generator
) -> Iterator[Network]:
    """A residual network after each phase of one training run.

    The critic learns the attribute from the moved rows. The residual network lowers the critic's score for each
    row's own class, with a penalty on how far the row goes.
    """
    examples, rows = Examples.of(data, backend), backend.put(normalizer.transform(data.X))
    width, varying = rows.shape[1], backend.put(normalizer.varying * 1.0)
    network = TrainableNetwork([width, HIDDEN, width], rng, backend, MOMENTUM)
    network.layers[-2] *= 0  # start from the identity
    critic = Probe(width, [CRITIC_HIDDEN], examples, rng, MOMENTUM)
    for penalty in PENALTIES:
        for step, batch in enumerate(examples.batches(PHASE, rng)):
            outputs = network.forward(rows[batch])
            move = outputs[-1] * varying
            critic_outputs = critic.forward(moved := outputs[0] + move)
            critic.backward(critic_outputs, examples.loss_grad(critic_outputs[-1], batch))
            critic.update(CRITIC_RATE, CRITIC_DECAY)
            _, *hidden, logits = critic.forward(moved)
            # The loss gradient of a zero output keeps the push the same, however sure the critic is.
            towards_own = examples.loss_grad(logits * 0, batch) * -2
            grad = input_gradient(tuple(critic.layers), hidden, towards_own, backend.ops)
            network.backward(outputs, (grad + move * (2 * penalty / width / len(batch))) * varying)
            network.update(PHASE.rate_at(step))
        yield normalizer.residual_network(network.snapshot())
