"""Training Kaneko and Bollegala's (2019) autoencoder as they did, with none of our changes. Needs torch.

The encoder and the decoder are one tanh layer each, and each classifier is a logistic unit.
"""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from efface._utils.progress import progress_bar
from efface.eraser.steps import Network
from efface.words.kaneko import KanekoSettings
from efface.words.training import PRETRAINING_BATCH, History, WordTrainer, contrasts, descend, torch

nn, functional = torch.nn, torch.nn.functional
VALIDATION_VOCABULARY, VALIDATION_PER_LIST = 5_000, 20  # held out to choose the best epoch


class KanekoTrainer(WordTrainer):
    """Each of the three stages is a generator that trains for an epoch and yields the validation loss."""

    def _fit(self, settings: KanekoSettings, verbose: bool | None) -> tuple[Network, History]:
        self.settings, dimension = settings, self.matrix.shape[1]
        splits = [self._split(rows, VALIDATION_PER_LIST) for rows in self.lists]
        self.train_lists, self.validation_lists = zip(*splits, strict=True)
        self.encoder = nn.Linear(dimension, dimension)
        self.decoder = nn.Linear(dimension, dimension)
        self.classifiers = nn.Linear(dimension, self.n_groups)
        self.model = nn.ModuleList([self.encoder, self.decoder, self.classifiers]).to(self.backend.device)
        self._keep_best(self._pretrain_autoencoder(verbose))
        self._keep_best(self._pretrain_classifiers())
        history = self._keep_best(self._debias())

        # A network's last layer has no activation, so an identity layer follows tanh(xW + b).
        weight, bias = (self.backend.get(array.detach()) for array in self.encoder.parameters())
        layers = (weight.T.copy(), bias, np.eye(dimension, dtype=np.float32), np.zeros_like(bias))
        return Network(layers, "tanh", residual=False), history

    def _keep_best(self, epochs: Iterable[torch.Tensor]) -> History:
        """Run a stage, and go back to the weights that had its lowest validation loss."""
        losses: list[float] = []
        for loss in epochs:
            if not losses or loss.item() < min(losses):
                best = copy.deepcopy(self.model.state_dict())
            losses.append(loss.item())
        self.model.load_state_dict(best)
        return [{"epoch": epoch, "validation_loss": round(loss, 6)} for epoch, loss in enumerate(losses, 1)]

    def _pretrain_autoencoder(self, verbose: bool | None) -> Iterator[torch.Tensor]:
        settings = self.settings
        train, validation = self._split(np.arange(len(self.matrix)), VALIDATION_VOCABULARY)
        optimizer = torch.optim.Adam(self.model.parameters(), settings.pretraining_rate, fused=True)
        with progress_bar("Pre-training", settings.pretraining_epochs, verbose) as advance:
            for _ in range(settings.pretraining_epochs):
                batches = np.split(
                    self.rng.permutation(train), range(PRETRAINING_BATCH, len(train), PRETRAINING_BATCH)
                )
                descend(
                    optimizer, (self._autoencode(rows, settings.pretraining_dropout)[1] for rows in batches)
                )
                yield self._autoencode(validation)[1]
                advance()

    def _pretrain_classifiers(self) -> Iterator[torch.Tensor]:
        """By the squared error, one word at a time."""

        def error(codes: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return functional.mse_loss(self.classifiers(codes).sigmoid(), targets)

        codes, targets = self._classifier_examples(self.train_lists)
        validation = self._classifier_examples(self.validation_lists)
        optimizer = torch.optim.Adam(
            self.classifiers.parameters(), self.settings.pretraining_rate, fused=True
        )
        for _ in range(self.settings.classifier_epochs):
            descend(optimizer, (error(codes[row], targets[row]) for row in self.rng.permutation(len(codes))))
            yield error(*validation)

    def _debias(self) -> Iterator[torch.Tensor]:
        optimizer = torch.optim.SGD(self.model.parameters(), self.settings.learning_rate)
        for _ in range(self.settings.epochs):
            bias_vectors = contrasts(self._autoencode(self.train_lists[0].T)[0].detach()).mean(1)
            batches = _batches([self.rng.permutation(rows) for rows in self.train_lists])
            descend(optimizer, (self._loss(batch, bias_vectors, self.settings.dropout) for batch in batches))
            yield torch.stack(
                [self._loss(batch, bias_vectors) for batch in _batches(self.validation_lists)]
            ).mean()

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
