"""Which reader a file needs, by its content, and which writer, by its name."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

import pyarrow as pa
from xopen import xopen

from efface._utils.atomic import check_destination, replacing
from efface._utils.messages import some
from efface._utils.paths import Location, StrPath, locate
from efface.errors import InputError, warn
from efface.io import arrow, delimited, excel, h5ad, jsonl, metadata, nested, npy, parquet, tensors
from efface.io.arrays import ArrayTable
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.parts import FolderTable
from efface.io.source import Batch, Source
from efface.io.table import Table, named_errors, refuse_pickle
from efface.io.text_files import COMPRESSED, ZIP_MAGIC, endings, open_text

READERS: dict[bytes, type[Table]] = {
    rb"\x93NUMPY": npy.NpyTable,
    rb"PAR1": parquet.ParquetTable,
    rb"ARROW1|\xff{4}": arrow.ArrowTable,
    rb"\x89HDF": h5ad.AnnDataTable,
    rb".{4}\0{4}\{": tensors.TensorsTable,
}


def _write_typed(new_writer: Any, stream: IO[bytes], tables: Iterator[pa.Table], origin: object) -> None:
    first = next(tables)
    with new_writer(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(metadata.conformed(table, first.schema))


ARRAY_WRITERS = {".npy": npy.write, ".npz": npy.write_archive, ".safetensors": tensors.write}
TEXT_WRITERS: dict[str, Callable[..., None]] = {
    ".csv": delimited.write,
    ".tsv": partial(delimited.write, separator="\t"),
    ".jsonl": jsonl.write_lines,
    ".ndjson": jsonl.write_lines,
    ".json": jsonl.write_document,
}
TABLE_WRITERS = TEXT_WRITERS | {
    ".parquet": partial(_write_typed, parquet.new_writer),
    ".arrow": partial(_write_typed, pa.ipc.new_file),
    ".feather": partial(_write_typed, pa.ipc.new_file),
    ".arrows": partial(_write_typed, pa.ipc.new_stream),
}
SUFFIXES = [*ARRAY_WRITERS, *TABLE_WRITERS]


def _reader_of(path: Location, encoding: str | None) -> type[Table]:
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    with named_errors(path), path.open("rb") as stream:
        start = stream.read(512)
    if reader := next((READERS[magic] for magic in READERS if re.match(magic, start, re.DOTALL)), None):
        return reader
    ending, packing = endings(path.name)
    if start.startswith(ZIP_MAGIC) and (ending in (".xlsx", ".xlsm") or b".xml" in start[:64]):
        return excel.ExcelTable
    if start.startswith(ZIP_MAGIC) and (packing != ".zip" or b".npy" in start):
        return npy.NpzTable
    if re.match(rb"\x80[\x02-\x05]", start):
        raise refuse_pickle(path)
    if ending in (".xlsx", ".h5ad", *SUFFIXES) and ending not in TEXT_WRITERS:
        raise InputError(f"{path} {'does not begin like a ' + ending + ' file' if start else 'is empty'}.")
    with open_text(path, encoding) as text:
        is_json = re.match(nested.JSON_OBJECT, text.read(64)) or "json" in ending
    return jsonl.JsonTable if is_json else delimited.DelimitedTable


def open_table(
    path: StrPath, reading: ReadOptions = DEFAULT_READING, wanted: Collection[str] = (), vectors: Any = None
) -> Table:
    """Open a file or a folder. `Table` explains the arguments."""
    path = locate(path)
    if path.is_dir():
        return FolderTable(path, reading, wanted, vectors, open_table)
    return _reader_of(path, reading.encoding)(path, reading, wanted, vectors)


def open_vectors(path: StrPath, name: str | None = None, reading: ReadOptions = DEFAULT_READING) -> Source:
    """Open the vectors in a file or folder. `name` picks them, as --vectors does."""
    return Source(open_table(path, reading, vectors=name or ""))


def output_suffix(path: StrPath) -> str | None:
    """The ending that names an output's format, such as .parquet or .csv.gz, if it has one."""
    ending, packing = endings(locate(path).name)
    is_known = ending in TEXT_WRITERS and packing in COMPRESSED if packing else ending in (*SUFFIXES, ".h5ad")
    return ending + packing if is_known else None


def check_output(path: StrPath) -> Location:
    if output_suffix(path) is None:
        raise InputError(
            f"Cannot tell which format to write {path} in. End it with {', '.join(SUFFIXES)} or .h5ad. "
            f"Text formats may add {', '.join(COMPRESSED)}."
        )
    return check_destination(path)


def write_vectors(
    path: StrPath,
    batches: Iterable[Batch],
    suffix: str | None = None,
    origin: Table | None = None,
    is_copy: bool = True,
) -> None:
    """Write batches from `origin` in the format of `suffix`, or of the path. It changes only on success.

    An .h5ad file gets all else that its origin holds if it `is_copy`.
    """
    suffix = suffix or output_suffix(check_output(path))
    batches = iter(batches)
    first = next(batches)
    batches = chain([first], batches)
    extras = (
        dict(origin.extras) if isinstance(origin, ArrayTable) and suffix in (".npz", ".safetensors") else {}
    )
    lost = [name for name in (origin.file.extras if origin else ()) if name not in extras]
    if suffix == ".json" and isinstance(origin, jsonl.JsonTable):
        lost = []
    if suffix == ".npy":
        lost += first.other_columns().column_names
    if suffix in ARRAY_WRITERS and first.layout.path and is_copy:
        lost.append(f"{first.layout.names[0]}.*")
    if lost:
        warn(f"{path} has no place for {some(lost)}. Its rows are in the input's order.")
    if origin is not None and endings(f"name{suffix}")[0] not in (".csv", ".tsv", ".npy"):
        batches = delimited.with_numbers(batches, first, origin)
    if suffix == ".h5ad":
        with replacing(path) as draft:
            h5ad.write(draft, batches, origin, is_copy)
    elif suffix in ARRAY_WRITERS:
        with replacing(path) as draft:
            ARRAY_WRITERS[suffix](draft, batches, extras)
    else:
        write_tables(path, (batch.as_table() for batch in batches), origin, suffix)


def write_tables(
    path: StrPath, tables: Iterable[pa.Table], origin: Table | None, suffix: str | None = None
) -> None:
    """Write pieces of a table from `origin`, which need not hold vectors, as `write_vectors` does."""
    ending, packing = endings(f"name{suffix or output_suffix(check_output(path))}")
    if ending not in TABLE_WRITERS:
        raise InputError(f"{path} cannot hold a table. End it with {', '.join(TABLE_WRITERS)}.")
    if ending not in (".csv", ".tsv"):
        tables = map(metadata.with_distinct_names, tables)
    if ending in (".arrow", ".feather") and not isinstance(origin, arrow.ArrowTable):
        tables = map(arrow.without_dictionaries, tables)
    opener: Any = partial(xopen, threads=0, format=packing[1:]) if packing else pa.OSFile
    with replacing(path) as draft, opener(str(draft), "wb") as stream:
        TABLE_WRITERS[ending](stream, iter(tables), origin)
