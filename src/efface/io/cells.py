"""Numbers and vectors written as text."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface.errors import InputError

Place = Callable[[int], str]  # names a row for a message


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
    return array.cast(pa.string()) if pa.types.is_string_view(array.type) else array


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
                raise InputError(f"{place(index)}: {cell[:40]!r} is not a number. Mend that cell.") from None
    return numbers


def split_vectors(cells: pa.Array, place: Place) -> pa.Array:
    """Cells such as `[0.1, 0.2]` or `[0.1 0.2]`, as lists of text."""
    if (row := pc.index(pc.match_substring_regex(cells, r"\.\.\.|…"), True).as_py()) >= 0:
        raise InputError(
            f"{place(row)}: the vector is cut short with '...', so its numbers are lost. "
            "Write the column again as lists (array.tolist()), or use Parquet."
        )
    cells = pc.utf8_trim_whitespace(cells)
    if (row := pc.index(pc.and_not(pc.starts_with(cells, "["), pc.ends_with(cells, "]")), True).as_py()) >= 0:
        raise InputError(f"{place(row)}: the vector has no closing ']', so it is cut short. Export it again.")
    cells = pc.replace_substring_regex(cells, r"np\.float\d+\(|[\[\]()]", " ")
    decimal_commas = pc.match_substring_regex(cells, r"\d,\d[\de+-]*(;\s*|\s+)-?\d")
    cells = pc.if_else(decimal_commas, pc.replace_substring(cells, ",", "."), cells)
    for separator in ",;":
        cells = pc.replace_substring(cells, separator, " ")
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(cells))


def as_text(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Any column as text. Floats get the fewest digits that read back the same."""
    array = whole(column)
    if is_list(array.type) and is_number(array.type.value_type):
        items = as_text(array.flatten())
        offsets = np.r_[0, np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy())].astype(np.int32)
        joined = pc.binary_join(pa.ListArray.from_arrays(offsets, items.fill_null("nan")), ", ")
        return pc.if_else(array.is_valid(), pc.binary_join_element_wise("[", joined, "]", ""), None)
    if pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    try:
        return array.cast(pa.string())
    except pa.ArrowException:
        return pa.array([None if cell is None else str(cell) for cell in array.to_pylist()], pa.string())
