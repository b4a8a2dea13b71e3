"""Training Kaneko and Bollegala's (2019) autoencoder as they did, with none of our changes. Needs torch.

The encoder and the decoder are one tanh layer each, and each classifier is a logistic unit.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from efface._numerics.backend import TorchBackend
from efface._utils.progress import progress_bar
from efface.eraser.steps import Network
from efface.errors import InputError
from efface.words.kaneko import KanekoSettings
from efface.words.lexicon import Lexicon, set_rows
from efface.words.vae_model import contrasts, seeded, torch
from efface.words.vectors import WordVectors

nn, functional = torch.nn, torch.nn.functional
PRETRAINING_BATCH = 512
VALIDATION_VOCABULARY, VALIDATION_PER_LIST = 5_000, 20  # held out to choose the best epoch


class BestEpoch:
    """Remembers a model's weights at its lowest validation loss."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model, self.loss = model, math.inf

    def update(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise InputError("The training diverged. Lower learning_rate.")
        if loss < self.loss:
            self.loss, self.weights = loss, copy.deepcopy(self.model.state_dict())

    def restore(self) -> None:
        self.model.load_state_dict(self.weights)


class Trainer:
    def __init__(
        self, vectors: WordVectors, lexicon: Lexicon, settings: KanekoSettings, seed: int, device: str | None
    ) -> None:
        self.settings = settings
        self.rng = np.random.default_rng(seed)
        self.backend = TorchBackend(device or "cpu")
        self.matrix = vectors.vectors
        lists = [set_rows(vectors, lexicon.pairs), *lexicon.neutral_rows(vectors, self.rng)]
        splits = [self._split(rows, VALIDATION_PER_LIST) for rows in lists]
        self.train_lists, self.validation_lists = zip(*splits, strict=True)
        self.n_groups = lists[0].shape[1]
        self.encoder = nn.Linear(vectors.width, vectors.width)
        self.decoder = nn.Linear(vectors.width, vectors.width)
        self.classifiers = nn.Linear(vectors.width, self.n_groups)
        self.model = nn.ModuleList([self.encoder, self.decoder, self.classifiers]).to(self.backend.device)

    def pretrain_autoencoder(self, verbose: bool | None) -> None:
        settings, best = self.settings, BestEpoch(self.model)
        train, validation = self._split(np.arange(len(self.matrix)), VALIDATION_VOCABULARY)
        optimizer = torch.optim.Adam(self.model.parameters(), settings.pretraining_rate, fused=True)
        with progress_bar("Pre-training", settings.pretraining_epochs, verbose) as advance:
            for _ in range(settings.pretraining_epochs):
                shuffled = self.rng.permutation(train)
                for start in range(0, len(shuffled), PRETRAINING_BATCH):
                    batch = shuffled[start : start + PRETRAINING_BATCH]
                    _step(optimizer, self._autoencode(batch, settings.pretraining_dropout)[1])
                with torch.no_grad():
                    best.update(self._autoencode(validation)[1].item())
                advance()
        best.restore()

    def pretrain_classifiers(self) -> None:
        """By the squared error, one word at a time."""
        best = BestEpoch(self.model)
        codes, targets = self._classifier_examples(self.train_lists)
        validation_codes, validation_targets = self._classifier_examples(self.validation_lists)
        optimizer = torch.optim.Adam(
            self.classifiers.parameters(), self.settings.pretraining_rate, fused=True
        )
        for _ in range(self.settings.classifier_epochs):
            for row in self.rng.permutation(len(codes)):
                _step(optimizer, functional.mse_loss(self.classifiers(codes[row]).sigmoid(), targets[row]))
            predicted = self.classifiers(validation_codes).sigmoid()
            best.update(functional.mse_loss(predicted, validation_targets).item())
        best.restore()

    def train(self) -> list[dict[str, float]]:
        settings, best, history = self.settings, BestEpoch(self.model), []
        optimizer = torch.optim.SGD(self.model.parameters(), settings.learning_rate)
        for epoch in range(1, settings.epochs + 1):
            with torch.no_grad():
                by_group = self._autoencode(self.train_lists[0].T)[0]
            bias_vectors = contrasts(by_group).mean(1)
            for batch in _batches([self.rng.permutation(rows) for rows in self.train_lists]):
                _step(optimizer, self._loss(batch, bias_vectors, settings.dropout))
            losses = [self._loss(batch, bias_vectors).item() for batch in _batches(self.validation_lists)]
            best.update(float(np.mean(losses)))
            history.append({"epoch": epoch, "validation_loss": round(float(np.mean(losses)), 6)})
        best.restore()
        return history

    def as_step(self) -> Network:
        """tanh(xW + b). A network's last layer has no activation, so an identity layer follows."""
        weight, bias = (
            self.backend.get(array.detach()) for array in (self.encoder.weight, self.encoder.bias)
        )
        identity = np.eye(len(bias), dtype=np.float32)
        return Network((weight.T.copy(), bias, identity, np.zeros_like(bias)), "tanh", residual=False)

    def _split(self, rows: np.ndarray, most_held_out: int) -> tuple[np.ndarray, np.ndarray]:
        """Training and validation rows. A list of under ten entries serves as both."""
        shuffled, count = self.rng.permutation(rows), min(most_held_out, len(rows) // 10)
        return (shuffled[count:], shuffled[:count]) if count else (shuffled, shuffled)

    def _autoencode(self, rows: np.ndarray, dropout: float = 0.0) -> tuple[torch.Tensor, torch.Tensor]:
        """The words' codes, and their mean squared reconstruction error."""
        x = inputs = self.matrix[rows]
        if dropout:
            kept = self.rng.random(x.shape, np.float32) >= dropout
            inputs = x * kept / np.float32(1 - dropout)
        codes = self.encoder(self.backend.put(inputs)).tanh()
        return codes, functional.mse_loss(self.decoder(codes).tanh(), self.backend.put(x))

    @torch.no_grad()
    def _classifier_examples(self, lists: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """The codes of the sets' words and the neutral words, with a target for each classifier."""
        sets, neutral = lists[0], lists[-1]
        in_sets = np.tile(np.eye(self.n_groups), (len(sets), 1))
        targets = np.r_[in_sets, np.zeros((len(neutral), self.n_groups))]
        return self._autoencode(np.r_[sets.ravel(), neutral])[0], self.backend.put(targets)

    def _loss(self, batch: np.ndarray, bias_vectors: torch.Tensor, dropout: float = 0.0) -> torch.Tensor:
        codes, reconstruction = self._autoencode(batch, dropout)
        targets = torch.eye(len(batch), self.n_groups, device=codes.device)
        errors = functional.binary_cross_entropy_with_logits(
            self.classifiers(codes), targets, reduction="none"
        )
        classification = errors.mean(0).sum()
        neutral = (codes[self.n_groups :] @ bias_vectors.T).square().mean(1).sum()
        settings = self.settings
        return (
            reconstruction + settings.classifier_weight * classification + settings.neutral_weight * neutral
        )


def _batches(lists: Any) -> Iterator[np.ndarray]:
    """One set, then one word of each other list, until the shortest list ends."""
    return (np.hstack(entries) for entries in zip(*lists, strict=False))


def _step(optimizer: torch.optim.Optimizer, loss: Any) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train_encoder(
    vectors: WordVectors,
    lexicon: Lexicon,
    settings: KanekoSettings,
    seed: int,
    device: str | None,
    verbose: bool | None,
) -> tuple[Network, list[dict[str, float]]]:
    """The encoder as an eraser's step, and the validation loss after each epoch."""
    with seeded(seed):
        trainer = Trainer(vectors, lexicon, settings, seed, device)
        trainer.pretrain_autoencoder(verbose)
        trainer.pretrain_classifiers()
        history = trainer.train()
    return trainer.as_step(), history
