"""Work that can be interrupted and taken up again, in a draft folder beside its destination."""

import json
import shutil
from pathlib import Path
from typing import Any

from efface._utils.atomic import write_bytes
from efface.errors import InputError, warn

MANIFEST = "_efface.json"  # Parquet readers pass over names that begin with an underscore


def stamp(path: Path) -> list[Any]:
    """Changes when the file does."""
    status = path.stat()
    return [path.name, status.st_size, status.st_mtime_ns]


def _manifest(folder: Path) -> Any:
    try:
        return json.loads((folder / MANIFEST).read_text())
    except (OSError, ValueError):
        return None


class Draft:
    """What an earlier run left is kept if it was doing the same `job`, and is started over if not."""

    def __init__(self, destination: Path, job: dict[str, Any]) -> None:
        self.destination = destination.resolve()
        self.path = self.destination.with_name(f".{self.destination.name}.unfinished")
        if not self.path.parent.is_dir():
            raise InputError(f"Cannot write {destination}: there is no folder {self.path.parent}.")
        job = json.loads(json.dumps(job, default=str))
        if self.path.exists() and _manifest(self.path) != job:
            warn(f"The unfinished work for {destination} had other inputs, so it starts over.")
            shutil.rmtree(self.path)
        self.path.mkdir(exist_ok=True)
        write_bytes(self.path / MANIFEST, json.dumps(job).encode())

    def discard(self) -> None:
        shutil.rmtree(self.path)

    def publish(self) -> None:
        """Become the destination, which `check_folder` has passed."""
        for leftover in list(self.path.rglob(".*")):  # what killed workers were writing
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
        former = self.destination.with_name(f".{self.destination.name}.replaced")
        if self.destination.exists():
            shutil.rmtree(former, ignore_errors=True)
            self.destination.rename(former)
        self.path.rename(self.destination)
        shutil.rmtree(former, ignore_errors=True)


def check_folder(destination: Path) -> None:
    """A folder is replaced only if efface wrote everything in it."""
    if destination.is_file():
        raise InputError(f"{destination} is a file. Name a folder to write.")
    ours = {MANIFEST, *(_manifest(destination) or {}).get("files", ())}
    for path in destination.rglob("*"):
        if path.is_file() and path.relative_to(destination).as_posix() not in ours:
            raise InputError(f"{destination} already holds {path.name}. Name a new or empty folder.")
