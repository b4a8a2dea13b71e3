"""Which columns `apply` copies. Beside the erased vectors, any of them may give the attribute away."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from urllib.parse import unquote

from efface.errors import InputError
from efface.io import cells, metadata, nested
from efface.io.join import BY_POSITION, ID_NAME
from efface.io.label_columns import find_column
from efface.io.parts import PARTITION
from efface.io.source import Batch, Source
from efface.io.table import Table

ID_ROWS = 10_000
CODE = re.compile(r"(?!-?\d*\.\d*[1-9]\d*$|[\[{])[!-~]+")  # ASCII without spaces, but no fraction or list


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

    def without_partitions(self, names: list[str]) -> list[str]:
        """A folder named `key=value` is a column too. If it is dropped, a number takes its place."""
        numbers: dict[str, int] = {}

        def renamed(folder: re.Match[str]) -> str:
            if not self.drops((unquote(folder[1]),)):
                return folder[0]
            return f"part-{numbers.setdefault(folder.string[: folder.end()], len(numbers)):05}/"

        return [PARTITION.sub(renamed, name) for name in names]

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
    row_names = table.row_names()
    excluded = {*source.layout.names, *(found for name in attribute for found in table.matching_names(name))}
    names = [name for name in table.names if name not in excluded and table.names.count(name) == 1]
    plain = [name for name in names if cells.normalized(name) in ("id", "_id")]
    others = [*filter(ID_NAME.fullmatch, names), *(name for name in names if name == row_names)]
    others += [name for name, path in table.nested_names.items() if path[-1] == "id"]
    found = plain[:1] or list(islice((name for name in others if _holds_ids(table, name)), 1))
    if table.file.suffix == ".h5ad":  # anndata matches cells by their names
        return list(dict.fromkeys([str(row_names), *found]))
    return found


def _holds_ids(table: Table, name: str) -> bool:
    """Values that repeat may be the attribute by another name, and others than codes may be the source text."""
    texts = (text for piece in table.pieces([name]) for text in cells.as_text(piece[name]).to_pylist())
    try:
        first = [text.strip() for text in islice(texts, ID_ROWS) if text]
    except InputError:  # a list of several objects has no one id
        return False
    return len(set(first)) == len(first) > 0 and all(map(CODE.fullmatch, first))
