"""Sentences and a label for each word, from CoNLL-U (universaldependencies.org/format.html)."""

import conllu
from conllu.parser import DEFAULT_FIELDS, parse_dict_value

from efface._utils.messages import some
from efface._utils.paths import StrPath
from efface.errors import InputError
from efface.io.text_files import read_text

# Parsing every field would be most of the library's time.
AS_TEXT: dict = dict.fromkeys(DEFAULT_FIELDS, list.__getitem__)


def _words(sentence: conllu.TokenList, place: str) -> list[conllu.Token]:
    """Without multiword tokens, whose words follow, and empty nodes. The library lets a cut line pass."""
    words = [word for word in sentence if word["id"].strip().isdigit()]
    if any("misc" not in word for word in words):
        raise InputError(f"{place} has a line with fewer than CoNLL-U's 10 fields.")
    if [int(word["id"]) for word in words] != list(range(1, len(words) + 1)):
        raise InputError(f"{place} does not number its words 1, 2, 3. Is a line or a blank line missing?")
    return words


def _features(word: conllu.Token) -> dict[str, str | None]:
    both = (parse_dict_value(word["misc"]) or {}) | (parse_dict_value(word["feats"]) or {})
    return {name.lower(): value for name, value in both.items()}


def read_conllu(
    path: StrPath, attribute: str, encoding: str | None = None
) -> tuple[list[list[str]], list[list[str | None]]]:
    """Each sentence's words and their labels. `attribute` is a field such as upos, or a feature such as Gender."""
    try:
        parsed = filter(None, conllu.parse(read_text(path, encoding), field_parsers=AS_TEXT))
    except conllu.exceptions.ParseException as error:
        raise InputError(f"{path} is not CoNLL-U, which has 10 fields separated by tabs ({error})") from error
    sentences = [_words(each, f"{path}: sentence {number}") for number, each in enumerate(parsed, 1)]
    name = attribute.strip().lower()
    values = ([word.get(name) or _features(word).get(name) for word in words] for words in sentences)
    labels = [[None if value in (None, "_") else value.strip() for value in each] for each in values]
    if not any(map(any, labels)):
        features = sorted({name for words in sentences for word in words for name in _features(word)})
        found = some([*DEFAULT_FIELDS[2:], *features], 40) if sentences else "no sentences"
        raise InputError(f"No word in {path} has {attribute!r}. It has {found}.")
    return [[word["form"].strip(" ") for word in words] for words in sentences], labels
