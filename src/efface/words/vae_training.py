"""Training the debiasing VAE. Equation numbers are those of Mishra's paper. Needs torch."""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from efface._numerics.backend import TorchBackend
from efface._numerics.probe import Schedule
from efface._utils.progress import progress_bar
from efface.eraser.steps import Network
from efface.errors import InputError, require
from efface.words.lexicon import Lexicon, pair_rows, single_rows
from efface.words.vae import VAESettings
from efface.words.vectors import WordVectors

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "train")

nn = torch.nn
BINS, PRETRAINING_BATCH, STAND_IN_WORDS = 10, 512, 1_000
FIRST_LOG_VARIANCE = -8.0  # little noise at first, so that reconstruction can start
USUAL_LENGTH = 7.0  # vectors are scaled to GloVe's length, for which the paper's weights were chosen


def resampling_probabilities(means: np.ndarray, smoothing: float, sharpness: float = 1.0) -> np.ndarray:
    """Proportional to Π 1 / (density + α) over the latent coordinates' histograms (Amini et al. 2019)."""
    low, span = means.min(0), np.ptp(means, axis=0)
    bins = np.minimum((means - low) / np.where(span > 0, span, 1) * BINS, BINS - 1).astype(int)
    counts = np.stack([np.bincount(column, minlength=BINS)[column] for column in bins.T], axis=1)
    logs = -sharpness * np.log(counts / len(means) + smoothing).sum(1)
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())


def _tanh_network(*widths: int) -> "torch.nn.Sequential":
    layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


class Model(torch.nn.Module):
    def __init__(self, width: int, settings: VAESettings) -> None:
        super().__init__()
        self.settings = settings
        self.encoder: Any = _tanh_network(width, *settings.hidden, 2 * width)
        self.decoder = nn.Identity() if settings.residual else _tanh_network(width, *settings.hidden, width)
        self.classifiers = nn.ModuleList(
            nn.Sequential(_tanh_network(width, width, 1), nn.Sigmoid()) for _ in range(2)
        )
        last: Any = self.encoder[-1]
        with torch.no_grad():
            last.weight[0 if settings.residual else width :] = 0
            last.bias[:width], last.bias[width:] = 0, FIRST_LOG_VARIANCE

    def encode(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        return (x + mean if self.settings.residual else mean), log_variance

    def autoencoding(self, x: torch.Tensor) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """μ, with the losses of equations 4 and 7."""
        mean, log_variance = self.encode(x)
        latent, losses = mean, {}
        if self.settings.sampling:
            latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            losses["kl"] = (log_variance.exp() + mean.square() - 1 - log_variance).sum(1).mean() / 2
        return mean, losses | {"reconstruction": (self.decoder(latent) - x).square().sum(1).mean()}

    def classifying(self, means: torch.Tensor, size: int) -> dict[str, torch.Tensor]:
        """Equations 1 and 2. The rows are `size` words of each side, then others, whose target is 0."""
        side = torch.arange(len(means), device=means.device) // size
        errors = [
            (classify(means)[:, 0] - (side == index) * 1.0).square().sum() / size
            for index, classify in enumerate(self.classifiers)
        ]
        return {"first_side": errors[0], "second_side": errors[1]}

    def total(self, losses: dict[str, torch.Tensor]) -> Any:
        """Equation 8."""
        weights = dict.fromkeys(("first_side", "second_side"), "classifier")
        return sum(
            getattr(self.settings, f"{weights.get(name, name)}_weight") * loss
            for name, loss in losses.items()
        )

    def as_step(self, scale: float) -> Network:
        """The encoder's means, for vectors at their own scale."""
        layers = [array.detach().cpu().numpy().T.copy() for array in self.encoder.parameters()]
        width = len(layers[0])
        layers[-2:] = layers[-2][:, :width] * scale, layers[-1][:width] * scale
        layers[0] = layers[0] / scale
        return Network(tuple(layers), "tanh", self.settings.residual)


class Trainer:
    def __init__(
        self, vectors: WordVectors, lexicon: Lexicon, settings: VAESettings, seed: int, device: str | None
    ) -> None:
        self.settings, self.rng = settings, np.random.default_rng(seed)
        self.backend = TorchBackend(device or "cpu")
        self.matrix = vectors.vectors
        self.scale = float(np.linalg.norm(self.matrix[:50_000], axis=1).mean()) / USUAL_LENGTH or 1.0
        self.pairs = pair_rows(vectors, lexicon.pairs)
        self.core = pair_rows(vectors, lexicon.core, lexicon.pairs)
        self.specific = lexicon.specific_mask(vectors)
        neutral = single_rows(vectors, lexicon.neutral)
        if not len(neutral):
            frequent = np.flatnonzero(~self.specific)[: 20 * STAND_IN_WORDS]
            neutral = self.rng.permutation(frequent)[:STAND_IN_WORDS]
        others = [rows for rows in (single_rows(vectors, lexicon.stereotypes), neutral) if len(rows)]
        if not others:
            raise InputError("Every word has the attribute by definition, so there is nothing to debias.")
        self.groups = [self.pairs, *others]
        self.model = Model(vectors.width, settings).to(self.backend.device)

    def _rows(self, rows: np.ndarray) -> Any:
        return self.backend.put(self.matrix[rows] / self.scale)

    def _vocabulary(self, count: int) -> np.ndarray:
        """Squaring favours the frequent words, which come first and are used most."""
        return (self.rng.random(count) ** 2 * len(self.matrix)).astype(int)

    def _labelled(self, chances: list[Any]) -> np.ndarray:
        """A batch of the paper's tuples: the pairs' first words, their second words, then each other group."""
        size = self.settings.batch_size
        drawn = (self.rng.choice(rows, size, p=p) for rows, p in zip(self.groups, chances, strict=True))
        return np.concatenate([rows.T.ravel() for rows in drawn])

    def _chances(self, rows: np.ndarray) -> np.ndarray | None:
        if not self.settings.resampling:
            return None
        means = self.backend.get(self._means(rows.ravel()))
        each = resampling_probabilities(means, self.settings.smoothing, self.settings.sharpness)
        return np.asarray(each.reshape(len(rows), -1).sum(1))

    @torch.no_grad()
    def _means(self, rows: np.ndarray) -> Any:
        return self.model.encode(self._rows(rows))[0]

    def _optimiser(self, steps: int) -> Any:
        """A function that takes one step down a loss, at a rate that falls towards the end."""
        adam = torch.optim.Adam(self.model.parameters(), self.settings.learning_rate, fused=True)
        schedule, counter = Schedule(steps, self.settings.learning_rate, anneal=True), itertools.count()

        def descend(loss: torch.Tensor) -> None:
            adam.param_groups[0]["lr"] = schedule.rate_at(next(counter))
            adam.zero_grad()
            loss.backward()
            adam.step()

        return descend

    def pretrain(self) -> None:
        steps, model = int(self.settings.pretraining), self.model
        descend = self._optimiser(steps)
        for _ in range(0 if self.settings.residual else steps):  # a residual encoder starts as the identity
            descend(model.total(model.autoencoding(self._rows(self._vocabulary(PRETRAINING_BATCH)))[1]))
        descend = self._optimiser(steps)
        for _ in range(steps):
            means = self._means(self._labelled([None] * len(self.groups)))
            descend(sum(model.classifying(means, self.settings.batch_size).values()))

    def train(self, verbose: bool | None) -> list[dict[str, float]]:
        settings, history = self.settings, []
        steps = max(32, math.ceil(min(max(map(len, self.groups)), 4096) / settings.batch_size))
        descend = self._optimiser(steps * settings.epochs)
        with progress_bar("Training", settings.epochs, verbose) as advance:
            for epoch in range(1, settings.epochs + 1):
                gender = (self._means(self.pairs[:, 1]) - self._means(self.pairs[:, 0])).mean(0)  # equation 5
                chances = [self._chances(rows) for rows in self.groups]
                for _ in range(steps):
                    losses = self._losses(self._labelled(chances), gender)
                    descend(self.model.total(losses))
                history.append(
                    {"epoch": epoch, **{name: round(loss.item(), 5) for name, loss in losses.items()}}
                )
                advance()
        return history

    def _losses(self, labelled: np.ndarray, gender: torch.Tensor) -> dict[str, torch.Tensor]:
        settings, size = self.settings, self.settings.batch_size
        drawn = self._vocabulary(settings.vocabulary_batch)
        means, losses = self.model.autoencoding(self._rows(np.r_[labelled, drawn]))
        leaning = (means @ gender).square()  # equation 6
        unlisted = (leaning[len(labelled) :] * self.backend.put(~self.specific[drawn])).mean()
        losses["neutral"] = leaning[2 * size : len(labelled)].mean() + settings.vocabulary_neutral * unlisted
        if settings.alignment_weight:
            core_rows = self.rng.choice(self.core, size // 4 + 1).T.ravel()
            core = self.model.encode(self._rows(core_rows))[0].chunk(2)
            differences = torch.cat([means[size : 2 * size] - means[:size], core[1] - core[0]])
            losses["alignment"] = (1 - torch.cosine_similarity(differences, gender[None])).mean()
        return losses | self.model.classifying(means[: len(labelled)], size)


def train_encoder(
    vectors: WordVectors,
    lexicon: Lexicon,
    settings: VAESettings,
    seed: int,
    device: str | None,
    verbose: bool | None,
) -> tuple[Network, list[dict[str, float]]]:
    """The encoder as an eraser's step, and the losses at the end of each epoch."""
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(seed)
        trainer = Trainer(vectors, lexicon, settings, seed, device)
        trainer.pretrain()
        history = trainer.train(verbose)
    if not all(map(math.isfinite, history[-1].values())):
        raise InputError("The training diverged. Lower learning_rate.")
    return trainer.model.as_step(trainer.scale), history
