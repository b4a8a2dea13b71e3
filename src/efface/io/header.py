"""Finding a table's header, in CSV and in spreadsheets: below a title, one cell short, or absent."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import mode

from efface.errors import InputError, warn
from efface.io import cells

Rows = Sequence[Sequence[str]]
SAMPLE_ROWS = 60
DECIMAL = re.compile(r"\s*[-+−]?(\d*[.,]\d+(e[-+]?\d+)?|\d+e[-+]?\d+)\s*", re.IGNORECASE)
INTEGER = re.compile(r"\s*-?\d{1,18}\s*")


@dataclass(frozen=True)
class Header:
    names: list[str]
    first_row: int  # the index of the first row of data
    form: str = "whole"  # or "none", or "short" if it leaves out the rows' names, as R does


def n_filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, row)))


def usual_length(rows: Rows) -> int:
    """In a tie the later rows win, since titles come first."""
    return mode([len(row) for row in reversed(rows) if any(map(str.strip, row))] or [1])


def find_header(rows: Rows, header_row: int | None, wanted: Collection[str], source: object) -> Header:
    """`rows` are the first rows, `header_row` is the user's flag, and `wanted` are names that it should have."""
    if not any(map(n_filled, rows)):
        raise InputError(f"{source} is empty.")
    if header_row and (header_row > len(rows) or not n_filled(rows[header_row - 1])):
        raise InputError(f"{source} has no header in row {header_row}. Check --header-row.")
    n_cells = usual_length(rows)
    if header_row is not None:
        index, is_header = max(header_row - 1, 0), header_row > 0
    else:
        index, is_header = _top(rows, wanted)
        if any(n_filled(row) and not row[0].startswith("sep=") for row in rows[:index]):
            warn(f"{source}: what is above row {index + 1} was skipped as a title (see --header-row).")
    if not is_header:
        return Header([str(number) for number in range(1, n_cells + 1)], index, "none")
    names, form = list(rows[index]), "whole"
    below = [row for row in rows[index + 1 :] if len(row) == len(names) + 1 == n_cells]
    if below and not any(row[-1].strip() for row in below):  # each row ends in a separator
        names.append("")
    elif below and len({row[0] for row in below}) == len(below):
        warn(f"{source}: the header is one cell short, so each row's first cell was taken for its name.")
        names, form = ["", *names], "short"
    # A blank is named by its position, but for the first, which marks the rows' names.
    names = [name if name.strip() or number == 1 else f"({number})" for number, name in enumerate(names, 1)]
    return Header(names, index + 1, form)


def has_names(row: Sequence[str], wanted: Collection[str]) -> bool:
    return not wanted or set(map(cells.normalized, wanted)) <= set(map(cells.normalized, row))


def _top(rows: Rows, wanted: Collection[str]) -> tuple[int, bool]:
    """The table's first row, and whether that is a header. A row that holds a vector is never skipped."""
    used = [index for index, row in enumerate(rows) if n_filled(row)]
    n_cells, usual = usual_length(rows), mode(n_filled(rows[index]) for index in reversed(used))
    if usual == 1 and used[0] + 1 not in used and len(used) > 1 and " " in rows[used[0]][0].strip():
        used = used[1:]  # in a table of one column, only an empty row below it tells a title from a header

    def is_full(row: Sequence[str]) -> bool:
        return len(row) >= n_cells and n_filled(row) >= max(min(usual, 2), 0.75 * usual)

    top = next((index for index in used if is_full(rows[index]) or holds_vector(rows[index])), used[0])
    is_data = holds_vector(rows[top])
    above = [index for index in used if index < top and len(rows[index]) >= n_cells - is_data]
    is_title = not above or (above[-1] < top - 1 and n_filled(rows[above[-1]]) == 1 < n_cells)
    if not is_title and (is_data or rows[above[-1]][-1].strip()):  # a header with blanks, or a short one
        top, is_data = above[-1], False
    if is_data:
        return top, bool(wanted) and has_names(rows[top], wanted) and not all(map(str.isdigit, wanted))
    whole = (index for index in (top, *used) if len(rows[index]) >= n_cells - 1)
    return next((index for index in whole if has_names(rows[index], wanted)), top), True


def holds_vector(row: Sequence[str]) -> bool:
    if any(cells.VECTOR.match(cell) and len(cells.NUMBER.findall(cell)) > 1 for cell in row):
        return True
    n_decimals = sum(bool(DECIMAL.fullmatch(cell)) for cell in row)
    integers = [int(cell) for cell in row if INTEGER.fullmatch(cell)]
    # Integers that rise, or that count in any order, are the names of columns.
    ordered = sorted(set(integers))
    if integers == ordered or len(ordered) == len(integers) == ordered[-1] - ordered[0] + 1:
        integers = integers if n_decimals else []
    n_numbers = n_decimals + len(integers)
    return n_numbers > max(1, n_filled(row) - n_numbers) and (n_decimals > 0 or len(integers) > 3)
