"""What a table's columns need before they go into a format with types and distinct names."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from efface.io import cells, metadata
from efface.io.source import Batch, Table

# Leading zeros, and more digits than the type holds, mark an id, which stays text.
NUMBER_FORMS = {
    pa.int64(): r"^(-?(0|[1-9]\d{0,17}))?$",
    pa.float64(): r"^(-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d{1,2})?)?$",
    pa.bool_(): r"^(true|false|True|False|TRUE|FALSE)?$",
}


def with_numbers(batches: Iterable[Batch], first: Batch, origin: Table) -> Iterator[Batch]:
    """Give a numeric type to each text column of a CSV file or a sheet in which every cell has one."""
    schema = first.other_columns().schema
    names = [field.name for field in schema if field.metadata == cells.UNTYPED and cells.is_text(field.type)]
    possible = {name: list(NUMBER_FORMS) for name in names if origin.names.count(name) == 1}
    used = set()
    for piece in origin.pieces(list(possible)) if possible else ():
        for name, kinds in possible.items():
            kinds[:] = [kind for kind in kinds if _all_match(piece[name], NUMBER_FORMS[kind])]
            if not _all_match(piece[name], "^$"):
                used.add(name)
    types = {name: kinds[0] for name, kinds in possible.items() if kinds and name in used}
    for batch in batches:
        columns = {}
        for name, kind in types.items():
            text = cells.whole(batch.columns[name])
            columns[name] = pc.if_else(pc.equal(text, ""), None, text).cast(kind)
        yield replace(batch, columns=metadata.with_columns(batch.columns, columns)) if columns else batch


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(column, pattern)).as_py() is not False


def with_distinct_names(table: pa.Table) -> pa.Table:
    """A header may repeat a name. Each repeat gets its position added."""
    names = table.column_names
    if len(set(names)) == len(names):
        return table
    distinct: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        distinct[f"{name} ({position})" if name in distinct else name] = None
    return table.rename_columns(list(distinct))


def without_dictionaries(table: pa.Table) -> pa.Table:
    """An Arrow file has one dictionary for a column, where Parquet has one for each row group."""
    decoded = {
        field.name: table[field.name].cast(field.type.value_type)
        for field in table.schema
        if pa.types.is_dictionary(field.type)
    }
    return metadata.with_columns(table, decoded) if decoded else table
