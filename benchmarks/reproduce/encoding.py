"""Biographies to vectors, by `efface finetune` and `efface encode`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.reproduce.data import Embedded, with_labels
from benchmarks.reproduce.store import Store
from benchmarks.tools import run_efface
from efface._utils.atomic import write_bytes


@dataclass(frozen=True)
class Encoder:
    model: str
    tuned: bool
    steps: int | None
    max_length: int | None

    def __str__(self) -> str:
        steps = f", {self.steps:,} batches" if self.tuned and self.steps else ""
        return self.model + steps + (f", {self.max_length} tokens" if self.max_length else "")


def encode(table: pd.DataFrame, encoder: Encoder, store: Store) -> Embedded:
    """[CLS] vectors. An interrupted encoding resumes; an interrupted fine-tuning starts over."""
    content = pd.util.hash_pandas_object(table, index=False).to_numpy()
    texts, tuned, vectors = (store.path(end, content, encoder) for end in (".parquet", ".model", ".npy"))
    if not texts.exists():
        write_bytes(texts, table.to_parquet(index=False))
    shared = (texts, "--text", "text", "--pooling", "cls")
    shared += ("--max-length", encoder.max_length) if encoder.max_length else ()
    if encoder.tuned and not tuned.exists():
        training = ("--task", "profession", "--split-column", "split")
        training += ("--steps", encoder.steps) if encoder.steps else ()
        run_efface("finetune", *shared, *training, "--model", encoder.model, "-o", tuned)
    if not vectors.exists():
        run_efface("encode", *shared, "--model", tuned if encoder.tuned else encoder.model, "-o", vectors)
    return with_labels(np.load(vectors), table, "gender", "profession")
