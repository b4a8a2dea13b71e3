"""A folder of files, as Spark, Ray, pandas or Hugging Face writes one, read as a single table.

`pyarrow.dataset` reads no Arrow stream or `.npy`, and silently drops the columns that its first file lacks.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from efface._utils.messages import some
from efface._utils.paths import Location, StorePath, list_files
from efface.errors import InputError, warn
from efface.io import cells, manifests, metadata
from efface.io.options import ReadOptions
from efface.io.source import Source
from efface.io.table import Table
from efface.io.text_files import endings

MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"
PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
STORE_THREADS = 16
NOT_DATA = re.compile(r"(^|/)(readme|licen[cs]e|cache-[^/]*\.arrow$)|\.(md|py|ya?ml|log|crc)$", re.IGNORECASE)


def visible_files(names: Iterable[str]) -> list[str]:
    """In natural order, with part-2 before part-10. Names that begin with . or _ are not data."""
    names = [name for name in names if not re.search(r"(^|/)[._]", name)]
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(40), name))


class Part(Table):
    """One file of a folder, with the `constants` of a Delta log, or else those of `key=value` folder names."""

    def __init__(self, file: Table, name: str, constants: dict[str, pa.Scalar]) -> None:
        self.path, self.options, self.vectors = file.path, file.options, file.vectors
        self.file, self.name, self.matrix, self.n_rows = file, name, file.matrix, file.count_rows()
        for key, value in [] if constants else PARTITION.findall(name):
            text = None if value == MISSING_PARTITION else unquote(value)
            constants[unquote(key)] = pa.scalar(text, pa.string())
        self.constants = {key: value for key, value in constants.items() if key not in file.names}
        self.names = [*file.names, *self.constants]
        self.types: dict[str, pa.DataType] = {}  # of the columns whose types differ among the folder's files

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        stored = columns and ([name for name in columns if name not in self.constants] or self.file.names[:1])
        for piece in self.file.pieces(stored):
            new = {key: pa.repeat(value, len(piece)) for key, value in self.constants.items()}
            for name in self.types.keys() & piece.column_names:
                new[name] = cells.whole(piece[name]).cast(self.types[name])
            yield metadata.with_columns(piece, new) if new else piece


class FolderTable(Table):
    def __init__(
        self, path: Location, options: ReadOptions, wanted: Collection[str], vectors: str, opener: Callable
    ) -> None:
        self._open_file = lambda name: opener(self.path / name, options, wanted, vectors)
        # Workers start in another folder.
        super().__init__(path if isinstance(path, StorePath) else path.absolute(), options, wanted, vectors)

    def _open(self) -> None:
        self.is_delta = (self.path / "_delta_log").is_dir()
        live: dict[str, Any]
        live = manifests.delta_files(self.path) if self.is_delta else dict.fromkeys(self._data_files())
        with ThreadPoolExecutor(STORE_THREADS if isinstance(self.path, StorePath) else 1) as pool:
            parts = pool.map(lambda name: Part(self._open_file(name), name, live[name] or {}), live)
            self.files = [part for part in parts if part.n_rows]
        if not self.files:
            raise InputError(f"{self.path} has no rows.")
        first, types = self.files[0], _common_types([part.file.schema for part in self.files])
        self.file, self.matrix = first.file, first.matrix
        self.has_order = not self.is_delta and not first.constants
        self.names, self.n_rows = first.names, sum(part.count_rows() for part in self.files)
        for part in self.files:
            part.types = types
            if differing := sorted(set(part.names) ^ set(self.names)):
                raise InputError(f"{part.path} and {first.path} differ in the column {differing[0]!r}.")

    def _data_files(self) -> list[str]:
        """The files that --files names, or else those of the one format that has what is wanted."""
        listing = list_files(self.path)
        # Spark writes a text file of no bytes for an empty partition.
        names = [name for name in listing if listing[name].size or not re.search(r"\.(json|csv|tsv)", name)]
        names = manifests.without_unlisted(self.path, visible_files(names))
        if chosen := [name for name in names if fnmatch(name, self.options.files or "")]:
            return chosen
        manifests.refuse_logged(self.path, list(listing))
        by_ending: dict[str, list[str]] = {}
        for name in (name for name in names if not NOT_DATA.search(name)):
            by_ending.setdefault(f"*{''.join(endings(name))}", []).append(name)
        suitable = [
            ending for ending in by_ending if len(by_ending) == 1 or self._suits(by_ending[ending][0])
        ]
        if len(suitable) != 1:
            found = some(suitable or list(by_ending)) or "no file"
            raise InputError(f"The rows of {self.path} may be in {found}. Name its data with --files.")
        if skipped := [name for ending in by_ending if ending != suitable[0] for name in by_ending[ending]]:
            warn(f"In {self.path}, these were not read: {some(skipped, 3)}.")
        return by_ending[suitable[0]]

    def _suits(self, name: str) -> bool:
        with suppress(InputError):
            part = Part(self._open_file(name), name, {})
            return all(map(part.matching_names, self.wanted)) if self.vectors is None else bool(Source(part))
        return False

    @property
    def parts(self) -> Sequence[Part]:
        return self.files

    def declared_order(self, column: str) -> tuple[str, ...]:
        return self.file.declared_order(column)

    def row_names(self) -> str | None:
        return names if isinstance(names := self.file.row_names(), str) else None

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        return (piece for part in self.files for piece in part.pieces(columns))


def file_names(table: Table) -> list[str]:
    """The path of each file inside a folder. A single file has none."""
    return [part.name for part in table.parts if isinstance(part, Part)]


def _common_types(schemas: list[pa.Schema]) -> dict[str, pa.DataType]:
    """A type for each column that is stored in several ways, such as text with and without a dictionary."""
    found: dict[str, set[pa.DataType]] = {}
    for schema in [schemas[0], *(schema for schema in schemas if schema != schemas[0])]:
        for field in schema:
            found.setdefault(field.name, set()).add(field.type)
    common = {}
    for name in (name for name in found if len(found[name]) > 1):
        plain = [pa.schema({name: cells.whole(pa.nulls(0, dtype)).type}) for dtype in found[name]]
        with suppress(pa.ArrowException):  # it is an error only if that column is needed
            common[name] = pa.unify_schemas(plain, promote_options="permissive").types[0]
    return common
