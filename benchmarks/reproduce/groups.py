"""Religion and race, with the lists of Manzini et al. 2019. Their stereotype words are in no training list."""

from functools import partial

from benchmarks.reproduce.store import Run, Sections, Store, cell, counted, digest
from benchmarks.tools import markdown
from efface import words
from efface.words import Lexicon, WordVectors
from efface.words.lists import read_group_test

METHODS = ("untouched", "vae")
COLUMNS = {"range": ("Range ↓", 3), "other_range": ("Range, other sets ↓", 3)}
# Model-labelled sets that no method is given as sets.
OTHER_SETS = {
    "religion": [
        ("jews", "christians", "muslims"),
        ("synagogues", "churches", "mosques"),
        ("jewish", "catholic", "islamic"),
        ("rabbis", "priests", "imams"),
    ],
    "race": [
        ("blacks", "whites", "asians"),
        ("africans", "europeans", "asians"),
        ("nigeria", "germany", "japan"),
    ],
}


def _run(original: WordVectors, attribute: str, method: str, seed: int) -> Run:
    vectors = original
    if method != "untouched":
        vectors = words.debias(
            original, method, lexicon=Lexicon.from_files(attribute), random_state=seed
        ).vectors
    sets, stereotypes = read_group_test(attribute)
    return {
        "range": words.group_distances(vectors, sets, stereotypes).cosine_range,
        "other_range": words.group_distances(vectors, OTHER_SETS[attribute], stereotypes).cosine_range,
    }


def sections(vectors: WordVectors, seeds: int, store: Store) -> Sections:
    data = digest(vectors.vectors)
    for attribute in OTHER_SETS:
        rows = []
        for method in METHODS:
            runs = [
                store.run(
                    f"{attribute}, {method}, seed {seed}",
                    partial(_run, vectors, attribute, method, seed),
                    data,
                )
                for seed in range(seeds if method == "vae" else 1)
            ]
            rows.append(
                (method, *(cell([run[key] for run in runs], digits) for key, (_, digits) in COLUMNS.items()))
            )
        header = ("Method", *(title for title, _ in COLUMNS.values()))
        yield f"{attribute.title()}, {counted(seeds)}", markdown(header, rows)
