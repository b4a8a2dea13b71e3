"""Turning a folder of files into another, file by file, so that the work can resume."""

import json
from collections.abc import Callable
from typing import Any

from efface._utils.atomic import write_bytes
from efface._utils.paths import Location, StrPath, locate
from efface._utils.progress import progress_bar
from efface.errors import InputError, warn
from efface.io.folders import FolderDraft, stamp
from efface.io.formats import open_table, output_suffix
from efface.io.locks import locked
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.parquet import ParquetTable
from efface.io.parts import SIDECARS, FolderTable, Part, visible_files
from efface.workflows.runner import runner_for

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
    device : str, optional
        The torch device that `convert` uses. On Ray, each task then asks for one.
    keeps_format : bool
        Whether `convert` writes each file in its input's format. If not, it writes Parquet.
    collect : callable, optional
        Is given what `convert` returns for each file.
    """
    data, output = locate(data).resolve(), locate(output)
    if _contains(data, output.resolve()) or _contains(output.resolve(), data):
        raise InputError(f"{output} and {data} overlap. Name a separate folder to write.")
    with runner_for(ray, data, device) as run, locked(output) as check_lock:
        table = open_table(data, reading)
        assert isinstance(table, FolderTable)
        parts = {_output_name(part, keeps_format): part for part in table.parts}
        sidecars = [
            name for name in visible_files(data) if keeps_format and name.rpartition("/")[2] in SIDECARS
        ]
        inputs = {name: part.path for name, part in parts.items()} | {name: data / name for name in sidecars}
        stamps = {name: stamp(path) for name, path in inputs.items()}
        draft = FolderDraft(output, job | {"reading": vars(reading), "files": stamps})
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
        _check_rows(draft.path, parts)
        check_lock()
        draft.publish()
    return table.count_rows()


def _contains(folder: Any, path: Any) -> bool:
    return type(folder) is type(path) and path.is_relative_to(folder)


def _output_name(part: Part, keeps_format: bool) -> str:
    return part.name if keeps_format or isinstance(part.file, ParquetTable) else f"{part.name}.parquet"


def _copy_sidecar(source: Location, target: Location) -> None:
    content = source.read_bytes()
    if source.name == "dataset_info.json":  # the files have the features too, with any type that changed
        try:
            content = json.dumps(json.loads(content) | {"features": None}, indent=2).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"{source} is not a JSON object ({error}). Save the dataset again.") from error
    write_bytes(target, content)


def _check_rows(draft: Location, parts: dict[str, Part]) -> None:
    """Read the draft back, so that a file that was lost or cut short is never published."""
    written = open_table(draft)
    assert isinstance(written, FolderTable)
    counts = {part.name: part.count_rows() for part in written.parts}
    for name, part in parts.items():
        if counts.get(name) != part.count_rows():
            (draft / name).unlink(missing_ok=True)
            raise InputError(
                f"{draft / name} has {counts.get(name, 0):,} rows, but {part.path} had {part.count_rows():,}. "
                "Nothing was published. Run the command again."
            )
