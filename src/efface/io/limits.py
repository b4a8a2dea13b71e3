"""Sizes past which a file is refused before memory is taken. docs/formats.md lists them."""

import zipfile

from efface.eraser.file import MAX_HEADER_BYTES, MAX_WIDTH
from efface.errors import InputError

MAX_RECORD_BYTES = 8 * 2**20
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 256 * 2**20  # smaller archives may be packed as tightly as they like
BATCH_BYTES = 8 * 2**20

__all__ = ["MAX_HEADER_BYTES", "MAX_RECORD_BYTES", "MAX_WIDTH", "batch_rows", "check_archive", "check_width"]


def check_width(width: int, source: object) -> None:
    if not 0 < width <= MAX_WIDTH:
        raise InputError(
            f"{source}: the vectors have width {width:,}, and it must be 1 to {MAX_WIDTH:,}. "
            "Each row must be one vector: is the array transposed?"
        )


def check_expansion(packed: int, unpacked: int, source: object) -> None:
    if unpacked > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{source} unpacks to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If it is sound, unpack it yourself."
        )


def check_archive(archive: zipfile.ZipFile, source: object) -> None:
    members = archive.infolist()
    check_expansion(sum(m.compress_size for m in members), sum(m.file_size for m in members), source)


def batch_rows(width: int) -> int:
    return max(1, min(BATCH_BYTES // (4 * width), 65_536))
