"""The words that tell a debiasing method what the attribute is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.words import builtin
from efface.words.lists import read_pairs, read_rows, read_words
from efface.words.published import Unavailable
from efface.words.vectors import NotCovered, WordVectors

Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Lexicon:
    """
    pairs : words that differ in the attribute alone, with each side always in the same place.
    keep : more words that have the attribute by definition, and must keep it.
    stereotypes, neutral : words that should not have it. Without any, the vocabulary stands in.
    core : the clearest pairs, which define its direction. All the pairs, if empty.
    equalize : the pairs that hard debiasing makes symmetric. All the pairs, if empty.
    """

    pairs: Pairs
    keep: Sequence[str] = ()
    stereotypes: Sequence[str] = ()
    neutral: Sequence[str] = ()
    core: Pairs = ()
    equalize: Pairs = ()

    @classmethod
    def builtin(cls) -> "Lexicon":
        """Short, model-labelled lists for gender in English."""
        return cls(builtin.PAIRS, builtin.OTHER_SPECIFIC, builtin.STEREOTYPES, core=builtin.CORE_PAIRS)

    @classmethod
    def published(cls) -> "Lexicon":
        """The gender lists of Zhao et al. 2018, Kaneko and Bollegala 2019 and Bolukbasi et al. 2016."""
        female, male = ([row[0] for row in read_rows(f"{side}_word_file.txt")] for side in ("female", "male"))
        return cls(
            pairs=list(zip(female, male, strict=False)),
            keep=read_words("gender_specific_full.json"),
            stereotypes=read_words("stereotype_list.tsv"),
            neutral=read_words("no_gender_list.tsv"),
            core=read_pairs("definitional_pairs.json"),
            equalize=read_pairs("equalize_pairs.json"),
        )

    @classmethod
    def gender(cls) -> "Lexicon":
        """The published lists, or the built-in ones where those cannot be had."""
        try:
            return cls.published()
        except Unavailable as reason:
            warn(f"Using the built-in gender lists. {reason}")
            return cls.builtin()

    @classmethod
    def from_files(
        cls,
        pairs: str | None = None,
        stereotypes: str | None = None,
        neutral: str | None = None,
        exclude: str | None = None,
        builtin: bool = False,
    ) -> "Lexicon":
        """Each list is a path or a published name. With `pairs`, nothing comes from the gender lists."""
        lexicon = cls(read_pairs(pairs)) if pairs else cls.builtin() if builtin else cls.gender()
        lexicon = replace(
            lexicon,
            stereotypes=read_words(stereotypes) if stereotypes else lexicon.stereotypes,
            neutral=read_words(neutral) if neutral else lexicon.neutral,
        )
        return lexicon.without(read_words(exclude)) if exclude else lexicon

    def without(self, words: Iterable[str]) -> "Lexicon":
        """For testing on words that training never had a label for."""
        out = {word.lower() for word in words}
        singles = {
            name: [w for w in getattr(self, name) if w.lower() not in out]
            for name in ("keep", "stereotypes", "neutral")
        }
        pairs = {
            name: [pair for pair in getattr(self, name) if out.isdisjoint(map(str.lower, pair))]
            for name in ("pairs", "core", "equalize")
        }
        return replace(self, **singles, **pairs)

    def specific_mask(self, vectors: WordVectors) -> np.ndarray:
        """Which of the vocabulary's words have the attribute by definition."""
        paired = [word for pair in (*self.pairs, *self.core, *self.equalize) for word in pair]
        mask = np.zeros(len(vectors), bool)
        mask[[row for word in paired for row in vectors.spellings(word)]] = True
        mask[single_rows(vectors, [word for word in self.keep if word in vectors or word.islower()])] = True
        return mask

    def note_coverage(self, vectors: WordVectors) -> None:
        if not self.pairs:
            raise InputError("Debiasing needs at least one pair of words that differ in the attribute.")
        _, coverage = vectors.cover(self.pairs)
        if not coverage.used:
            raise NotCovered("the pairs", coverage)
        if coverage.missing:
            lacking = some(coverage.missing, 5)
            warn(f"The vocabulary has {coverage.used} of the {coverage.total} pairs. It lacks {lacking}.")


def single_rows(vectors: WordVectors, words: Sequence[str]) -> np.ndarray:
    return vectors.cover([[word] for word in words])[0][:, 0]


def pair_rows(vectors: WordVectors, *choices: Pairs) -> np.ndarray:
    """The rows of the first of these lists of which the vocabulary has any pair."""
    for pairs in choices:
        rows, coverage = vectors.cover(pairs)
        if len(rows):
            return rows
    raise NotCovered("the pairs", coverage)
