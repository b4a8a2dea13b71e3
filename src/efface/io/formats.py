"""Which reader a file needs, by its content, and which writer, by its name."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from efface._utils.atomic import StrPath, check_destination, replacing
from efface._utils.messages import some
from efface._utils.paths import Location
from efface.errors import InputError, warn
from efface.io import delimited, excel, jsonl, npy, npz, parquet, tensors
from efface.io.dialect import detect_encoding
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.source import Batch, Source, Table, TableSource, reading

ARRAY_READERS = {
    "npy": npy.read,
    "npz": npz.read,
    "safetensors": tensors.read,
    "folder": parquet.FolderSource,
}
TABLE_READERS: dict[str, Callable[[Path], Table]] = {
    "folder": parquet.FolderTable,
    "parquet": parquet.ParquetTable,
    "xlsx": excel.ExcelTable,
    "jsonl": jsonl.JsonLinesTable,
    "delimited": delimited.DelimitedTable,
}
ARRAY_WRITERS = {".npy": npy.write, ".npz": npz.write, ".safetensors": tensors.write}
TABLE_WRITERS: dict[str, Callable[[Path, Iterable[pa.Table]], None]] = {
    ".parquet": parquet.write,
    ".csv": delimited.write,
    ".tsv": partial(delimited.write, separator="\t"),
    ".jsonl": jsonl.write,
    ".ndjson": jsonl.write,
}
SUFFIXES = [*ARRAY_WRITERS, *TABLE_WRITERS]


def format_of(path: Path) -> str:
    if path.is_dir():
        return "folder"
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    with reading(path), path.open("rb") as stream:
        start, suffix = stream.read(64), path.suffix.lower()
    if not start:
        raise InputError(f"{path} is empty.")
    if start.startswith(npy.MAGIC):
        return "npy"
    if start.startswith(parquet.MAGIC):
        return "parquet"
    if start.startswith(b"PK\x03\x04"):
        return "xlsx" if suffix in (".xlsx", ".xlsm") or b".xml" in start else "npz"
    if start[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05":
        raise npz.refuse_pickle(path)
    if suffix in (".npy", ".npz", ".safetensors", ".parquet", ".xlsx"):
        raise InputError(f"{path} is not a sound {suffix} file: it does not begin like one. Save it again.")
    is_json = suffix in (".jsonl", ".ndjson", ".json")
    if is_json or start.decode(detect_encoding(path), "ignore").lstrip().startswith('{"'):
        return "jsonl"
    return "delimited"


def open_table(path: StrPath, reading: ReadOptions = DEFAULT_READING) -> Table:
    kind = format_of(path := Path(path))
    if kind not in TABLE_READERS:
        raise InputError(f"{path} holds arrays, not a table. Give CSV, TSV, Parquet, JSON Lines or .xlsx.")
    return TABLE_READERS[kind](path)


def open_vectors(path: StrPath, name: str | None = None, reading: ReadOptions = DEFAULT_READING) -> Source:
    """`name` picks a column, a prefix of numbered columns, or an array, where the file has several."""
    kind = format_of(path := Path(path))
    if kind in ARRAY_READERS:
        return ARRAY_READERS[kind](path, name)
    return TableSource(TABLE_READERS[kind](path), name)


def check_output(path: StrPath) -> Location:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot tell which format to write {path} in. End it with {', '.join(SUFFIXES)}.")
    return check_destination(path)


def write_vectors(
    path: StrPath,
    batches: Iterable[Batch],
    extras: dict[str, np.ndarray] | None = None,
    suffix: str | None = None,
) -> None:
    """Write the stream in the format that the path's ending names. The path changes only on success."""
    suffix = suffix or check_output(path).suffix.lower()
    extras, batches = extras or {}, iter(batches)
    first = next(batches)
    batches = itertools.chain([first], batches)
    left_behind = first.other_columns().column_names if suffix == ".npy" else []
    if suffix not in (".npz", ".safetensors"):
        left_behind += list(extras)
    if left_behind:
        warn(f"{path} has no place for {some(left_behind)}. Its rows are in the input's order.")
    with replacing(path) as draft:
        if suffix in ARRAY_WRITERS:
            ARRAY_WRITERS[suffix](draft, batches, extras)
        else:
            TABLE_WRITERS[suffix](draft, (batch.as_table() for batch in batches))
