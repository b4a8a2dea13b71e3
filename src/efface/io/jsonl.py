"""JSON Lines, and JSON documents that hold an array of records or parallel lists."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from efface._utils.messages import some
from efface._utils.paths import Location, info
from efface.errors import InputError
from efface.io import cells, limits
from efface.io.source import DEFAULT_NAME
from efface.io.table import Table
from efface.io.text_files import endings, open_text, read_lines

PIECE_ROWS = 1024
SCALARS = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string()}
TYPES = SCALARS | {"float int": pa.float64(), "ints": pa.list_(pa.int64())}
TYPES |= dict.fromkeys(["floats", "floats ints"], pa.list_(pa.float64()))


def _type_name(value: Any) -> str:
    if type(value) is list:
        inside = set(map(type, value)) - {type(None)}
        if not inside <= {int, float} or (
            int in inside and any(_type_name(item) == "other" for item in value)
        ):
            return "other"
        return "floats" if float in inside else "ints"
    return "other" if type(value) is int and abs(value) > 2**53 else type(value).__name__


class JsonTable(Table):
    """The records are read through once first, since any of them may bring a new key or type."""

    def _open(self) -> None:
        self.document, self.n_rows = _read_document(self.path, self.options.encoding), 0
        self.suffix = ".jsonl" if self.document is None else ".json"
        seen: dict[str, set[str]] = {}
        for record, _ in self._records():
            self.n_rows += 1
            for key, value in record.items():
                seen.setdefault(key, set()).add(_type_name(value))
        types = {key: TYPES.get(" ".join(sorted(found - {"NoneType"}))) for key, found in seen.items()}
        marks = {key: None if dtype else cells.AS_JSON for key, dtype in types.items()}
        fields = [pa.field(key, types[key] or pa.string(), metadata=marks[key]) for key in types]
        self.schema, self.names = pa.schema(fields), list(seen)
        if isinstance(self.document, dict):
            self.extras = {key: value for key, value in self.document.items() if key not in self.names}

    def _records(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Each record, with its length in characters if it is read as a stream."""
        rows: Iterable[tuple[Any, int]]
        if self.document is None:
            lines = enumerate(read_lines(self.path, self.options.encoding), 1)
            rows = ((_parsed(line, self.path, number), len(line)) for number, line in lines if line.strip())
        else:
            rows = ((row, 0) for row in _rows_of(self.document, self.path))
        return ((row if isinstance(row, dict) else {DEFAULT_NAME: row}, size) for row, size in rows)

    def _read(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        for piece in limits.in_pieces(self._records(), PIECE_ROWS, lambda pair: pair[1]):
            records = [record for record, _ in piece]
            yield pa.Table.from_arrays([_column(records, field) for field in schema], schema=schema)


def _parsed(text: str, path: Location, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        number, reason = line or getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise InputError(f"{path}: line {number} is not JSON ({reason}). Fix it.") from error


def _read_document(path: Location, encoding: str | None) -> Any:
    """The file's one JSON value, or None if it is JSON Lines."""
    with open_text(path, encoding) as stream:
        text = stream.read(2**20)
        is_array = re.match(r"\s*\[\s*[\[{]", text)
        has_more_lines = re.match(r"\s*[\[{][^\r\n]*[\]}]\s*[\r\n][\[{]", text)
        is_object = endings(path.name)[0] == ".json" and text.lstrip().startswith("{")
        if has_more_lines or not (is_array or is_object):
            return None
        blocks, size = [text], info(path).size
        while block := stream.read(2**20):
            blocks.append(block)
            limits.check_expansion(size, len(blocks) * 2**20, path)
    document = _parsed("".join(blocks), path)
    if isinstance(document, list):
        return document
    lists = [value for value in document.values() if isinstance(value, list) and value]
    if len(lists) == len(document) > 1 or any(isinstance(value[0], list | dict) for value in lists):
        return document
    return [document] if "\n" in text.strip() else None  # it is one record


def _rows_of(document: Any, path: Location) -> list[Any]:
    """The items of an array, or the rows of an object whose longest lists are parallel."""
    if isinstance(document, list):
        return document
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    n_rows = max(map(len, lists.values()), default=0)
    columns = {key: value for key, value in lists.items() if len(value) == n_rows}
    tables = [key for key, value in lists.items() if isinstance(value[0], list | dict)]
    if not tables or not set(tables) <= set(columns) or {"columns", "data"} <= set(lists):
        raise InputError(
            f"{path}: the lists {some(list(lists), 4)} may be rows, columns or separate tables. "
            "Save an array of records, as pandas does with to_json(orient='records')."
        )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _column(records: list[dict[str, Any]], field: pa.Field) -> pa.Array:
    values = [record.get(field.name) for record in records]
    if cells.holds_json(field):
        values = [None if value is None else json.dumps(value) for value in values]
    return pa.array(values, field.type)


def _as_records(table: pa.Table) -> list[dict[str, Any]]:
    as_json = [field.name for field in table.schema if cells.holds_json(field)]
    return [row | {name: json.loads(row[name] or "null") for name in as_json} for row in table.to_pylist()]


def write_lines(stream: IO[bytes], tables: Iterable[pa.Table], origin: Table | None) -> None:
    for table in tables:
        stream.write("".join(json.dumps(row, default=str) + "\n" for row in _as_records(table)).encode())


def write_document(stream: IO[bytes], tables: Iterable[pa.Table], origin: Table | None) -> None:
    """An array of records, or parallel lists if the origin had those."""
    content: Any = [row for table in tables for row in _as_records(table)]
    if isinstance(origin, JsonTable) and isinstance(origin.document, dict):
        content = {**origin.extras, **{key: [row[key] for row in content] for key in content[0]}}
    stream.write(json.dumps(content, default=str).encode())
