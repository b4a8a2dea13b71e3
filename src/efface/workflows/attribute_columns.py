"""Keeping the erased attribute out of `apply`'s output, where it would stand beside the erased vectors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from efface.errors import InputError, warn
from efface.io import cells, metadata, nested
from efface.io.parts import FolderTable
from efface.io.source import Batch
from efface.io.table import Table


@dataclass
class AttributeColumns:
    """Drops each column, nested field and array that has one of these `names`, and records what it `dropped`."""

    names: Sequence[str]
    dropped: dict[str, str] = field(default_factory=dict)  # the name in the file, and the one that it matched

    def drops(self, path: nested.FieldPath) -> bool:
        name = next((name for name in self.names if nested.is_named(path, name)), None)
        if name is not None:
            self.dropped[".".join(path)] = name
        return name is not None

    def without(self, batch: Batch) -> Batch:
        """Each batch is searched, since any JSON record may bring a new key."""
        layout, table, changed = batch.layout, batch.columns, {}
        vectors = set() if layout.path else set(layout.names)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if self.names and name not in vectors:
                array = cells.whole(column)
                if (kept := nested.without(array, (name,), self.drops)) is not array:
                    changed[name] = kept
        return replace(batch, columns=metadata.with_columns(table, changed)) if changed else batch

    def check_partitions(self, table: Table, to_folder: bool) -> None:
        """Files that were split by the attribute give it away even without its column."""
        names = [part.name for part in table.parts] if isinstance(table, FolderTable) else []
        keys = dict.fromkeys(key for name in names for key in re.findall(r"([^/=]+)=[^/]*/", name))
        for key in (key for key in keys if self.drops((key,))):
            if to_folder:
                raise InputError(
                    f"{table.path} is partitioned by {key!r}, so an output folder's names and files would give "
                    "it away. Write one file, or give --keep-attribute."
                )
            warn(f"{table.path} is partitioned by {key!r}, so the output is sorted by it. Shuffle its rows.")
