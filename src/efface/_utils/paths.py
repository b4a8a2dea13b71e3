"""Local paths, and paths in the object stores that PyArrow reaches (s3://, gs://, abfs://, hdfs://)."""

import os
import posixpath
import re
import secrets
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
        filesystem, path = self.connect()
        return filesystem.open_input_file(path)

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def upload(self, source: Path) -> None:
        """Copy a local file here. If the copy fails, whatever was here stays."""
        from pyarrow import fs

        filesystem, path = self.connect()
        # PyArrow completes an upload even after an error, so the final name gets only a whole file.
        draft = posixpath.join(posixpath.dirname(path), f".{self.name[:100]}.{secrets.token_hex(4)}.part")
        try:
            fs.copy_files(str(source), draft, destination_filesystem=filesystem, use_threads=False)
            filesystem.move(draft, path)
        except BaseException:
            if filesystem.get_file_info(draft).is_file:
                filesystem.delete_file(draft)
            raise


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
