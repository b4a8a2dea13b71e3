"""Loaders for the papers' own data, and for smaller sets that stand in for them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import efface
from benchmarks.reproduce.store import Store
from benchmarks.tools import run_efface
from efface._utils.atomic import write_bytes
from efface.errors import require
from efface.words import WordVectors, published

SPLITS = ("train", "dev", "test")
VOCABULARY = 150_000
ENCODER = ("--model", "google-bert/bert-base-uncased", "--pooling", "cls", "--max-length", 128)


@dataclass(frozen=True)
class Embedded:
    X: np.ndarray
    attribute: np.ndarray
    task: np.ndarray
    test: np.ndarray


def glove(path: Path) -> WordVectors:
    """The most frequent lower-case words, which come first, and the rarer ones that a gender list or test names."""
    vectors = efface.words.load(path)
    # spaCy keeps some words, such as "dep", as symbols of its own.
    reserved = require("spacy.symbols", "spacy").IDS if path.is_dir() else {}
    usable = dict.fromkeys(word for word in vectors.words if word not in reserved)
    lowered = dict.fromkeys(map(str.lower, usable))
    words = [word for word in lowered if re.fullmatch("[a-z]{1,19}", word) and word in usable]
    if len(words) > VOCABULARY:
        lists = (name for name in published.FILES if not name.startswith(("race", "religion")))
        named = set(
            re.findall("[a-z]+", " ".join(published.fetch(name).read_text() for name in lists).lower())
        )
        words = words[:VOCABULARY] + [word for word in words[VOCABULARY:] if word in named]
    return WordVectors(words, vectors[words])


def biographies(path: Path) -> pd.DataFrame:
    """Columns text, profession, gender and split, from a CSV that has them or from the full Bias in Bios.

    That is a folder with train*.parquet, dev*.parquet and test*.parquet, whose `hard_text` lacks each
    biography's first sentence. Its first release was pickles, which are never opened.
    """
    if path.is_dir():
        files = [(split, file) for split in SPLITS for file in sorted(path.rglob(f"{split}*.parquet"))]
        if missing := set(SPLITS) - {split for split, _ in files}:
            raise efface.InputError(
                f"{path} has no {min(missing)}*.parquet. Convert pickles to Parquet first."
            )
        table = pd.concat(
            [pd.read_parquet(file).assign(split=split) for split, file in files], ignore_index=True
        )
        table["text"] = table.get("hard_text", table.get("text"))
    else:
        table = pd.read_csv(path, keep_default_na=False)
    if missing := {"text", "profession", "gender", "split"} - set(table):
        raise efface.InputError(f"{path} has no column {min(missing)!r}.")
    return table[["text", "profession", "gender", "split"]]


def embedded(path: Path, store: Store) -> Embedded:
    """Biographies with frozen BERT's [CLS] vectors, which are encoded unless the path is theirs."""
    is_encoded = path.suffix == ".npy"
    table = biographies(path.with_suffix(".csv") if is_encoded else path)
    if not is_encoded:
        content = pd.util.hash_pandas_object(table, index=False).to_numpy()
        texts, path = (store.path(suffix, content, ENCODER) for suffix in (".parquet", ".npy"))
        if not texts.exists():  # an interrupted encoding resumes only from the same file
            write_bytes(texts, table.to_parquet(index=False))
        if not path.exists():
            run_efface("encode", texts, "--text", "text", *ENCODER, "-o", path)
    if len(X := np.load(path)) != len(table):
        raise efface.InputError(f"There are {len(X)} vectors but {len(table)} rows of labels.")
    gender, profession = (np.array(table[name].tolist()) for name in ("gender", "profession"))
    return Embedded(X.astype(np.float32), gender, profession, (table["split"] == "test").to_numpy())
