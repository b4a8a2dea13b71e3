"""Turning a folder of files into another, file by file, so that the work can resume."""

import json
from collections.abc import Callable
from typing import Any

from efface._utils.atomic import write_bytes
from efface._utils.paths import Location, StrPath, is_within, locate
from efface._utils.progress import progress_bar
from efface.errors import InputError, warn
from efface.io.folders import FolderDraft, stamp
from efface.io.formats import open_table, output_suffix
from efface.io.locks import locked
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.parquet import ParquetTable
from efface.io.parts import FolderTable, Part
from efface.io.table import Table, named_errors
from efface.workflows.runner import runner_for

# What a saved Hugging Face dataset keeps beside its rows.
SIDECARS = ("dataset_dict.json", "dataset_info.json", "state.json")
# From an input file to an output file, which it writes atomically.
Convert = Callable[[tuple[Any, Any]], Any]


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
    reading: ReadOptions = DEFAULT_READING,
    table: Table | None = None,
    device: str | None = None,
    keeps_format: bool = False,
    collect: Callable[[Any], None] | None = None,
) -> int:
    """Convert each file, and return the number of rows. A file is done when it exists, so none is repeated.

    Parameters
    ----------
    data, output : path or URI
        The folders.
    convert : callable
        Takes the paths of one input file and of its output.
    job : dict
        All that the output depends on, beside the input files. An earlier run is resumed if it is the same.
    ray : str or None
        The address of a Ray cluster.
    verbose : bool or None
        Whether to show progress.
    reading : ReadOptions
        What the user stated about the files' format.
    table : Table, optional
        The folder, if the caller has opened it.
    device : str, optional
        The torch device that `convert` uses. On Ray, each task then asks for one.
    keeps_format : bool
        Whether `convert` writes each file in its input's format. If not, it writes Parquet.
    collect : callable, optional
        Is given what `convert` returns for each file.
    """
    data, output = locate(data).resolve(), locate(output)
    if is_within(output, data) or is_within(data, output):
        raise InputError(f"{output} and {data} overlap. Name a separate folder to write.")
    with runner_for(ray, data, device) as run, locked(output) as check_lock:
        table = table or open_table(data, reading)
        assert isinstance(table, FolderTable)
        parts = {_output_name(part, keeps_format): part for part in table.parts}
        roots = {
            name[: name.rfind("/") + 1] for name in parts if keeps_format and table.file.suffix == ".arrows"
        }
        sidecars = [root + name for root in sorted(roots | {""}) for name in SIDECARS if roots]
        sidecars = [name for name in sidecars if (data / name).is_file()]
        inputs = {name: part.path for name, part in parts.items()} | {name: data / name for name in sidecars}
        stamps = {name: stamp(path) for name, path in inputs.items()}
        draft = FolderDraft(output, job | {"reading": vars(table.options), "files": stamps})
        done = draft.files()
        left = {name: part for name, part in parts.items() if name not in done}
        if len(left) < len(parts):
            warn(f"Resuming: {len(parts) - len(left)} of {len(parts)} files were already done.")
        for folder in {(draft.path / name).parent for name in inputs}:
            folder.mkdir(parents=True, exist_ok=True)
        pairs = [(part.path, draft.path / name) for name, part in left.items()]
        with progress_bar("Files", sum(part.count_rows() for part in left.values()), verbose) as advance:
            for part, result in zip(left.values(), run(convert, pairs), strict=True):
                if collect is not None:
                    collect(result)
                advance(part.count_rows())
        for name in sidecars:
            _copy_sidecar(data / name, draft.path / name)
        _check_rows(draft.path, parts, table.matrix if keeps_format else None)
        check_lock()
        draft.publish()
    if table.is_delta:
        warn(f"{output} has the Delta table's live rows as plain Parquet files, without its log.")
    return table.count_rows()


def _output_name(part: Part, keeps_format: bool) -> str:
    return part.name if keeps_format or isinstance(part.file, ParquetTable) else f"{part.name}.parquet"


def _copy_sidecar(source: Location, target: Location) -> None:
    """Without its lists of columns, which may have changed. The files have the features too."""
    content = source.read_bytes()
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
