"""Which columns `apply` copies. Beside the erased vectors, any of them may give the attribute away."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from efface.io import cells, metadata, nested
from efface.io.join import BY_POSITION, ID_NAME
from efface.io.label_columns import find_column
from efface.io.source import Batch, Source
from efface.io.table import Table


@dataclass
class KeptColumns:
    """Drops the columns, nested fields and arrays that have an `attribute`'s name or lie outside `only`."""

    attribute: Sequence[str]
    only: Sequence[nested.FieldPath] | None  # None keeps all the rest, and the file's metadata
    dropped: dict[str, nested.FieldPath] = field(default_factory=dict)

    def drops(self, path: nested.FieldPath) -> bool:
        is_wanted = self.only is None or any(path[: len(each)] == each[: len(path)] for each in self.only)
        if is_wanted and not any(nested.is_named(path, name) for name in self.attribute):
            return False
        self.dropped[".".join(path)] = path
        return True

    def drop_extras(self, file: Table) -> None:
        file.extras = {name: value for name, value in file.extras.items() if not self.drops((name,))}

    def without(self, batch: Batch) -> Batch:
        """Each batch is searched, since any JSON record may bring a new key."""
        if self.only is None and not self.attribute:
            return batch
        layout, table, changed = batch.layout, batch.columns, {}
        vectors = set() if layout.path else set(layout.names)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name not in vectors:
                array = cells.whole(column)
                if (kept := nested.without(array, (name,), self.drops)) is not array:
                    changed[name] = kept
        table = metadata.with_columns(table, changed)
        return replace(batch, columns=table if self.only is None else metadata.with_types_only(table))


def column_paths(source: Source, names: Sequence[str]) -> list[nested.FieldPath]:
    """The place of the vectors, and of each column or array that the user named."""
    table = source.table
    found = [name if name in table.file.extras else find_column(table, name) for name in names]
    paths = [(name,) if name in table.names else table.nested_names.get(name, (name,)) for name in found]
    return [(source.layout.names[0], *source.layout.path), *paths]


def id_columns(source: Source, named: str | None, attribute: Sequence[str]) -> list[str]:
    """The column that is `named`, or else `id`, another that is named like one, or the rows' names."""
    table = source.table
    if named is not None:
        return [] if named == BY_POSITION else table.matching_names(named)[:1]
    head, row_names = table.head(), table.row_names()
    excluded = {*source.layout.names, *(found for name in attribute for found in table.matching_names(name))}
    names = [name for name in table.names if name not in excluded and table.names.count(name) == 1]
    plain = [name for name in names if cells.normalized(name) in ("id", "_id")]
    others = [*filter(ID_NAME.fullmatch, names), *(name for name in names if name == row_names)]
    found = plain[:1] or [name for name in others if _holds_ids(cells.whole(head[name]))][:1]
    if table.file.suffix == ".h5ad":  # anndata matches cells by their names
        return list(dict.fromkeys([str(row_names), *found]))
    return found


def _holds_ids(column: pa.Array) -> bool:
    """Values that repeat may be the attribute by another name, and those with spaces may be the source text."""
    if pa.types.is_nested(column.type):
        return False
    texts = cells.as_text(column)
    return len(texts.unique()) == len(texts) and not cells.matches(texts, r"\S\s+\S|^-?\d*\.\d*[1-9]").any()


def columns_of_classes(source: Source, classes: list[str]) -> list[str]:
    """The columns that hold the attribute under another name. Numbers and booleans could be anything."""
    words = {word for word in map(cells.normalized, classes) if word not in ("true", "false")}
    head, found = source.table.head(), []
    for name, column in zip(head.column_names, map(cells.whole, head.columns), strict=True):
        if cells.is_text(column.type) and cells.matches(column[:100], r"^\D+$").any():
            values = {cells.normalized(text) for text in column[:100].drop_null().to_pylist()} - {""}
            found += [name] if values and values <= words else []
    return found
