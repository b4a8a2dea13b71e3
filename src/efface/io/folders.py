"""Work that can be interrupted and resumed, in a draft folder beside its destination."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from efface._utils.atomic import replacing, write_bytes
from efface._utils.paths import Location, StorePath, StrPath, connect, copy_file, info, list_files, locate
from efface.errors import InputError, warn
from efface.io.parts import STORE_THREADS, visible_files

# Readers of folders pass over names that begin with an underscore.
MANIFEST = "_efface.json"
SUCCESS = "_SUCCESS"
MAX_COPY_BYTES = 5 * 10**9  # S3 copies no larger object in one request


def stamp(path: Location) -> list[Any]:
    """Changes when the file does."""
    status = info(path)
    return [path.name, status.size, status.mtime_ns]


def files_under(path: StrPath) -> list[Location]:
    """The file itself, or the files of a folder without its hidden ones, in natural order."""
    path = locate(path)
    if path.is_dir():
        return [path / name for name in visible_files(list(list_files(path)))]
    return [path] if path.is_file() else []


def _manifest(folder: Location) -> Any:
    try:
        return json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None


def _remove(folder: Location) -> None:
    filesystem, path = connect(folder)
    filesystem.delete_dir(path)


def _start(draft: Location, destination: Location, job: dict[str, Any], files: Sequence[str] = ()) -> Any:
    """Keep what an earlier run of the same job left, or else start over. Returns the manifest.

    It goes out with the output, so it holds only a hash of the job.
    """
    manifest = {
        "job": hashlib.sha256(json.dumps(job, default=str).encode()).hexdigest(),
        "files": list(files),
    }
    if draft.exists() and _manifest(draft) != manifest:
        warn(f"The unfinished work for {destination} had other inputs, so it starts over.")
        _remove(draft)
    draft.mkdir(exist_ok=True)
    write_bytes(draft / MANIFEST, json.dumps(manifest).encode())
    return manifest


class Draft:
    """A local folder for results on the way to `destination`. `job` is all that they depend on.

    It is beside the destination, or among the temporary files if that is in a store.
    """

    def __init__(self, destination: StrPath, job: dict[str, Any]) -> None:
        destination = locate(destination).resolve()
        if isinstance(destination, Path):
            self.path = destination.with_name(f".{destination.name}.unfinished")
        else:
            digest = hashlib.sha256(str(destination).encode()).hexdigest()
            self.path = Path(tempfile.gettempdir(), f"efface-{digest[:16]}.unfinished")
        if not self.path.parent.is_dir():
            raise InputError(f"Cannot write {destination}: there is no folder {self.path.parent}.")
        _start(self.path, destination, job)

    def discard(self) -> None:
        shutil.rmtree(self.path)


class FolderDraft:
    """The files of an output folder, until all are done. Hold `locks.locked` while you use it.

    `job` is all that these `files` depend on. Only efface's own files are replaced.
    """

    def __init__(self, destination: Location, files: list[str], job: dict[str, Any]) -> None:
        self.destination = destination.resolve()
        self._check_destination()
        self.path = self.destination.parent / f".{self.destination.name}.unfinished"
        self._manifest = _start(self.path, destination, job, files)

    def _check_destination(self) -> None:
        if self.destination.is_file():
            raise InputError(f"{self.destination} is a file. Name a folder to write.")
        manifest = _manifest(self.destination)
        ours = {MANIFEST, SUCCESS, *manifest.get("files", ())} if isinstance(manifest, dict) else set()
        if foreign := sorted(set(list_files(self.destination)) - ours):
            raise InputError(f"{self.destination} already holds {foreign[0]}. Name a new or empty folder.")

    def files(self) -> set[str]:
        return set(list_files(self.path))

    def discard(self) -> None:
        _remove(self.path)

    def publish(self) -> None:
        """Become the destination."""
        names = self._manifest["files"]
        missing = set(names) - self.files()
        if missing or _manifest(self.path) != self._manifest:
            raise InputError(f"Something else changed {self.path}, so nothing was published. Run it again.")
        self._check_destination()
        if isinstance(self.path, Path) and isinstance(self.destination, Path):
            _rename_into_place(self.path, self.destination)
        elif isinstance(self.path, StorePath) and isinstance(self.destination, StorePath):
            _copy_into_place(self.path, self.destination, names)


def _rename_into_place(draft: Path, destination: Path) -> None:
    for leftover in list(draft.rglob(".*")):  # what killed workers were writing
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink(missing_ok=True)
    former = destination.with_name(f".{destination.name}.replaced")
    if destination.exists():
        shutil.rmtree(former, ignore_errors=True)
        destination.rename(former)
    draft.rename(destination)
    shutil.rmtree(former, ignore_errors=True)


def _copy_into_place(draft: StorePath, destination: StorePath, names: list[str]) -> None:
    """A store cannot rename a folder. As with Spark, the output is whole once it has a _SUCCESS file."""
    filesystem, _ = connect(draft)
    files = list_files(draft)

    def copy(name: str) -> None:
        (destination / name).parent.mkdir()
        if files[name].size < MAX_COPY_BYTES:
            filesystem.copy_file(connect(draft / name)[1], connect(destination / name)[1])
        else:
            with replacing(destination / name) as local:
                copy_file(draft / name, local)

    (destination / SUCCESS).unlink(missing_ok=True)
    # The old files go first, so that an interruption never leaves rows from two erasers side by side.
    old = [name for name in list_files(destination) if name != MANIFEST]
    with ThreadPoolExecutor(STORE_THREADS) as pool:
        list(pool.map(lambda name: (destination / name).unlink(), old))
        copy(MANIFEST)
        list(pool.map(copy, names))
    write_bytes(destination / SUCCESS, b"")
    _remove(draft)
