"""The VAE paper's table 1, and what each of the VAE's parts adds to it."""

from functools import partial
from typing import Any

from benchmarks.reproduce import published
from benchmarks.reproduce.glove import Tables
from benchmarks.reproduce.store import Run, Store, cell, counted, digest
from benchmarks.tools import markdown
from efface import words
from efface.words import Lexicon, WordVectors
from efface.words.bias import SUBSET_ROWS
from efface.words.lists import read_rows

COLUMNS = {
    "definition": "Definition ↑",
    "stereotype": "Stereotype ↓",
    "none": "None ↓",
    "subset": "Subset's definition ↑",
    "simlex": "SimLex-999 ↑",
}


def _variants() -> dict[str, dict[str, Any]]:
    rows, lexicon = read_rows("SemBias"), Lexicon.published()
    stereotypes = {word for row in rows for word in row[3].split(":")}
    subset = {word for row in rows[-SUBSET_ROWS:] for word in row[0].split(":")}
    return {
        "hard": {"method": "hard"},
        "soft": {"method": "soft"},
        "autoencoder": {"method": "autoencoder"},
        "vae": {},
        "vae, no subset word in any list": {"lexicon": lexicon.without(subset)},
        "vae, no SemBias stereotype or subset word in any list": {
            "lexicon": lexicon.without(stereotypes | subset)
        },
        "vae, built-in lists": {"lexicon": Lexicon.builtin()},
        "vae without resampling": {"resampling": False},
        "vae without the KL term": {"kl_weight": 0.0},
        "vae without the alignment loss": {"alignment_weight": 0.0},
        "vae, the paper's settings": {"preset": "paper"},
    }


def _run(vectors: WordVectors, settings: dict[str, Any] | None, seed: int) -> Run:
    if settings is not None:
        vectors = words.debias(vectors, random_state=seed, **settings).vectors
    whole = words.sembias(vectors)
    return {
        "definition": whole.definition,
        "stereotype": whole.stereotype,
        "none": whole.none,
        "subset": words.sembias(vectors, subset=True).definition,
        "simlex": words.similarity(vectors).pearson,
    }


def tables(vectors: WordVectors, seeds: int, quick: bool, store: Store) -> Tables:
    data, rows = digest(vectors.vectors), []
    for name, settings in {"untouched": None, **_variants()}.items():
        if quick and name not in published.SEMBIAS:
            continue
        count = 1 if name in ("untouched", "hard", "soft") else seeds  # nothing in those is random
        runs = [
            store.run(f"SemBias, {name}, seed {seed}", partial(_run, vectors, settings, seed), data, settings)
            for seed in range(count)
        ]
        theirs = dict(zip(COLUMNS, published.SEMBIAS.get(name, ()), strict=False))
        cells = (
            cell([run[key] for run in runs], 3 if key == "simlex" else 1, theirs.get(key, ""))
            for key in COLUMNS
        )
        rows.append((name, *cells))
    yield f"VAE table 1: SemBias (%), {counted(seeds)}", markdown(("Method", *COLUMNS.values()), rows)
