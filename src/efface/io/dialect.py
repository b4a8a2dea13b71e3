"""The separator and the quoting of a delimited file, and its records."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice

from efface._utils.paths import Location
from efface.errors import InputError
from efface.io import cells, limits
from efface.io.header import SAMPLE_ROWS, holds_vector, usual_length
from efface.io.options import ReadOptions
from efface.io.table import named_errors
from efface.io.text_files import read_lines

SAMPLE_LINES = 10_000  # NumPy prints one vector over many lines
OPEN_VECTOR = re.compile(r'(^|[\t;|])[\s"]*\w*[\[{(]+\s*-?\d[^\]})]*$')
QUOTED = re.compile(r'"([^"]|"")*+"')


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: str
    is_padded: bool  # whether spaces follow each separator


def find_dialect(path: Location, options: ReadOptions, is_table: bool = True) -> Dialect:
    """Python's and DuckDB's sniffers split ordinary files at the commas inside vectors and decimals."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_BYTES))
    lines = next(limits.in_pieces(read_lines(path, options.encoding), SAMPLE_LINES, len), [])
    with named_errors(path):
        samples = {each: _sample(lines, each) for each in options.delimiter or "\t;|, "}
    fits = {each: _fit(rows, each) for each, rows in samples.items()}
    separator, *rivals = [each for each in fits if fits[each] == max(fits.values())]
    rows = samples[separator]
    has_decimal_commas = not re.search(r"\d\.\d|(?<!\d),|,(?!\d)", "".join(rows[-1]))
    if is_table and fits[separator] and "," in rivals and separator != "\t" and not has_decimal_commas:
        raise InputError(f"Both {separator!r} and ',' split the rows of {path} evenly. Give --separator.")
    if not (fits[separator] or options.delimiter):
        separator, rows = "," if usual_length(samples[","]) == 1 else "\t", [[""]]  # it has one column
    is_padded = bool(lines) and lines[0].count(f"{separator} ") == len(rows[-1]) - 1 > 0
    all_lines = read_lines(path, options.encoding) if separator == "\t" else lines
    quoting = options.quoting or _quoting(all_lines, separator, usual_length(rows))
    return Dialect(separator, quoting, is_padded or separator == " ")


def _sample(lines: list[str], separator: str, quote: str | None = '"') -> list[list[str]]:
    """The first rows. If quotes join lines, they are read without quoting if that splits them more evenly."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=quote)
    is_used = any(separator in line for line in lines[:SAMPLE_ROWS])
    first = list(islice(reader, SAMPLE_ROWS)) if is_used else []
    rows = [row for row in first if any(map(str.strip, row))] or [[""]]
    plain = _sample(lines, separator, None) if reader.line_num > len(first) else rows
    return max(rows, plain, key=lambda rows: _fit(rows, separator))


def _fit(rows: list[list[str]], separator: str) -> float:
    """The share of rows that have the usual number of cells, or 0 if this cannot be the separator."""
    n_cells = usual_length(rows)
    even = [row for row in rows if len(row) == n_cells] or rows
    # A single column of decimal commas splits evenly too, but its header does not.
    splits_decimals = len(rows[0]) < n_cells == 2 and all(cell.strip("- ").isdigit() for cell in even[0])
    cuts_vectors = any(map(OPEN_VECTOR.search, even[-1][:-1]))
    if n_cells == 1 or splits_decimals or cuts_vectors or (separator == " " and not holds_vector(even[-1])):
        return 0
    is_short = len(rows[0]) == n_cells - 1 > 1
    return (len(even) + is_short) / len(rows) / (2 if separator == " " else 1)


def _quoting(lines: Iterable[str], separator: str, n_cells: int) -> str:
    """There is none if every line is a whole row, and some quote is where no quoting writer puts one."""
    is_tsv, has_loose_quote, quotes_all = separator == "\t" and n_cells > 1, False, None
    for line in dropwhile(lambda line: line.count(separator) < n_cells - 1, lines):
        may_go_on = not is_tsv and line.count('"') % 2  # text holds commas far more often than tabs
        if may_go_on or (line.count(separator) != n_cells - 1 and line.strip()):
            return "double"
        quotes_all = '"' in line if quotes_all is None else quotes_all  # such a writer quotes the header too
        for cell in line.split(separator) if '"' in line and not has_loose_quote else ():
            is_needless = is_tsv and not quotes_all and re.fullmatch(r'"[^",]+ [^",]+"\s*', cell)
            has_loose_quote |= '"' in cell and bool(is_needless or not QUOTED.fullmatch(cell.strip()))
    return "none" if has_loose_quote else "double"


def records(path: Location, dialect: Dialect, options: ReadOptions) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the number of its first line."""
    reader = csv.reader(
        read_lines(path, options.encoding),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_NONE if dialect.quoting == "none" else csv.QUOTE_MINIMAL,
        escapechar="\\" if dialect.quoting == "backslash" else None,
        skipinitialspace=dialect.is_padded,
        strict=True,
    )
    number = 1
    try:
        for row in reader:
            if reader.line_num > number and not options.quoting and _holds_rows(row, dialect.separator):
                raise csv.Error("it runs over lines that look like rows")
            yield number, row
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}: line {number} has a quote that may be quoting or part of the text ({error}). Fix it, or "
            'give --quoting none, double (for "" inside quotes) or backslash (for \\").'
        ) from None


def _holds_rows(row: list[str], separator: str) -> bool:
    """Whether a stray quote has swallowed other rows, whose vectors would then be copied out unerased."""
    texts = [cell for cell in row if re.search(r"[\r\n]", cell) and not cells.VECTOR.match(cell)]
    texts = [text for text in texts if not re.match(r"\s*[\[{]", text)]  # JSON on several lines
    pieces = [re.split(f"[\r\n{re.escape(separator)}]", text) for text in texts]
    return any(len(each) >= len(row) and holds_vector(each) for each in pieces)
