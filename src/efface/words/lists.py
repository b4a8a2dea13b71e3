"""Reading word lists: plain text, CSV or JSON, the user's own or published ones by name."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from efface._utils.messages import some
from efface._utils.paths import StrPath
from efface.errors import InputError, warn
from efface.io.text_files import read_text
from efface.words import published
from efface.words.list_layout import Row, table_rows, without_remarks


def _locate(source: StrPath) -> Path:
    if Path(source).is_file():
        return Path(source)
    if name := published.full_name(str(source)):
        return published.fetch(name)
    raise InputError(f"There is no file at {source}, and no published list of that name.")


def read_json(source: StrPath) -> Any:
    path = _locate(source)
    try:
        return json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}).") from error


def _is_json(path: Path) -> bool:
    """Any bytes decode as Latin-1, so the encoding need not be known yet."""
    return path.suffix.lower() == ".json" or read_text(path, "latin-1").lstrip().startswith(("[", "{"))


def _json_rows(content: Any) -> Iterator[Row]:
    if isinstance(content, str):
        yield [content]
    elif isinstance(content, dict):
        for value in content.values():
            yield from _json_rows(value)
    elif isinstance(content, list):
        for item in content:
            values = list(item.values()) if isinstance(item, dict) else item
            cells = values if isinstance(values, list) else [values]
            yield [cell for cell in cells if isinstance(cell, str)]


def _manzini_list(path: Path) -> dict[str, Any] | None:
    """The content of a file in Manzini et al.'s format, which holds sets and stereotypes together."""
    content = read_json(path) if _is_json(path) else None
    return content if isinstance(content, dict) and "definite_sets" in content else None


def read_rows(source: StrPath, encoding: str | None = None) -> list[Row]:
    """The words of each line, or of each JSON entry. Of Manzini et al.'s files, the stereotypes."""
    path = _locate(source)
    if manzini := _manzini_list(path):
        rows = _stereotypes(manzini)
    elif _is_json(path):
        rows = list(_json_rows(read_json(path)))
    else:
        rows = table_rows(path, encoding)
    rows = [list(filter(None, row)) for row in rows if any(row)]
    if not rows:
        raise InputError(f"{path} holds no words.")
    return rows


def _stereotypes(manzini: dict[str, Any]) -> list[Row]:
    """One list for each group. They are nested by the type of analogy, then by the group."""
    templates = manzini.get("analogy_templates")
    types = templates.values() if isinstance(templates, dict) else ()
    return [row for each in types if isinstance(each, dict) for row in _json_rows(list(each.values()))]


def read_words(source: StrPath, encoding: str | None = None) -> list[str]:
    """Read every word of a list, once each.

    Parameters
    ----------
    source : str or path
        A text, CSV or JSON file, or the name of a published list.
    encoding : str, optional
        Of a text or CSV file that is not UTF-8, such as "cp1252".
    """
    return list(dict.fromkeys(word for row in read_rows(source, encoding) for word in row))


def read_pairs(source: StrPath, encoding: str | None = None) -> list[tuple[str, ...]]:
    """Read pairs of words, or larger sets that have one word for each group.

    A title, a header and columns of remarks are left out.

    Parameters
    ----------
    source : str or path
        A text or CSV file with one set on each line, a JSON list of sets, or the name of a published list.
    encoding : str, optional
        Of a text or CSV file that is not UTF-8, such as "cp1252".
    """
    path = _locate(source)
    if manzini := _manzini_list(path):
        rows = list(_json_rows(manzini["definite_sets"]))
    elif _is_json(path):
        rows = read_rows(path)
    else:
        rows = without_remarks(table_rows(path, encoding, uniform=True), path)
    return _as_sets(rows, source)


def _as_sets(rows: list[Row], source: StrPath) -> list[tuple[str, ...]]:
    sets = [tuple(filter(None, row)) for row in rows]
    if not sets:
        raise InputError(f"{source} holds no words.")
    size = max(2, statistics.mode(map(len, sets)))
    for number, words in enumerate(sets, 1):
        if len(words) != size:
            expected = "a pair of words" if size == 2 else f"a set of {size} words, like the others"
            raise InputError(f"{source}: entry {number} must be {expected}, but it is {list(words[:5])}.")
    if size > 2 and not published.full_name(Path(source).name):
        warn(
            f"{source} was read as {size} groups, such as {some(list(sets[0]), 5)}. Name a column 'remarks' to skip it."
        )
    return sets


def read_group_test(
    source: StrPath, encoding: str | None = None
) -> tuple[list[tuple[str, ...]], list[Row] | None]:
    """The sets to audit with and, if the file is in Manzini et al.'s format, each group's stereotypes."""
    manzini = _manzini_list(_locate(source))
    if manzini is None:
        return read_pairs(source, encoding), None
    sets = manzini.get("eval_targets") or manzini["definite_sets"]
    return _as_sets(list(_json_rows(sets)), source), _stereotypes(manzini) or None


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
        lists = [words for targets, attributes in tests.values() for words in (*targets, *attributes)]
        if all(isinstance(word, str) for words in lists for word in words):
            return tests
    except (AttributeError, KeyError, TypeError):
        pass
    raise InputError(f'{source} must look like {{"name": {{"targets": [X, Y], "attributes": [A, B]}}}}.')
