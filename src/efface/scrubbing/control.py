"""The control for a scrubber: the same ranks, removed at random."""

import numpy as np

from efface.eraser import Eraser
from efface.eraser.steps import Jitter, LowRankAffine
from efface.scrubbing.file import ScrubberContents


def rank_of(eraser: Eraser) -> int | None:
    """How many directions a linear eraser removes. Other erasers have no rank."""
    if not all(isinstance(step, LowRankAffine | Jitter) for step in eraser.steps):
        return None
    return min(sum(len(step.write) for step in eraser.steps if isinstance(step, LowRankAffine)), eraser.width)


def random_control(contents: ScrubberContents, seed: int) -> dict[str, Eraser]:
    """Each subspace is orthogonal to its layer's mean, so that the mean stays in place, as under LEACE.

    That also spares most of a decoder's attention sink, which dominates the mean.
    """
    rng, control = np.random.default_rng(seed), {}
    for layer, eraser in contents.erasers.items():
        if (rank := rank_of(eraser)) is None:
            rank = max(len(contents.info["classes"]) - 1, 1)
        directions = np.c_[contents.means[layer], rng.standard_normal((eraser.width, rank))]
        basis = np.linalg.qr(directions)[0][:, 1:]
        control[layer] = Eraser([LowRankAffine(basis, np.zeros(basis.shape[1]), basis.T)], eraser.width)
    return control
