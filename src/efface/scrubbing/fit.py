"""Fitting one layer's eraser after another."""

import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._numerics.moments import Moments, Scatter
from efface._utils.checks import seed_from
from efface._utils.progress import progress_bar
from efface._version import __version__
from efface.eraser import Eraser
from efface.eraser.fitted_rows import Sketch
from efface.errors import InputError, TargetNotMet, warn
from efface.integrations.huggingface import evaluating, is_causal
from efface.methods.base import Estimator
from efface.methods.fitting import to_erase
from efface.methods.leace import LEACE, leace_projection
from efface.scrubbing.corpus import Corpus, TokenBatch, Tokenization
from efface.scrubbing.file import ScrubberContents
from efface.scrubbing.layers import Backbone
from efface.scrubbing.replay import LayerReader
from efface.scrubbing.result import of_texts
from efface.scrubbing.scrubber import Scrubber
from efface.scrubbing.views import View, as_array, labelled_tokens, labelled_views

DEFAULT_MAX_ROWS = 100_000  # for an estimator with no such setting
OUTSIZED = 5  # times the norm of an ordinary token's state


class _LeaceFit:
    """The least change to all of a layer's tokens that leaves no view correlated with the labels.

    The covariance is that of every token, labelled or not, since the eraser will move them all. With the
    labelled tokens' covariance alone, it could move the others without bound.

    A decoder's first token is an attention sink, whose state can be dozens of times the size of the others'.
    It would swamp the class means, and the eraser would remove the sink and not the attribute. So an outsized
    state counts in the covariance, which keeps it nearly in place, but not in the class means.
    """

    def __init__(self, estimator: LEACE, corpus: Corpus, causal: bool) -> None:
        self.combine, self.corpus, self.causal = estimator.combine, corpus, causal
        self.scatter: Scatter | None = None
        self.max_norm = 0.0
        self.moments: dict[tuple[str, str], Moments] = {}  # by view and attribute

    def add(self, batch: TokenBatch, states: np.ndarray) -> None:
        scatter = Scatter.of(states[batch.mask])
        self.scatter = self.scatter + scatter if self.scatter else scatter
        if self.causal:
            batch = self._without_sinks(batch, np.linalg.norm(states, axis=2))
        for name, view in labelled_views(batch, states, self.corpus.per_word, self.causal).items():
            if len(view.X):
                data = Dataset(view.X, self.corpus.labels[view.label_index])
                for column, rows in to_erase(data, self.combine).items():
                    new, old = Moments.of(rows), self.moments.get((name, column))
                    self.moments[name, column] = old + new if old else new

    def _without_sinks(self, batch: TokenBatch, norms: np.ndarray) -> TokenBatch:
        if not self.max_norm:  # the first batch has the longest texts, and so the fewest first tokens
            self.max_norm = OUTSIZED * np.quantile(norms[batch.mask], 0.25)
        return replace(batch, label_index=np.where(norms > self.max_norm, -1, batch.label_index))

    def eraser(self) -> Eraser:
        if self.scatter is None or not self.moments:
            raise InputError(
                "Only the first token of each text has a label, and this model keeps its attention sink there. "
                "Start each text with another word, labelled None."
            )
        cross = np.hstack([each.cross_covariance() for each in self.moments.values()])
        step = leace_projection(self.scatter, cross, max_rank=cross.shape[1])
        return Eraser([step], len(cross), {"method": LEACE.method, "efface": __version__})


class _SampledFit:
    """Any other estimator, on a uniform sample of the labelled tokens."""

    def __init__(self, estimator: Estimator, labels: Labels, n_labelled: int, seed: int) -> None:
        self.estimator, self.labels = clone(estimator), labels
        if getattr(estimator, "random_state", 0) is None:
            self.estimator.set_params(random_state=seed)
        max_rows = getattr(estimator, "max_rows", DEFAULT_MAX_ROWS) or n_labelled
        self.is_sampled = (
            np.random.default_rng(seed).permutation(n_labelled) < max_rows
        )  # of the tokens to come
        self.parts: list[View] = []

    def add(self, batch: TokenBatch, states: np.ndarray) -> None:
        tokens = labelled_tokens(batch, states.astype(np.float32))
        taken, self.is_sampled = np.split(self.is_sampled, [len(tokens.X)])
        self.parts.append(tokens.take(taken))

    def eraser(self) -> Eraser:
        rows = View(*map(np.concatenate, zip(*self.parts, strict=True)))
        self.parts.clear()
        if not self.labels.is_continuous:  # estimators refuse a class of one row
            classes = self.labels.values[rows.label_index]
            rows = rows.take(np.bincount(classes)[classes] > 1)
        # Tokens of one text are alike, so an estimator must not validate on the texts that it trains on.
        self.estimator.fit(rows.X, sensitive_features=self.labels[rows.label_index], groups=rows.texts)
        if not self.estimator.eraser_.finished:  # it caught Ctrl-C, which was meant for the whole fit
            raise KeyboardInterrupt
        return self.estimator.eraser_


def _checked(estimator: Any) -> Estimator:
    if estimator is None:
        return LEACE()
    if not isinstance(estimator, Estimator):
        raise InputError(f"estimator must be an efface estimator such as efface.IGBP(), not {estimator!r}.")
    if estimator.checked_settings().get("conditional"):
        raise InputError("Scrubbing takes no task labels, so the estimator cannot be conditional.")
    return estimator


def _warn_of_weak_fit(corpus: Corpus, n_tokens: int, dimension: int) -> None:
    if n_tokens < 2 * dimension:
        warn(
            f"{n_tokens:,} tokens are few for dimension {dimension:,}. The scrubber may fail on other texts."
        )
    if len(corpus.labels.names) > dimension / 2:
        warn(
            f"The attribute has {len(corpus.labels.names):,} classes, so erasing it takes most of the "
            f"{dimension:,} dimensions."
        )


def fit_scrubber(
    model: Any,
    corpus: Corpus,
    tokenization: Tokenization,
    layers: Iterable[int | str] | None,
    estimator: Any,
    random_state: Any,
    verbose: bool | None,
) -> Scrubber:
    estimator, seed = _checked(estimator), seed_from(random_state)
    backbone = Backbone(model)
    names, every_text = backbone.resolve(layers), range(len(corpus.texts))
    batches = tokenization.batches(corpus, every_text)
    n_tokens = sum(int(batch.mask.sum()) for batch in batches)
    n_labelled = sum(batch.n_labelled for batch in batches)
    erasers: dict[str, Eraser] = {}
    means = {}
    with (
        evaluating(backbone.model),
        tempfile.TemporaryDirectory(prefix="efface-") as folder,
        progress_bar("Scrubbing", len(names) * len(batches), verbose) as advance,
    ):
        causal = is_causal(backbone.model)
        reader = LayerReader.plan(backbone, names, batches, Path(folder))
        for layer in reader.layers:
            fit: _LeaceFit | _SampledFit
            if type(estimator) is LEACE:
                fit = _LeaceFit(estimator, corpus, causal)
            else:
                fit = _SampledFit(estimator, corpus.labels, n_labelled, seed)
            total: Any = 0.0
            with closing(reader.read(layer, erasers)) as outputs:  # an error must leave no hook on the model
                for batch, output in outputs:
                    states = as_array(layer, batch, output)
                    fit.add(batch, states)
                    total += states.sum((0, 1))
                    advance(note=layer)
            try:
                erasers[layer], means[layer] = fit.eraser(), total / n_tokens
            except TargetNotMet as error:
                message = f"In the layer {layer}: {of_texts(str(error))}"
                raise TargetNotMet(message, error.eraser, error.report) from None
    _warn_of_weak_fit(corpus, n_tokens, min(map(len, means.values())))
    info = {
        "efface": __version__,
        "method": estimator.method,
        "model": backbone.identity(),
        "attribute_type": corpus.attribute_type,
        "classes": list(corpus.labels.names),
        "labels_per": "word" if corpus.per_word else "text",
        "texts": len(corpus.texts),
        "tokens": n_tokens,
        "labelled_tokens": n_labelled,
        "max_length": tokenization.max_length,
        "seed": seed,
    }
    return Scrubber(ScrubberContents(erasers, means, Sketch.of(corpus.digests(every_text)).blurred(), info))
