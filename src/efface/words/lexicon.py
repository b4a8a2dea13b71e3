"""The words that tell a debiasing method what the attribute is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from efface.errors import InputError, warn
from efface.words import builtin
from efface.words.lists import read_pairs, read_rows, read_words
from efface.words.published import ALIASES, Unavailable, full_name
from efface.words.vectors import WordSets, WordVectors, word_rows


@dataclass(frozen=True)
class Lexicon:
    """The word lists of one attribute, with two groups or more.

    Parameters
    ----------
    pairs : sequence of tuples of str
        Sets of words that differ only in the attribute, with one word for each group and the groups always
        in the same order: ("she", "he"), or ("synagogue", "church", "mosque").
    keep : sequence of str
        More words that have the attribute by definition, and must keep it.
    stereotypes : sequence of str
        Words that are associated with a group, and should not be.
    neutral : sequence of str
        Words that have nothing to do with the attribute. If empty, they are sampled from the vocabulary.
    core : sequence of tuples of str
        The clearest sets, which define the attribute's subspace. If empty, all of `pairs`.
    equalize : sequence of tuples of str
        The sets that hard debiasing makes symmetric. If empty, all of `pairs`.
    """

    pairs: WordSets
    keep: Sequence[str] = ()
    stereotypes: Sequence[str] = ()
    neutral: Sequence[str] = ()
    core: WordSets = ()
    equalize: WordSets = ()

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
    def religion(cls) -> "Lexicon":
        """Manzini et al.'s (2019) sets for Judaism, Christianity and Islam. Their stereotypes are held out."""
        keep = [*read_words("religion_specific.json"), *builtin.RELIGION_SPECIFIC]
        return cls(read_pairs(ALIASES["religion"]), keep)

    @classmethod
    def race(cls) -> "Lexicon":
        """Manzini et al.'s (2019) sets for Black, White and Asian people. Their stereotypes are held out."""
        return cls(read_pairs(ALIASES["race"]), builtin.RACE_SPECIFIC)

    @classmethod
    def from_files(
        cls,
        pairs: str | None = None,
        stereotypes: str | None = None,
        neutral: str | None = None,
        exclude: str | None = None,
        builtin: bool = False,
        encoding: str | None = None,
    ) -> "Lexicon":
        """Read a lexicon. Each list is a path, or the name of a published list.

        Parameters
        ----------
        pairs : str, optional
            The sets of your own attribute, or "religion" or "race". With it, no gender list is used.
        stereotypes : str, optional
            Replaces the stereotypes.
        neutral : str, optional
            Replaces the neutral words.
        exclude : str, optional
            Words to drop from every list.
        builtin : bool
            Without `pairs`, use the built-in gender lists and download nothing.
        encoding : str, optional
            Of text and CSV files that are not UTF-8, such as "cp1252".
        """
        if not pairs:
            lexicon = cls.builtin() if builtin else cls.gender()
        else:
            published = None if Path(pairs).is_file() else full_name(str(pairs))
            by_name = {ALIASES["religion"]: cls.religion, ALIASES["race"]: cls.race}
            lexicon = by_name[published]() if published in by_name else cls(read_pairs(pairs, encoding))
        lexicon = replace(
            lexicon,
            stereotypes=read_words(stereotypes, encoding) if stereotypes else lexicon.stereotypes,
            neutral=read_words(neutral, encoding) if neutral else lexicon.neutral,
        )
        return lexicon.without(read_words(exclude, encoding)) if exclude else lexicon

    def without(self, words: Iterable[str]) -> "Lexicon":
        """A copy that has no label for some words, so that they can serve as test words.

        Parameters
        ----------
        words : iterable of str
            The words to drop from every list, in any case. A set that holds one is dropped whole.
        """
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
        mask[word_rows(vectors, [word for word in self.keep if word in vectors or word.islower()])] = True
        return mask


def check_sets(sets: WordSets) -> None:
    if not len(sets):
        raise InputError("There must be at least one set of words, with one word for each group.")
    for words in sets:
        if isinstance(words, str) or len(set(words)) < 2:
            raise InputError(f"A set needs a different word for each of at least two groups, not {words!r}.")
        if len(words) != len(sets[0]):
            raise InputError(
                f"Every set needs one word for each group, but {sets[0]!r} has {len(sets[0])} "
                f"and {words!r} has {len(words)}."
            )
