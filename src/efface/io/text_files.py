"""Opening text files, compressed or not."""

import codecs
import io
import json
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
from efface.errors import InputError, warn
from efface.io import limits
from efface.io.table import named_errors, refuse_pickle

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
ZIP_MAGIC = b"PK\x03\x04"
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


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    """Detectors misjudge short Windows files, and garble every accent of a UTF-8 file with one stray byte."""
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    warn("Bytes that are not UTF-8 were read as cp1252. If the text is in another encoding, give --encoding.")
    return error.object[error.start : error.start + 1].decode("cp1252"), error.start + 1


codecs.register_error("efface-cp1252", _as_cp1252)


@contextmanager
def open_text(path: Location, encoding: str | None = None) -> Iterator[IO[str]]:
    """Open a text file with its line ends as they are. Without `encoding`, its first bytes tell."""
    with open_bytes(path) as stream:
        start, errors = stream.peek(4096)[:4096], "strict" if encoding else "efface-cp1252"
        if encoding is None or codecs.lookup(encoding).name == "utf-8":
            encoding = json.detect_encoding(start)  # despite its home, it only tells UTF-8, -16 and -32 apart
        if len(CONTROL_CHARACTER.findall(start.decode(encoding, "ignore"))) > 1 + len(start) / 100:
            raise InputError(f"{path} is a binary file of an unknown kind. See docs/formats.md.")
        yield io.TextIOWrapper(stream, encoding, errors, newline="")


def read_text(path: StrPath) -> str:
    """Read a small text file whole, with newlines for line ends."""
    with open_text(locate(path)) as stream:
        return stream.read().replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Location, encoding: str | None = None) -> Iterator[str]:
    """Stream a text file's lines, each with its line end."""
    with open_text(path, encoding) as stream:
        for number, line in enumerate(iter(partial(stream.readline, limits.MAX_RECORD_BYTES), ""), 1):
            if len(line) == limits.MAX_RECORD_BYTES:
                raise InputError(f"{path}: line {number} is past the limit of {len(line):,} characters.")
            yield line
