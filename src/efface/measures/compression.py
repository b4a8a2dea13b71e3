"""Minimum description length of the attribute, given the rows."""

import itertools
import math
from dataclasses import replace

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._numerics.scaling import Standardiser
from efface._utils.threads import parallel_map
from efface.measures.adversaries import early_stopped_output, losses

PERCENTAGES = (2.0, 3.0, 4.4, 6.5, 9.5, 14.0, 21.0, 31.0, 45.7, 67.6, 100.0)
TEMPERINGS = (1.0, 0.5, 0.25, 0.12, 0.06)


def _tempered(held: Dataset, logits: np.ndarray) -> tuple[float, float]:
    """The least loss, plus its standard error, that scaling the logits gives; and that scale.

    A probe that ranks rows well but is too sure of itself would otherwise seem to have learned nothing.
    """
    shares = held.weights / held.weights.sum()

    def bound(factor: float) -> float:
        each = losses(held, factor * logits)
        return float(shares @ each + np.sqrt(shares @ (each - shares @ each) ** 2 * (shares @ shares)))

    return min((bound(factor), factor) for factor in TEMPERINGS)


def compression(data: Dataset, seed: int) -> float:
    """C = L_uniform / L_online (Voita and Titov 2020; Iskander et al. 2023, appendix D.3.1).

    The first block is sent uniformly, and each later one by a probe trained on those before it.
    Rows carry their balancing weights, so an attribute that is independent of them gives about 1,
    however rare its classes. A quantity is coded by its quartile.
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
        output = early_stopped_output(
            data[:start], sent.X, np.random.default_rng([seed, start]), 10, _tempered
        )
        return float(weights[start:end] @ losses(sent, output))

    later = parallel_map(code_length, reversed(list(itertools.pairwise(ends))))
    return float(weights.sum() * uniform / (weights[: ends[0]].sum() * uniform + sum(later)))
