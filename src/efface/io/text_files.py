"""Opening text files, compressed or not."""

import codecs
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath
from typing import IO, Any

from xopen import xopen

from efface._utils.messages import some
from efface._utils.paths import Location, StrPath, locate, open_for_arrow
from efface.errors import InputError
from efface.io import limits
from efface.io.table import named_errors, refuse_pickle

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
ZIP_MAGIC = b"PK\x03\x04"
MARKS = {  # UTF-32's begins with UTF-16's, so it comes first
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}
UNDECODED = re.compile("[\\udc80-\\udcff]")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a]")


def endings(name: str) -> tuple[str, str]:
    """A name's ending, and the compressor's after it, if any: ".csv" and ".gz" for "a.csv.gz"."""
    path = PurePath(name.lower())
    is_packed = path.suffix in (*COMPRESSED, ".zip")
    return (PurePath(path.stem).suffix, path.suffix) if is_packed else (path.suffix, "")


@contextmanager
def open_bytes(path: Location) -> Iterator[Any]:
    """A file's content, decompressed as its first bytes say."""
    with named_errors(path), io.BufferedReader(open_for_arrow(path), 2**16) as file:
        is_zip = file.peek().startswith(ZIP_MAGIC)
        stream = _only_member(file, path) if is_zip else xopen(file, "rb", threads=0)
        # xopen has no one error for damaged data: each of its decompressors raises its own.
        with named_errors(path, *([] if stream is file else [Exception])), stream:
            yield stream


def _only_member(file: IO[bytes], path: Location) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    limits.check_archive(archive, path)
    if any(name.endswith(".pkl") for name in archive.namelist()):
        raise refuse_pickle(path)
    not_data = re.compile(r"(^|/)(readme|licen|meta\.json|\.|$)", re.IGNORECASE)
    names = [name for name in archive.namelist() if not not_data.search(name)]
    if len(names) != 1:
        raise InputError(f"{path} must hold one file, but has {some(names) or 'none'}. Unpack it.")
    return io.BufferedReader(archive.open(names[0]))  # type: ignore[type-var]


@contextmanager
def open_text(path: Location, encoding: str | None = None, errors: str = "strict") -> Iterator[IO[str]]:
    """Open a text file with its line ends as they are. A byte-order mark outranks `encoding`, and that UTF-8."""
    with open_bytes(path) as stream:
        start = stream.peek(4096)[:4096]
        encoding = next(
            (name for name, marks in MARKS.items() if start.startswith(marks)), encoding or "utf-8"
        )
        if len(CONTROL_CHARACTER.findall(start.decode(encoding, "ignore"))) > 1 + len(start) / 100:
            raise InputError(
                f"{path} is a binary file of an unknown format (see docs/formats.md), or text that needs --encoding."
            )
        try:
            yield io.TextIOWrapper(stream, encoding, errors, newline="")
        except UnicodeDecodeError as error:
            if errors != "strict":
                raise
            with open_text(path, encoding, "surrogateescape") as lines:
                number = next(number for number, line in enumerate(lines, 1) if UNDECODED.search(line))
            raise InputError(
                f"{path}: line {number} has the byte 0x{error.object[error.start]:02x}, which is not {encoding}. "
                "Save the file as UTF-8, or name its encoding, such as cp1252, with --encoding."
            ) from None


def read_text(path: StrPath, encoding: str | None = None) -> str:
    """Read a small text file whole, with newlines for line ends."""
    with open_text(locate(path), encoding) as stream:
        return stream.read().replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Location, encoding: str | None = None) -> Iterator[str]:
    """Stream a text file's lines, each with its line end."""
    with open_text(path, encoding) as stream:
        for number, line in enumerate(iter(partial(stream.readline, limits.MAX_RECORD_BYTES), ""), 1):
            if len(line) == limits.MAX_RECORD_BYTES:
                raise InputError(f"{path}: line {number} is past the limit of {len(line):,} characters.")
            yield line
