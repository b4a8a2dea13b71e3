"""A folder of tables, as Spark, Ray, pandas or Hugging Face writes one, read as a single table."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pyarrow as pa

from efface._utils.messages import some
from efface._utils.paths import Location, StorePath, list_files
from efface.errors import InputError, warn
from efface.io import metadata, parquet
from efface.io.options import ReadOptions
from efface.io.source import Batch, Source, Table, TableSource

MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"
STORE_THREADS = 16
# What a saved Hugging Face dataset keeps beside its rows.
SIDECARS = ("dataset_dict.json", "dataset_info.json", "state.json")
# A folder's data is the first of these kinds that it has.
KINDS = [
    re.compile(rf".*\.({endings})", re.IGNORECASE)
    for endings in (
        "parquet|pq",
        "arrows?|feather|ipc",
        r"(jsonl?|ndjson)(\.(gz|bz2|zst))?",
        r"(csv|tsv)(\.(gz|bz2|zst))?",
    )
]


def _natural(name: str) -> list[str | int]:
    """Sorts part-2 before part-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def visible_files(folder: Location) -> list[str]:
    """The relative names of a folder's files, in natural order. Names that begin with . or _ are not data."""
    names = [name for name in list_files(folder) if not re.search(r"(^|/)[._]", name)]
    return sorted(names, key=_natural)


def data_files(folder: Location) -> list[str]:
    def is_parquet(name: str) -> bool:
        with (folder / name).open("rb") as stream:
            return stream.read(4) == parquet.MAGIC

    names = [
        name
        for name in visible_files(folder)
        if name.rpartition("/")[2] not in SIDECARS and not re.search(r"(^|/)cache-[^/]*\.arrow$", name)
    ]
    kinds = {name: next((i for i, kind in enumerate(KINDS) if kind.fullmatch(name)), None) for name in names}
    # Hive gives its files no ending.
    kinds |= {name: 0 for name, kind in kinds.items() if kind is None and is_parquet(name)}
    found = [kind for kind in kinds.values() if kind is not None]
    if not found:
        raise InputError(f"The folder {folder} has no Parquet, Arrow, JSON Lines or CSV files.")
    first = min(found)
    if skipped := [name for name, kind in kinds.items() if kind not in (None, first)]:
        warn(f"{folder} holds files of several formats. These were not read: {some(skipped, 3)}.")
    return [name for name, kind in kinds.items() if kind == first]


class Part(Table):
    """One file of a folder, with the columns that `key=value` folder names give to each of its rows."""

    def __init__(self, file: Table, name: str) -> None:
        self.file, self.name, self.path, self.options = file, name, file.path, file.options
        self.n_rows, self.separator = file.count_rows(), file.separator
        pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
        self._partitions = {
            unquote(key): None if value == MISSING_PARTITION else unquote(value)
            for key, value in pairs
            if unquote(key) not in file.names
        }
        self.names = [*file.names, *self._partitions]

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        stored = None
        if columns is not None:
            stored = [name for name in columns if name not in self._partitions] or self.file.names[:1]
        for piece in self.file.pieces(stored):
            values = {key: pa.scalar(value, pa.string()) for key, value in self._partitions.items()}
            if values:
                repeated = {key: pa.repeat(value, len(piece)) for key, value in values.items()}
                piece = metadata.with_columns(piece, repeated)
            yield piece if columns is None else piece.select(columns)


class FolderTable(Table):
    """`open_file` opens one of the folder's files as a table."""

    def __init__(self, path: Location, options: ReadOptions, open_file: Callable[[Location], Table]) -> None:
        is_remote = isinstance(path, StorePath)
        self.path = path if isinstance(path, StorePath) else path.absolute()  # workers start elsewhere
        self.options = options
        sizes = list_files(self.path)
        # Spark writes a text file of no bytes for an empty partition.
        names = [name for name in data_files(self.path) if sizes[name] or KINDS[0].fullmatch(name)]
        with ThreadPoolExecutor(STORE_THREADS if is_remote else 1) as pool:
            parts = list(pool.map(lambda name: Part(open_file(self.path / name), name), names))
        self.parts = [part for part in parts if part.n_rows]
        if not self.parts:
            raise InputError(f"{path} has no rows.")
        first = self.parts[0]
        self.names, self.n_rows = first.names, sum(part.count_rows() for part in self.parts)
        for part in self.parts:
            if differing := sorted(set(part.names) ^ set(self.names)):
                raise InputError(f"{part.path} and {first.path} differ in the column {differing[0]!r}.")

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        for part in self.parts:
            yield from part.pieces(columns)


def open_part(part: Table, name: str | None, width: int) -> Source:
    source = TableSource(part, name)
    if source.width != width:
        raise InputError(
            f"{part.path} has vectors of dimension {source.width}, but the first file's have dimension {width}."
        )
    return source


class FolderSource(Source):
    """Reads file by file, so that a message names the file and the row in it."""

    def __init__(self, table: FolderTable, name: str | None) -> None:
        self.parts = table.parts
        first = TableSource(self.parts[0], name)
        super().__init__(table, first.layout, table.options)
        self.encoder = first.encoder
        self.name = self.layout.name  # every file must have its vectors in the same place

    def batches(self) -> Iterator[Batch]:
        for part in self.parts:
            yield from open_part(part, self.name, self.width).batches()
