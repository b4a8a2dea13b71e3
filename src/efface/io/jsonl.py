"""JSON Lines: an object, or a bare vector, on each line."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from efface._utils.paths import Location
from efface.errors import InputError
from efface.io import cells, limits
from efface.io.layout import DEFAULT_NAME
from efface.io.options import ReadOptions
from efface.io.source import Table, reading
from efface.io.text_files import read_lines

PIECE_ROWS = 2048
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

    def __init__(self, path: Location, options: ReadOptions) -> None:
        self.path, self.options, self.n_rows = path, options, 0
        kinds: dict[str, set[str]] = {}
        with reading(path):
            for record, _ in self._records():
                self.n_rows += 1
                for key, value in record.items():
                    kinds.setdefault(key, set()).add(_kind(value))
            types = {key: TYPES.get(frozenset(found - {"NoneType"})) for key, found in kinds.items()}
            self._schema = pa.schema(
                pa.field(key, kind or pa.string(), metadata=None if kind else cells.AS_JSON)
                for key, kind in types.items()
            )
        self.names = list(kinds)

    def _records(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Each record, with its length in characters."""
        for number, line in enumerate(read_lines(self.path, self.options.encoding), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"{self.path}: line {number} is not JSON ({error}). Each line must be one whole record."
                ) from error
            yield record if isinstance(record, dict) else {DEFAULT_NAME: record}, len(line)

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        schema = self._schema if columns is None else pa.schema(map(self._schema.field, columns))
        for piece in limits.in_pieces(self._records(), PIECE_ROWS, lambda pair: pair[1]):
            records = [record for record, _ in piece]
            yield pa.Table.from_arrays([_column(records, field) for field in schema], schema=schema)


def holds_json(field: pa.Field) -> bool:
    return bool(field.metadata == cells.AS_JSON and cells.is_text(field.type))


def _column(records: list[dict[str, Any]], field: pa.Field) -> pa.Array:
    values = [record.get(field.name) for record in records]
    if holds_json(field):
        values = [None if value is None else json.dumps(value) for value in values]
    return pa.array(values, field.type)


def write(stream: IO[bytes], tables: Iterable[pa.Table]) -> None:
    for table in tables:
        as_json = [field.name for field in table.schema if holds_json(field)]
        lines = []
        for record in table.to_pylist():
            record |= {name: json.loads(record[name] or "null") for name in as_json}
            lines.append(json.dumps(record, default=str) + "\n")
        stream.write("".join(lines).encode())
