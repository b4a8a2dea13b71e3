"""One sheet of an `.xlsx` workbook."""

import zipfile
from collections.abc import Collection, Iterable

from efface._utils.messages import some
from efface._utils.paths import Location
from efface.errors import InputError, require, warn
from efface.io import limits
from efface.io.cells import normalized
from efface.io.delimited import TextCells
from efface.io.header import SAMPLE_ROWS, find_header, has_names, n_filled
from efface.io.table import named_errors

Sheet = list[list[str]]


class ExcelTable(TextCells):
    suffix = ".xlsx"

    def _open(self) -> None:
        sheets = _read_sheets(self.path, self.options.decimal or ".")
        self._sheet = sheets[_choose(sheets, self.options.sheet, self.wanted, self.path)]
        sample = self._sheet[: SAMPLE_ROWS + (self.options.header_row or 0)]
        self.header = find_header(sample, self.options.header_row, self.wanted, self.path)
        self.names = self.header.names

    def _rows(self) -> Iterable[list[str]]:
        return self._sheet[self.header.first_row :]


def _read_sheets(path: Location, decimal: str) -> dict[str, Sheet]:
    def as_text(cell: object) -> str:
        if isinstance(cell, float):
            return str(cell).replace(".", decimal)
        return "" if cell is None else str(cell)

    openpyxl, sheets = require("openpyxl", "excel"), {}
    # openpyxl lets its XML parser's errors through.
    with named_errors(path, Exception), path.open("rb") as stream:
        limits.check_archive(zipfile.ZipFile(stream), path)
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs record too small a size, which would hide rows
            rows = [list(map(as_text, row)) for row in sheet.iter_rows(values_only=True)]
            n_cells = max(map(len, rows), default=0)
            sheets[sheet.title] = [row + [""] * (n_cells - len(row)) for row in rows]
    return sheets


def _choose(sheets: dict[str, Sheet], named: str | None, wanted: Collection[str], path: Location) -> str:
    """The one sheet that has the wanted columns, and is not a short cover beside a long table."""
    titles = [title for title in sheets if named is None or normalized(title) == normalized(named)]
    if not titles:
        raise InputError(f"{path} has no sheet {named!r}. Its sheets: {some(list(sheets))}.")
    fitting = [each for each in titles if any(has_names(row, wanted) for row in sheets[each][:SAMPLE_ROWS])]
    sizes = {title: sum(map(n_filled, sheets[title])) for title in fitting or titles}
    chosen, *rivals = [title for title in sizes if sizes[title] >= max(sizes.values()) / 4]
    if any(sheets[title] != sheets[chosen] for title in rivals):
        raise InputError(f"The sheets {some([chosen, *rivals])} of {path} all fit. Name one with --sheet.")
    if len(titles) > 1:
        warn(f"{path} has several sheets, and {chosen!r} was read. Name another with --sheet.")
    return chosen
