"""Sentences and a label for each word, from CoNLL-U (universaldependencies.org/format.html)."""

import re
from collections.abc import Iterator

from efface._utils.atomic import StrPath
from efface._utils.messages import some
from efface._utils.paths import locate
from efface.errors import InputError
from efface.io.text_files import read_text

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # the id of a multiword token, whose words follow, or of an empty node


def is_conllu(path: StrPath) -> bool:
    return ".conllu" in locate(path).name.lower()


def _sentences(path: StrPath) -> Iterator[list[dict[str, str]]]:
    words: list[dict[str, str]] = []
    # Not splitlines(), which also splits at characters that a word may hold.
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(path)), 1):
        if not line.strip() or line.startswith("#"):
            continue
        cells = [cell.strip(" ") for cell in line.rstrip().split("\t")]
        if len(cells) != len(FIELDS):
            raise InputError(
                f"{path}, line {number}: CoNLL-U has 10 fields separated by tabs, but this line has {len(cells)}."
            )
        if NOT_A_WORD.fullmatch(cells[0]):
            continue
        if cells[0] == "1" and words:
            yield words
            words = []
        if cells[0] != str(len(words) + 1):
            raise InputError(
                f"{path}, line {number}: expected word {len(words) + 1}, but found {cells[0][:20]!r}."
            )
        words.append(dict(zip(FIELDS, cells, strict=True)))
    if words:
        yield words


def _annotations(word: dict[str, str]) -> dict[str, str]:
    """The word's fields and features by their lower-case names, without those that are unspecified."""
    pairs = (item.partition("=") for field in ("misc", "feats") for item in word[field].split("|"))
    features = {name.lower(): value for name, _, value in pairs if value}
    return features | {field: value for field, value in word.items() if value != "_"}


def read_conllu(path: StrPath, attribute: str) -> tuple[list[list[str]], list[list[str | None]]]:
    """Each sentence's words and their labels. `attribute` is a field such as upos, or a feature such as Gender."""
    wanted = attribute.strip().lower()
    available: set[str] = set()
    texts, labels = [], []
    for words in _sentences(path):
        annotations = [_annotations(word) for word in words]
        available.update(*annotations)
        texts.append([word["form"] for word in words])
        labels.append([each.get(wanted) for each in annotations])
    if not texts:
        raise InputError(f"{path} has no sentences.")
    if wanted not in available:
        others = sorted(available - {"id", "form"}, key=lambda name: (name not in FIELDS, name))
        raise InputError(f"No word in {path} has {attribute!r}. Its fields and features: {some(others, 30)}.")
    return texts, labels
