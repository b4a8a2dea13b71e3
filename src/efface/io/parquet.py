"""Parquet: one file, or a folder of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from efface.errors import InputError
from efface.io import cells, limits
from efface.io.source import Batch, Source, Table, TableSource, reading

MAGIC = b"PAR1"
MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetTable(Table):
    """`partitions` are columns that a folder's `key=value` names give to each of the file's rows."""

    def __init__(self, path: Path, partitions: dict[str, str | None] | None = None) -> None:
        self.path = path
        with reading(path), self._open() as file:
            self.names, self.n_rows = file.schema_arrow.names, file.metadata.num_rows
            self._pandas = file.schema_arrow.pandas_metadata or {}
            self._batch_rows = limits.batch_rows(_values_per_row(file.metadata))
        self._partitions = {key: value for key, value in (partitions or {}).items() if key not in self.names}
        self.names += list(self._partitions)

    def pandas_index(self) -> str | range | None:
        match self._pandas.get("index_columns"):
            case [{"kind": "range", "start": start, "stop": stop, "step": step}]:
                index = range(start, stop, step)
                return index if len(index) == self.n_rows else None
            case [str(name)] if name in self.names:
                return name
        return super().pandas_index()

    def _open(self) -> pq.ParquetFile:
        # With a buffer, pages are read as they are needed, and not a whole row group at once.
        return pq.ParquetFile(self.path, buffer_size=2**20, pre_buffer=False)

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        stored = None if columns is None else [name for name in columns if name not in self._partitions]
        with self._open() as file:
            for batch in file.iter_batches(self._batch_rows, columns=stored, use_threads=False):
                piece = pa.Table.from_batches([batch])
                for key, value in self._partitions.items():
                    if columns is None or key in columns:
                        piece = piece.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                yield piece


def _values_per_row(metadata: pq.FileMetaData) -> int:
    if not metadata.num_rows or not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    return int(
        max(1, sum(group.column(i).num_values for i in range(group.num_columns)) // max(group.num_rows, 1))
    )


def files_in(folder: Path) -> list[Path]:
    """In natural order, so that part-2 comes before part-10. Names that begin with . or _ are not data."""

    def natural(path: Path) -> list[str | int]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]

    def is_data(path: Path) -> bool:
        if not path.is_file() or any(part[0] in "._" for part in path.relative_to(folder).parts):
            return False
        with path.open("rb") as stream:
            return path.suffix.lower() in (".parquet", ".pq") or stream.read(4) == MAGIC

    if files := sorted(filter(is_data, folder.rglob("*")), key=natural):
        return files
    raise InputError(f"The folder {folder} has no Parquet files. Name a file, or a folder of .parquet files.")


class FolderTable(Table):
    def __init__(self, path: Path) -> None:
        self.path = path = path.absolute()  # Ray's workers start in another folder
        self.parts = [ParquetTable(file, _partitions(file.relative_to(path))) for file in files_in(path)]
        self.names, self.n_rows = self.parts[0].names, sum(part.n_rows or 0 for part in self.parts)
        for part in self.parts:
            if differing := sorted(set(part.names) ^ set(self.names)):
                raise InputError(
                    f"{part.path} and {self.parts[0].path} differ in the column {differing[0]!r}."
                )

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        for part in self.parts:
            yield from part.pieces(columns)


def _partitions(relative: Path) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in relative.parent.parts if "=" in part)
    return {unquote(key): None if value == MISSING_PARTITION else unquote(value) for key, value in pairs}


def open_part(part: ParquetTable, name: str | None, width: int) -> Source:
    source = TableSource(part, name)
    if source.width != width:
        raise InputError(
            f"{part.path} has vectors of width {source.width}, but the first file has width {width}."
        )
    return source


class FolderSource(Source):
    """Reads file by file, so that a message names the file and the row in it."""

    table: FolderTable

    def __init__(self, path: Path, name: str | None) -> None:
        self.table, self.name, self.extras = FolderTable(path), name, {}
        self.path, self.n_rows = self.table.path, self.table.n_rows
        self.parts = [part for part in self.table.parts if part.n_rows]
        self.layout = TableSource(self.parts[0] if self.parts else self.table, name).layout
        self.width = self.layout.width

    def batches(self) -> Iterator[Batch]:
        for part in self.parts:
            yield from open_part(part, self.name, self.width).batches()


def write(path: Path, tables: Iterable[pa.Table]) -> None:
    tables = iter(tables)
    table = next(tables)
    schema = table.schema
    # Floats neither repeat nor compress, and trying costs more than erasing them.
    plain = [
        field.name for field in schema if not (cells.is_list(field.type) or pa.types.is_floating(field.type))
    ]
    with pq.ParquetWriter(path, schema, use_dictionary=plain, write_statistics=plain) as writer:
        writer.write_table(table)
        for table in tables:
            writer.write_table(table if table.schema == schema else table.select(schema.names).cast(schema))
