"""Reading word lists: plain text, CSV or JSON, the user's own or published ones by name."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from efface._utils.atomic import StrPath
from efface.errors import InputError
from efface.io.text_files import read_text
from efface.words import published

# A first row made of these alone is a header. In a list of pairs, "female, male" may be either, and is kept.
HEADINGS = {"word", "words", "token", "word1", "word2", "word 1", "word 2", "first", "second", "a", "b"}


def _locate(source: StrPath) -> Path:
    if Path(source).is_file():
        return Path(source)
    if name := published.full_name(str(source)):
        return published.fetch(name)
    raise InputError(f"There is no file at {source}, and no published list of that name.")


def _text(path: Path) -> str:
    return read_text(path)


def read_json(source: StrPath) -> Any:
    path = _locate(source)
    try:
        return json.loads(_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Mend it.") from error


def read_rows(source: StrPath) -> list[list[str]]:
    """Each line's words. They are parted by tabs, semicolons or commas, or if it has none, by spaces."""
    path = _locate(source)
    text = _text(path)
    if path.suffix.lower() == ".json" or text.lstrip()[:1] in ("[", "{"):
        rows = list(_json_rows(read_json(path)))
    else:
        lines = [line for line in text.split("\n") if line.strip() and not line.startswith(("# ", "sep="))]
        separator = next(
            (mark for mark in "\t;," if sum(mark in line for line in lines) > len(lines) / 2), " "
        )
        try:
            cells = list(
                csv.reader((line.strip(" ") for line in lines), delimiter=separator, skipinitialspace=True)
            )
        except csv.Error as error:
            raise InputError(f"{path} is not a word list ({error}).") from error
        rows = [[cell.strip() for cell in row if cell.strip()] for row in cells]
        if (
            rows
            and path.suffix.lower() in (".csv", ".tsv")
            and {cell.lower() for cell in rows[0]} <= HEADINGS
        ):
            del rows[0]
    if rows := [row for row in rows if row]:
        return rows
    raise InputError(f"{path} holds no words.")


def _json_rows(content: Any) -> Iterator[list[str]]:
    if isinstance(content, str):
        yield [content]
    elif isinstance(content, dict):
        for value in content.values():
            yield from _json_rows(value)
    elif isinstance(content, list):
        for item in content:
            cells = item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item]
            yield [cell for cell in cells if isinstance(cell, str)]


def read_words(source: StrPath) -> list[str]:
    """Every word in a file, or in a published list given by name."""
    return list(dict.fromkeys(word for row in read_rows(source) for word in row))


def read_pairs(source: StrPath) -> list[tuple[str, str]]:
    """Two words on each line, or a JSON list of pairs."""
    rows = read_rows(source)
    for number, row in enumerate(rows, 1):
        if len(row) != 2:
            raise InputError(
                f"{source}: entry {number} must be a pair of words, but it is {row[:5]}. Mend it."
            )
    return [(first, second) for first, second in rows]


def read_scored_pairs(source: StrPath) -> list[tuple[str, str, float]]:
    try:
        return [(first, second, float(score)) for first, second, score in read_rows(source)]
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{source} must have two words and a score on each line ({error}).") from error


def read_weats(source: StrPath) -> dict[str, Any]:
    """JSON of the form {"name": {"targets": [X, Y], "attributes": [A, B]}}, where each letter is a list of words."""
    try:
        tests = {name: (test["targets"], test["attributes"]) for name, test in read_json(source).items()}
        if all(
            isinstance(word, str)
            for test in tests.values()
            for sets in test
            for words in sets
            for word in words
        ):
            return tests
    except (AttributeError, KeyError, TypeError):
        pass
    raise InputError(f'{source} must look like {{"name": {{"targets": [X, Y], "attributes": [A, B]}}}}.')
