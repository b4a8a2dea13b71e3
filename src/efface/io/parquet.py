"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from efface._utils.paths import open_for_arrow
from efface.io import cells, limits, metadata
from efface.io.table import Table


class ParquetTable(Table):
    suffix = ".parquet"

    def _open(self) -> None:
        with self._file("us") as file:
            self.schema, self.n_rows = file.schema_arrow, file.metadata.num_rows
            self.names = self.schema.names
            self._int96_unit = "ns" if _int96_fits_nanoseconds(file) else "us"

    @contextmanager
    def _file(self, int96_unit: str) -> Iterator[pq.ParquetFile]:
        with open_for_arrow(self.path) as stream:
            # With a buffer, pages are read as they are needed, and not a whole row group at once.
            yield pq.ParquetFile(
                stream, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
            )

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        with self._file(self._int96_unit) as file:
            count = 0
            for batch in file.iter_batches(_batch_rows(file, columns), columns=columns, use_threads=False):
                count += len(batch)
                yield pa.Table.from_batches([batch]).replace_schema_metadata(self.schema.metadata)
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


def new_writer(stream: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    # Floats neither repeat nor compress, and trying costs more than erasing them.
    plain = [f.name for f in schema if not (cells.is_list(f.type) or pa.types.is_floating(f.type))]
    return pq.ParquetWriter(stream, schema, use_dictionary=plain, write_statistics=plain)
