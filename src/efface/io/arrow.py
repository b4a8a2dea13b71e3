"""Arrow IPC: the file format (Feather), and the stream format in which Hugging Face saves a dataset."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from efface._utils.paths import open_for_arrow
from efface.io import cells, metadata
from efface.io.table import Table


class ArrowTable(Table):
    def _open(self) -> None:
        with open_for_arrow(self.path) as stream:
            self.suffix = ".arrow" if stream.read(6) == b"ARROW1" else ".arrows"
            stream.seek(0)
            self.schema = (pa.ipc.open_file if self.suffix == ".arrow" else pa.ipc.open_stream)(stream).schema
            self.names = self.schema.names

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        with open_for_arrow(self.path) as stream:
            if self.suffix == ".arrows":
                batches = pa.ipc.open_stream(stream)
            else:
                file = pa.ipc.open_file(stream)
                batches = map(file.get_batch, range(file.num_record_batches))
            for batch in batches:
                batch.validate(full=True)  # the reader trusts a file's offsets
                yield pa.Table.from_batches([batch])


def without_dictionaries(table: pa.Table) -> pa.Table:
    """An Arrow file has one dictionary for a column, where Parquet has one for each row group."""
    names = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    return metadata.with_columns(table, {name: cells.whole(table[name]) for name in names})
