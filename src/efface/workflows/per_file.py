"""Turning a folder of Parquet files into another, file by file, so that the work can resume."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from efface._utils.progress import progress_bar
from efface.errors import InputError, warn
from efface.io.folders import Draft, check_folder, stamp
from efface.io.formats import SUFFIXES
from efface.io.parquet import FolderTable, ParquetTable
from efface.workflows.runner import runner_for

# From an input file to an output file, which it writes atomically.
Convert = Callable[[tuple[Path, Path]], Any]


def wants_folder(data: Path, output: Path, ray: str | None) -> bool:
    """A folder gives a folder, unless the output is named like a file."""
    is_file_name = output.suffix.lower() in SUFFIXES and not output.is_dir()
    return ray is not None or (data.is_dir() and not is_file_name)


def convert_folder(
    data: Path, output: Path, convert: Convert, job: dict[str, Any], ray: str | None, verbose: bool | None
) -> int:
    """Returns the number of rows. A file is done when it exists, so a job run twice repeats no row."""
    with runner_for(ray, data) as run:
        table = FolderTable(data)
        if output.resolve().is_relative_to(data.resolve()) or data.resolve().is_relative_to(output.resolve()):
            raise InputError(f"{output} and {data} overlap. Name a separate folder to write.")
        check_folder(output)
        parts = {part.path.relative_to(table.path).as_posix(): part for part in table.parts if part.n_rows}
        draft = Draft(output, job | {"files": {name: stamp(part.path) for name, part in parts.items()}})
        left = {name: part for name, part in parts.items() if not (draft.path / name).exists()}
        if len(left) < len(parts):
            warn(f"Resuming: {len(parts) - len(left)} of {len(parts)} files were already done.")
        for name in left:
            (draft.path / name).parent.mkdir(parents=True, exist_ok=True)
        pairs = [(part.path, draft.path / name) for name, part in left.items()]
        with progress_bar("Files", sum(map(_rows, left.values())), verbose) as advance:
            for part, _ in zip(left.values(), run(convert, pairs), strict=True):
                advance(_rows(part))
    draft.publish()
    return sum(map(_rows, parts.values()))


def _rows(part: ParquetTable) -> int:
    return part.n_rows or 0
