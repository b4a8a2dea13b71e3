"""Minimum description length of the attribute, given the rows."""

import itertools
import math
from dataclasses import replace

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._numerics.moments import Standardiser
from efface._numerics.networks import Examples, Probe, Schedule
from efface._utils.threads import parallel_map
from efface.auditing.adversaries.models import MLP_STEPS, log_probabilities, mlp_hidden

PERCENTAGES = (2.0, 3.0, 4.4, 6.5, 9.5, 14.0, 21.0, 31.0, 45.7, 67.6, 100.0)
TEMPERINGS = (1.0, 0.5, 0.25, 0.12, 0.06)
CHUNK_STEPS, PATIENCE = 10, 4


def losses(data: Dataset, logits: np.ndarray) -> np.ndarray:
    """Each row's cross-entropy, in nats."""
    return np.asarray(-log_probabilities(logits)[np.arange(len(data)), data.target])


def _tempered(held: Dataset, logits: np.ndarray) -> tuple[float, float]:
    """The least loss, plus its standard error, that scaling the logits gives; and that scale.

    A probe that ranks rows well but is too sure of itself would otherwise seem to have learned nothing.
    """
    shares = held.weights / held.weights.sum()

    def bound(factor: float) -> float:
        each = losses(held, factor * logits)
        return float(shares @ each + np.sqrt(shares @ (each - shares @ each) ** 2 * (shares @ shares)))

    return min((bound(factor), factor) for factor in TEMPERINGS)


def _early_stopped_logits(
    train: Dataset, X_test: np.ndarray, rng: np.random.Generator, light: bool
) -> np.ndarray:
    """The MLP's tempered logits when held-out rows rated them best; zeros if it never beat guessing."""
    inner, held = train.split(0.2, rng)
    n_logits = Examples.of(train).outputs
    logits, stale = np.zeros((len(X_test), n_logits)), 0
    if not len(held) or not len(inner):
        return logits
    lowest, _ = _tempered(held, np.zeros((len(held), n_logits)))
    hidden = list(mlp_hidden(inner.X.shape[1]))
    hidden = [max(size // 4, 32) for size in hidden] if light else hidden
    probe = Probe(inner.X.shape[1], hidden, Examples.of(inner), rng)
    for _ in range(MLP_STEPS // CHUNK_STEPS):
        probe.train(inner.X, Schedule(CHUNK_STEPS, rate=2e-3 if light else 1e-3))
        loss, factor = _tempered(held, probe.output(held.X))
        if loss < lowest - 1e-3:
            lowest, logits, stale = loss, factor * probe.output(X_test), 0
        elif (stale := stale + 1) == PATIENCE:
            break
    return logits


def compression(data: Dataset, seed: int, light: bool = False) -> float:
    """C = L_uniform / L_online (Voita and Titov 2020; Iskander et al. 2023, appendix D.3.1).

    The first block is sent uniformly, and each later one by a probe trained on those before it.
    Rows carry their balancing weights, so an attribute that is independent of them gives about 1,
    however rare its classes. A continuous attribute is coded by its quartile.
    The `light` probe has a quarter of the hidden units of the paper's.
    """
    if not data.n_classes:
        data = replace(data, attribute=Labels(data.target).as_classes())
    rng = np.random.default_rng(seed)
    _, group = np.unique(data.group_ids, return_inverse=True)
    order = np.argsort(rng.permutation(group.max() + 1)[group], kind="stable")  # a group's rows stay together
    data = data.with_rows(Standardiser.of(data.X)(data.X))[order]
    ends = sorted({max(2, round(len(data) * percentage / 100)) for percentage in PERCENTAGES})
    weights, uniform = data.weights, math.log(data.n_classes)

    def code_length(block: tuple[int, int]) -> float:
        start, end = block
        sent = data[start:end]
        output = _early_stopped_logits(data[:start], sent.X, np.random.default_rng([seed, start]), light)
        return float(weights[start:end] @ losses(sent, output))

    later = parallel_map(code_length, reversed(list(itertools.pairwise(ends))))
    return float(weights.sum() * uniform / (weights[: ends[0]].sum() * uniform + sum(later)))


def probe_accuracy(train: Dataset, test: Dataset, seed: int) -> float:
    """The paper's leakage: the test score of that probe, once it is trained on all the training rows."""
    standardise = Standardiser.of(train.X)
    rng = np.random.default_rng(seed)
    logits = _early_stopped_logits(
        train.with_rows(standardise(train.X)), standardise(test.X), rng, light=False
    )
    return test.score(log_probabilities(logits).argmax(1))
