"""Texts to vectors, by a frozen encoder or by one that is first fine-tuned on the task."""

import io
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.reproduce.store import Store
from efface._utils.atomic import write_bytes

TUNING_BATCH = 10  # the paper's


@dataclass(frozen=True)
class Encoder:
    model: str
    pooling: str | None = "cls"
    max_length: int = 64
    epochs: int = 0
    bfloat16: bool = False


def encoded(table: pd.DataFrame, encoder: Encoder, store: Store) -> np.ndarray:
    """The vectors of the column `text`, computed once. Fine-tuning learns `task` from the rows not marked `test`."""
    path = store.path(".npy", table["text"].tolist(), table["task"].tolist(), table["test"].tolist(), encoder)
    if not path.exists():
        print(f"Encoding {len(table):,} texts: {encoder}", flush=True)
        content = io.BytesIO()
        np.save(content, _encode(table, encoder))
        write_bytes(path, content.getvalue())
    return np.load(path)


def _encode(table: pd.DataFrame, encoder: Encoder) -> np.ndarray:
    import torch

    from efface.text.encoder import EncoderSpec, encode_with, load_model
    from efface.text.finetune import Training, finetune

    spec = EncoderSpec(encoder.model, encoder.pooling, encoder.max_length)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if encoder.epochs:
        fitted = table[~table["test"]]
        classes = np.unique(fitted["task"].tolist(), return_inverse=True)[1]
        training = Training(steps=encoder.epochs * math.ceil(len(fitted) / TUNING_BATCH))
        tuning = EncoderSpec(encoder.model, encoder.pooling, encoder.max_length, TUNING_BATCH)
        # With its cache, autocast would go on using the weights of the first step.
        with torch.autocast(device, torch.bfloat16, enabled=encoder.bfloat16, cache_enabled=False):
            model, losses = finetune(fitted["text"].tolist(), classes, tuning, training)
        print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}", flush=True)
    else:
        model = load_model(spec)
    with torch.autocast(device, torch.bfloat16, enabled=encoder.bfloat16):
        return encode_with(model, table["text"].tolist(), spec)
