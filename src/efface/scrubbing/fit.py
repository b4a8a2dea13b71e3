"""Fitting one layer's eraser after another."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
from sklearn.base import clone

from efface._data.labels import Labels
from efface._numerics.moments import Scatter
from efface._utils.checks import seed_from
from efface._utils.progress import progress_bar
from efface._version import __version__
from efface.eraser import Eraser
from efface.eraser.sketch import Sketch
from efface.errors import InputError, TargetNotMet, warn
from efface.integrations.huggingface import evaluating, is_causal
from efface.methods.base import Estimator
from efface.methods.leace import LEACE, leace_projection
from efface.scrubbing.corpus import Corpus, Tokenization
from efface.scrubbing.file import ScrubberContents
from efface.scrubbing.layers import Backbone
from efface.scrubbing.replay import LayerReader, saved_batches
from efface.scrubbing.result import of_texts
from efface.scrubbing.scrubber import Scrubber
from efface.scrubbing.views import TokenSample, View, as_array, labelled_views

DEFAULT_MAX_ROWS = 100_000  # for an estimator with no such setting


class _CrossCovariance:
    """Cov(x, z), from sums over batches."""

    def __init__(self) -> None:
        self.count = 0
        self.sum_x: Any = 0.0
        self.sum_z: Any = 0.0
        self.sum_xz: Any = 0.0

    def add(self, X: np.ndarray, Z: np.ndarray) -> None:
        self.count += len(X)
        self.sum_x += X.sum(0)
        self.sum_z += Z.sum(0)
        self.sum_xz += X.T @ Z

    def value(self) -> np.ndarray:
        return np.asarray(self.sum_xz - np.outer(self.sum_x, self.sum_z) / self.count) / self.count


class _StreamingLeace:
    """LEACE for a layer: the least change to all its tokens that leaves no view correlated with the labels.

    The covariance is that of every token, labelled or not, since the eraser will move them all. With the
    labelled tokens' covariance alone, it could move the others without bound.
    """

    def __init__(self, estimator: LEACE, labels: Labels) -> None:
        separate = labels.columns and not getattr(estimator, "combine", True)
        self.columns = [_standardized(each) for each in (labels.columns.values() if separate else [labels])]
        self.scatter: Scatter | None = None
        self.cross: dict[str, _CrossCovariance] = defaultdict(_CrossCovariance)

    def add(self, tokens: np.ndarray, views: dict[str, View]) -> None:
        scatter = Scatter.of(tokens)
        self.scatter = scatter if self.scatter is None else self.scatter + scatter
        for name, view in views.items():
            targets = [_design_matrix(column[view.label_index]) for column in self.columns]
            self.cross[name].add(view.X, np.hstack(targets))

    def eraser(self) -> Eraser:
        assert self.scatter is not None
        cross = np.hstack([view.value() for view in self.cross.values()])
        step = leace_projection(self.scatter, cross, max_rank=cross.shape[1])
        return Eraser([step], len(cross), {"method": LEACE.method, "efface": __version__})


def _standardized(labels: Labels) -> Labels:
    if not labels.is_continuous:
        return labels
    return Labels((labels.values - np.nanmean(labels.values)) / np.nanstd(labels.values))


def _design_matrix(labels: Labels) -> np.ndarray:
    """The values of a continuous attribute, or an indicator of each class but the first."""
    if labels.is_continuous:
        return labels.values[:, None]
    return np.asarray(labels.values[:, None] == np.arange(1, len(labels.names)), np.float64)


class _SampledFit:
    """Any other estimator, on a sample of the labelled tokens."""

    def __init__(self, estimator: Estimator, labels: Labels, n_labelled: int, seed: int) -> None:
        self.estimator, self.labels = clone(estimator), labels
        if getattr(estimator, "random_state", 0) is None:
            self.estimator.set_params(random_state=seed)
        max_rows = getattr(estimator, "max_rows", DEFAULT_MAX_ROWS) or n_labelled
        self.sample = TokenSample(n_labelled, max_rows, seed)
        self.parts: list[View] = []

    def add(self, tokens: np.ndarray, views: dict[str, View]) -> None:
        part = views["tokens"].take(self.sample.next_rows(len(views["tokens"].X)))
        self.parts.append(part._replace(X=part.X.astype(np.float32)))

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
    erasers: dict[str, Eraser] = {}
    means = {}
    with (
        evaluating(backbone.model),
        saved_batches(tokenization.batches(corpus, every_text)) as batches,
        progress_bar("Scrubbing", len(names) * batches.count, verbose) as advance,
    ):
        causal = is_causal(backbone.model)
        reader = LayerReader.plan(backbone, names, batches)
        for layer in reader.layers:
            fit: _StreamingLeace | _SampledFit
            if type(estimator) is LEACE:
                fit = _StreamingLeace(estimator, corpus.labels)
            else:
                fit = _SampledFit(estimator, corpus.labels, batches.n_labelled, seed)
            total: Any = 0.0
            with closing(reader.read(layer, erasers)) as outputs:  # an error must leave no hook on the model
                for batch, output in outputs:
                    states = as_array(layer, batch, output)
                    fit.add(states[batch.mask], labelled_views(batch, states, corpus.per_word, causal))
                    total += states.sum((0, 1))
                    advance(note=layer)
            try:
                erasers[layer], means[layer] = fit.eraser(), total / batches.n_tokens
            except TargetNotMet as error:
                message = f"In the layer {layer}: {of_texts(str(error))}"
                raise TargetNotMet(message, error.eraser, error.report) from None
    _warn_of_weak_fit(corpus, batches.n_tokens, min(map(len, means.values())))
    info = {
        "efface": __version__,
        "method": estimator.method,
        "model": backbone.identity(),
        "attribute_type": corpus.attribute_type,
        "classes": list(corpus.labels.names),
        "labels_per": "word" if corpus.per_word else "text",
        "texts": len(corpus.texts),
        "tokens": batches.n_tokens,
        "labelled_tokens": batches.n_labelled,
        "max_length": tokenization.max_length,
        "seed": seed,
    }
    return Scrubber(ScrubberContents(erasers, means, Sketch.of(corpus.digests(every_text)).blurred(), info))
