"""Numbers and vectors written as text."""

import json
import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface.errors import InputError

Place = Callable[[int], str]  # names a row for a message
NUMBER = re.compile(r"\d[\d.]*(?:e[-+]?\d+)?", re.IGNORECASE)
# The start of any vector, also in a spelling that `split_vectors` refuses, but not of prose.
VECTOR = re.compile(
    r"(?!.*[a-z]{3} [a-z]{3})\s*([\w.]+\()?[\[{(][\[{(\s'\"]*(np\.float\d+\()?[-+−]?(\.?\d|nan|inf)[^\]}:]*?([,;\s]|$)"
    r"|\s*c\(-?\d|\s*\{\d+:[^}]*\}/\d+$|\s*(-?[\d.:]+(e[-+]?\d+)?[,;\s]+){8}",
    re.IGNORECASE,
)
# Brackets around numbers, with what torch, NumPy, Spark and R print: tensor([0.1, 0.2], device='cuda:0').
WRAPPED = r"(?s)^(?:(?:tensor|array|np\.array|DenseVector)\((\[.*\])[^\[\]]*|c(\(.*\)))$"
BRACKETED = r"(?s)^(?:\[\s*\[(.*)\]\s*\]|\[(.*)\]|\{(.*)\}|\((.*)\))$"
UNREADABLE = {
    r"\.\.\.|…": "is cut short with '...', so its numbers are lost",
    r"^[\w.]*[\[{(]+[^\]})]*$": "has no closing bracket, so it is cut short",
    r"[\[\]{}():]|(^|[,;])\s*[,;]|\..*,.*;": "is sparse, nested or in a spelling that efface does not know",
}

# Marks on a column, as its field's metadata.
UNTYPED = {b"efface": b"untyped"}  # text from a format with no types, which may be numbers
AS_JSON = {b"efface": b"json"}  # mixed or nested values, which are kept as JSON text
BRACES = {b"efface": b"braces"}  # vectors that were written as {0.1,0.2}


def normalized(text: str) -> str:
    """The form in which names and labels are compared: without case or extra spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def row_namer(source: object, start: int) -> Place:
    return lambda row: f"{source}: row {start + row} (counting from 0)"


def is_text(dtype: pa.DataType) -> bool:
    return bool(
        pa.types.is_string(dtype) or pa.types.is_large_string(dtype) or pa.types.is_string_view(dtype)
    )


def is_list(dtype: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype)
    )


def is_number(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_floating(dtype) or pa.types.is_integer(dtype) or pa.types.is_decimal(dtype))


def holds_json(field: pa.Field) -> bool:
    return bool(field.metadata == AS_JSON and is_text(field.type))


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """One array of plain values, however they are stored."""
    array = column
    if isinstance(column, pa.ChunkedArray):
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = whole(array.dictionary).take(array.indices)
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def list_lengths(lists: pa.Array) -> np.ndarray:
    """A missing list has length 0."""
    lengths = pc.list_value_length(lists)
    return np.asarray(lengths.fill_null(0) if lengths.null_count else lengths)


def parse_numbers(cells: pa.Array, place: Place) -> np.ndarray:
    """float32, from text that may have a decimal comma. An empty cell is NaN."""
    try:
        return np.asarray(cells.cast(pa.float32()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        pass
    if (commas := matches(cells, ",")).any() and matches(cells, r"\.").any():
        row = int(commas.argmax())
        raise InputError(f"{place(row)}: {cells[row].as_py()[:40]!r} has a comma, among numbers with points.")
    cells = pc.replace_substring(pc.replace_substring(pc.utf8_trim_whitespace(cells), ",", "."), "−", "-")
    numbers = np.empty(len(cells), np.float32)
    try:
        numbers[:] = cells.cast(pa.float32()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        for index, cell in enumerate(cells.to_pylist()):
            try:
                numbers[index] = float(cell or "nan")
            except ValueError:
                raise InputError(f"{place(index)}: {cell[:40]!r} is not a number. Fix that cell.") from None
    return numbers


def split_vectors(cells: pa.Array, place: Place) -> pa.Array:
    """Cells such as `[0.1, 0.2]`, `[0.1 0.2]`, `{0.1,0.2}` or `tensor([0.1, 0.2])`, as lists of text."""
    cells = pc.utf8_trim_whitespace(cells)
    if matches(cells, r"^\[[^\[\]('\"]*\]$").all():  # the usual spelling is worth a faster path
        cells = pc.utf8_trim(cells, "[]")
    else:
        cells = pc.replace_substring_regex(cells, r"np\.float\d+\(([^()]*)\)|['\"]", r"\1")
        cells = pc.replace_substring_regex(cells, WRAPPED, r"\1\2")
        cells = pc.replace_substring_regex(cells, BRACKETED, r"\1\2\3\4")
    if (bad := matches(cells, "|".join(UNREADABLE))).any():
        row = int(bad.argmax())
        reason = next(text for form, text in UNREADABLE.items() if matches(cells[row : row + 1], form)[0])
        raise InputError(
            f"{place(row)}: the vector {cells[row].as_py()[:30]!r} {reason}. "
            "Write the column again as plain lists (array.tolist()), or use Parquet."
        )
    if not (has_points := matches(cells, r"\.")).all():
        has_decimal_commas = ~has_points & matches(cells, r"\d,\d") & matches(cells, r"\d,?[;\s]+-?\d")
        cells = pc.if_else(has_decimal_commas, pc.replace_substring_regex(cells, r",(\d)", r".\1"), cells)
    for separator in ",;":
        cells = pc.replace_substring(cells, separator, " ")
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(cells))


def as_text(column: pa.ChunkedArray | pa.Array, brackets: str = "[]") -> pa.Array:
    """Any column as text. Floats get the fewest digits that read back the same."""
    array = whole(column)
    if is_list(array.type) and is_number(array.type.value_type):
        items = as_text(array.flatten())
        offsets = np.r_[0, np.cumsum(list_lengths(array))].astype(np.int32)
        joined = pc.binary_join(pa.ListArray.from_arrays(offsets, items.fill_null("nan")), ", ")
        return pc.if_else(
            array.is_valid(), pc.binary_join_element_wise(brackets[0], joined, brackets[1], ""), None
        )
    if pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        return pa.array([None if cell is None else _written(cell) for cell in array.to_pylist()], pa.string())


def _written(cell: object) -> str:
    return json.dumps(cell, default=str, ensure_ascii=False) if isinstance(cell, dict | list) else str(cell)
