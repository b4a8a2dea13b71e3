"""JSON Lines: an object, or a bare vector, on each line."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from efface.errors import InputError
from efface.io import cells, limits
from efface.io.arrays import DEFAULT_NAME
from efface.io.dialect import detect_encoding
from efface.io.source import Table, reading

PIECE_ROWS = 2048
AS_JSON = {b"efface": b"json"}  # marks a column of mixed or nested values, which is kept as JSON text
TYPES = {
    frozenset({"bool"}): pa.bool_(),
    frozenset({"int"}): pa.int64(),
    frozenset({"float"}): pa.float64(),
    frozenset({"int", "float"}): pa.float64(),
    frozenset({"str"}): pa.string(),
    frozenset({"ints"}): pa.list_(pa.int64()),
    frozenset({"floats"}): pa.list_(pa.float64()),
    frozenset({"ints", "floats"}): pa.list_(pa.float64()),
}


def _kind(value: Any) -> str:
    if type(value) is list:
        inside = set(map(type, value)) - {type(None)}
        if not inside <= {int, float} or (int in inside and any(_kind(item) == "other" for item in value)):
            return "other"
        return "floats" if float in inside else "ints"
    return "other" if type(value) is int and abs(value) > 2**53 else type(value).__name__


class JsonLinesTable(Table):
    """The file is read through once first, since any line may bring a new key or type."""

    def __init__(self, path: Path) -> None:
        self.path, self.n_rows = path, 0
        kinds: dict[str, set[str]] = {}
        with reading(path):
            self._encoding = detect_encoding(path)
            for record in self._records():
                self.n_rows += 1
                for key, value in record.items():
                    kinds.setdefault(key, set()).add(_kind(value))
            types = {key: TYPES.get(frozenset(found - {"NoneType"})) for key, found in kinds.items()}
            self._schema = pa.schema(
                pa.field(key, kind or pa.string(), metadata=None if kind else AS_JSON)
                for key, kind in types.items()
            )
        self.names = list(kinds)

    def _records(self) -> Iterator[dict[str, Any]]:
        with self.path.open(encoding=self._encoding) as stream:
            for number, line in enumerate(iter(lambda: stream.readline(limits.MAX_RECORD_BYTES), ""), 1):
                if len(line) == limits.MAX_RECORD_BYTES:
                    raise InputError(
                        f"{self.path}: line {number} is past the limit of {len(line):,} characters."
                    )
                if not line.strip():
                    continue
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise InputError(
                        f"{self.path}: line {number} is not JSON ({error}). Each line must be one whole record."
                    ) from error
                yield record if isinstance(record, dict) else {DEFAULT_NAME: record}

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        schema = self._schema if columns is None else pa.schema(map(self._schema.field, columns))
        records = self._records()
        while piece := list(itertools.islice(records, PIECE_ROWS)):
            yield pa.Table.from_arrays([_column(piece, field) for field in schema], schema=schema)


def holds_json(field: pa.Field) -> bool:
    return bool(field.metadata == AS_JSON and cells.is_text(field.type))


def _column(records: list[dict[str, Any]], field: pa.Field) -> pa.Array:
    values = [record.get(field.name) for record in records]
    if holds_json(field):
        values = [None if value is None else json.dumps(value) for value in values]
    return pa.array(values, field.type)


def write(path: Path, tables: Iterable[pa.Table]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        for table in tables:
            nested = [field.name for field in table.schema if holds_json(field)]
            for record in table.to_pylist():
                record |= {name: json.loads(record[name] or "null") for name in nested}
                stream.write(json.dumps(record, default=str) + "\n")
