"""Label columns from a table, with the forgiveness that typed-in labels need."""

import copy
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface._data.labels import Labels, read_labels
from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.io import cells, metadata
from efface.io.cells import normalized
from efface.io.delimited import TextCells
from efface.io.table import Table, named_errors

NO_NUMBER = {"na", "n/a", "#n/a", "nan", "none", "null", "-", "?"}  # missing, but only among numbers
INTEGER = re.compile(r"[-+]?\d{1,18}")
OTHER_MARK = {".": ",", ",": "."}
# By decimal mark. Thousands are separated by the other mark, a space or an apostrophe.
NUMBER = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}([{other} '’]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"
    )
    for mark, other in OTHER_MARK.items()
}


def find_column(table: Table, wanted: str) -> str:
    matches = table.matching_names(wanted)
    if len(matches) > 1:
        raise InputError(
            f"{table.path} has {len(matches)} columns named {wanted!r}: {some(matches)}. "
            "Name one in full, or rename one."
        )
    if not matches:
        names = [*table.names, *table.nested_names]
        others = "Give the labels with --labels." if names == [table.matrix] else f"It has {some(names)}."
        raise InputError(f"{table.path} has no column {wanted!r}. {others}")
    if matches[0] != wanted:
        warn(f"{table.path}: the column {matches[0]!r} was taken for {wanted!r}.")
    return matches[0]


def read_columns(table: Table, names: Sequence[str]) -> pa.Table:
    """These columns, whole."""
    with named_errors(table.path):
        pieces = list(map(_with_class_names, table.pieces(names)))
    if not pieces:
        raise InputError(f"{table.path} has no rows.")
    try:
        return pa.concat_tables(pieces, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{table.path}: a column changes its type between files ({error}).") from error


def _with_class_names(piece: pa.Table) -> pa.Table:
    """Hugging Face stores a ClassLabel as the number of its name, and a missing one as a negative number."""
    for name in piece.column_names:
        if (names := metadata.class_names(piece.schema, name)) is not None:
            column = cells.whole(piece[name])
            codes = column.values if cells.is_list(column.type) else column
            named = pa.array(names).take(pc.if_else(pc.less(codes, 0), None, codes))
            if codes is not column:
                named = pa.ListArray.from_arrays(column.offsets, named, mask=column.is_null())
            piece = metadata.with_columns(piece, {name: named})
    return piece


class LabelColumns:
    """The `wanted` columns of a table, each turned into labels on request.

    If the table's empty rows make up its `n_vectors` expected rows, they are unlabelled rows.
    """

    def __init__(self, table: Table, wanted: Sequence[str], n_vectors: int | None = None) -> None:
        self.table = table
        self._names = {name: find_column(table, name) for name in wanted}
        if not wanted:
            self._content, self._rows = pa.table({}), np.arange(table.count_rows())
            return
        self._content = read_columns(table, list(self._names.values()))
        if isinstance(table, TextCells) and len(self._content) < (n_vectors or 0):
            padded = table.with_empty_rows(self._content.column_names)
            self._content = padded if len(padded) == n_vectors else self._content
        self._rows = np.arange(len(self._content))

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: np.ndarray) -> "LabelColumns":
        """These rows, in this order. Where `rows` is -1, every label is missing."""
        taken = copy.copy(self)
        taken._rows = np.where(rows < 0, -1, self._rows[rows])
        return taken

    @property
    def matched(self) -> np.ndarray:
        """Which rows are in the table."""
        return self._rows >= 0

    def values(self, name: str) -> list[Any]:
        """The column's cells as Python values."""
        field = self._content.schema.field(self._names[name])
        rows = pa.array(self._rows, mask=~self.matched)
        values = cells.whole(self._content[field.name]).take(rows).to_pylist()
        return [json.loads(value or "null") for value in values] if cells.holds_json(field) else list(values)

    def labels(
        self, name: str, label_type: str | None = None, rows: np.ndarray | None = None, exact: bool = False
    ) -> Labels:
        """The labels of some `rows`. Their `label_type` is judged on the whole column, so that fit and audit agree.

        In `exact` labels, which are ids, case and leading zeros matter.
        """
        labels = self._all_labels(name, label_type, exact)
        chosen = self._rows if rows is None else self._rows[rows]
        values = np.where(chosen < 0, np.nan if labels.is_continuous else -1, labels.values[chosen])
        order = self.table.declared_order(self._names[name])
        return replace(labels, values=values, declared_order=order).compacted()

    def _all_labels(self, name: str, label_type: str | None, exact: bool) -> Labels:
        field = self._content.schema.field(self._names[name])
        column = cells.whole(self._content[field.name])
        place = f"the column {field.name!r} of {self.table.path}"
        if pa.types.is_nested(column.type):
            raise InputError(f"There must be one label in each cell of {place}, but it holds {column.type}.")
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            floats = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
            labels = read_labels(floats, label_type, place)
            is_categorical = metadata.is_pandas_categorical(self._content.schema, field.name)
            if label_type is None and (is_categorical or self.table.declared_order(field.name)):
                return labels.each_value_a_class()
            return labels
        # Each distinct cell is interpreted once, so that millions of rows cost little.
        coded = cells.as_text(column).fill_null("").dictionary_encode()
        codes, texts = coded.indices.to_numpy(), coded.dictionary.to_pylist()
        if cells.holds_json(field):
            texts = [str(json.loads(text)) if text else "" for text in texts]
        as_classes = label_type in ("classes", "categorical")
        is_typed_text = cells.is_text(column.type) and field.metadata not in (cells.UNTYPED, cells.AS_JSON)
        may_be_numbers = not is_typed_text or (label_type is not None and not as_classes)
        values: Sequence[object]
        if exact:
            values = [text.strip() for text in texts]
        elif may_be_numbers and (numbers := read_numbers(texts, self.table, place, as_classes)):
            values = numbers
        else:
            if may_be_numbers and not as_classes:
                refuse_stray_text(texts, codes, place)
            values = _merged(texts, codes, place)
        return read_labels(np.array(values, object), label_type, place)[codes]

    def is_test(self, name: str) -> np.ndarray:
        split = self.labels(name, "classes")
        return np.array([*(normalized(text) == "test" for text in split.names), False])[split.values]


def _merged(texts: list[str], codes: np.ndarray, place: str) -> list[str]:
    """Spellings that differ in case or spacing all become the commonest of them."""
    spellings: dict[str, list[str]] = {}
    for index in np.argsort(-np.bincount(codes), kind="stable"):
        spellings.setdefault(normalized(texts[index]), []).append(texts[index])
    if merged := [group for key, group in spellings.items() if key and len(group) > 1]:
        warn(f"In {place}, spellings were taken as one class: {'; '.join(map(some, merged[:3]))}.")
    return [spellings[normalized(text)][0].strip() for text in texts]


def _key(text: str) -> str:
    return normalized(text).replace("−", "-")


def _is_number(key: str) -> bool:
    return any(pattern.fullmatch(key) for pattern in NUMBER.values())


def read_numbers(texts: list[str], table: Table, place: str, as_classes: bool) -> list[float | None] | None:
    """A column's distinct cells as numbers, or None if some are not. The values of classes may be in doubt.

    They may have a decimal point or comma, and separated thousands.
    """
    keys = [_key(text) for text in texts]
    numeric = [key for key in keys if key and key not in NO_NUMBER]
    if not numeric or not all(map(_is_number, numeric)):
        return None
    try:
        mark = _decimal_mark(numeric, table, place)
    except InputError:
        if as_classes:
            return None
        raise
    if markers := [text for text, key in zip(texts, keys, strict=True) if key in NO_NUMBER]:
        warn(f"Among the numbers in {place}, {some(markers)} was taken for a missing label.")
    plain = {key: re.sub(f"[{OTHER_MARK[mark]} '’]", "", key).replace(mark, ".") for key in numeric}
    convert = int if all(map(INTEGER.fullmatch, plain.values())) else float
    return [convert(plain[key]) if key in plain else None for key in keys]


def _decimal_mark(keys: list[str], table: Table, place: str) -> str:
    stated = table.options.decimal
    misfits = {mark: [key for key in keys if not NUMBER[mark].fullmatch(key)] for mark in stated or ".,"}
    possible = [mark for mark in misfits if not misfits[mark]]
    if not possible:
        found = " and ".join(f"{bad[0]!r} has no decimal {mark!r}" for mark, bad in misfits.items())
        raise InputError(
            f"The numbers in {place} do not share a decimal separator: {found}. Fix those cells."
        )
    marked = [key for key in keys if "." in key or "," in key]
    if len(possible) == 1 or not marked:
        return possible[0]
    # Every mark is followed by three digits, so both readings are possible.
    mark = "," if "," in marked[0] else "."
    is_usual = mark == "." or table.file.separator == ";"
    # A program that wrote the decimals of 52.000 would have written 900.000 too.
    looks_grouped = len(marked) < len(keys) and any(key.endswith("0") for key in marked)
    if is_usual and not looks_grouped:
        return mark
    raise InputError(
        f"In {place}, the {mark!r} of {marked[0]!r} may be a thousands separator or a decimal separator. "
        f"Give --decimal '{OTHER_MARK[mark]}' for thousands, or --decimal '{mark}' for decimals."
    )


def refuse_stray_text(texts: list[str], codes: np.ndarray, place: str) -> None:
    """One bad cell would otherwise turn a continuous column into as many classes as it has values."""
    keys = [_key(text) for text in texts]
    n_decimals = sum(_is_number(key) and not INTEGER.fullmatch(key) for key in keys)
    strays = [i for i, key in enumerate(keys) if key and key not in NO_NUMBER and not _is_number(key)]
    if strays and n_decimals > 4 * len(strays):
        raise InputError(
            f"Among the numbers in {place} is {texts[strays[0]][:40]!r}, in {(codes == strays[0]).sum()} of its rows. "
            "Fix or empty those cells."
        )
