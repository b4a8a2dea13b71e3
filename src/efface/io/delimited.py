"""CSV and TSV. Every cell is read as text, so that an id such as 007 is written back as it came."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from efface.errors import InputError
from efface.io import cells, limits, metadata
from efface.io.dialect import find_dialect, records
from efface.io.header import SAMPLE_ROWS, Header, find_header, n_filled
from efface.io.source import Batch
from efface.io.table import Table

PIECE_CELLS = 2**18
# Leading zeros, and more digits than the type holds, mark an id, which stays text.
NUMBER_FORMS = {
    pa.int64(): r"^(-?(0|[1-9]\d{0,17}))?$",
    pa.float64(): r"^(-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d{1,2})?)?$",
    pa.bool_(): r"^(true|false|True|False|TRUE|FALSE)?$",
}


class TextCells(Table):
    """A table as people keep one: text in every cell, and perhaps empty rows."""

    header: Header

    def _rows(self) -> Iterable[list[str]]:
        """The rows below the header, each with a cell for every column."""
        raise NotImplementedError

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        return self._tables((row for row in self._rows() if any(map(str.strip, row))), columns)

    def with_empty_rows(self, columns: Sequence[str]) -> pa.Table:
        """An empty row may be one whose labels are all missing."""
        is_flat = set(columns) <= set(self.names)
        return pa.concat_tables(self._tables(self._rows(), columns) if is_flat else self.pieces(columns))

    def row_names(self) -> str | range | None:
        return self.names[0] if self.header.form == "none" else super().row_names()

    def _tables(self, rows: Iterable[list[str]], columns: Sequence[str] | None) -> Iterator[pa.Table]:
        names = columns or self.names
        schema = pa.schema(pa.field(name, pa.string(), metadata=cells.UNTYPED) for name in names)
        indices = [self.names.index(name) for name in columns] if columns else []
        most = PIECE_CELLS // max(len(self.names), 64)
        for piece in limits.in_pieces(rows, most, lambda row: len("".join(row))):
            chosen = ([row[i] for row in piece] for i in indices) if columns else zip(*piece, strict=True)
            yield pa.Table.from_arrays([pa.array(column, pa.string()) for column in chosen], schema=schema)


class DelimitedTable(TextCells):
    def _open(self) -> None:
        path, options = self.path, self.options
        self.dialect = find_dialect(path, options)
        self.separator = self.dialect.separator
        self.suffix = ".tsv" if self.separator == "\t" else ".csv"
        first = islice(records(path, self.dialect, options), SAMPLE_ROWS + (options.header_row or 0))
        self.header = find_header([row for _, row in first], options.header_row, self.wanted, path)
        self.names = self.header.names
        if len(self.names) > limits.MAX_WIDTH + 1024:
            limits.check_width(len(self.names), path)

    def _rows(self) -> Iterator[list[str]]:
        for line, row in islice(records(self.path, self.dialect, self.options), self.header.first_row, None):
            if len(row) == len(self.names):
                yield row
            elif not n_filled(row):
                yield [""] * len(self.names)
            else:
                raise InputError(
                    f"{self.path}: line {line} has {len(row)} cells, but the table has {len(self.names)} columns: "
                    f"{self.dialect.separator.join(row)[:60]!r}. Fix it, or give --separator or --header-row."
                )


def with_numbers(batches: Iterable[Batch], first: Batch, origin: Table) -> Iterator[Batch]:
    """For a format with types, give a numeric one to each text column in which every cell is a number."""
    names = [field.name for field in first.other_columns().schema if field.metadata == cells.UNTYPED]
    possible = {name: list(NUMBER_FORMS) for name in names if origin.names.count(name) == 1}
    for piece in origin.pieces(list(possible)) if possible else ():
        for name, dtypes in possible.items():
            dtypes[:] = [dtype for dtype in dtypes if cells.matches(piece[name], NUMBER_FORMS[dtype]).all()]
    # Only a column that is all empty fits every type.
    types = {name: dtypes[0] for name, dtypes in possible.items() if 0 < len(dtypes) < len(NUMBER_FORMS)}
    for batch in batches:
        texts = {name: batch.columns[name] for name in types}
        new = {name: pc.if_else(pc.equal(texts[name], ""), None, texts[name]) for name in types}
        new = {name: new[name].cast(dtype) for name, dtype in types.items()}
        yield replace(batch, columns=metadata.with_columns(batch.columns, new)) if new else batch


def write(stream: IO[bytes], tables: Iterable[pa.Table], origin: Table | None, separator: str = ",") -> None:
    """The header has the form that the origin's had, and a TSV that had no quoting gets none."""
    file = origin and origin.file
    form = file.header.form if isinstance(file, TextCells) else "whole"
    is_plain = isinstance(file, DelimitedTable) and file.dialect.quoting == "none" and separator == "\t"
    special = "[\r\n\t]" if is_plain and file and file.suffix == ".tsv" else f'["\r\n{separator}]'
    for index, table in enumerate(tables):
        if index == 0 and form != "none":
            names = ["" if name == f"({n})" else name for n, name in enumerate(table.column_names, 1)]
            header = _quoted(
                pa.array(names[1:] if form == "short" and not names[0] else names), special
            ).to_pylist()
            stream.write((separator.join(header) + "\n").encode())
        columns = []
        for field, column in zip(table.schema, table.columns, strict=True):
            text = cells.as_text(column, "{}" if field.metadata == cells.BRACES else "[]").fill_null("")
            columns.append(text if cells.is_number(field.type) else _quoted(text, special))
        lines = pc.binary_join_element_wise(*columns, separator).to_pylist()
        stream.write("".join(f"{line}\n" for line in lines).encode())


def _quoted(text: pa.Array, special: str) -> pa.Array:
    """PyArrow's writer quotes all text, after which some readers no longer take "12" for a number."""
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, special), quoted, text)
