"""Finding and reading the images or recordings that a table's cells, or a folder's files, stand for."""

import glob
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from efface._utils.messages import some
from efface._utils.paths import Location, list_files, locate
from efface.errors import InputError, warn
from efface.io.folders import stamp
from efface.media.decoding import clip_of, decode_audio
from efface.media.images import decode_image

CLASS_COLUMN = "label"
FIELDS = {"image": {"bytes", "path"}, "audio": {"array", "bytes", "path", "sampling_rate"}}  # of a record
ENDINGS = {
    "image": {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"},
    "audio": {".aif", ".aiff", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav"},
}


def _files_under(folder: Location) -> list[str]:
    """Hidden files are left out. Links to folders are followed."""
    if isinstance(folder, Path):
        names = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207
        return sorted(Path(name).as_posix() for name in names if not (folder / name).is_dir())
    return sorted(name for name in list_files(folder) if "/." not in f"/{name}")


def list_folder(folder: Location, kind: str, column: str) -> pa.Table | None:
    """A row for each image or recording, with its path and its subfolder's name; None if there are none."""
    files = _files_under(folder) if folder.is_dir() else []
    paths = [name for name in files if PurePosixPath(name).suffix.lower() in ENDINGS[kind]]
    if not paths:
        return None
    if column == CLASS_COLUMN:
        raise InputError(
            f"--{kind} names the column of paths, and {column!r} is that of the subfolders. Try path."
        )
    if others := sorted(set(files) - set(paths)):
        warn(
            f"{len(others):,} files of {folder} have no {kind} ending, and were left out: {some(others, 3)}."
        )
    classes = [name.partition("/")[0] if "/" in name else None for name in paths]
    return pa.table({column: paths, CLASS_COLUMN: pa.array(classes, pa.string())})


@dataclass(frozen=True)
class MediaReader:
    """Reads cells that hold a file's bytes, its path, or a Hugging Face dataset's record of those or of samples."""

    kind: str  # "image" or "audio"
    source: Location  # the table or folder that the cells are from
    folders: tuple[Location, ...]  # where a relative path is looked for, in order
    image_bits: int | None = None

    def _content(self, cell: Any, row: int) -> bytes | Location | dict[str, Any]:
        """A record's own samples or bytes come first: its path may be that of a longer file."""
        if isinstance(cell, dict):
            if unread := [key for key in cell if key not in FIELDS[self.kind] and cell[key] is not None]:
                raise InputError(
                    f"{self._place(row)}: the {self.kind} cell also holds {some(unread)}, which would be "
                    f"ignored. To encode whole files anyway, name the field, as in --{self.kind} COLUMN.path."
                )
            if cell.get("array"):
                return cell
            cell = cell.get("bytes") or cell.get("path")
        if not cell or not isinstance(cell, bytes | str):
            raise InputError(f"{self._place(row)} has no {self.kind} path or bytes. Fix or drop that row.")
        if isinstance(cell, bytes):
            return cell
        path = locate(cell)
        is_relative = isinstance(path, Path) and not path.is_absolute()
        candidates = [folder / cell for folder in self.folders] if is_relative else [path]
        try:
            return next(each for each in candidates if each.is_file())
        except (InputError, OSError, StopIteration) as error:
            raise InputError(
                f"{self._place(row)}: there is no file at {str(path)[:200]}. {error}".strip()
            ) from None

    def _place(self, row: int) -> str:
        return f"{self.source}: row {row} (counting from 0)"

    def versions(self, cells: Iterable[Any], start: int) -> Iterator[object]:
        """For each cell, something that changes when its file does."""
        for row, cell in enumerate(cells, start):
            content = self._content(cell, row)
            yield content if isinstance(content, bytes | dict) else (str(content), stamp(content))

    def _decode(self, content: bytes | Location | dict[str, Any]) -> Any:
        if isinstance(content, dict):
            return clip_of(content["array"], content.get("sampling_rate"))
        if not isinstance(content, bytes):
            content = content.read_bytes()
        return decode_audio(content) if self.kind == "audio" else decode_image(content, self.image_bits)

    def decoded(self, cells: Iterable[Any], start: int) -> Iterator[Any]:
        for row, cell in enumerate(cells, start):
            content = self._content(cell, row)
            try:
                yield self._decode(content)
            except (OSError, ValueError) as error:
                name = f"the {self.kind}" if isinstance(content, bytes | dict) else content
                raise InputError(
                    f"{self._place(row)}: {name} cannot be read ({error}). Fix or drop it, and run this again."
                ) from error
