"""The VAE paper's table 1, the readings that the paper leaves open, and what our changes add."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks.reproduce import published
from benchmarks.reproduce.store import Run, Sections, Store, counted, digest, row
from benchmarks.tools import markdown
from efface import words
from efface.words import Lexicon, WordVectors
from efface.words.bias import SUBSET_ROWS
from efface.words.lists import read_json, read_rows

Variants = dict[str, dict[str, Any] | None]  # the arguments of `debias` for each row; None is no debiasing
Columns = Mapping[str, tuple[str, int]]  # a title and a number of digits for each score
TABLE_1 = {
    "definition": ("Definition ↑", 1),
    "stereotype": ("Stereotype ↓", 1),
    "none": ("None ↓", 1),
    "subset definition": ("Subset: definition ↑", 1),
    "subset stereotype": ("Subset: stereotype ↓", 1),
    "subset none": ("Subset: none ↓", 1),
    "simlex": ("SimLex-999 ↑", 3),
}
READINGS = {
    "other definition": ("Other words: definition ↑", 1),
    **{key: TABLE_1[key] for key in ("definition", "stereotype", "subset definition", "simlex")},
}
NEIGHBOURS = {
    "definition": TABLE_1["definition"],
    "neighbours": ("Bias by neighbours ↓", 3),
    "clustering": ("Clustering (%) ↓", 1),
}
DETERMINISTIC = ("untouched", "hard")
N_OTHER_QUESTIONS, N_OTHER_STEREOTYPES = 2_000, 20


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


def _readings(dimension: int) -> Variants:
    """The paper does not say how its losses are reduced, which words it reconstructs, or its optimiser."""
    averaged = {"reconstruction_weight": 1 / dimension, "kl_weight": 1e-4 / dimension}
    listed, sgd = {"vocabulary_batch": 0}, {"sgd_rate": 0.1}
    changes = {
        "summed over coordinates": {},
        "summed, listed words only": listed,
        "averaged over coordinates": averaged,
        "averaged, listed words only": averaged | listed,
        "averaged, SGD": averaged | sgd,
        "averaged, listed words only, SGD": averaged | listed | sgd,
        "reconstruction averaged, KL summed": {"reconstruction_weight": 1 / dimension},
    }
    return {"untouched": None} | {name: {"preset": "paper", **each} for name, each in changes.items()}


def other_questions(vectors: WordVectors) -> list[list[str]]:
    """Questions like SemBias's that share no word with it, on which to choose among the readings.

    The stereotypes are the professions that Bolukbasi et al.'s raters found most male and most female.
    """
    taken = {word for row in read_rows("SemBias") for pair in row for word in pair.split(":")}
    lexicon, rng = Lexicon.published().without(taken), np.random.default_rng(0)
    definitions = [pair for pair in lexicon.pairs if all(word in vectors for word in pair)]
    neutral = [word for word in lexicon.neutral if word in vectors]
    rated = sorted(read_json("professions.json"), key=lambda entry: entry[2])
    jobs = [job for job, gender, _ in rated if abs(gender) <= 0.3 and job in vectors and job not in taken]
    female, male = jobs[:N_OTHER_STEREOTYPES], jobs[-N_OTHER_STEREOTYPES:]
    questions = []
    for _ in range(N_OTHER_QUESTIONS):
        none = rng.choice(neutral, (2, 2), replace=False)
        pairs = [rng.choice(definitions)[::-1], *none, (rng.choice(male), rng.choice(female))]
        questions.append([":".join(pair) for pair in pairs])
    return questions


def scores(vectors: WordVectors, original: WordVectors, columns: Columns) -> Run:
    run = {"simlex": words.similarity(vectors).pearson}
    tests = {"": words.sembias(vectors), "subset ": words.sembias(vectors, subset=True)}
    tests["other "] = words.sembias(vectors, rows=other_questions(original))
    for prefix, result in tests.items():
        run |= {prefix + answer: getattr(result, answer) for answer in ("definition", "stereotype", "none")}
    if "neighbours" in columns:
        run["neighbours"] = words.bias_by_neighbours(vectors, original).correlation
        run["clustering"] = words.clustering(vectors, original).accuracy
    return run


def _table(original: WordVectors, variants: Variants, columns: Columns, seeds: int, store: Store) -> str:
    def work(settings: dict[str, Any] | None, seed: int) -> Run:
        vectors = (
            original if settings is None else words.debias(original, random_state=seed, **settings).vectors
        )
        return scores(vectors, original, columns)

    data, digits, rows = digest(original.vectors), {key: n for key, (_, n) in columns.items()}, []
    for name, settings in variants.items():
        inputs = (data, settings, "neighbours" in columns)
        runs = [
            store.run(f"SemBias, {name}, seed {seed}", partial(work, settings, seed), *inputs)
            for seed in range(1 if name in DETERMINISTIC else seeds)
        ]
        paper = published.SEMBIAS.get(name, ()) if columns is TABLE_1 else ()
        rows.append((name, *row(runs, digits, paper)))
    return markdown(("Method", *(title for title, _ in columns.values())), rows)


def sections(
    vectors: WordVectors, parts: Collection[str], seeds: int, kaneko_epochs: int, store: Store
) -> Sections:
    table = partial(_table, vectors, seeds=seeds, store=store)
    if "sembias" in parts:
        yield f"VAE table 1: SemBias (%), {counted(seeds)}", table(_variants(), TABLE_1)
    if "kaneko" in parts:
        title = f"VAE table 1: Kaneko and Bollegala, {kaneko_epochs} epochs of pre-training, {counted(seeds)}"
        yield title, table({"kaneko": {"method": "kaneko", "pretraining_epochs": kaneko_epochs}}, TABLE_1)
    if "readings" in parts:
        yield f"Readings of the VAE paper, {counted(seeds)}", table(_readings(vectors.width), READINGS)
    if "neighbours" in parts:
        chain = {"then": "igbp", "then__rounds": 200}
        methods = {"untouched": None, "vae": {}, "vae, then 200 rounds of igbp": chain}
        yield f"Bias by neighbours after the VAE, {counted(seeds)}", table(methods, NEIGHBOURS)
