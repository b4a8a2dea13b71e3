"""Parquet files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from efface._utils.paths import Location, open_for_arrow
from efface.io import cells, limits, metadata
from efface.io.options import ReadOptions
from efface.io.source import Table, reading

MAGIC = b"PAR1"


class ParquetTable(Table):
    n_rows: int

    def __init__(self, path: Location, options: ReadOptions) -> None:
        self.path, self.options = path, options
        with reading(path), self._open("us") as file:
            self.names, self.n_rows = file.schema_arrow.names, file.metadata.num_rows
            self._index = metadata.pandas_index(file.schema_arrow, self.n_rows)
            self._int96_unit = "ns" if _int96_fits_nanoseconds(file) else "us"

    def pandas_index(self) -> str | range | None:
        return self._index or super().pandas_index()

    @contextmanager
    def _open(self, int96_unit: str) -> Iterator[pq.ParquetFile]:
        with open_for_arrow(self.path) as stream:
            # With a buffer, pages are read as they are needed, and not a whole row group at once.
            yield pq.ParquetFile(
                stream, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
            )

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        with self._open(self._int96_unit) as file:
            count = 0
            for batch in file.iter_batches(_batch_rows(file, columns), columns=columns, use_threads=False):
                count += len(batch)
                piece = pa.Table.from_batches([batch])
                yield piece if columns is None else piece.select(columns)
        if count != self.n_rows:
            raise EOFError(f"it has {count:,} rows, but its footer says {self.n_rows:,}")


def _int96_fits_nanoseconds(file: pq.ParquetFile) -> bool:
    """INT96 timestamps have nanoseconds and any year. Arrow's have one or the other; Spark's lack the first."""
    schema = file.schema_arrow
    leaves = {leaf.path for leaf in file.schema if leaf.physical_type == "INT96"}
    if not leaves or metadata.SPARK in (schema.metadata or {}) or not leaves <= set(schema.names):
        return False
    limit = 2**63 // 1000
    for batch in file.iter_batches(columns=sorted(leaves), use_threads=False):
        for column in batch.columns:
            if (abs(column.cast(pa.int64()).fill_null(0).to_numpy()) >= limit).any():
                return False
    return True


def _batch_rows(file: pq.ParquetFile, columns: Sequence[str] | None) -> int:
    """From the size of the first rows. PyArrow aborts if asked for the column sizes in a damaged footer."""
    first = next(file.iter_batches(16, columns=columns, use_threads=False), None)
    return limits.batch_rows(max(1, first.nbytes // (4 * len(first)))) if first else 1


def write(stream: IO[bytes], tables: Iterable[pa.Table]) -> None:
    tables = iter(tables)
    first = next(tables)
    # Floats neither repeat nor compress, and trying costs more than erasing them.
    plain = [
        field.name
        for field in first.schema
        if not (cells.is_list(field.type) or pa.types.is_floating(field.type))
    ]
    with pq.ParquetWriter(stream, first.schema, use_dictionary=plain, write_statistics=plain) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(metadata.conformed(table, first.schema))
