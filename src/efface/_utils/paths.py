"""Local paths, and paths in the object stores of PyArrow's file systems (s3://, gs://, abfs://, hdfs://).

PyArrow is imported only when it is needed, since serving a local eraser must work without it.
"""

import atexit
import io
import os
import posixpath
import re
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

from efface.errors import InputError

StrPath = str | os.PathLike[str]
URI = re.compile(r"(?P<root>[a-zA-Z][a-zA-Z0-9+.-]+://[^/?]*)(?P<key>[^?]*)(?P<query>\?.*)?")


@dataclass(frozen=True)
class StorePath:
    """A path such as ``s3://bucket`` + ``/a/b.csv`` + ``?region=north``, with a part of `Path`'s interface.

    It holds no connection, so each Ray worker connects with its own credentials.
    """

    root: str = field(repr=False)
    key: PurePosixPath
    query: str = field(default="", repr=False)

    def __str__(self) -> str:
        # Messages and reports must not show a password or an access token.
        return re.sub(r"//[^/@]*:[^/@]*@", "//", self.root) + str(self.key)

    def __fspath__(self) -> str:
        raise InputError(f"{self} is in an object store, but a local path is needed here.")

    def __truediv__(self, name: str) -> "StorePath":
        return replace(self, key=self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> "StorePath":
        return replace(self, key=self.key.parent)

    def resolve(self) -> "StorePath":
        return self

    def is_file(self) -> bool:
        return bool(info(self).is_file)

    def is_dir(self) -> bool:
        return bool(info(self).type.name == "Directory")

    def exists(self) -> bool:
        return bool(info(self).type.name != "NotFound")

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Open for reading. To write, use `atomic.replacing`."""
        if mode != "rb":
            raise ValueError(f"A store is opened with 'rb' only, not {mode!r}.")
        return io.BufferedReader(open_for_arrow(self), 2**20)  # each read from a store is a request

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        filesystem, path = connect(self)
        if filesystem.type_name not in ("s3", "gcs"):  # their folders exist by having files
            filesystem.create_dir(path)

    def unlink(self, missing_ok: bool = False) -> None:
        if self.exists() or not missing_ok:
            filesystem, path = connect(self)
            filesystem.delete_file(path)


Location = Path | StorePath


def locate(path: StrPath) -> Location:
    """Use this in place of `Path(path)`, which turns ``s3://`` into ``s3:/``."""
    if isinstance(path, StorePath | Path):
        return path
    match = URI.fullmatch(os.fspath(path))
    if match is None:
        return Path(path)
    if match["root"].lower().startswith("file:"):
        from urllib.request import url2pathname  # it is slow to import

        return Path(url2pathname(match["key"]))
    return StorePath(match["root"], PurePosixPath("/", match["key"].lstrip("/")), match["query"] or "")


@cache
def _connect(uri: str) -> Any:
    from pyarrow import fs

    return fs.FileSystem.from_uri(uri)


def connect(path: Location) -> tuple[Any, str]:
    """PyArrow's file system, and the path as that file system spells it."""
    if isinstance(path, Path):
        from pyarrow import fs

        return fs.LocalFileSystem(), path.absolute().as_posix()
    try:
        filesystem, prefix = _connect(f"{path.root}/{path.query}")
    except (ValueError, NotImplementedError) as error:
        reason = str(error).partition(" in URI")[0].partition("\n")[0]
        raise InputError(f"Cannot open {path} ({reason}). Use s3://, gs://, abfs:// or hdfs://.") from None
    return filesystem, posixpath.join(prefix, *path.key.parts[1:])


def info(path: Location) -> Any:
    filesystem, name = connect(path)
    return filesystem.get_file_info(name)


def list_files(folder: Location) -> dict[str, Any]:
    """PyArrow's FileInfo for every file under a folder, by its relative name. A missing folder has none."""
    from pyarrow import fs

    filesystem, path = connect(folder)
    found = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return {posixpath.relpath(f"/{each.path}", f"/{path}"): each for each in found if each.is_file}


def open_for_arrow(path: Location) -> Any:
    filesystem, name = connect(path)
    return filesystem.open_input_file(name)


def local_copy(path: Location) -> Path:
    """The file itself, or a download that lasts as long as the process, for libraries that need a local file."""
    return path if isinstance(path, Path) else _download(path, info(path).mtime_ns)


@cache
def _download(path: StorePath, version: int) -> Path:
    folder = tempfile.mkdtemp(prefix="efface-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy_file(path, Path(folder, path.name))
    return Path(folder, path.name)


def copy_file(source: Location, target: Location) -> None:
    from pyarrow import fs

    (here, source_name), (there, target_name) = connect(source), connect(target)
    fs.copy_files(source_name, target_name, here, there, use_threads=False)


def is_within(path: Location, other: Location) -> bool:
    """Whether `path` is `other` under any name, or lies inside it."""
    if isinstance(path, Path) and isinstance(other, Path):
        places = (path.resolve(), *path.resolve().parents)
        is_same = (place.samefile(other) for place in places if place.exists() and other.exists())
        return other.resolve() in places or any(is_same)
    return f"{path}/".startswith(f"{str(other).rstrip('/')}/")
