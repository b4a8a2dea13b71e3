"""Learning a list of revealing words from a table, and writing a table's texts without them."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from efface._data.labels import combine
from efface._utils.paths import StrPath
from efface.errors import InputError
from efface.io import cells
from efface.io.formats import open_table, write_tables
from efface.io.label_columns import LabelColumns, find_column
from efface.io.metadata import with_columns
from efface.io.options import ReadOptions
from efface.io.table import Table
from efface.report.document import Grid
from efface.text.redactor import Redactor

SHOWN_TEXTS, SHOWN_CHARACTERS = 3, 160


def texts_in(table: Table, column: str) -> Iterator[str]:
    for piece in table.pieces([column]):
        yield from cells.as_text(piece.column(0)).fill_null("").to_pylist()


def fit_redactor(
    redactor: Redactor,
    path: StrPath,
    text: str,
    attribute: Sequence[str],
    task: str | None,
    split_column: str | None,
    reading: ReadOptions,
) -> Grid:
    """Fit on the rows that are not marked "test", and return a few of their texts before and after."""
    names = [name for name in (*attribute, task, split_column) if name]
    table = open_table(path, reading, wanted=[text, *names])
    columns = LabelColumns(table, names)
    is_fitted = ~columns.is_test(split_column) if split_column else np.ones(len(columns), bool)
    rows = np.flatnonzero(is_fitted)
    texts = list(itertools.compress(texts_in(table, find_column(table, text)), is_fitted))
    labels = combine({name: columns.labels(name, redactor.attribute_type, rows) for name in attribute})
    redactor.fit(texts, columns.labels(task, rows=rows) if task else None, sensitive_features=labels)
    starts = [textwrap.shorten(each, SHOWN_CHARACTERS) for each in texts[:: 1 + len(texts) // 1000]]
    changed = [pair for pair in zip(starts, redactor.transform(starts), strict=True) if pair[0] != pair[1]]
    return Grid("The start of a few texts", ("Before", "After"), changed[:SHOWN_TEXTS], prose=True)


def redact_file(redactor: Redactor, path: StrPath, text: str, output: StrPath, reading: ReadOptions) -> int:
    """Write the table with its texts redacted, a piece at a time, and return the number of rows."""
    table = open_table(path, reading, wanted=[text])
    if (column := find_column(table, text)) not in table.names:
        raise InputError(f"{column!r} is nested in {path}. Make it a column of its own.")
    table.head()  # refuses a table with no rows

    def redacted(piece: pa.Table) -> pa.Table:
        texts = cells.as_text(piece[column])
        missing = texts.is_null().to_numpy(zero_copy_only=False)
        return with_columns(piece, {column: pa.array(redactor.transform(texts), pa.string(), mask=missing)})

    write_tables(output, map(redacted, table.pieces()), table)
    return table.count_rows()
