"""Local paths, and paths in the object stores that PyArrow reaches (s3://, gs://, abfs://, hdfs://)."""

import atexit
import io
import os
import posixpath
import re
import secrets
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

from efface.errors import InputError

StrPath = str | os.PathLike[str]
URI = re.compile(r"(?P<root>[a-zA-Z][a-zA-Z0-9+.-]+://[^/?]*)(?P<key>[^?]*)(?P<query>\?.*)?")


@cache
def _connect(uri: str) -> tuple[Any, str]:
    from pyarrow import fs

    filesystem, prefix = fs.FileSystem.from_uri(uri)
    return filesystem, prefix


@dataclass(frozen=True)
class StorePath:
    """A file or folder in an object store, with the part of `pathlib.Path`'s interface that efface uses.

    It holds no connection, so each Ray worker connects with its own credentials.

    Parameters
    ----------
    root : str
        The scheme and the bucket, such as ``s3://bucket``.
    key : PurePosixPath
        The path within the bucket.
    query : str
        PyArrow's options for the store, such as ``?region=eu-west-1``.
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

    @property
    def bucket(self) -> "StorePath":
        return replace(self, key=PurePosixPath("/"))

    def resolve(self) -> "StorePath":
        return self

    def is_relative_to(self, other: "Location") -> bool:
        return isinstance(other, StorePath) and self.root == other.root and self.key.is_relative_to(other.key)

    def connect(self) -> tuple[Any, str]:
        """Return PyArrow's file system, and this path as that file system spells it."""
        try:
            filesystem, prefix = _connect(f"{self.root}/{self.query}")
        except (ValueError, NotImplementedError) as error:
            reason = str(error).partition(" in URI")[0].partition("\n")[0]
            raise InputError(
                f"Cannot open {self} ({reason}). Use s3://, gs://, abfs:// or hdfs://."
            ) from None
        return filesystem, posixpath.join(prefix, *self.key.parts[1:])

    def info(self) -> Any:
        filesystem, path = self.connect()
        return filesystem.get_file_info(path)

    def is_file(self) -> bool:
        return bool(self.info().is_file)

    def is_dir(self) -> bool:
        return bool(self.info().type.name == "Directory")

    def exists(self) -> bool:
        return bool(self.info().type.name != "NotFound")

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Open for reading. To write, use `atomic.replacing`."""
        if mode != "rb":
            raise ValueError(f"A store is opened with 'rb' only, not {mode!r}.")
        return io.BufferedReader(open_for_arrow(self), 2**20)  # each read from a store is a request

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def upload(self, source: Path) -> None:
        """Copy a local file here. If the copy fails, whatever was here stays."""
        from pyarrow import fs

        filesystem, path = self.connect()
        if filesystem.type_name in ("s3", "gcs"):  # an object appears there only once it is whole
            fs.copy_files(str(source), path, destination_filesystem=filesystem, use_threads=False)
            return
        draft = self.parent / f".{self.name[:100]}.{secrets.token_hex(4)}.part"
        self.parent.mkdir()
        try:
            fs.copy_files(
                str(source), draft.connect()[1], destination_filesystem=filesystem, use_threads=False
            )
            filesystem.copy_file(draft.connect()[1], path)
        finally:
            draft.unlink(missing_ok=True)

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        filesystem, path = self.connect()
        if filesystem.type_name not in ("s3", "gcs"):  # their folders exist by having files
            filesystem.create_dir(path)

    def unlink(self, missing_ok: bool = False) -> None:
        if self.exists() or not missing_ok:
            filesystem, path = self.connect()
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
        return Path(unquote(match["key"]))
    return StorePath(match["root"], PurePosixPath("/", match["key"].lstrip("/")), match["query"] or "")


def file_size(path: Location) -> int:
    return int(path.info().size) if isinstance(path, StorePath) else path.stat().st_size


def list_files(folder: Location) -> dict[str, int]:
    """The size of every file under a folder, by its relative name. A missing folder has none."""
    if isinstance(folder, Path):
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    return {name: info.size for name, info in list_store(folder).items()}


def list_store(folder: StorePath) -> dict[str, Any]:
    """PyArrow's FileInfo for every file under a folder, by its relative name."""
    from pyarrow import fs

    filesystem, path = folder.connect()
    found = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return {posixpath.relpath(f"/{info.path}", f"/{path}"): info for info in found if info.is_file}


def open_for_arrow(path: Location) -> Any:
    """Open a file so that PyArrow reads it without calling Python."""
    import pyarrow as pa

    if isinstance(path, Path):
        return pa.OSFile(str(path))
    filesystem, name = path.connect()
    return filesystem.open_input_file(name)


def local_copy(path: Location) -> Path:
    """The file itself, or a download that lasts as long as the process, for libraries that need a local file."""
    if isinstance(path, Path):
        return path
    folder = tempfile.mkdtemp(prefix="efface-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with path.open() as source, Path(folder, path.name).open("wb") as target:
        shutil.copyfileobj(source, target, 2**23)
    return Path(folder, path.name)
