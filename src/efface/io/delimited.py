"""CSV and TSV. Every cell is read as text, so that an id such as 007 is written back as it came."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from efface.errors import InputError
from efface.io import cells, dialect, limits
from efface.io.source import Table, reading


class TextCells(Table):
    """A table as people keep one: text in every cell, and perhaps empty rows."""

    untyped = True

    def _all_rows(self) -> Iterable[pa.Table]:
        raise NotImplementedError

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        for piece in self._all_rows():
            piece = piece.filter(_has_content(piece))
            yield piece if columns is None else piece.select(columns)

    def with_empty_rows(self, columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables(piece.select(columns) for piece in self._all_rows())


def _has_content(piece: pa.Table) -> pa.Array:
    def add(found: pa.Array, column: pa.ChunkedArray) -> pa.Array:
        if pc.all(found).as_py():
            return found
        return pc.or_(found, pc.not_equal(pc.utf8_trim_whitespace(column), ""))

    return reduce(add, piece.columns, pa.repeat(False, len(piece)))


class DelimitedTable(TextCells):
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self.dialect = dialect.detect(path)
        self.names = self.dialect.names

    def _all_rows(self) -> Iterator[pa.Table]:
        ragged = []

        def on_ragged(row: pacsv.InvalidRow) -> str:
            if not row.text.strip(f'{self.dialect.separator}" \t'):
                return "skip"
            ragged.append(row)
            return "error"

        keys = [str(index) for index in range(len(self.names))]  # the header may repeat a name
        read = pacsv.ReadOptions(
            column_names=keys,
            skip_rows=self.dialect.lines_before_data,
            encoding=self.dialect.encoding.removesuffix("-sig"),
            block_size=limits.MAX_RECORD_BYTES,
            use_threads=False,
        )
        parse = pacsv.ParseOptions(
            delimiter=self.dialect.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        )
        convert = pacsv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
        try:
            with pa.OSFile(str(self.path)) as file, pacsv.open_csv(file, read, parse, convert) as reader:
                for batch in reader:
                    yield pa.Table.from_batches([batch]).rename_columns(self.names)
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            raise InputError(
                f"{self.path}: line {ragged[0].number} has {ragged[0].actual_columns} cells, but the header has "
                f"{ragged[0].expected_columns}: {ragged[0].text[:60]!r}. Mend or remove that line."
            ) from error


def write(path: Path, tables: Iterable[pa.Table], separator: str = ",") -> None:
    options = pacsv.WriteOptions(include_header=False, delimiter=separator)
    with path.open("wb") as stream:
        for index, table in enumerate(tables):
            if index == 0:
                header = io.StringIO()
                csv.writer(header, delimiter=separator, lineterminator="\n").writerow(table.column_names)
                stream.write(header.getvalue().encode())
            columns = [
                column if _is_plain_number(column.type) else cells.as_text(column) for column in table.columns
            ]
            pacsv.write_csv(pa.Table.from_arrays(columns, table.column_names), stream, options)


def _is_plain_number(kind: pa.DataType) -> bool:
    return cells.is_number(kind) and not pa.types.is_float16(kind)
