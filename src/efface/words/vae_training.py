"""Training the debiasing VAE. Equation numbers are those of Mishra's paper. Needs torch."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from efface._numerics.backend import TorchBackend
from efface._numerics.probe import Schedule
from efface._utils.progress import progress_bar
from efface.eraser.steps import Network
from efface.errors import InputError
from efface.words.lexicon import Lexicon, set_rows
from efface.words.vae import VAESettings
from efface.words.vae_model import Losses, Model, contrasts, seeded, torch
from efface.words.vectors import WordVectors

BINS = 10
PRETRAINING_BATCH = 512
GLOVE_LENGTH = 7.0  # vectors are scaled to this mean length, for which the paper's weights were chosen


def resampling_probabilities(means: np.ndarray, smoothing: float, sharpness: float = 1.0) -> np.ndarray:
    """Proportional to Π 1 / (density + α) over the latent coordinates' histograms (Amini et al. 2019)."""
    low, span = means.min(0), np.ptp(means, axis=0)
    bins = np.minimum((means - low) / np.where(span > 0, span, 1) * BINS, BINS - 1).astype(int)
    counts = np.stack([np.bincount(column, minlength=BINS)[column] for column in bins.T], axis=1)
    log_weights = -sharpness * np.log(counts / len(means) + smoothing).sum(1)
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


class Trainer:
    def __init__(
        self, vectors: WordVectors, lexicon: Lexicon, settings: VAESettings, seed: int, device: str | None
    ) -> None:
        self.settings = settings
        self.rng = np.random.default_rng(seed)
        self.backend = TorchBackend(device or "cpu")
        self.matrix = vectors.vectors
        self.scale = float(np.linalg.norm(self.matrix[:50_000], axis=1).mean()) / GLOVE_LENGTH or 1.0
        self.sets = set_rows(vectors, lexicon.pairs)
        self.core = set_rows(vectors, lexicon.core, lexicon.pairs)
        self.n_groups = self.sets.shape[1]
        self.specific = lexicon.specific_mask(vectors)
        self.lists = [self.sets, *lexicon.neutral_rows(vectors, self.rng)]
        self.model = Model(vectors.width, self.n_groups, settings).to(self.backend.device)

    def pretrain_autoencoder(self) -> None:
        if self.settings.residual:  # it starts as the identity
            return
        steps = int(self.settings.pretraining)
        step = self._optimizer(steps)
        for _ in range(steps):
            _, losses = self.model.autoencode(self._inputs(self._draw_vocabulary(PRETRAINING_BATCH)))
            step(self.model.total(losses))

    def pretrain_classifiers(self) -> None:
        steps = int(self.settings.pretraining)
        step = self._optimizer(steps)
        for _ in range(steps):
            means = self._means(self._draw_labelled([None] * len(self.lists)))
            step(sum(self.model.classifier_losses(means, self.settings.batch_size).values()))

    def train(self, verbose: bool | None) -> list[dict[str, float]]:
        settings, history = self.settings, []
        longest_list = min(max(map(len, self.lists)), 4096)
        steps = max(32, math.ceil(longest_list / settings.batch_size))
        step = self._optimizer(steps * settings.epochs, settings.sgd_rate)
        with progress_bar("Training", settings.epochs, verbose) as advance:
            for epoch in range(1, settings.epochs + 1):
                by_group = torch.stack([self._means(rows) for rows in self.sets.T])
                bias_vectors = contrasts(by_group).mean(1)  # equation 5
                probabilities = [self._probabilities(rows) for rows in self.lists]
                for _ in range(steps):
                    losses = self._losses(self._draw_labelled(probabilities), bias_vectors)
                    step(self.model.total(losses))
                if not all(loss.isfinite() for loss in losses.values()):
                    raise InputError("The training diverged. Lower learning_rate, or sgd_rate if it is set.")
                latest = {name: round(loss.item(), 5) for name, loss in losses.items()}
                history.append({"epoch": epoch, **latest})
                advance()
        return history

    def _losses(self, labelled: np.ndarray, bias_vectors: torch.Tensor) -> Losses:
        settings, size = self.settings, self.settings.batch_size
        drawn = self._draw_vocabulary(settings.vocabulary_batch)
        means, losses = self.model.autoencode(self._inputs(np.r_[labelled, drawn]))
        in_sets = self.n_groups * size
        by_group = means[:in_sets].unflatten(0, (self.n_groups, size))

        # The weight of each other word in a loss on neutral words
        n_listed = len(labelled) - in_sets
        unlisted = settings.vocabulary_neutral * ~self.specific[drawn] / max(len(drawn), 1)
        weights = self.backend.put(np.r_[np.full(n_listed, 1 / n_listed), unlisted])

        losses["neutral"] = weights @ (means[in_sets:] @ bias_vectors.T).square().mean(1)  # equation 6
        if settings.alignment_weight:
            core_rows = self.rng.choice(self.core, size // 4 + 1).T.ravel()
            core = self.model.encode(self._inputs(core_rows))[0].unflatten(0, (self.n_groups, -1))
            differences = contrasts(torch.cat([by_group, core], dim=1))
            losses["alignment"] = (1 - torch.cosine_similarity(differences, bias_vectors[:, None], 2)).mean()
        if settings.equidistance_weight:
            # No gradient reaches the sets' words: they could lower this loss by becoming equal.
            unit = torch.nn.functional.normalize(by_group.detach(), dim=2)
            differences = GLOVE_LENGTH * contrasts(unit).flatten(0, 1)
            losses["equidistance"] = weights @ (means[in_sets:] @ differences.T).square().mean(1)
        return losses | self.model.classifier_losses(means[: len(labelled)], size)

    def _inputs(self, rows: np.ndarray) -> Any:
        return self.backend.put(self.matrix[rows] / self.scale)

    @torch.no_grad()
    def _means(self, rows: np.ndarray) -> Any:
        return self.model.encode(self._inputs(rows))[0]

    def _draw_vocabulary(self, count: int) -> np.ndarray:
        """Squaring favours the frequent words, which come first and are used most."""
        return (self.rng.random(count) ** 2 * len(self.matrix)).astype(int)

    def _draw_labelled(self, probabilities: list[Any]) -> np.ndarray:
        """A batch of the paper's tuples: the drawn sets' words, group by group, then each other list's."""
        size = self.settings.batch_size
        drawn = [self.rng.choice(rows, size, p=p) for rows, p in zip(self.lists, probabilities, strict=True)]
        return np.concatenate([rows.T.ravel() for rows in drawn])

    def _probabilities(self, rows: np.ndarray) -> np.ndarray | None:
        """The probability of drawing each word or set of a list. None is uniform."""
        if not self.settings.resampling:
            return None
        means = self.backend.get(self._means(rows.ravel()))
        by_word = resampling_probabilities(means, self.settings.smoothing, self.settings.sharpness)
        return np.asarray(by_word.reshape(len(rows), -1).sum(1))

    def _optimizer(self, steps: int, sgd_rate: float | None = None) -> Callable[[Any], None]:
        """A function that takes one gradient step on a loss: Adam at a falling rate, or else plain SGD."""
        optimizer: torch.optim.Optimizer
        if sgd_rate is None:
            optimizer = torch.optim.Adam(self.model.parameters(), self.settings.learning_rate, fused=True)
        else:
            optimizer = torch.optim.SGD(self.model.parameters(), sgd_rate)
        schedule = Schedule(steps, self.settings.learning_rate, anneal=True)
        counter = itertools.count()

        def step(loss: torch.Tensor) -> None:
            optimizer.param_groups[0]["lr"] = sgd_rate or schedule.rate_at(next(counter))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        return step


def train_encoder(
    vectors: WordVectors,
    lexicon: Lexicon,
    settings: VAESettings,
    seed: int,
    device: str | None,
    verbose: bool | None,
) -> tuple[Network, list[dict[str, float]]]:
    """The encoder as an eraser's step, and the losses at the end of each epoch."""
    with seeded(seed):
        trainer = Trainer(vectors, lexicon, settings, seed, device)
        trainer.pretrain_autoencoder()
        trainer.pretrain_classifiers()
        history = trainer.train(verbose)
    return trainer.model.as_step(trainer.scale), history
