"""The benchmark sets. Each is shipped, or built from pinned public files and cached.

EFFACE_CACHE moves the cache. EFFACE_MIRROR replaces raw.githubusercontent.com. EFFACE_DATA names a folder that
is tried first, with the two CSV files below, LANGUAGE/train_text.txt and LANGUAGE/train_labels.txt.
"""

import hashlib
import io
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pooch

from benchmarks.tools import glove_excerpt
from efface import InputError
from efface._utils.atomic import write_bytes
from efface.words.published import cache_folder, fetch_pinned
from efface.workflows import demo

MAX_ROWS, TEST_SHARE, MAX_TOKENS = 12_000, 0.3, 48

# UMSAB (Barbieri et al. 2022): tweets in eight languages, labelled for sentiment.
UMSAB = "cardiffnlp/xlm-t/874214d64d96599eb869a033c22ec2cc57d19256/data/sentiment"
UMSAB_TEXTS = {
    "arabic": "b817404aa3ed1c4876155f862ef8c2fdedd8fd39b29c40a2323d5b6fbb4d760c",
    "english": "722279375ca031c77d4d783458d024bba7c3bafda9c65bbcc63351fcd40b1f1a",
    "french": "11b9d5d5c75b47c2f38e84a843153979e72fe06c89d57c33e242b342b98e70f7",
    "german": "d2dbc3acbb9a71ebe209490794ef88be232a8e0f045cf8db0b713762f14c6098",
    "hindi": "c1d4c6aaaf8f618c6a3f7e0e3aebe63fff7fa33763fe997f7f67b49227087d31",
    "italian": "f4e8acfc0dd05ccecc9b5e41053e40768fb4749e38c856b34bd3498c22b93530",
    "portuguese": "7d4ef66e226d073e527a2b7164351cf9c26f2297608e872d0c8c586dce9118ac",
    "spanish": "8d6c55413482605e3c8ea8abc129824c2c3492f803fa12f79ddb6b037667c16f",
}
UMSAB_LABELS = (
    "1225a2d319fe4831e1dcb859a51e21c6a8a40c627f4a18c4e872554c385d23f5"  # the same in every language
)
SENTIMENTS = ("negative", "neutral", "positive")

# HappyDB (Asai et al. 2018) with CL-Aff's labels (Jaidka et al. 2019): happy moments, and self-reported ages.
HAPPY_DB = "kj2013/claff-happydb/87782bbeb6d134ff8eb8a725e4348959abe1147a/data/TEST"
HAPPY_DB_MOMENTS = "a0188415e581c74734376954ac7ed9de4295fcacc3dce6eb4d1deba65c2dc478"

# Fan et al. 2025: summaries of court cases from two sources. Each source's first 1,024 rows pair up.
CASES = "y-fn/deconfounding-text-embeddings/0e631384f6485643ce0a94f66b249c11954b3474/data"
CASE_SUMMARIES = "2d1826c0229cc5d099e4e0de3ba3c91f55855156905fe773cd0d748560d52bb7"
N_CASES, CASE_TOKENS = 1_024, 192
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class BenchmarkSet:
    title: str
    X: np.ndarray
    attribute: np.ndarray
    task: np.ndarray | None
    is_test: np.ndarray
    conditional: bool = False
    matches: np.ndarray | None = None

    @property
    def is_continuous(self) -> bool:
        return self.attribute.dtype.kind == "f"

    def arguments(self, rows: np.ndarray, prefix: str = "") -> dict[str, Any]:
        """These rows, as `fit` and `audit` take them."""
        named = {"X": self.X, "y": self.task, "sensitive_features": self.attribute}
        return {prefix + name: values[rows] for name, values in named.items() if values is not None}


def voices() -> BenchmarkSet:
    X, speaker, digit = demo.voices()
    is_test = np.random.default_rng(0).random(len(X)) < TEST_SHARE
    return BenchmarkSet("Speaker of a digit", X, speaker, digit, is_test)


def glove() -> BenchmarkSet:
    X, gender, is_test = glove_excerpt()
    return BenchmarkSet("Gender in GloVe", X, gender, None, is_test)


def language() -> BenchmarkSet:
    tables = []
    for name, sha256 in UMSAB_TEXTS.items():
        texts = _lines(_pinned(f"{name}/train_text.txt", UMSAB, sha256))
        labels = _lines(_pinned(f"{name}/train_labels.txt", UMSAB, UMSAB_LABELS))
        sentiments = [SENTIMENTS[int(label)] for label in labels]
        tables.append(pd.DataFrame({"text": texts, "attribute": name, "task": sentiments}))
    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    return from_texts("Language of tweets, given the sentiment", pd.concat(tables), model, conditional=True)


def age() -> BenchmarkSet:
    moments = pd.read_csv(
        _pinned("labeled_17k.csv", HAPPY_DB, HAPPY_DB_MOMENTS), encoding="cp1252", dtype=str
    )
    ages = pd.to_numeric(moments["age"], errors="coerce").astype(float)
    table = pd.DataFrame({"text": moments["moment"], "attribute": ages, "task": moments["social"]})
    plausible = ages.between(18, 99)  # a few writers gave 2 or 586
    return from_texts("Age of the writer", table[plausible], ENGLISH_MODEL)


def cases() -> BenchmarkSet:
    """For search: a summary's one relevant document is the other source's summary of its case."""
    table = pd.read_csv(_pinned("case_summaries_wikipedia_vs_lexisnexis.csv", CASES, CASE_SUMMARIES))
    table = table.groupby("source").head(N_CASES)
    case = table.groupby("source").cumcount().to_numpy()
    X = _encoded(table["case_summaries"].tolist(), ENGLISH_MODEL, CASE_TOKENS)
    return BenchmarkSet(
        "Source of a summary", X, table["source"].to_numpy(str), None, case % 2 == 1, matches=case
    )


SETS: dict[str, Callable[[], BenchmarkSet]] = {
    "glove": glove,
    "voices": voices,
    "language": language,
    "age": age,
}


def from_texts(title: str, table: pd.DataFrame, model: str, conditional: bool = False) -> BenchmarkSet:
    """Sample and split by each text's hash, which no library's version can change. No text is repeated."""
    table = table.assign(text=table["text"].str.strip()).drop_duplicates("text")
    table = table.assign(order=table["text"].map(_sha256)).sort_values("order").head(MAX_ROWS)
    is_test = np.arange(len(table)) < TEST_SHARE * len(table)
    attribute, task = np.array(table["attribute"].tolist()), np.array(table["task"].tolist())
    return BenchmarkSet(title, _encoded(table["text"].tolist(), model), attribute, task, is_test, conditional)


def _encoded(texts: list[str], model: str, max_tokens: int = MAX_TOKENS) -> np.ndarray:
    path = cache_folder() / "sets" / f"{_sha256(repr((model, max_tokens, texts)))[:16]}.npy"
    if not path.exists():
        from efface.text.encoder import EncoderSpec, encode  # needs the text extra

        print(f"Encoding {len(texts):,} texts with {model}", file=sys.stderr, flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = io.BytesIO()
        np.save(content, encode(texts, EncoderSpec(model, max_length=max_tokens)))
        write_bytes(path, content.getvalue())
    return np.load(path)


def _pinned(name: str, folder: str, sha256: str) -> Path:
    """Unlike a word list, a benchmark's file must match its checksum in EFFACE_DATA too."""
    path = fetch_pinned(name, folder, sha256)
    if pooch.file_hash(path) != sha256:
        raise InputError(f"{path} differs from {folder}/{name}. Copy the published file again.")
    return path


def _lines(path: Path) -> list[str]:
    return path.read_bytes().decode().removesuffix("\n").split("\n")


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
