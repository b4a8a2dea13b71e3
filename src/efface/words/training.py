"""What the training of both autoencoders shares. Needs torch."""

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from efface._numerics.networks import Schedule, TorchBackend
from efface.eraser.steps import Network
from efface.errors import InputError, require
from efface.words.lexicon import Lexicon
from efface.words.vectors import WordVectors, set_rows, word_rows

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "train")

__all__ = ["PRETRAINING_BATCH", "History", "WordTrainer", "contrasts", "descend", "torch"]

PRETRAINING_BATCH = 512
N_SAMPLED_NEUTRAL = 1_000
History = list[dict[str, float]]


def contrasts(by_group: torch.Tensor) -> torch.Tensor:
    """The difference of every two groups, which lie along the first axis. Two groups have one contrast."""
    return torch.stack([second - first for first, second in itertools.combinations(by_group, 2)])


def descend(optimizer: Any, losses: Iterable[Any], schedule: Schedule | None = None) -> None:
    """Take a gradient step on each loss. A generator computes the next loss after that step."""
    for step, loss in enumerate(losses):
        if not loss.isfinite():
            raise InputError("The training diverged. Lower the learning rate.")
        if schedule is not None:
            optimizer.param_groups[0]["lr"] = schedule.rate_at(step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


class WordTrainer:
    """`lists` holds rows of the vocabulary: the sets, the stereotypes if there are any, and the neutral words."""

    def __init__(self, vectors: WordVectors, lexicon: Lexicon, seed: int, device: str | None) -> None:
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.backend = TorchBackend(device or "cpu")
        self.matrix = vectors.vectors
        self.specific = lexicon.specific_mask(vectors)
        self.sets = set_rows(vectors, lexicon.pairs)
        self.core = set_rows(vectors, lexicon.core, lexicon.pairs)
        self.n_groups = self.sets.shape[1]
        neutral = word_rows(vectors, lexicon.neutral)
        if not len(neutral):
            frequent = np.flatnonzero(~self.specific)[: 20 * N_SAMPLED_NEUTRAL]
            neutral = self.rng.permutation(frequent)[:N_SAMPLED_NEUTRAL]
        self.lists = [
            rows for rows in (self.sets, word_rows(vectors, lexicon.stereotypes), neutral) if len(rows)
        ]
        if len(self.lists) == 1:
            raise InputError("Every word has the attribute by definition, so there is nothing to debias.")

    def fit(self, settings: Any, verbose: bool | None) -> tuple[Network, History]:
        """The encoder as an eraser's step, and each epoch's losses. The caller's random state is kept."""
        with torch.random.fork_rng(), torch.enable_grad():
            torch.manual_seed(self.seed)
            return self._fit(settings, verbose)

    def _fit(self, settings: Any, verbose: bool | None) -> tuple[Network, History]:
        raise NotImplementedError
