"""Turning a folder of files into another, file by file, so that the work can resume."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from efface._utils.atomic import write_bytes
from efface._utils.paths import Location, StrPath, is_within, locate
from efface._utils.progress import progress_bar
from efface.errors import InputError, warn
from efface.integrations.ray import connected
from efface.io.folders import FolderDraft, stamp
from efface.io.formats import open_table, output_suffix
from efface.io.locks import locked
from efface.io.options import ReadOptions
from efface.io.parquet import ParquetTable
from efface.io.parts import FolderTable, Part
from efface.io.table import Table, named_errors

# What a saved Hugging Face dataset keeps beside its rows.
SIDECARS = ("dataset_dict.json", "dataset_info.json", "state.json")
# From an input file to an output file, which it writes atomically.
Convert = Callable[[tuple[Any, Any]], Any]


class OutputCheck(NamedTuple):
    """For a job that keeps its input's format, and is judged as a whole. Other jobs write Parquet.

    Its `convert` is also called for the files that an earlier run wrote.
    """

    names: list[str]  # of each file in the output
    collect: Callable[[Any], None]  # is given what `convert` returns for each file
    approve: Callable[[], None]  # raises InputError if the output must be discarded
    is_copy: bool  # whether a saved dataset's description is copied too


def wants_folder(data: StrPath, output: StrPath, ray: str | None) -> bool:
    """A folder gives a folder, unless the output is named like a file."""
    is_file_name = output_suffix(output) is not None and not locate(output).is_dir()
    return ray is not None or (locate(data).is_dir() and not is_file_name)


def convert_folder(
    data: StrPath,
    output: StrPath,
    convert: Convert,
    job: dict[str, Any],
    ray: str | None,
    verbose: bool | None,
    *,
    table: Table,
    device: str | None = None,
    review: OutputCheck | None = None,
) -> int:
    """Convert each file of the folder `data`, which is open as `table`, and return the number of rows.

    A file is done when it exists. An earlier run is resumed if it had the same files and the same `job`, which
    is all else that the output depends on. On Ray, each task asks for the torch `device` that `convert` uses.
    """
    data, output = locate(data).resolve(), locate(output)
    if is_within(output, data) or is_within(data, output):
        raise InputError(f"{output} and {data} overlap. Name a separate folder to write.")
    runner = connected(ray, data, device) if ray else nullcontext(map)
    with runner as run, locked(output) as check_lock:
        assert isinstance(table, FolderTable)
        parts = dict(
            zip(review.names if review else map(_parquet_name, table.parts), table.parts, strict=True)
        )
        sidecars = _sidecars(data, list(parts)) if review and table.file.suffix == ".arrows" else []
        inputs = {name: part.path for name, part in parts.items()} | {name: data / name for name in sidecars}
        stamps = {name: stamp(path) for name, path in inputs.items()}
        draft = FolderDraft(output, list(inputs), job | {"reading": vars(table.options), "files": stamps})
        if done := draft.files() & parts.keys():
            warn(f"Resuming: {len(done)} of {len(parts)} files were already done.")
        left = {name: part for name, part in parts.items() if review or name not in done}
        for folder in {(draft.path / name).parent for name in inputs}:
            folder.mkdir(parents=True, exist_ok=True)
        pairs = [(part.path, draft.path / name) for name, part in left.items()]
        with progress_bar("Files", sum(part.count_rows() for part in left.values()), verbose) as advance:
            for part, result in zip(left.values(), run(convert, pairs), strict=True):
                if review:
                    review.collect(result)
                advance(part.count_rows())
        if review:
            try:
                review.approve()
            except InputError:
                draft.discard()
                raise
            for name in sidecars:
                _copy_sidecar(data / name, draft.path / name, review.is_copy)
        _check_rows(draft.path, parts, table.matrix if review and table.file.suffix != ".h5ad" else None)
        check_lock()
        draft.publish()
    if table.is_delta:
        warn(f"{output} has the Delta table's live rows as plain Parquet files, without its log.")
    return table.count_rows()


def _parquet_name(part: Part) -> str:
    return part.name if isinstance(part.file, ParquetTable) else f"{part.name}.parquet"


def _sidecars(data: Location, files: list[str]) -> list[str]:
    folders = sorted({"", *(name[: name.rfind("/") + 1] for name in files)})
    return [folder + name for folder in folders for name in SIDECARS if (data / (folder + name)).is_file()]


def _copy_sidecar(source: Location, target: Location, is_copy: bool) -> None:
    """Without its lists of columns, which may have changed. The files have the features too."""
    content = source.read_bytes() if is_copy or source.name != "dataset_info.json" else b"{}"
    with named_errors(source, AttributeError, ValueError):
        stored = json.loads(content)
        stale = [key for key in ("features", "_format_columns") if stored.get(key)]
    write_bytes(target, json.dumps(stored | dict.fromkeys(stale), indent=2).encode() if stale else content)


def _check_rows(draft: Location, parts: dict[str, Part], vectors: str | None) -> None:
    """Read the draft back, so that a file that was lost or cut short is never published."""
    written = open_table(draft, ReadOptions(files="*"), vectors=vectors)
    assert isinstance(written, FolderTable)
    counts = {part.name: part.count_rows() for part in written.parts}
    for name, part in parts.items():
        if counts.get(name) != part.count_rows():
            (draft / name).unlink(missing_ok=True)
            raise InputError(
                f"{draft / name} has {counts.get(name, 0):,} rows, but {part.path} had {part.count_rows():,}. "
                "Nothing was published. Run the command again."
            )
