"""Arrow IPC: the file format (Feather), and the stream format in which Hugging Face saves a dataset."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import pyarrow as pa

from efface._utils.paths import Location, open_for_arrow
from efface.io import metadata
from efface.io.options import ReadOptions
from efface.io.source import Table, reading

FILE_MAGIC, STREAM_MAGIC = b"ARROW1", b"\xff\xff\xff\xff"


class ArrowTable(Table):
    def __init__(self, path: Location, options: ReadOptions) -> None:
        self.path, self.options = path, options
        with reading(path), open_for_arrow(path) as stream:
            self.is_stream = stream.read(len(FILE_MAGIC)) != FILE_MAGIC
            stream.seek(0)
            self._schema = (pa.ipc.open_stream if self.is_stream else pa.ipc.open_file)(stream).schema
            self.names = self._schema.names

    def pandas_index(self) -> str | range | None:
        return metadata.pandas_index(self._schema, self.count_rows()) or super().pandas_index()

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        with open_for_arrow(self.path) as stream:
            if self.is_stream:
                batches = pa.ipc.open_stream(stream)
            else:
                file = pa.ipc.open_file(stream)
                batches = map(file.get_batch, range(file.num_record_batches))
            for batch in batches:
                batch.validate(full=True)  # the reader trusts a file's offsets
                piece = pa.Table.from_batches([batch])
                yield piece if columns is None else piece.select(columns)


def write(stream: IO[bytes], tables: Iterable[pa.Table], as_stream: bool = False) -> None:
    tables = iter(tables)
    first = next(tables)
    with (pa.ipc.new_stream if as_stream else pa.ipc.new_file)(stream, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(metadata.conformed(table, first.schema))
