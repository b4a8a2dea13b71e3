"""Removing listed words from text, in Python and as a regular expression for a tokenizer."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import regex

from efface.errors import InputError, warn

WORD_CHARACTER = r"[\p{L}\p{M}\p{N}]"  # unlike \w in `re`, it has the vowel signs of Hindi and Arabic
WORD = regex.compile(f"{WORD_CHARACTER}+")
PIECE = regex.compile(rf"{WORD_CHARACTER}+ *|[^\p{{L}}\p{{M}}\p{{N}}]+")
# Letters of the scripts that put no space between words, such as Chinese, Japanese and Thai.
UNSPACED = regex.compile(r"(?=\p{L})[\p{Line_Break=ID}\p{Line_Break=CJ}\p{Line_Break=SA}]")
MAX_UNSPACED_SHARE = 0.1
EXTRA_CASES = {"i": "İı", "σ": "ς", "ß": "ẞ", "θ": "ϴ"}


def folded(word: str) -> str:
    """Lower case, letter by letter, so that a regular expression can do the same."""
    if word.isascii():
        return word.lower()
    return word.replace("İ", "i").lower().replace("ı", "i").replace("ς", "σ")


def words_of(text: str) -> list[str]:
    return list(WORD.findall(unicodedata.normalize("NFC", text)))


def is_word(text: str) -> bool:
    return bool(WORD.fullmatch(text)) and not UNSPACED.search(text)


def check_word_breaks(texts: Sequence[str]) -> None:
    """Refuse texts whose words cannot be told apart. A few among many others only get a warning."""
    unspaced = [
        text
        for text in texts
        if not text.isascii() and 2 * len(UNSPACED.findall(text)) > sum(map(str.isalpha, text))
    ]
    cause = "written without spaces between words, as Chinese, Japanese and Thai are"
    if len(unspaced) > MAX_UNSPACED_SHARE * len(texts):
        raise InputError(f"Texts such as {unspaced[0][:30]!r} are {cause}, so they cannot be redacted.")
    if unspaced:
        warn(f"A few texts are {cause}. Such words are not redacted.")


@lru_cache(maxsize=4)  # a server redacts one query at a time
def _all_folded(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset(folded(unicodedata.normalize("NFC", word)) for word in words)


class WordList:
    """Removes whole words, whatever their case, with the spaces that follow them."""

    def __init__(self, words: Iterable[str]) -> None:
        self._folded = _all_folded(tuple(words))

    def remove_from(self, text: str) -> str:
        pieces = PIECE.findall(unicodedata.normalize("NFC", text))
        return "".join([piece for piece in pieces if folded(piece.rstrip(" ")) not in self._folded])

    def pattern(self) -> str:
        """Matches what `remove_from` removes from NFC text. Words are grouped by their first letter, for speed."""
        groups = []
        for first, words in itertools.groupby(sorted(self._folded), lambda word: word[0]):
            endings = ("".join(map(_in_any_case, word[1:])) for word in words)
            groups.append(f"{_in_any_case(first)}(?:{'|'.join(endings)})")
        return f"(?<!{WORD_CHARACTER})(?:{'|'.join(groups)})(?!{WORD_CHARACTER}) *"


def _in_any_case(letter: str) -> str:
    cases = {letter, letter.upper(), letter.title(), *EXTRA_CASES.get(letter, "")}
    return f"[{regex.escape(''.join(sorted(case for case in cases if folded(case) == letter)))}]"
