"""Label columns from a table, with the forgiveness that typed-in labels need."""

import copy
import json
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from efface._data.labels import Labels, is_missing, read_labels
from efface._utils.messages import some
from efface.errors import InputError, warn
from efface.io import cells, jsonl
from efface.io.source import Table

INTEGER = re.compile(r"[-+]?\d{1,18}")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
LISTED_ID = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]]+)""")
NO_NUMBER = {"na", "n/a", "#n/a", "nan", "none", "null", "-", "?"}  # missing, but only among numbers


def normalized(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split()).casefold()


def find_column(table: Table, wanted: str) -> str:
    matches = [name for name in table.names if name == wanted]
    matches = matches or [name for name in table.names if normalized(name) == normalized(wanted)]
    if len(matches) > 1:
        raise InputError(f"{table.path} has {len(matches)} columns named {wanted!r}. Rename one.")
    if not matches:
        others = f"Its columns: {some(table.names)}." if table.names else "Give the labels with --labels."
        raise InputError(f"{table.path} has no column {wanted!r}. {others}")
    if matches[0] != wanted:
        warn(f"{table.path}: the column {matches[0]!r} was taken for {wanted!r}.")
    return matches[0]


class LabelColumns:
    """Some columns of a table, each turned into labels on request."""

    def __init__(self, table: Table, wanted: Sequence[str], n_vectors: int | None = None) -> None:
        self.table = table
        self._names = {name: find_column(table, name) for name in wanted}
        columns = list(dict.fromkeys(self._names.values()))
        pieces = list(table.pieces(columns))
        if not any(map(len, pieces)):
            raise InputError(f"{table.path} has no rows.")
        try:
            self._content = pa.concat_tables(pieces, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(
                f"{table.path}: a label column changes its type between files ({error})."
            ) from error
        if n_vectors is not None and len(self._content) < n_vectors:
            # Then its empty rows may be rows with no label. If the counts agree, they are.
            padded = table.with_empty_rows(columns)
            if padded is not None and len(padded) == n_vectors:
                self._content = padded

    def __len__(self) -> int:
        return len(self._content)

    def take(self, rows: np.ndarray) -> "LabelColumns":
        """These rows, in this order. Where `rows` is -1, every label is missing."""
        taken = copy.copy(self)
        taken._content = self._content.take(pa.array(rows, mask=rows < 0))
        return taken

    def id_lists(self, name: str, rows: np.ndarray | None = None) -> list[list[str]]:
        """Each row's ids. A cell holds a list, or ids that are separated by spaces."""
        column = self._content[self._names[name]]
        return [_ids(cell) for cell in (column if rows is None else column.take(rows)).to_pylist()]

    def labels(
        self, name: str, kind: str | None = None, rows: np.ndarray | None = None, exact: bool = False
    ) -> Labels:
        """`exact` is for ids, in which case matters."""
        field = self._content.schema.field(self._names[name])
        column = cells.whole(
            self._content[field.name] if rows is None else self._content[field.name].take(rows)
        )
        place = f"the column {field.name!r} of {self.table.path}"
        if pa.types.is_nested(column.type):
            raise InputError(f"There must be one label in each cell of {place}, but it holds {column.type}.")
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            return read_labels(column.cast(pa.float64()).to_numpy(zero_copy_only=False), kind, place)
        # Each distinct cell is interpreted once, so that millions of rows cost little.
        coded = cells.as_text(column).fill_null("").dictionary_encode()
        codes, texts = coded.indices.to_numpy(), coded.dictionary.to_pylist()
        if jsonl.holds_json(field):
            texts = [str(json.loads(text)) if text else "" for text in texts]
        may_be_numbers = self.table.untyped or jsonl.holds_json(field) or not cells.is_text(column.type)
        values: Sequence[object]
        if exact:
            values = [text.strip() for text in texts]
        elif may_be_numbers and (numbers := _numbers(texts, place)):
            values = numbers
        else:
            if may_be_numbers and kind != "classes":
                _refuse_stray_text(texts, codes, place)
            values = _merged(texts, codes, place)
        return read_labels(np.array(values, object), kind, place)[codes]

    def is_test(self, name: str) -> np.ndarray:
        split = self.labels(name, "classes")
        return np.isin(
            split.values, [index for index, text in enumerate(split.names) if normalized(text) == "test"]
        )


def _ids(cell: Any) -> list[str]:
    if isinstance(cell, str):
        text = cell.strip()
        if text.startswith(("[", '"')):  # a list as pandas writes one in CSV, or JSON
            parts = ["".join(groups) for groups in LISTED_ID.findall(text)]
            parts = parts if text.startswith("[") else " ".join(parts).split()
        else:
            parts = text.split()
    else:
        parts = [str(part) for part in (cell if isinstance(cell, list) else [cell]) if not is_missing(part)]
    return [re.sub(r"^(\d+)\.0$", r"\1", part) for part in parts]  # a gap turns integers into floats


def _numbers(texts: list[str], place: str) -> list[float | None] | None:
    keys = [normalized(text) for text in texts]
    numeric = [key for key in keys if key and key not in NO_NUMBER]
    if not (numeric and all(map(NUMBER.fullmatch, numeric))):
        return None
    if markers := [text for text, key in zip(texts, keys, strict=True) if key in NO_NUMBER]:
        warn(f"Among the numbers in {place}, {some(markers)} was taken for a missing label.")
    convert = int if all(map(INTEGER.fullmatch, numeric)) else float
    return [convert(key.replace(",", ".")) if key and key not in NO_NUMBER else None for key in keys]


def _refuse_stray_text(texts: list[str], codes: np.ndarray, place: str) -> None:
    """One bad cell would otherwise turn a quantity into as many classes as it has values."""
    keys = [normalized(text) for text in texts]
    decimals = sum(bool(NUMBER.fullmatch(key)) and not INTEGER.fullmatch(key) for key in keys)
    strays = [
        index for index, key in enumerate(keys) if key and key not in NO_NUMBER and not NUMBER.fullmatch(key)
    ]
    if strays and decimals > 4 * len(strays):
        raise InputError(
            f"Among the numbers in {place} is {texts[strays[0]][:40]!r}, in {(codes == strays[0]).sum()} of its rows. "
            "Mend or empty those cells."
        )


def _merged(texts: list[str], codes: np.ndarray, place: str) -> list[str]:
    """Spellings that differ in case or spacing all become the commonest of them."""
    spellings: dict[str, list[str]] = {}
    for index in np.argsort(-np.bincount(codes), kind="stable"):
        spellings.setdefault(normalized(texts[index]), []).append(texts[index])
    if merged := [group for key, group in spellings.items() if key and len(group) > 1]:
        warn(f"In {place}, spellings were taken as one class: {'; '.join(map(some, merged[:3]))}.")
    return [spellings[normalized(text)][0].strip() for text in texts]
