"""word2vec's binary format: after the header, a token, a space and raw float32s for each word."""

from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from efface.errors import InputError
from efface.io import limits
from efface.words.formats.text import BLOCK_BYTES, Block


def read_blocks(stream: IO[bytes], dimension: int, source: object) -> Iterator[Block]:
    size, pending, count = 4 * dimension, b"", 0
    while block := stream.read(BLOCK_BYTES):
        pending += block
        tokens, vectors, start = [], [], 0
        while (space := pending.find(b" ", start)) >= 0 and space + size < len(pending):
            tokens.append(pending[start:space].lstrip(b"\r\n"))  # some writers end a record with a newline
            start = space + 1 + size
            vectors.append(pending[space + 1 : start])
        matrix = np.frombuffer(b"".join(vectors), "<f4").reshape(-1, dimension)
        if not (finite := np.isfinite(matrix).all(1)).all():
            raise InputError(
                f"{source}: record {count + finite.argmin() + 1} holds NaN or infinity, or is damaged."
            )
        pending, count = pending[start:], count + len(tokens)
        if len(pending) > limits.MAX_RECORD_BYTES:
            raise InputError(
                f"{source}: record {count + 1} is past the limit of {limits.MAX_RECORD_BYTES:,} bytes."
            )
        yield tokens, matrix
    if pending.strip():
        raise InputError(f"{source}: record {count + 1} is truncated. Download the file again.")


def can_hold(token: bytes) -> bool:
    return bool(token) and b" " not in token and token[:1] not in b"\r\n"


def write_records(stream: IO[bytes], tokens: Sequence[bytes], vectors: np.ndarray) -> None:
    rows = vectors.astype("<f4", copy=False)
    stream.writelines(b"%b %b\n" % (token, row.tobytes()) for token, row in zip(tokens, rows, strict=True))
