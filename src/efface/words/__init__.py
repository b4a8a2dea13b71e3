"""Word vectors: reading, debiasing, testing and writing them."""

from efface.words.association import WeatResult, weat
from efface.words.audit import WordAudit, audit
from efface.words.bias import bias_by_neighbours, clustering, sembias
from efface.words.debias import Debiased, debias, label_ends
from efface.words.lexicon import Lexicon
from efface.words.lists import read_pairs, read_words
from efface.words.meaning import analogies, similarity
from efface.words.vae import VAESettings
from efface.words.vectors import WordVectors, load

__all__ = [
    "Debiased",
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
    "label_ends",
    "load",
    "read_pairs",
    "read_words",
    "sembias",
    "similarity",
    "weat",
]
