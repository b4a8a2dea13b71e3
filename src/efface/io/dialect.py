"""How a text table was saved: its encoding, its separator, and where its header stands."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from efface.errors import InputError
from efface.io import limits

SEPARATORS = ",;\t|"
SAMPLE_RECORDS = 60
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
DECIMAL = re.compile(r"\s*[-+]?\d*[.,]\d+(e[-+]?\d+)?\s*", re.IGNORECASE)


def detect_encoding(path: Path) -> str:
    with path.open("rb") as stream:
        start = stream.read(1024)
        for mark, encoding in MARKS.items():
            if start.startswith(mark):
                return encoding
        if start.count(0) > len(start) // 4:
            return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            for block in itertools.chain([start], iter(lambda: stream.read(2**22), b"")):
                decoder.decode(block)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"


def header_index(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is about as full as the table's rows. Those above it are titles or empty."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = _commonest([count for count in filled if count])
    width = _commonest([len(row) for row, count in zip(rows, filled, strict=True) if count])
    for index, (row, count) in enumerate(zip(rows, filled, strict=True)):
        if len(row) < width - 1 or not count or (row[0].startswith(("# ", "sep=")) and len(row) < width):
            continue
        unnamed_index = not row[0].strip() and len(row) > 1 and bool(row[1].strip())  # as pandas writes one
        # In a table of one column, only an empty row below it tells a title from a header.
        lone_title = (
            usual == 1 and index < 3 and filled[index + 1 : index + 2] == [0] and " " in row[0].strip()
        )
        if count + unnamed_index >= max(min(usual, 2), 0.75 * usual) and not lone_title:
            return index
    return next(index for index, count in enumerate(filled) if count)


def _commonest(counts: list[int]) -> int:
    """In a tie the later rows win, since titles come first."""
    return Counter(reversed(counts)).most_common(1)[0][0]


@dataclass(frozen=True)
class Dialect:
    encoding: str
    separator: str
    names: list[str]
    lines_before_data: int


def detect(path: Path) -> Dialect:
    encoding = detect_encoding(path)
    with path.open(encoding=encoding, newline="") as stream:
        text = stream.read(limits.MAX_RECORD_BYTES)
    if not re.search(r'[^\s,;|"]', text):
        raise InputError(f"{path} is empty.")
    if "\0" in text:
        raise InputError(
            f"{path} has NUL bytes, so it is not a text table. See docs/formats.md for what efface reads."
        )
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_BYTES))
    samples = {separator: _records(text, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda candidate: _fit(samples[candidate][0], candidate))
    rows, line_ends = samples[separator]
    index = header_index(rows) if any(cell.strip() for row in rows for cell in row) else 0
    names = rows[index]
    if len(text) == limits.MAX_RECORD_BYTES and index == len(rows) - 1:
        raise InputError(f"{path}: the header is longer than the limit of {limits.MAX_RECORD_BYTES:,} bytes.")
    if len(names) > limits.MAX_WIDTH + 1024:
        limits.check_width(len(names), path)
    if _is_a_vector(names):  # there is no header, as when np.savetxt wrote the file
        return Dialect(encoding, separator, list(map(str, range(len(names)))), [0, *line_ends][index])
    return Dialect(encoding, separator, names, line_ends[index])


def _is_a_vector(row: list[str]) -> bool:
    """Whole numbers alone may be the names of columns."""
    others = [cell for cell in row if not cell.strip().lstrip("-").isdigit()]
    return len(row) > 1 and bool(others) and all(map(DECIMAL.fullmatch, others))


def _records(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    rows, line_ends = [], []
    for row in itertools.islice(reader, SAMPLE_RECORDS):
        rows.append(row)
        line_ends.append(reader.line_num)
    return rows, line_ends


def _fit(rows: list[list[str]], separator: str) -> tuple[bool, float, bool, int]:
    """The right separator splits the header and the rows into the same number of cells."""
    rows = [row for row in rows if any(cell.strip() for cell in row)]
    if not rows:
        return False, 0, False, 0
    width = _commonest([len(row) for row in rows])
    agreeing = [row for row in rows if len(row) == width]
    # A column of decimal commas splits evenly too, but its header does not.
    has_header = not all(cell.strip().lstrip("-").isdigit() for cell in agreeing[0]) or len(rows[0]) == width
    return width > 1 and has_header, len(agreeing) / len(rows), separator != ",", width
