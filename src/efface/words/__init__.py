"""Word vectors: reading, debiasing, testing and writing them."""

from efface.words.association import WeatResult, weat
from efface.words.audit import WordAudit, audit
from efface.words.bias import bias_by_neighbours, clustering, sembias
from efface.words.debias import Debiased, debias
from efface.words.distances import group_distances
from efface.words.groups import label_ends
from efface.words.kaneko import KanekoSettings
from efface.words.lexicon import Lexicon
from efface.words.lists import read_pairs, read_words
from efface.words.meaning import analogies, similarity
from efface.words.vae import VAESettings
from efface.words.vectors import WordVectors, load

__all__ = [
    "Debiased",
    "KanekoSettings",
    "Lexicon",
    "VAESettings",
    "WeatResult",
    "WordAudit",
    "WordVectors",
    "analogies",
    "audit",
    "bias_by_neighbours",
    "clustering",
    "debias",
    "group_distances",
    "label_ends",
    "load",
    "read_pairs",
    "read_words",
    "sembias",
    "similarity",
    "weat",
]
