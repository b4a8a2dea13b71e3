"""Training an encoder on a task, as in appendix D.1 of Iskander et al. 2023."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._utils.progress import progress_bar
from efface.errors import InputError, require
from efface.integrations._library import default_prompt, dimension_of, library
from efface.text.encoder import EncoderSpec, load_model, text_inputs

torch = require("torch", "text")
PAPER_STEPS, MAX_EPOCHS = 30_000, 3
MOMENTUM, WEIGHT_DECAY = 0.9, 1e-6


@dataclass(frozen=True)
class Training:
    """How an encoder is fine-tuned.

    Parameters
    ----------
    steps : int, optional
        Batches to train on. By default the paper's 30,000, or three epochs if those are fewer.
    learning_rate : float, default=5e-4
        Of SGD with momentum 0.9.
    seed : int, default=0
        Of the head's initial weights, the order of the texts and dropout.
    """

    steps: int | None = None
    learning_rate: float = 5e-4
    seed: int = 0


def _batches(rows: int, size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield from np.array_split(rng.permutation(rows), math.ceil(rows / size))


def finetune(
    texts: Sequence[str],
    classes: np.ndarray,
    spec: EncoderSpec,
    training: Training,
    verbose: bool | None = None,
) -> tuple[Any, list[float]]:
    """Train the whole encoder under a linear head, by SGD. Returns it, and the loss over each tenth."""
    steps = training.steps or min(PAPER_STEPS, MAX_EPOCHS * math.ceil(len(texts) / spec.batch_size))
    batches = _batches(len(texts), spec.batch_size, np.random.default_rng(training.seed))
    losses = []
    with torch.random.fork_rng(), progress_bar("Fine-tuning", steps, verbose) as advance:
        torch.manual_seed(training.seed)
        model = load_model(spec).train()
        # A head on unit vectors would get gradients too small to train the encoder at this rate.
        body = [module for module in model if type(module).__name__ != "Normalize"]
        head = torch.nn.Linear(dimension_of(model), int(classes.max()) + 1, device=model.device)
        parameters = [*model.parameters(), *head.parameters()]
        optimizer = torch.optim.SGD(parameters, training.learning_rate, MOMENTUM, weight_decay=WEIGHT_DECAY)
        for rows in itertools.islice(batches, steps):
            batch = text_inputs(model, [texts[row] for row in rows])
            features = model.preprocess(batch, prompt=default_prompt(model) or None)
            features = library.util.batch_to_device(features, model.device)
            for module in body:
                features = module(features)
            embeddings = features["sentence_embedding"][:, : head.in_features]  # as truncate_dim does
            targets = torch.tensor(classes[rows], device=model.device)
            loss = torch.nn.functional.cross_entropy(head(embeddings), targets)
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise InputError(f"The loss diverged at batch {len(losses)}. Lower the learning rate.")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            advance(note=f"loss {np.mean(losses[-50:]):.3f}")
    tenths = np.array_split(np.array(losses), min(10, steps))
    return model.eval(), [float(tenth.mean()) for tenth in tenths]
