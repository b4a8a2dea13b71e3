"""Which cells of a word list are words, and which are its title, its header or remarks."""

import itertools
import re
import statistics
from pathlib import Path

from efface._utils.messages import some
from efface.errors import warn
from efface.io.dialect import find_dialect, records
from efface.io.options import ReadOptions

Row = list[str]

# A first row of these alone is a header. "female, male" may be a header or a pair, and is kept.
WORD_HEADING = re.compile(
    r"(words?|tokens?|terms?|groups?|sides?)[ _]?[0-9a-z]?|first|second|third|a|b|c", re.I
)
REMARK_HEADING = re.compile(r"(remark|note|comment)s?|source|description", re.I)


def table_rows(path: Path, encoding: str | None, uniform: bool = False) -> list[Row]:
    """The rows of words, with empty cells in place. A list without a separator is split at spaces.

    `uniform` says that every row has the same number of words, which makes a title easier to recognise.
    """
    options = ReadOptions(encoding=encoding)
    dialect = find_dialect(path, options, is_table=False)
    rows = [[cell.strip() for cell in row] for _, row in records(path, dialect, options)]
    rows = [row for row in rows if not " ".join(row).startswith(("# ", "sep=", "```"))]
    n_cells = [len(_filled(row)) for row in rows if any(row)]
    has_separator = sum(count > 1 for count in n_cells) >= len(n_cells) / 2
    if not has_separator:
        rows = [_split(" ".join(row)) for row in rows]
    rows = list(itertools.dropwhile(lambda row: not any(row), rows))
    while rows and _starts_with_title(rows, has_separator, uniform):
        warn(f"{path}: {' '.join(_filled(rows[0]))!r} was taken for a title.")
        rows = list(itertools.dropwhile(lambda row: not any(row), rows[1:]))
    rows = [row for row in rows if any(row)]
    is_table = has_separator or path.suffix.lower() in (".csv", ".tsv")
    return _without_header(rows, path) if is_table and rows and _is_header(rows[0]) else rows


def _filled(row: Row) -> Row:
    return [cell for cell in row if cell]


def _split(line: str) -> Row:
    """At plain spaces and tabs, up to a remark that starts with " # "."""
    return re.findall(r"[^ \t]+", line.partition(" # ")[0])


def _starts_with_title(rows: list[Row], has_separator: bool, uniform: bool) -> bool:
    first, others = _filled(rows[0]), [row for row in rows[1:] if any(row)]
    if len(others) < 2:
        return False
    is_set_apart = not any(rows[1]) or _is_header(rows[1])
    if has_separator:
        is_phrase = " " in first[0] or first[0][0].isupper()
        return len(first) == 1 and is_phrase and (uniform or is_set_apart)
    is_capitalised = first[0][0].isupper()
    if uniform and len(first) != statistics.mode(map(len, others)):
        return is_capitalised or is_set_apart
    return is_capitalised and is_set_apart and len(first) > 1 and not first[-1][0].isupper()


def _is_header(row: Row) -> bool:
    names = _filled(row)
    if (
        len(names) > 1
        and REMARK_HEADING.fullmatch(names[-1])
        and (len(names) > 2 or WORD_HEADING.fullmatch(names[0]))
    ):
        return True
    return bool(names) and all(map(WORD_HEADING.fullmatch, names))


def _without_header(rows: list[Row], path: Path) -> list[Row]:
    """Drop the header, and the columns that it names as remarks."""
    kept = [column for column, name in enumerate(rows[0]) if not REMARK_HEADING.fullmatch(name)]
    if any(rows[0][column] and not WORD_HEADING.fullmatch(rows[0][column]) for column in kept):
        warn(f"{path}: {', '.join(rows[0])!r} was taken for a header.")  # "she, he, notes" may be a pair
    if all(rows[0][column][-1:].isdigit() for column in kept):  # word1 is the first group, wherever it stands
        kept.sort(key=lambda column: rows[0][column][-1])
    return [[row[column] for column in kept if column < len(row)] + row[len(rows[0]) :] for row in rows[1:]]


def without_remarks(rows: list[Row], path: Path) -> list[Row]:
    """Drop the columns after the second that hold mostly phrases, numbers or nothing, and so not a group."""
    columns = [column for column in itertools.zip_longest(*rows, fillvalue="") if any(column)]
    kept = columns[:2]
    for column in columns[2:]:
        n_words = sum(bool(re.fullmatch(r"\S*[^\W\d]\S*", cell)) for cell in column)
        if n_words > len(column) / 2:
            kept.append(column)
        else:
            warn(f"{path}: the column with {some(_filled(list(column)), 2)} was taken for remarks.")
    return [list(row) for row in zip(*kept, strict=True) if any(row)]
