"""The VAE paper's table 1, and what the parts of the VAE add to it."""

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

Variants = dict[str, dict[str, Any] | None]  # the arguments of `debias` for each row; None is no debiasing
SEMBIAS = {
    "definition": ("Definition ↑", 1),
    "stereotype": ("Stereotype ↓", 1),
    "none": ("None ↓", 1),
    "subset": ("Subset's definition ↑", 1),
    "simlex": ("SimLex-999 ↑", 3),
}
NEIGHBOURS = {"neighbours": ("Bias by neighbours ↓", 3), "clustering": ("Clustering (%) ↓", 1)}
DETERMINISTIC = ("untouched", "hard")


def _variants() -> Variants:
    rows, lexicon = read_rows("SemBias"), Lexicon.published()
    stereotypes = {word for row in rows for word in row[3].split(":")}
    subset = {word for row in rows[-SUBSET_ROWS:] for word in row[0].split(":")}
    return {
        "untouched": None,
        "hard": {"method": "hard"},
        "vae, the paper's settings": {"preset": "paper"},
        "vae": {},
        "autoencoder": {"method": "autoencoder"},
        "vae without the alignment loss": {"alignment_weight": 0.0},
        "vae, no SemBias stereotype or subset word in any list": {
            "lexicon": lexicon.without(stereotypes | subset)
        },
    }


def _run(original: WordVectors, settings: dict[str, Any] | None, seed: int, neighbours: bool) -> Run:
    vectors = original if settings is None else words.debias(original, random_state=seed, **settings).vectors
    whole = words.sembias(vectors)
    run = {
        "definition": whole.definition,
        "stereotype": whole.stereotype,
        "none": whole.none,
        "subset": words.sembias(vectors, subset=True).definition,
        "simlex": words.similarity(vectors).pearson,
    }
    if neighbours:
        run["neighbours"] = words.bias_by_neighbours(vectors, original).correlation
        run["clustering"] = words.clustering(vectors, original).accuracy
    return run


def _table(
    vectors: WordVectors, variants: Variants, seeds: int, store: Store, neighbours: bool = False
) -> str:
    columns = SEMBIAS | NEIGHBOURS if neighbours else SEMBIAS
    data, rows = digest(vectors.vectors), []
    for name, settings in variants.items():
        runs = []
        for seed in range(1 if name in DETERMINISTIC else seeds):
            work = partial(_run, vectors, settings, seed, neighbours)
            runs.append(store.run(f"SemBias, {name}, seed {seed}", work, data, settings, neighbours))
        paper = dict(zip(columns, () if neighbours else published.SEMBIAS.get(name, ()), strict=False))
        cells = [
            cell([run[key] for run in runs], digits, paper.get(key, ""))
            for key, (_, digits) in columns.items()
        ]
        rows.append((name, *cells))
    return markdown(("Method", *(title for title, _ in columns.values())), rows)


def tables(vectors: WordVectors, parts: set[str], seeds: int, kaneko_epochs: int, store: Store) -> Tables:
    table = partial(_table, vectors, seeds=seeds, store=store)
    if "sembias" in parts:
        yield f"VAE table 1: SemBias (%), {counted(seeds)}", table(_variants())
    if "kaneko" in parts:
        title = f"Kaneko and Bollegala, {kaneko_epochs} epochs of pre-training: SemBias (%), {counted(seeds)}"
        yield title, table({"kaneko": {"method": "kaneko", "pretraining_epochs": kaneko_epochs}})
    if "neighbours" in parts:
        chain = {"then": "igbp", "then__rounds": 200}
        methods = {"untouched": None, "vae": {}, "vae, then 200 rounds of igbp": chain}
        yield f"SemBias (%) and bias by neighbours, {counted(seeds)}", table(methods, neighbours=True)
