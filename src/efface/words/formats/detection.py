"""Which format a word-vector file is in, from its content."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from efface.errors import InputError
from efface.io import limits
from efface.words.formats import foreign, text

GLOVE, TEXT, BINARY, SPACY = FORMATS = ("glove", "word2vec", "word2vec-binary", "spacy")
HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+(\d{1,12})\s*")
CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
SAMPLE_LINES = 200


@dataclass(frozen=True)
class Detected:
    format: str
    dimension: int
    declared_count: int | None = None


def detect(stream: IO[bytes], path: Path) -> Detected:
    """Leaves the stream at the first record."""
    sample = stream.read(limits.MAX_RECORD_BYTES // 4)
    foreign.refuse_known(sample, path)
    body = sample.removeprefix(codecs.BOM_UTF8).lstrip(b"\r\n")
    first, *lines = body.split(b"\n", SAMPLE_LINES)[:SAMPLE_LINES]
    start = len(sample) - len(body)
    found = _with_header(first, lines, body, path)
    if found is None:
        found = Detected(GLOVE, text.infer_dimension([first, *lines]))
    else:
        start += len(first) + 1
    if not found.dimension:
        raise foreign.not_word_vectors(body, path)
    limits.check_width(found.dimension, path)
    stream.seek(start)
    return found


def _with_header(first: bytes, lines: list[bytes], body: bytes, path: Path) -> Detected | None:
    """None unless the first line is a `count dimension` header, which the next lines tell."""
    header = HEADER.fullmatch(first)
    if header is None:
        return None
    count, declared = map(int, header.groups())
    is_text = bool(lines) and text.trailing_numbers(lines[0]) >= declared
    dimension = text.infer_dimension(lines)
    has_raw_bytes = CONTROL_BYTE.search(body, len(first), len(first) + 65_536)
    if not is_text and (has_raw_bytes or not dimension):
        return Detected(BINARY, declared, count)
    if dimension == 1 and not (is_text and declared <= 1):
        return None  # a vector of dimension 1, whose token is a number
    if all(text.trailing_numbers(line) > declared for line in lines if line.strip()) and dimension > declared:
        raise InputError(
            f"{path}: the header gives the dimension {declared}, but the lines have {dimension} numbers. "
            "Correct the header."
        )
    return Detected(TEXT, declared, count)
