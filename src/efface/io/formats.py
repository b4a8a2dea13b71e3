"""Which reader a file needs, by its content, and which writer, by its name."""

import itertools
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import PurePath
from typing import IO

import numpy as np
import pyarrow as pa

from efface._utils.atomic import check_destination, replacing
from efface._utils.messages import some
from efface._utils.paths import Location, StrPath, locate
from efface.errors import InputError, warn
from efface.io import arrow, column_types, delimited, excel, jsonl, npy, npz, parquet, tensors
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.parts import FolderSource, FolderTable
from efface.io.source import Batch, Source, Table, TableSource, reading
from efface.io.text_files import open_text

MAGIC = {
    npy.MAGIC: "npy",
    parquet.MAGIC: "parquet",
    arrow.FILE_MAGIC: "arrow",
    arrow.STREAM_MAGIC: "arrow",
    b"PK\x03\x04": "zip",
}
ARRAY_READERS = {"npy": npy.read, "npz": npz.read, "safetensors": tensors.read}
TABLE_READERS: dict[str, Callable[[Location, ReadOptions], Table]] = {
    "parquet": parquet.ParquetTable,
    "arrow": arrow.ArrowTable,
    "jsonl": jsonl.JsonLinesTable,
    "delimited": delimited.DelimitedTable,
}

TableWriter = Callable[[IO[bytes], Iterable[pa.Table]], None]
ARRAY_WRITERS = {".npy": npy.write, ".npz": npz.write, ".safetensors": tensors.write}
TEXT_WRITERS: dict[str, TableWriter] = {
    ".csv": delimited.write,
    ".tsv": partial(delimited.write, separator="\t"),
    ".jsonl": jsonl.write,
    ".ndjson": jsonl.write,
}
TABLE_WRITERS: dict[str, TableWriter] = {
    ".parquet": parquet.write,
    ".arrow": arrow.write,
    ".feather": arrow.write,
    ".arrows": partial(arrow.write, as_stream=True),
    **TEXT_WRITERS,
}
COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
SUFFIXES = [*ARRAY_WRITERS, *TABLE_WRITERS]


def format_of(path: Location, encoding: str | None = None) -> str:
    if path.is_dir():
        return "folder"
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    with reading(path), path.open("rb") as stream:
        start = stream.read(512)
    if not start:
        raise InputError(f"{path} is empty.")
    suffix = path.suffix.lower()
    kind = next((kind for magic, kind in MAGIC.items() if start.startswith(magic)), None)
    if kind == "zip":
        if suffix in (".xlsx", ".xlsm") or b".xml" in start[:64]:
            return "xlsx"
        kind = "npz" if suffix != ".zip" or b".npy" in start else None
    if kind is not None:
        return kind
    if start[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05":
        raise npz.refuse_pickle(path)
    if suffix in (".xlsx", *SUFFIXES) and suffix not in TEXT_WRITERS:
        raise InputError(f"{path} is not a valid {suffix} file: it does not begin like one. Save it again.")
    with open_text(path, encoding) as text:
        is_json = text.read(64).lstrip().startswith('{"')
    return "jsonl" if is_json or {".jsonl", ".ndjson", ".json"} & set(_endings(path)) else "delimited"


def _endings(path: Location) -> list[str]:
    """The name's ending, after the one before it if that is a compressor's."""
    endings = PurePath(path.name.lower()).suffixes
    return endings[-2:] if path.suffix.lower() in (*COMPRESSORS, ".xz", ".zip") else endings[-1:]


def open_table(path: StrPath, reading: ReadOptions = DEFAULT_READING, wanted: Collection[str] = ()) -> Table:
    """Open a table or a folder of tables.

    Parameters
    ----------
    path : path or URI
        The file or folder.
    reading : ReadOptions
        What the user stated about its format.
    wanted : collection of str
        Columns that will be asked for. They choose among a workbook's sheets.
    """
    path = locate(path)
    kind = format_of(path, reading.encoding)
    if kind == "folder":
        return FolderTable(path, reading, partial(open_table, reading=reading))
    if kind == "xlsx":
        return excel.ExcelTable(path, reading, wanted)
    if kind in ARRAY_READERS:
        raise InputError(f"{path} holds arrays, not a table. Give CSV, TSV, Parquet, JSON Lines or .xlsx.")
    return TABLE_READERS[kind](path, reading)


def open_vectors(path: StrPath, name: str | None = None, reading: ReadOptions = DEFAULT_READING) -> Source:
    """Open the vectors in a file or folder.

    Parameters
    ----------
    path : path or URI
        The file or folder.
    name : str, optional
        A column, a dotted path, a prefix of numbered columns, or an array.
    reading : ReadOptions
        What the user stated about its format.
    """
    path = locate(path)
    kind = format_of(path, reading.encoding)
    if kind in ARRAY_READERS:
        return ARRAY_READERS[kind](path, name, reading)
    table = open_table(path, reading)
    return FolderSource(table, name) if isinstance(table, FolderTable) else TableSource(table, name)


def output_suffix(path: StrPath) -> str | None:
    """The ending that names an output's format, such as .parquet or .csv.gz, if it has one."""
    kind, *compression = _endings(locate(path)) or [""]
    known = kind in TEXT_WRITERS and compression[0] in COMPRESSORS if compression else kind in SUFFIXES
    return "".join((kind, *compression)) if known else None


def own_suffix(table: Table) -> str:
    """The ending that names the format of this table's file."""
    compression = table.path.suffix.lower() if table.path.suffix.lower() in COMPRESSORS else ""
    if isinstance(table, arrow.ArrowTable):
        return ".arrows" if table.is_stream else ".arrow"
    if isinstance(table, jsonl.JsonLinesTable):
        return f".jsonl{compression}"
    if isinstance(table, delimited.DelimitedTable):
        return (".tsv" if table.separator == "\t" else ".csv") + compression
    return ".parquet"


def check_output(path: StrPath) -> Location:
    if output_suffix(path) is None:
        raise InputError(
            f"Cannot tell which format to write {path} in. End it with {', '.join(SUFFIXES)}. "
            f"Text formats may add {', '.join(COMPRESSORS)}."
        )
    return check_destination(path)


def write_vectors(
    path: StrPath,
    batches: Iterable[Batch],
    extras: dict[str, np.ndarray] | None = None,
    suffix: str | None = None,
    origin: Table | None = None,
) -> None:
    """Write a stream of batches. The path changes only on success.

    Parameters
    ----------
    path : path or URI
        The file to write.
    batches : iterable of Batch
        The vectors with their other columns.
    extras : dict of arrays, optional
        Arrays that only .npz and safetensors have a place for.
    suffix : str, optional
        The format, if it is not the one that the path's ending names.
    origin : Table, optional
        The table that the batches came from. Its numbers stay numbers, even if it is a CSV file.
    """
    if suffix is None or suffix in COMPRESSORS:
        suffix = output_suffix(check_output(path))
    kind, *compression = PurePath(f"name{suffix}").suffixes
    batches = iter(batches)
    first = next(batches)
    _note_left_behind(path, kind, first, list(extras or {}))
    batches = itertools.chain([first], batches)
    if origin is not None and kind not in (".csv", ".tsv", ".npy"):
        batches = column_types.with_numbers(batches, first, origin)
    with replacing(path) as draft:
        if kind in ARRAY_WRITERS:
            ARRAY_WRITERS[kind](draft, batches, extras or {})
            return
        tables: Iterable[pa.Table] = (batch.as_table() for batch in batches)
        if kind not in (".csv", ".tsv"):
            tables = map(column_types.with_distinct_names, tables)
        if kind in (".arrow", ".feather") and not isinstance(origin, arrow.ArrowTable):
            tables = map(column_types.without_dictionaries, tables)
        with pa.output_stream(draft, COMPRESSORS[compression[0]] if compression else None) as stream:
            TABLE_WRITERS[kind](stream, tables)


def _note_left_behind(path: StrPath, kind: str, first: Batch, extras: list[str]) -> None:
    names = first.other_columns().column_names if kind == ".npy" else []
    if kind in ARRAY_WRITERS and first.layout.path:
        names.append(f"{first.layout.names[0]}.*")
    if kind not in (".npz", ".safetensors"):
        names += extras
    if names:
        warn(f"{path} has no place for {some(names)}. Its rows are in the input's order.")
