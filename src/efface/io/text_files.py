"""Opening text files, compressed or not."""

import codecs
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from efface._utils.paths import Location, StrPath, locate
from efface.errors import InputError, warn
from efface.io import limits
from efface.io.compression import ZIP, ZSTD, decompressed
from efface.io.source import reading


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
        raise zipfile.BadZipFile("a zipped table must be one unencrypted file; unpack it yourself")
    return archive.open(names[0])


def _zstd(stream: IO[bytes]) -> Any:
    return pa.CompressedInputStream(stream, "zstd")


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    """Decoding only the invalid bytes as cp1252 reads Windows files, and UTF-8 files with a stray byte."""
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    warn("Bytes that are not UTF-8 were read as cp1252. If the text is in another encoding, give --encoding.")
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("efface-cp1252", _as_cp1252)


@contextmanager
def open_text(path: Location, encoding: str | None = None) -> Iterator[IO[str]]:
    """Open a text file with its line ends as they are. Without `encoding`, its first bytes tell."""
    with reading(path), path.open("rb") as file:
        stream: Any = io.BufferedReader(decompressed(file, {ZIP: _only_member, ZSTD: _zstd}))
        errors = "strict" if encoding else "efface-cp1252"
        # Despite its home, this call knows nothing of JSON: it tells UTF-8, UTF-16 and UTF-32 apart.
        detected = json.detect_encoding(stream.peek(4)[:4])
        if encoding is None or codecs.lookup(encoding).name == "utf-8":
            encoding = detected
        with io.TextIOWrapper(stream, encoding, errors, newline="") as text:
            yield text


def read_text(path: StrPath) -> str:
    """Read a small text file whole, with newlines for line ends."""
    with open_text(locate(path)) as stream:
        return stream.read().replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Location, encoding: str | None = None) -> Iterator[str]:
    """Stream a text file's lines, each with its line end."""
    with open_text(path, encoding) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(limits.MAX_RECORD_BYTES), ""), 1):
            if len(line) == limits.MAX_RECORD_BYTES:
                raise InputError(f"{path}: line {number} is past the limit of {len(line):,} characters.")
            if number == 1 and "\0" in line:
                raise InputError(
                    f"{path} has NUL bytes, so it is not a text table. "
                    "See docs/formats.md for what efface reads."
                )
            yield line
