"""Training the debiasing VAE. Equation numbers are those of Mishra's paper. Needs torch."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from efface._numerics.networks import Schedule
from efface._utils.progress import progress_bar
from efface.eraser.steps import Network
from efface.words.training import PRETRAINING_BATCH, History, WordTrainer, contrasts, descend, torch
from efface.words.vae import VAESettings
from efface.words.vae_model import DebiasingVAE, Losses

BINS = 10
GLOVE_LENGTH = 7.0  # vectors are scaled to this mean length, for which the paper's weights were chosen


def resampling_probabilities(means: np.ndarray, smoothing: float, sharpness: float = 1.0) -> np.ndarray:
    """Proportional to Π 1 / (density + α) over the latent coordinates' histograms (Amini et al. 2019)."""
    low, span = means.min(0), np.ptp(means, axis=0)
    bins = np.minimum((means - low) / np.where(span > 0, span, 1) * BINS, BINS - 1).astype(int)
    counts = np.stack([np.bincount(column, minlength=BINS)[column] for column in bins.T], axis=1)
    log_weights = -sharpness * np.log(counts / len(means) + smoothing).sum(1)
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


class VAETrainer(WordTrainer):
    def _fit(self, settings: VAESettings, verbose: bool | None) -> tuple[Network, History]:
        self.settings = settings
        self.scale = float(np.linalg.norm(self.matrix[:50_000], axis=1).mean()) / GLOVE_LENGTH or 1.0
        self.model = DebiasingVAE(self.matrix.shape[1], self.n_groups, settings).to(self.backend.device)
        steps = int(settings.pretraining)
        if not settings.residual:  # a residual encoder starts as the identity
            self._descend((self._autoencoder_loss() for _ in range(steps)), steps)
        self._descend((self._classifier_loss() for _ in range(steps)), steps)

        longest_list = min(max(map(len, self.lists)), 4096)
        steps = max(32, math.ceil(longest_list / settings.batch_size))
        history: History = []
        self._descend(self._epochs(steps, history, verbose), steps * settings.epochs, settings.sgd_rate)
        return self.model.as_step(self.scale), history

    def _descend(self, losses: Iterable[Any], steps: int, sgd_rate: float | None = None) -> None:
        """By Adam at a falling rate, or else by plain SGD."""
        if sgd_rate is None:
            schedule = Schedule(steps, self.settings.learning_rate, anneal=True)
            descend(torch.optim.Adam(self.model.parameters(), fused=True), losses, schedule)
        else:
            descend(torch.optim.SGD(self.model.parameters(), sgd_rate), losses)

    def _autoencoder_loss(self) -> Any:
        return self.model.total(
            self.model.autoencode(self._inputs(self._draw_vocabulary(PRETRAINING_BATCH)))[1]
        )

    def _classifier_loss(self) -> Any:
        means = self._means(self._draw_labelled([None] * len(self.lists)))
        return sum(self.model.classifier_losses(means, self.settings.batch_size).values())

    def _epochs(self, steps: int, history: History, verbose: bool | None) -> Iterator[Any]:
        """Each batch's total loss. The last losses of each epoch go to `history`."""
        with progress_bar("Training", self.settings.epochs, verbose) as advance:
            for epoch in range(1, self.settings.epochs + 1):
                by_group = torch.stack([self._means(rows) for rows in self.sets.T])
                bias_vectors = contrasts(by_group).mean(1)  # equation 5
                probabilities = [self._probabilities(rows) for rows in self.lists]
                for _ in range(steps):
                    losses = self._losses(self._draw_labelled(probabilities), bias_vectors)
                    yield self.model.total(losses)
                history.append(
                    {"epoch": epoch} | {name: round(loss.item(), 5) for name, loss in losses.items()}
                )
                advance()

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
