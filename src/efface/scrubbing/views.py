"""The vectors that a model's user may take from a layer: its tokens' states, and summaries of whole texts."""

from typing import Any, NamedTuple

import numpy as np

from efface.errors import InputError
from efface.scrubbing.corpus import TokenBatch


class View(NamedTuple):
    X: np.ndarray
    label_index: np.ndarray
    texts: np.ndarray

    def take(self, rows: Any) -> "View":
        return View(self.X[rows], self.label_index[rows], self.texts[rows])


def as_array(layer: str, batch: TokenBatch, states: Any) -> np.ndarray:
    """A layer's output as float64, with zeros for padding."""
    array = np.where(batch.mask[..., None], states.float().cpu().numpy(), np.float64(0))
    if not np.isfinite(array).all():
        raise InputError(
            f"The layer {layer!r} returned NaN or infinity. Try the model in float32 or bfloat16."
        )
    return array


def labelled_views(batch: TokenBatch, states: np.ndarray, per_word: bool, causal: bool) -> dict[str, View]:
    """The labelled tokens and, for labels per text, the mean and the token that has seen the whole text."""
    texts = np.broadcast_to(batch.texts[:, None], batch.mask.shape)
    views = {"tokens": View(states, batch.label_index, texts)}
    if not per_word:
        lengths, label_index = batch.mask.sum(1), batch.label_index[:, 0]
        views["mean"] = View(states.sum(1) / lengths[:, None], label_index, batch.texts)
        if causal:
            views["last token"] = View(states[np.arange(len(states)), lengths - 1], label_index, batch.texts)
        else:
            views["first token"] = View(states[:, 0], label_index, batch.texts)
    return {name: view.take(view.label_index >= 0) for name, view in views.items()}


class TokenSample:
    """Draws a uniform sample of a stream of rows, whose total is known, without holding the stream."""

    def __init__(self, total: int, size: int, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._unseen, self._wanted = total, min(size, total)

    def next_rows(self, count: int) -> np.ndarray:
        """Which of the next `count` rows are in the sample."""
        self._unseen -= count
        taken = self._rng.hypergeometric(count, self._unseen, self._wanted) if self._wanted else 0
        self._wanted -= taken
        return np.sort(self._rng.choice(count, taken, replace=False))
