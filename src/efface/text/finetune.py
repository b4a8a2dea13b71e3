"""Training an encoder on a task, as in appendix D.1 of Iskander et al. 2023."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._utils.progress import progress_bar
from efface.errors import InputError, require
from efface.integrations._library import width_of
from efface.text.encoder import EncoderSpec, load_model

torch = require("torch", "text")
PAPER_STEPS, MAX_EPOCHS = 30_000, 3
MOMENTUM, WEIGHT_DECAY = 0.9, 1e-6


@dataclass(frozen=True)
class Training:
    """With no `steps`, the paper's 30,000 batches, or three epochs if those are fewer."""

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
    batches, losses = _batches(len(texts), spec.batch_size, np.random.default_rng(training.seed)), []
    with torch.random.fork_rng(), progress_bar("Fine-tuning", steps, verbose) as advance:
        torch.manual_seed(training.seed)
        model = load_model(spec).float().train()
        # A head on unit vectors would get gradients too small to train the encoder at this rate.
        body = [module for module in model if type(module).__name__ != "Normalize"]
        head = torch.nn.Linear(width_of(model), int(classes.max()) + 1, device=model.device)
        parameters = [*model.parameters(), *head.parameters()]
        optimizer = torch.optim.SGD(parameters, training.learning_rate, MOMENTUM, weight_decay=WEIGHT_DECAY)
        for rows in itertools.islice(batches, steps):
            features = model.preprocess([texts[row] for row in rows])
            features = {
                name: value.to(model.device) if torch.is_tensor(value) else value
                for name, value in features.items()
            }
            for module in body:
                features = module(features)
            wanted = torch.tensor(classes[rows], device=model.device)
            loss = torch.nn.functional.cross_entropy(head(features["sentence_embedding"]), wanted)
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise InputError(f"The loss diverged at batch {len(losses)}. Lower the learning rate.")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            advance(note=f"loss {np.mean(losses[-50:]):.3f}")
    return model.eval(), [float(part.mean()) for part in np.array_split(np.array(losses), min(10, steps))]
