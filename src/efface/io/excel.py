"""One sheet of an `.xlsx` workbook."""

import zipfile
from collections.abc import Collection, Iterable

from efface._utils.messages import some
from efface._utils.paths import Location
from efface.errors import InputError, require, warn
from efface.io import limits
from efface.io.cells import normalized
from efface.io.delimited import TextCells
from efface.io.header import SAMPLE_ROWS, find_header, n_filled
from efface.io.options import ReadOptions
from efface.io.source import reading

Sheet = list[list[str]]


class ExcelTable(TextCells):
    """`wanted` are the names of columns that the caller will ask for, which tell the right sheet."""

    def __init__(self, path: Location, options: ReadOptions, wanted: Collection[str] = ()) -> None:
        self.path, self.options = path, options
        sheets = _read_sheets(path, options.decimal or ".")
        title = _choose(sheets, options.sheet, wanted, path)
        rows = sheets[title]
        sample = rows[: max(SAMPLE_ROWS, options.header_row or 0)]
        self.names, first_row = find_header(sample, options.header_row, path)
        self._content = rows[first_row:]

    def _rows(self) -> Iterable[list[str]]:
        return self._content


def _read_sheets(path: Location, decimal: str) -> dict[str, Sheet]:
    def as_text(cell: object) -> str:
        if isinstance(cell, float):
            return str(cell).replace(".", decimal)
        return "" if cell is None else str(cell)

    openpyxl = require("openpyxl", "excel")
    with reading(path), path.open("rb") as stream, zipfile.ZipFile(stream) as archive:
        limits.check_archive(archive, path)
    sheets = {}
    try:
        with path.open("rb") as stream:
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs record too small a size, which would hide rows
                rows = [list(map(as_text, row)) for row in sheet.iter_rows(values_only=True)]
                n_cells = max(map(len, rows), default=0)
                sheets[sheet.title] = [row + [""] * (n_cells - len(row)) for row in rows]
    except Exception as error:  # openpyxl lets its XML parser's errors through
        raise InputError(f"{path} is not a valid .xlsx workbook ({error}). Save it again.") from error
    return sheets


def _choose(sheets: dict[str, Sheet], named: str | None, wanted: Collection[str], path: Location) -> str:
    """The first sheet that has the wanted columns, and is not a short cover beside a long table."""
    if named is not None:
        for title in sheets:
            if normalized(title) == normalized(named):
                return title
        raise InputError(f"{path} has no sheet {named!r}. Its sheets: {some(list(sheets))}.")
    sizes = {title: sum(map(n_filled, rows)) for title, rows in sheets.items()}
    filled = [title for title in sheets if sizes[title]]
    if not filled:
        raise InputError(f"{path} is empty.")

    def has_columns(title: str) -> bool:
        top = ({normalized(cell) for cell in row} for row in sheets[title][:SAMPLE_ROWS])
        return any(set(map(normalized, wanted)) <= row for row in top)

    suitable = list(filter(has_columns, filled)) or filled
    largest = max(sizes[title] for title in suitable)
    chosen = next(title for title in suitable if sizes[title] >= largest / 4)
    if len(filled) > 1:
        warn(f"{path} has several sheets, and {chosen!r} was read. Name another with --sheet.")
    return chosen
