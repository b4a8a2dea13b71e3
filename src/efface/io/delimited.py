"""CSV and TSV. Every cell is read as text, so that an id such as 007 is written back as it came."""

import csv
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from statistics import mode
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from efface._utils.paths import Location, StrPath, locate
from efface.errors import InputError
from efface.io import cells, limits
from efface.io.header import SAMPLE_ROWS, find_header, n_filled, restore_blanks
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.source import Table, reading
from efface.io.text_files import read_lines

SEPARATORS = ",;\t|"
SAMPLE_LINES = 10_000  # NumPy prints one vector over many lines
PIECE_CELLS = 2**18


class TextCells(Table):
    """A table as people keep one: text in every cell, and perhaps empty rows."""

    def _rows(self) -> Iterable[list[str]]:
        """The rows below the header, each with a cell for every column."""
        raise NotImplementedError

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        return self._tables((row for row in self._rows() if any(map(str.strip, row))), columns)

    def with_empty_rows(self, columns: Sequence[str]) -> pa.Table | None:
        if not set(columns) <= set(self.names):
            return None
        return pa.concat_tables(self._tables(self._rows(), columns))

    def _tables(self, rows: Iterable[list[str]], columns: Sequence[str] | None) -> Iterator[pa.Table]:
        names = self.names if columns is None else columns
        schema = pa.schema(pa.field(name, pa.string(), metadata=cells.UNTYPED) for name in names)
        if columns is not None:
            indices = [self.names.index(name) for name in columns]
            rows = ([row[index] for index in indices] for row in rows)
        for piece in limits.in_pieces(
            rows, PIECE_CELLS // max(len(names), 4), lambda row: sum(map(len, row))
        ):
            arrays = [pa.array(column, pa.string()) for column in zip(*piece, strict=True)]
            yield pa.Table.from_arrays(arrays, schema=schema)


class DelimitedTable(TextCells):
    separator: str

    def __init__(self, path: Location, options: ReadOptions = DEFAULT_READING) -> None:
        self.path, self.options = path, options
        self.separator = options.delimiter or _separator(path, options.encoding)
        with closing(_records(path, self.separator, options.encoding)) as records:
            sample = [row for _, row in islice(records, max(SAMPLE_ROWS, options.header_row or 0))]
        self.names, self._first_row = find_header(sample, options.header_row, path)
        if len(self.names) > limits.MAX_WIDTH + 1024:
            limits.check_width(len(self.names), path)

    def _rows(self) -> Iterator[list[str]]:
        records = _records(self.path, self.separator, self.options.encoding)
        for line, row in islice(records, self._first_row, None):
            if len(row) == len(self.names):
                yield row
            elif not n_filled(row):
                yield [""] * len(self.names)
            else:
                raise InputError(
                    f"{self.path}: line {line} has {len(row)} cells, but the header has {len(self.names)}: "
                    f"{self.separator.join(row)[:60]!r}. Fix that line, or give --separator or --header-row."
                )


def _records(
    path: Location, separator: str, encoding: str | None
) -> Generator[tuple[int, list[str]], None, None]:
    """Each record's cells, with the number of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_BYTES))
    lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in read_lines(path, encoding):
            lines.append(line)
            yield line

    number = 1
    try:
        for row in csv.reader(remembered(), delimiter=separator):
            if len(lines) > 1:  # a stray quote must not swallow the rows after it
                next(csv.reader(lines, delimiter=separator, strict=True))
            yield number, row
            number += len(lines)
            lines.clear()
    except csv.Error as error:
        raise InputError(
            f"{path}: line {number} opens a quote that is not closed ({error}). Fix it."
        ) from None


def _separator(path: Location, encoding: str | None) -> str:
    """The separator that splits the most rows into the same number of cells."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_BYTES))
    lines = next(limits.in_pieces(read_lines(path, encoding), SAMPLE_LINES, len), [])

    def fit(separator: str) -> tuple[bool, float, bool, int]:
        records = islice(csv.reader(lines, delimiter=separator), SAMPLE_ROWS)
        rows = [row for row in records if n_filled(row)] or [[""]]
        n_cells = mode(len(row) for row in reversed(rows))
        even = [row for row in rows if len(row) == n_cells]
        # A single column of decimal commas splits evenly too, but its header does not.
        has_header = len(rows[0]) == n_cells or not all(cell.strip("- ").isdigit() for cell in even[0])
        cuts_vectors = any(re.match(r"\s*[\[{]\s*-?\d[^\]}]*$", cell) for cell in even[-1][:-1])
        return (
            n_cells > 1 and has_header and not cuts_vectors,
            len(even) / len(rows),
            separator != ",",
            n_cells,
        )

    with reading(path):
        return max(SEPARATORS, key=fit)


def read_cells(path: StrPath) -> list[list[str]]:
    """Every row of a small delimited file, title and header included. Rows may differ in length."""
    path = locate(path)
    return [row for _, row in _records(path, _separator(path, None), None)]


def write(stream: IO[bytes], tables: Iterable[pa.Table], separator: str = ",") -> None:
    for index, table in enumerate(tables):
        if index == 0:
            header = _quoted(pa.array(restore_blanks(table.column_names)), separator).to_pylist()
            stream.write((separator.join(header) + "\n").encode())
        columns = []
        for field, column in zip(table.schema, table.columns, strict=True):
            text = cells.as_text(column, "{}" if field.metadata == cells.BRACES else "[]").fill_null("")
            columns.append(text if cells.is_number(field.type) else _quoted(text, separator))
        lines = pc.binary_join_element_wise(*columns, separator).to_pylist()
        stream.write("".join(f"{line}\n" for line in lines).encode())


def _quoted(text: pa.Array, separator: str) -> pa.Array:
    """PyArrow's writer quotes all text, after which some readers no longer take "12" for a number."""
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f'["\r\n{separator}]'), quoted, text)
