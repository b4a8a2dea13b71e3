"""Changing a table's columns, and with them the schemas that pandas and Spark store beside it."""

import json
import re
from typing import Any

import pyarrow as pa

from efface.errors import InputError
from efface.io import cells

PANDAS = b"pandas"
SPARK = b"org.apache.spark.sql.parquet.row.metadata"
ENCODER = b"efface.encoder"
HUGGING_FACE = b"huggingface"
SPARK_TYPES = {pa.float32(): "float", pa.float64(): "double", pa.string(): "string"}


def with_columns(table: pa.Table, new: dict[str, pa.Array]) -> pa.Table:
    """The table with these columns in place of those of the same name, or else at its end."""
    fields, columns = list(table.schema), table.columns
    position = {name: index for index, name in enumerate(table.column_names)}
    changed = []
    for name, column in new.items():
        if name not in position:
            fields.append(pa.field(name, column.type))
            columns.append(column)
            changed.append(fields[-1])
            continue
        index = position[name]
        old_type = fields[index].type
        if isinstance(old_type, pa.BaseExtensionType) and old_type.storage_type == column.type:
            column = old_type.wrap_array(column)
        if column.type != old_type:
            fields[index] = pa.field(name, column.type, metadata=_notation(columns[index]))
            changed.append(fields[index])
        columns[index] = column
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, _updated(table.schema.metadata, changed)))


def _notation(column: pa.ChunkedArray) -> dict[bytes, bytes] | None:
    """PostgreSQL reads an array back only in the braces that it wrote."""
    first = column[0].as_py() if cells.is_text(column.type) and len(column) else None
    return cells.BRACES if first and re.match(r"\s*\{", first) else None


def _updated(stored: dict[bytes, bytes] | None, changed: list[pa.Field]) -> dict[bytes, bytes] | None:
    """Each tool trusts its own stored schema over the file's, so a stale one makes the file unreadable."""
    if not stored or not changed:
        return stored
    stored = dict(stored)
    for key, update in {PANDAS: _update_pandas, SPARK: _update_spark, HUGGING_FACE: _update_features}.items():
        if key in stored:
            try:
                schema = json.loads(stored[key])
                update(schema, changed)
                stored[key] = json.dumps(schema).encode()
            except (LookupError, TypeError, ValueError):
                del stored[key]  # the tool then takes the types from the file
    return stored


def _update_pandas(schema: Any, changed: list[pa.Field]) -> None:
    names = {field.name for field in changed}
    for column in schema["columns"]:
        if column["field_name"] in names:
            column.update(pandas_type="object", numpy_type="object", metadata=None)


def _update_features(schema: Any, changed: list[pa.Field]) -> None:
    for field in changed:
        schema["info"]["features"].pop(field.name, None)


def _update_spark(schema: Any, changed: list[pa.Field]) -> None:
    fields = {field["name"]: field for field in schema["fields"]}
    for field in changed:
        fields[field.name] = _spark_field(field)
    schema["fields"] = list(fields.values())


def _spark_field(field: pa.Field) -> dict[str, Any]:
    kind: Any
    if cells.is_list(field.type):
        kind = {"type": "array", "elementType": SPARK_TYPES[field.type.value_type], "containsNull": True}
    else:
        kind = SPARK_TYPES[field.type]
    return {"name": field.name, "type": kind, "nullable": True, "metadata": {}}


def pandas_index(schema: pa.Schema, n_rows: int) -> str | range | None:
    """The column that pandas stored its index in, or the range that it recorded instead."""
    try:
        match (schema.pandas_metadata or {}).get("index_columns"):
            case [{"kind": "range", "start": start, "stop": stop, "step": step}]:
                index = range(start, stop, step)
                return index if len(index) == n_rows else None
            case [str(name)] if name in schema.names:
                return name
    except (AttributeError, TypeError, ValueError):
        pass  # a damaged record does not make the rows unreadable
    return None


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in this schema. The files of a folder may differ in the order and types of their columns."""
    if table.schema == schema:
        return table
    try:
        return table.select(schema.names).cast(schema)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(
            f"The input's files differ in their types ({error}). Write a folder instead."
        ) from error


def with_encoder(table: pa.Table, record: dict[str, Any], column: str | None = None) -> pa.Table:
    """The table with a record of the encoder that made its vectors. Parquet and Arrow files keep it."""
    content = json.dumps({"column": column, "encoder": record}, sort_keys=True).encode()
    return table.replace_schema_metadata((table.schema.metadata or {}) | {ENCODER: content})


def encoder_of(schema: pa.Schema, column: str) -> dict[str, Any] | None:
    """What `with_encoder` recorded, unless that was about another column."""
    try:
        stored = json.loads((schema.metadata or {})[ENCODER])
        return dict(stored["encoder"]) if stored["column"] in (None, column) else None
    except (LookupError, TypeError, ValueError):
        return None
