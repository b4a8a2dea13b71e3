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
VECTOR = re.compile(
    r"\s*((tensor|array)\()?[\[{]+\s*(np\.float\d+\()?[-+]?(\.?\d|nan|inf)[^\]}:]*?([,;\s]|$)", re.IGNORECASE
)

# Marks on a column, as its field's metadata.
UNTYPED = {b"efface": b"untyped"}  # text from a format with no types, which may be numbers
AS_JSON = {b"efface": b"json"}  # mixed or nested values, which are kept as JSON text
BRACES = {b"efface": b"braces"}  # vectors that were written as {0.1,0.2}


def normalized(text: str) -> str:
    """The form in which names and labels are compared: without case or extra spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()


def row_namer(source: object, start: int) -> Place:
    return lambda row: f"{source}: row {start + row} (counting from 0)"


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type) and pa.types.is_string_view(array.type.value_type):
        array = array.dictionary.cast(pa.string()).take(array.indices)
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array


def list_lengths(lists: pa.Array) -> np.ndarray:
    """A missing list has length 0."""
    return np.asarray(pc.list_value_length(lists).fill_null(0).to_numpy())


def parse_numbers(cells: pa.Array, place: Place) -> np.ndarray:
    """float32, from text that may have a decimal comma. An empty cell is NaN."""
    try:
        return np.asarray(cells.cast(pa.float32()).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        pass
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
    if (row := pc.index(pc.match_substring_regex(cells, r"\.\.\.|…"), True).as_py()) >= 0:
        raise InputError(
            f"{place(row)}: the vector is cut short with '...', so its numbers are lost. "
            "Write the column again as lists (array.tolist()), or use Parquet."
        )
    # What torch and NumPy print around the brackets, as in tensor([0.1, 0.2], device='cuda:0').
    cells = pc.replace_substring_regex(
        pc.utf8_trim_whitespace(cells), r"(?s)^(?:tensor|array)\((.*\]).*$", r"\1"
    )
    unclosed = pc.match_substring_regex(cells, r"^((tensor|array)\()?[\[{][^\]}]*$")
    if (row := pc.index(unclosed, True).as_py()) >= 0:
        raise InputError(
            f"{place(row)}: the vector has no closing bracket, so it is cut short. Export it again."
        )
    cells = pc.replace_substring_regex(cells, r"np\.float\d+\(|[\[\](){}]", " ")
    decimal_commas = pc.match_substring_regex(cells, r"\d,\d[\de+-]*(;\s*|\s+)-?\d")
    cells = pc.if_else(decimal_commas, pc.replace_substring(cells, ",", "."), cells)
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
