"""Changing a table's columns, and with them the schemas that pandas and Spark store beside it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from efface.errors import InputError
from efface.io import cells

PANDAS = b"pandas"
SPARK = b"org.apache.spark.sql.parquet.row.metadata"
ENCODER = b"efface.encoder"
HUGGING_FACE = b"huggingface"
SPARK_TYPES = {pa.float32(): "float", pa.float64(): "double", pa.string(): "string"}


def with_columns(table: pa.Table, new: Mapping[str, pa.Array | None]) -> pa.Table:
    """The table with these columns in place of those of the same name, or else at its end. None drops one."""
    names = set(table.column_names)
    old = list(zip(table.schema, table.columns, strict=True))
    old += [(pa.field(name, pa.null()), None) for name in new if name not in names]
    fields, columns = [], []
    changed: dict[str, pa.DataType | None] = {}
    for field, former in old:
        column = new.get(field.name, former)
        if column is None:
            changed[field.name] = None
            continue
        if isinstance(field.type, pa.BaseExtensionType) and field.type.storage_type == column.type:
            column = field.type.wrap_array(column)
        if column.type != field.type:
            field = pa.field(field.name, column.type, metadata=_notation(former))
            changed[field.name] = column.type
        fields.append(field)
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, _updated(table.schema.metadata, changed)))


def with_types_only(table: pa.Table) -> pa.Table:
    """Without any metadata but the types that pandas, Spark and Hugging Face need to read its columns."""
    stored = {}
    for key in (PANDAS, SPARK, HUGGING_FACE):
        with suppress(LookupError, TypeError, ValueError):
            stored[key] = json.dumps(_types_in(json.loads((table.schema.metadata or {})[key]), key))
    marks = (cells.UNTYPED, cells.AS_JSON, cells.BRACES)
    fields = [field if field.metadata in marks else field.remove_metadata() for field in table.schema]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields, stored or None))


def _types_in(schema: Any, key: bytes) -> dict[str, Any]:
    if key == PANDAS:
        return {name: schema[name] for name in ("index_columns", "column_indexes", "columns")}
    if key == SPARK:
        return {"type": "struct", "fields": [field | {"metadata": {}} for field in schema["fields"]]}
    return {"info": {"features": schema["info"]["features"]}}


def with_distinct_names(table: pa.Table) -> pa.Table:
    """A header may repeat a name. Each repeat gets its position added."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(table.column_names, 1):
        distinct[f"{name} ({position})" if name in distinct else name] = None
    return table if list(distinct) == table.column_names else table.rename_columns(list(distinct))


def _notation(column: pa.ChunkedArray | None) -> dict[bytes, bytes] | None:
    """PostgreSQL reads an array back only in the braces that it wrote."""
    first = column[0].as_py() if column and cells.is_text(column.type) else None
    return cells.BRACES if first and re.match(r"\s*\{", first) else None


def _updated(stored: dict[bytes, bytes] | None, changed: dict[str, Any]) -> dict[bytes, bytes] | None:
    """Each tool trusts its own stored schema over the file's, so a stale one makes the file unreadable."""
    stored = dict(stored or {})
    for key, update in {PANDAS: _update_pandas, SPARK: _update_spark, HUGGING_FACE: _update_features}.items():
        if key in stored and changed:
            try:
                schema = json.loads(stored[key])
                update(schema, changed)
                stored[key] = json.dumps(schema).encode()
            except (LookupError, TypeError, ValueError):
                del stored[key]  # the tool then takes the types from the file
    return stored or None


def _update_pandas(schema: Any, changed: dict[str, Any]) -> None:
    dropped = [name for name, dtype in changed.items() if dtype is None]
    schema["index_columns"] = [index for index in schema["index_columns"] if index not in dropped]
    schema["columns"] = [column for column in schema["columns"] if column["field_name"] not in dropped]
    for column in schema["columns"]:
        if column["field_name"] in changed:
            column.update(pandas_type="object", numpy_type="object", metadata=None)


def _update_features(schema: Any, changed: dict[str, Any]) -> None:
    for name in changed:
        schema["info"]["features"].pop(name, None)


def _update_spark(schema: Any, changed: dict[str, Any]) -> None:
    fields = {field["name"]: field for field in schema["fields"]}
    for name, dtype in changed.items():
        if dtype is not None:
            fields[name] = {"name": name, "type": _spark_type(dtype), "nullable": True, "metadata": {}}
    schema["fields"] = [field for name, field in fields.items() if changed.get(name, field) is not None]


def _spark_type(dtype: pa.DataType) -> Any:
    if cells.is_list(dtype):
        return {"type": "array", "elementType": SPARK_TYPES[dtype.value_type], "containsNull": True}
    return SPARK_TYPES[dtype]


def class_names(schema: pa.Schema, column: str) -> list[str] | None:
    """The names of a column, which may be nested, that Hugging Face stores as a ClassLabel or a list of them."""
    try:
        feature = json.loads((schema.metadata or {})[HUGGING_FACE])["info"]["features"]
        for key in [column] if column in feature else column.split("."):
            feature = feature[key][0] if isinstance(feature[key], list) else feature[key]
            feature = feature.get("feature", feature)
        return list(map(str, feature["names"])) if feature["_type"] == "ClassLabel" else None
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def is_pandas_categorical(schema: pa.Schema, column: str) -> bool:
    """Parquet keeps a dictionary only of text, so a categorical of numbers shows only in pandas' record."""
    try:
        types = {each["field_name"]: each["pandas_type"] for each in schema.pandas_metadata["columns"]}
        return bool(types[column] == "categorical")
    except (LookupError, TypeError, ValueError):
        return False


def pandas_index(schema: pa.Schema, n_rows: int | None) -> str | range | None:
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
    try:
        return table if table.schema == schema else table.select(schema.names).cast(schema)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"The input's files differ in their types ({error}). Write a folder.") from error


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
