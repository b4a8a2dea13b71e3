"""Decompressing a file, as its first bytes say."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable, Mapping
from typing import IO, Any

Opener = Callable[[IO[bytes]], Any]
ZIP, ZSTD = rb"PK\x03\x04", rb"\x28\xb5\x2f\xfd"
OPENERS: dict[bytes, Opener] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,  # "BZh" alone may begin a word
    rb"\xfd7zXZ\0": lzma.open,
}


def decompressed(file: IO[bytes], more_openers: Mapping[bytes, Opener]) -> Any:
    """The file's content. Each key of `more_openers` is a pattern for the first bytes."""
    start = file.read(10)
    file.seek(0)
    openers = {**OPENERS, **more_openers}
    return next((opener(file) for magic, opener in openers.items() if re.match(magic, start)), file)
