"""Texts with a label for each text or for each word, from a table or from CoNLL-U."""

import ast
import itertools
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._utils.messages import some
from efface._utils.paths import StrPath, locate
from efface.eraser.inputs import is_missing
from efface.errors import InputError, warn
from efface.io.cells import normalized
from efface.io.conllu import read_conllu
from efface.io.formats import open_table
from efface.io.label_columns import LabelColumns, find_column
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.table import Table

TEXT_COLUMNS = ("tokens", "words", "text", "word", "token", "sentence")
# An item of a list as JSON, Python or NumPy prints it. NumPy's has no commas, so no parser of literals reads it.
LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")
NO_LABEL = ("_", "None", "null", "nan")


@dataclass(frozen=True)
class TextColumns:
    """Which columns of a table to read."""

    attribute: str  # in CoNLL-U, a field or a feature
    text: str | None = None  # by default the column with a usual name, such as text or tokens
    sentence: str | None = None  # with one word in each row, a run of equal values here is one text
    split: str | None = None
    attribute_type: str | None = None


@dataclass(frozen=True)
class LabelledTexts:
    texts: list[Any]
    labels: list[Any]
    is_test: np.ndarray

    def take(self, mask: np.ndarray) -> "LabelledTexts":
        texts, labels = (list(itertools.compress(column, mask)) for column in (self.texts, self.labels))
        return LabelledTexts(texts, labels, self.is_test[mask])


def read_texts(path: StrPath, columns: TextColumns, reading: ReadOptions = DEFAULT_READING) -> LabelledTexts:
    if ".conllu" in locate(path).name.lower():
        if columns.text or columns.sentence or columns.split:
            raise InputError(
                f"{path} is CoNLL-U, which has no columns to name. Give test sentences with --test."
            )
        sentences, tags = read_conllu(path, columns.attribute, reading.encoding)
        return LabelledTexts(sentences, tags, np.zeros(len(tags), bool))
    table = open_table(path, reading, wanted=[columns.attribute])
    named = LabelColumns(
        table, [name for name in (columns.attribute, columns.sentence, columns.split) if name]
    )
    is_test = named.is_test(columns.split) if columns.split else np.zeros(len(named), bool)
    raw_labels = _cells(table, find_column(table, columns.attribute))
    texts = _cells(table, _text_column(table, columns.text, raw_labels))
    if not columns.sentence and (per_word := _per_word(table, texts, raw_labels)):
        return LabelledTexts(*per_word, is_test)
    labels = _single_labels(named, columns)
    texts = [" ".join(map(str, text)) if isinstance(text, list) else text for text in texts]
    if not columns.sentence:
        if not any(" " in text.strip() for text in texts):
            warn(f"No text in {path} has a space. If each row is a word, give --sentence-column.")
        return LabelledTexts(texts, labels, is_test)
    sentence = named.labels(columns.sentence, "classes", exact=True).values
    starts, current = [0], sentence[0]
    for row, value in enumerate(sentence):
        if value not in (-1, current):  # some tables name the sentence only beside its first word
            starts.append(row)
            current = value
    spans = [slice(*ends) for ends in itertools.pairwise([*starts, len(texts)])]
    return LabelledTexts([texts[span] for span in spans], [labels[span] for span in spans], is_test[starts])


def _text_column(table: Table, wanted: str | None, raw_labels: list[Any]) -> str:
    if wanted is not None:
        return find_column(table, wanted)
    usual = [name for name in table.names if normalized(name) in TEXT_COLUMNS]
    if len(usual) > 1:  # labels per word go with the words, and any others with the text
        preferred = ("tokens", "words") if any(map(_is_list, raw_labels)) else ("text", "word", "token")
        usual = [name for name in usual if normalized(name) in preferred]
    if len(usual) != 1:
        raise InputError(f"Name the column of texts with --text. {table.path} has {some(table.names)}.")
    return usual[0]


def _cells(table: Table, name: str) -> list[Any]:
    """Lists stay lists, and any other cell becomes text."""
    values = LabelColumns(table, [name]).values(name)
    return [cell if isinstance(cell, list) else "" if cell is None else str(cell) for cell in values]


def _single_labels(named: LabelColumns, columns: TextColumns) -> list[Any]:
    labels = named.labels(columns.attribute, columns.attribute_type)
    if labels.is_continuous:
        return list(labels.values.tolist())
    missing = ("_", "-100") if columns.sentence else ()
    names = [None if name in missing else name for name in labels.names]
    return [None if value < 0 else names[value] for value in labels.values]


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list) or (cell.strip().startswith("[") and cell.strip().endswith("]"))


def _item(text: str) -> Any:
    if text in NO_LABEL:
        return None
    if text[0] in "'\"":
        with suppress(SyntaxError, ValueError):
            return ast.literal_eval(text)
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text


def _listed(cell: Any) -> list[Any]:
    if isinstance(cell, list):
        return cell
    return [_item(text) for text in LIST_ITEM.findall(cell.strip()[1:-1])]


def _per_word(table: Table, texts: list[Any], raw_labels: list[Any]) -> tuple[list[Any], list[Any]] | None:
    """Each row's words and their labels, or None if the labels are of whole texts."""
    given = [row for row, cell in enumerate(raw_labels) if isinstance(cell, list) or not is_missing(cell)]
    if all(_is_list(text) for text in texts if text):
        words = [[str(word) for word in _listed(text)] if text else [] for text in texts]
    else:
        words = [text.split() for text in texts]
    if all(_is_list(raw_labels[row]) for row in given):
        labels = {row: _listed(raw_labels[row]) for row in given}
    else:
        labels = {row: [_item(text) for text in raw_labels[row].split()] for row in given}
        # Labels that are separated by spaces follow the number of words, as a name of two words does not.
        matching = [len(words[row]) for row in given if len(labels[row]) == len(words[row])]
        if len(matching) <= len(given) / 2 or len(set(matching)) < 2:
            return None
    for row in given:
        if len(labels[row]) != len(words[row]):
            raise InputError(
                f"{table.path}: row {row} (counting from 0) has {len(words[row])} words but {len(labels[row])} "
                "labels. Give each word one label, which may be null or _."
            )
    if not given:
        return None
    return words, [
        [None if label == "_" else label for label in labels.get(row, [None] * len(each))]
        for row, each in enumerate(words)
    ]
