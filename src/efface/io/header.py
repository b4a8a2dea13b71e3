"""Finding a table's header below its title, in CSV and in spreadsheets."""

import re
from collections.abc import Sequence
from statistics import mode

from efface.errors import InputError, warn
from efface.io import cells

Rows = Sequence[Sequence[str]]
SAMPLE_ROWS = 60
DECIMAL = re.compile(r"\s*[-+]?(\d*[.,]\d+(e[-+]?\d+)?|\d+e[-+]?\d+)\s*", re.IGNORECASE)


def n_filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Rows, header_row: int | None, source: object) -> tuple[list[str], int]:
    """Return the columns' names and the index of the first row of data.

    Parameters
    ----------
    rows : sequence of sequences of str
        The table's first rows.
    header_row : int or None
        The header's row number, counting from 1, if the user gave it.
    source : object
        Names the table in messages.
    """
    if not any(map(n_filled, rows)):
        raise InputError(f"{source} is empty.")
    if header_row is not None:
        if header_row > len(rows) or not n_filled(rows[header_row - 1]):
            raise InputError(f"{source} has no header in row {header_row}. Check --header-row.")
        return _name_blanks(rows[header_row - 1]), header_row
    index = _header_index(rows)
    if titles := [row for row in rows[:index] if n_filled(row) and not row[0].startswith("sep=")]:
        warn(
            f"{source}: {len(titles)} row(s) above row {index + 1} were skipped as a title. "
            "If the header is elsewhere, give --header-row."
        )
    if not _holds_vector(rows[index]):
        return _name_blanks(rows[index]), index + 1
    # There is no header, as when np.savetxt wrote the file. The coordinates are numbered.
    names: list[str] = []
    n_coordinates = 0
    for position, cell in enumerate(rows[index]):
        is_coordinate = bool(DECIMAL.fullmatch(cell) or cell.strip().lstrip("-").isdigit())
        names.append(str(n_coordinates) if is_coordinate else f"column ({position + 1})")
        n_coordinates += is_coordinate
    return names, index


def _name_blanks(names: Sequence[str]) -> list[str]:
    """A blank is named by its position, but for the first cell, where it marks a pandas index."""
    return [name if name.strip() or number == 1 else f"({number})" for number, name in enumerate(names, 1)]


def restore_blanks(names: Sequence[str]) -> list[str]:
    return ["" if name == f"({number})" else name for number, name in enumerate(names, 1)]


def _header_index(rows: Rows) -> int:
    """The first row about as full as the table's rows, unless that one is data below a header with blanks."""
    used = [index for index, row in enumerate(rows) if n_filled(row)]
    # In a tie the later rows win, since titles come first.
    usual = mode(n_filled(rows[index]) for index in reversed(used))
    n_cells = mode(len(rows[index]) for index in reversed(used))
    if usual == 1 and used[0] + 1 not in used and len(used) > 1 and " " in rows[used[0]][0].strip():
        used = used[1:]  # in a table of one column, only an empty row below it tells a title from a header
    whole = [index for index in used if len(rows[index]) >= n_cells]
    full = next(index for index in whole if n_filled(rows[index]) >= max(min(usual, 2), 0.75 * usual))
    above = [index for index in whole if index < full]
    if above and (rows[above[-1]][-1].strip() or _resembles(rows[full], rows[full + 1 :])):
        return above[-1]
    return full


def _resembles(row: Sequence[str], below: Rows) -> bool:
    """Whether a row holds a value, or a form of number, that recurs below it in the same column."""

    def form(cell: str) -> str:
        return "0.0" if re.search(r"\d[.,]\d", cell) else re.sub(r"\d+", "0", cell.strip())

    seen = {(column, form(cell)) for other in below for column, cell in enumerate(other[:32])}
    recurs = [(column, form(cell)) in seen for column, cell in enumerate(row[:32]) if cell.strip()]
    return sum(recurs) >= len(recurs) / 2


def _holds_vector(row: Sequence[str]) -> bool:
    """Integers alone may be the names of columns."""
    n_decimals = sum(bool(DECIMAL.fullmatch(cell)) for cell in row)
    n_words = sum(not cell.strip().lstrip("-").isdigit() for cell in row) - n_decimals
    if any(cells.VECTOR.match(cell) and "." in cell for cell in row):
        return True
    return len(row) > 1 and n_decimals > n_words
