"""The first sheet of an `.xlsx` workbook that has anything in it."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from efface.errors import InputError, require, warn
from efface.io import limits
from efface.io.delimited import TextCells
from efface.io.dialect import SAMPLE_RECORDS, header_index
from efface.io.source import reading


class ExcelTable(TextCells):
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), zipfile.ZipFile(path) as archive:
            limits.check_archive(archive, path)
        rows = _first_sheet(path)
        self.names, *rows = rows[header_index(rows[:SAMPLE_RECORDS]) :]
        columns = [pa.array([row[index] for row in rows], pa.string()) for index in range(len(self.names))]
        self._content = pa.Table.from_arrays(columns, self.names)

    def _all_rows(self) -> Iterable[pa.Table]:
        return [self._content]


def _first_sheet(path: Path) -> list[list[str]]:
    openpyxl = require("openpyxl", "excel")
    try:
        with path.open("rb") as stream:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {sheet.title: _cells(sheet.iter_rows(values_only=True)) for sheet in book.worksheets}
    except Exception as error:  # openpyxl lets its XML parser's errors through
        raise InputError(f"{path} is not a sound .xlsx workbook ({error}). Save it again.") from error
    filled = [title for title, rows in sheets.items() if rows]
    if not filled:
        raise InputError(f"{path} is empty.")
    if len(filled) > 1:
        warn(f"{path} has several sheets. The first, {filled[0]!r}, was read.")
    return sheets[filled[0]]


def _cells(values: Iterable[tuple[object, ...]]) -> list[list[str]]:
    """Rows of equal length, from the first that is not empty."""
    rows = [["" if cell is None else str(cell) for cell in row] for row in values]
    first = next((index for index, row in enumerate(rows) if any(map(str.strip, row))), len(rows))
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows[first:]]
