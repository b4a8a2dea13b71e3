"""Writing so that a path holds its old content or the whole new one, never a part."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from efface._utils.paths import Location, StorePath, StrPath, connect, copy_file, locate
from efface.errors import InputError


def check_destination(path: StrPath) -> Location:
    """Refuse a file that could not be written, so that commands fail before their long work."""
    path = locate(path)
    with suppress(OSError):  # one who may write under a store's prefix need not be allowed to look around
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if isinstance(path, StorePath) and not (path / "/").exists():
            raise InputError(f"Cannot write {path}: there is no bucket {path / '/'}. Create it first.")
    if isinstance(path, StorePath):
        return path
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")
    return path


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a hidden local path to write a file or folder at, which takes `path`'s place on success."""
    path = locate(path)
    if isinstance(path, StorePath):
        with tempfile.TemporaryDirectory(prefix="efface-") as folder:
            yield Path(folder, path.name)
            _upload(Path(folder, path.name), path)
        return
    path = Path(os.path.realpath(path))  # write through a link rather than over it
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is not a regular file. Name a file to write.")
    draft = path.parent / _draft_name(path)
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        if path.is_dir() and draft.is_dir():
            path.rmdir()  # Windows replaces no folder, even an empty one
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def _draft_name(path: Location) -> str:
    return f".{path.name[:100]}.{secrets.token_hex(4)}.part"


def _upload(source: Path, path: StorePath) -> None:
    filesystem, name = connect(path)
    if filesystem.type_name in ("s3", "gcs"):  # an object appears there only once it is whole
        copy_file(source, path)
        return
    draft = path.parent / _draft_name(path)
    path.parent.mkdir()
    try:
        copy_file(source, draft)
        filesystem.copy_file(connect(draft)[1], name)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: StrPath, content: bytes) -> None:
    with replacing(check_destination(path)) as draft:
        draft.write_bytes(content)
