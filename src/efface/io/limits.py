"""Sizes past which a file is refused before memory is taken. docs/formats.md lists them."""

import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from efface.eraser.file import MAX_WIDTH
from efface.errors import InputError

MAX_RECORD_BYTES = 8 * 2**20
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 256 * 2**20  # smaller archives may be packed as tightly as they like
BATCH_BYTES = 8 * 2**20

Item = TypeVar("Item")


def check_width(width: int, source: object) -> None:
    if not 0 < width <= MAX_WIDTH:
        raise InputError(
            f"{source}: the vectors have dimension {width:,}, and it must be 1 to {MAX_WIDTH:,}. "
            "Each row must be one vector: is the array transposed?"
        )


def check_expansion(packed: int, unpacked: int, source: object) -> None:
    if unpacked > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{source} unpacks to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If you trust it, unpack it yourself."
        )


def check_archive(archive: zipfile.ZipFile, source: object) -> None:
    members = archive.infolist()
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{source} is encrypted. Unpack it yourself.")
    check_expansion(sum(m.compress_size for m in members), sum(m.file_size for m in members), source)


def batch_rows(width: int) -> int:
    return max(1, min(BATCH_BYTES // (4 * width), 65_536))


def in_pieces(items: Iterable[Item], most: int, size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Lists of at most `most` items, which end early once their sizes add up to a batch."""
    piece, size = [], 0
    for item in items:
        piece.append(item)
        size += size_of(item)
        if len(piece) >= most or size >= BATCH_BYTES:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece
