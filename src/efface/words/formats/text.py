"""Word vectors as text: GloVe's format, and word2vec's and fastText's, which add a header line."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface._utils.threads import parallel_map
from efface.errors import InputError, warn
from efface.io import limits

BLOCK_BYTES, WRITTEN_VALUES = 2**20, 2**17
ENDS_IN_DECIMAL = re.compile(rb"\s-?\d+\.\d+$")
ENDS_IN_INTEGER = re.compile(r"[ \t][0-9]+$")
Block = tuple[list[bytes], np.ndarray]


def trailing_numbers(line: bytes) -> int:
    """How many fields at the end of a line, after its first, are numbers."""
    fields = line.split()[0 if line[:1].isspace() else 1 :]
    for count, field in enumerate(reversed(fields)):
        try:
            float(field)
        except ValueError:
            return count
    return len(fields)


def infer_dimension(lines: Sequence[bytes]) -> int:
    """The dimension that every line allows, where a token such as `route 66` may end in integers.

    If some line has too few numbers for that, it is the commonest count, and the short line is truncated.
    """
    lines = [line for line in lines if line.strip()]
    counts = [trailing_numbers(line) for line in lines]
    smallest = min(counts, default=0)
    if smallest and all(
        _extra_numbers_are_token(line, count, smallest) for line, count in zip(lines, counts, strict=True)
    ):
        return smallest
    votes = Counter(counts)
    return max(votes, key=lambda count: (votes[count], count), default=0)


def _extra_numbers_are_token(line: bytes, count: int, dimension: int) -> bool:
    """Whether any numbers before the last `dimension` are integers, unlike the vector itself."""
    numbers = line.split()[-count:]
    extra, vector = numbers[:-dimension], numbers[-dimension:]
    return not extra or (all(map(bytes.isdigit, extra)) and any(b"." in field for field in vector))


def read_blocks(stream: IO[bytes], dimension: int, first_line: int, source: object) -> Iterator[Block]:
    def numbered() -> Iterator[tuple[int, list[bytes]]]:
        number = first_line
        while block := stream.read(BLOCK_BYTES):
            rest = stream.readline(limits.MAX_RECORD_BYTES)
            lines = (block + rest).removesuffix(b"\n").split(b"\n")
            if len(rest) == limits.MAX_RECORD_BYTES:
                raise InputError(
                    f"{source}: line {number + len(lines) - 1} is past the limit of {len(rest):,} bytes."
                )
            yield number, lines
            number += len(lines)

    return parallel_map(
        lambda job: _parse_plain(job[1], dimension) or _parse_carefully(*job, dimension, source), numbered()
    )


def _parse_plain(lines: list[bytes], dimension: int) -> Block | None:
    """The fast path, in Arrow: a token, then numbers with single spaces between them."""
    tokens, numbers = [], []
    for line in lines:
        token, _, rest = line.rstrip().partition(b" ")
        tokens.append(token)
        numbers.append(rest)
    fields = pc.split_pattern(pa.array(numbers, pa.binary()), b" ")
    if (pc.list_value_length(fields).to_numpy() != dimension).any():
        return None
    try:
        vectors = fields.flatten().view(pa.string()).cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return (tokens, vectors.reshape(-1, dimension)) if np.isfinite(vectors).all() else None


def _parse_carefully(first_line: int, lines: list[bytes], dimension: int, source: object) -> Block:
    tokens: list[bytes] = []
    vectors = np.empty((len(lines), dimension), np.float32)
    for number, line in enumerate(lines, first_line):
        # Splitting bytes knows ASCII spaces only, so U+00A0 and its kin stay in their tokens.
        if not (fields := line.rsplit(None, dimension)):
            continue
        if len(fields) == dimension and line[:1].isspace():
            fields.insert(0, line[: len(line) - len(line.lstrip()) - 1])
        if len(fields) <= dimension or (trailing_numbers(line) < dimension and not fields[-1][-1:].isdigit()):
            raise InputError(
                f"{source}: line {number} is truncated: it has {trailing_numbers(line)} of {dimension} numbers. "
                "Download the file again, or remove that line."
            )
        try:
            with np.errstate(over="ignore"):
                vectors[len(tokens)] = list(map(float, fields[1:]))
        except ValueError as error:
            raise InputError(
                f"{source}: line {number} is truncated or damaged ({error}). Correct that line."
            ) from error
        if not np.isfinite(vectors[len(tokens)]).all():
            raise InputError(f"{source}: line {number} holds NaN or infinity. Correct or remove that line.")
        if ENDS_IN_DECIMAL.search(fields[0]):
            warn(
                f"{source}: line {number} has more than {dimension} numbers. The first were taken as part of its token."
            )
        tokens.append(fields[0])
    return tokens, vectors[: len(tokens)]


def can_hold(token: bytes) -> bool:
    return bool(token) and token == token.strip() and b"\n" not in token and b"\r" not in token


def write_lines(stream: IO[bytes], tokens: Sequence[bytes], vectors: np.ndarray) -> None:
    """Each number gets the fewest digits that read back as the same float32."""
    dimension = vectors.shape[1]
    size = max(1, WRITTEN_VALUES // dimension)

    def lines(start: int) -> bytes:
        digits = pa.array(vectors[start : start + size].ravel()).cast(pa.string())
        rows = pa.ListArray.from_arrays(np.arange(0, len(digits) + 1, dimension, dtype=np.int32), digits)
        numbers = pc.binary_join(rows, " ").view(pa.binary()).to_pylist()
        return b"".join(b"%b %b\n" % pair for pair in zip(tokens[start : start + size], numbers, strict=True))

    stream.writelines(parallel_map(lines, range(0, len(tokens), size)))
