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


def labelled_tokens(batch: TokenBatch, states: np.ndarray) -> View:
    texts = np.broadcast_to(batch.texts[:, None], batch.mask.shape)
    return View(states, batch.label_index, texts).take(batch.label_index >= 0)


def labelled_views(batch: TokenBatch, states: np.ndarray, per_word: bool, causal: bool) -> dict[str, View]:
    """The labelled tokens and, for labels per text, their mean and the token that has seen the whole text."""
    views = {"tokens": labelled_tokens(batch, states)}
    if not per_word:
        labelled, rows = batch.label_index >= 0, np.arange(len(states))
        means = np.sum(states, 1, where=labelled[..., None]) / labelled.sum(1, keepdims=True).clip(1)
        views["mean"] = View(means, batch.label_index.max(1), batch.texts).take(labelled.any(1))
        name, place = ("last token", batch.mask.sum(1) - 1) if causal else ("first token", 0)
        summaries = View(states[rows, place], batch.label_index[rows, place], batch.texts)
        views[name] = summaries.take(labelled[rows, place])
    return views
