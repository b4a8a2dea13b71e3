"""How strongly each word reveals an attribute, and how strong a word must be to be worth removing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from efface._data.dataset import Dataset
from efface._numerics.neighbours import search
from efface._utils.linalg import ridge

PRIOR_VARIANCE = 0.02  # of a word's lean about its prior: at 50 texts, the two count equally
N_SIMILAR, MAX_VOTES, NEUTRAL_VOTES = 100, 10, 5  # for pooling the texts of similar words
PROBE_PENALTY = 10
N_FOLDS = 5
THRESHOLDS = np.linspace(1, 0.25, 16)  # at the last, a word gives odds of 5 to 3 between two classes
# Removing 1% of the words must lower the held-out correlation by 0.03, a little over one point of accuracy.
COST_OF_REMOVAL = 3
TIE = 0.005  # thresholds this close to the best are as good, and the lowest covers the most unseen words
MIN_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class WordCounts:
    """Labelled texts. `counts` has a column for each word that may be listed, and `vectors` a row."""

    data: Dataset
    counts: csr_array
    n_tokens: int  # of all words, listable or not
    vectors: np.ndarray | None

    @cached_property
    def holds(self) -> csr_array:
        return (self.counts > 0).astype(np.float32)

    @cached_property
    def target(self) -> np.ndarray:
        """The attribute less its mean within each task label, scaled to a mean squared length of 1."""
        data = self.data
        target = np.eye(data.n_classes)[data.target] if data.n_classes else data.target[:, None].copy()
        for condition in np.unique(data.conditions[data.weights > 0]):
            own = data.conditions == condition
            target[own] -= np.average(target[own], 0, data.weights[own])
        return np.asarray(target / np.sqrt(np.average(np.vecdot(target, target), weights=data.weights)))

    @cached_property
    def similar(self) -> csr_array:
        """For each word, the squared cosines of the most similar other words of the texts."""
        assert self.vectors is not None
        words, seen = np.arange(len(self.vectors)), np.unique(self.counts.indices)
        nearest, cosines = search(self.vectors, self.vectors[seen], N_SIMILAR, (words, seen))
        places = np.repeat(words, nearest.shape[1]), seen[nearest].ravel()
        return csr_array((cosines.clip(0).ravel() ** 2, places), shape=(len(words), len(words)))


def _features(corpus: WordCounts, is_kept: np.ndarray) -> Any:
    """For each text, which of the kept words it holds, or their mean vector."""
    words = corpus.holds.multiply(is_kept).tocsr()
    return normalize(words if corpus.vectors is None else words @ corpus.vectors)


def _probe(corpus: WordCounts, features: Any, rows: np.ndarray) -> Any:
    return Ridge(PROBE_PENALTY).fit(features[rows], corpus.target[rows], corpus.data.weights[rows])


def leans(corpus: WordCounts, rows: np.ndarray) -> np.ndarray:
    """Each word's mean target over the texts that hold it, shrunk towards what its vector predicts."""
    holds, target, weights = corpus.holds[rows], corpus.target[rows], corpus.data.weights[rows]
    mass = holds.T @ weights + 1e-12
    observed = holds.T @ (weights[:, None] * target) / mass[:, None]
    n_texts = mass**2 / (holds.T @ weights**2 + 1e-12)  # the effective number, under unequal weights
    trust = (n_texts / (n_texts + 1 / PRIOR_VARIANCE))[:, None]
    if corpus.vectors is None:
        return np.asarray(trust * observed)

    # One prediction pools the texts of similar words, so that rare names count together.
    votes = mass / (1 + mass / MAX_VOTES)
    pooled = corpus.similar @ (votes[:, None] * observed) / (corpus.similar @ votes + NEUTRAL_VOTES)[:, None]
    # The other is the direction that predicts the target from a text's mean vector.
    texts = _features(corpus, np.ones(holds.shape[1], bool))
    direction = _probe(corpus, texts, rows).coef_.reshape(target.shape[1], -1).T
    predictions = np.stack([pooled, corpus.vectors @ direction], axis=-1)
    root = np.sqrt(trust)
    mix = ridge((root[..., None] * predictions).reshape(-1, 2), (root * observed).ravel(), 1e-6)
    return np.asarray(trust * observed + (1 - trust) * (predictions @ mix))


def choose_threshold(corpus: WordCounts, rng: np.random.Generator) -> tuple[float, float, float]:
    """The lean beyond which words are removed, and the held-out correlation without and with their removal.

    That correlation is between a text's target and what a probe predicts from its remaining words.
    """
    thresholds, weights = np.append(np.inf, THRESHOLDS), corpus.data.weights
    predictions, removed = np.zeros((len(thresholds), *corpus.target.shape)), np.zeros(len(thresholds))
    folds = corpus.data.folds(N_FOLDS, rng)
    for fold in np.unique(folds):
        train, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        strength, counts = np.linalg.norm(leans(corpus, train), axis=1), corpus.counts[held].sum(0)
        for index, threshold in enumerate(thresholds):
            features = _features(corpus, strength <= threshold)
            guesses = _probe(corpus, features, train).predict(features[held])
            predictions[index, held] = guesses.reshape(len(held), -1)
            removed[index] += counts[strength > threshold].sum() / corpus.n_tokens
    predictions -= np.average(predictions, 1, weights, keepdims=True)
    spreads = np.sqrt(np.average(np.vecdot(predictions, predictions), 1, weights)) + 1e-12
    correlations = np.average(np.vecdot(predictions, corpus.target), 1, weights) / spreads
    noise = np.linalg.norm(weights) / weights.sum()
    losses = correlations + COST_OF_REMOVAL * removed
    # In very short texts any word is a large share. A list that halves the correlation is still worth its cost.
    if (is_halved := correlations <= correlations[0] / 2).any():
        losses[~is_halved] = np.inf
    is_revealed = correlations[0] > MIN_STANDARD_ERRORS * noise
    chosen = np.flatnonzero(losses <= losses.min() + TIE)[-1] if is_revealed else 0
    return float(thresholds[chosen]), float(correlations[0]), float(correlations[chosen])
