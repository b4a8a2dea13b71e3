"""Matching the rows of two files by their ids, whatever those are called."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface.errors import InputError, warn
from efface.io import cells
from efface.io.cells import normalized
from efface.io.label_columns import read_columns
from efface.io.table import Table

BY_POSITION, ROW_NAMES = "none", "the row names"
ID_NAME = re.compile(r"\s*((?i:(.*[\W_])?(id|ids|idx|uid|uuid|guid|key|pk|index))|.*[a-z](Id|ID))\s*")
MAX_COMPARED = 8  # columns, beside the ids, that are held in memory
ADVICE = f"Name the id with --id-column, or pass --id-column {BY_POSITION} to match rows by position."


class _Column:
    """A column's values as text that is equal where they are: 7, " 7", 7.0 and "007" alike."""

    def __init__(self, name: str, values: pa.Array, is_index: bool) -> None:
        self.name = ROW_NAMES if is_index and re.fullmatch(r"|1|Unnamed: 0|__.*", name) else name
        self.is_index, self.is_named = is_index, bool(ID_NAME.fullmatch(name))
        self.is_float = pa.types.is_floating(values.type)
        if self.is_float:  # integer ids that a gap turned into floats
            values = pa.array([f"{x:.17g}" if x is not None and x == x else "" for x in values.to_pylist()])
        keys = pc.utf8_trim(cells.as_text(values), ' \t\xa0"')
        if cells.matches(keys, r"^0\d+$|^\d+\.0$").any():
            plain = pc.replace_substring_regex(keys, r"^0*(\d+)(\.0)?$", r"\1")
            keys = plain if len(plain.unique()) == len(keys.unique()) else keys
        self.keys = pc.if_else(pc.equal(keys, ""), None, keys)
        # Any two columns may share small integers by chance: row numbers, ranks, or ids of different things.
        numbers = np.asarray(keys.cast(pa.int64()) if cells.matches(keys, r"^\d{1,18}$").all() else [np.inf])
        self.is_small = numbers.min() <= 1 or numbers.max() <= len(numbers) + 1
        self.rises = self.is_small and (np.diff(numbers) > 0).all()
        self.counts_rows = self.is_small and (np.diff(numbers) == 1).all()

    @cached_property
    def repeated(self) -> str | None:
        counts = self.keys.drop_null().value_counts()
        repeats = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        return repeats[0].as_py() if len(repeats) else None

    @property
    def is_id(self) -> bool:
        """By its name, or because its values are distinct codes."""
        are_codes = not cells.matches(self.keys, r"^[\d.,e+-]*$|\s").any()
        return self.repeated is None and (self.is_named or are_codes)


class Join:
    """A column of each table. `rows` has, for each row of the first, its row in the second, or -1."""

    def __init__(self, ours: _Column, theirs: _Column) -> None:
        self.ours, self.theirs, self.sides = ours, theirs, (ours, theirs)
        is_alike = normalized(ours.name) == normalized(theirs.name)
        self.is_shared = is_alike and ours.name != ROW_NAMES and ours.name[:1] != "("  # (2) is a blank
        self.name = ours.name if is_alike else f"{ours.name} = {theirs.name}"
        self.in_order, self.of_indexes = ours.keys.equals(theirs.keys), ours.is_index and theirs.is_index

    @cached_property
    def rows(self) -> np.ndarray:
        if self.in_order:  # rows with an empty id then match too
            return np.arange(len(self.ours.keys))
        found = pc.index_in(self.ours.keys, self.theirs.keys, skip_nulls=True)
        return np.array(found.fill_null(-1), np.int64)

    @cached_property
    def unmatched(self) -> tuple[int, int]:
        """How many rows of each table the other lacks."""
        found = self.rows[self.rows >= 0]
        return len(self.rows) - len(found), len(self.theirs.keys) - int(np.count_nonzero(np.bincount(found)))

    @property
    def identifies_rows(self) -> bool:
        if self.theirs.repeated or any(side.is_float and not side.is_named for side in self.sides):
            return False
        return len(self.theirs.keys) - self.unmatched[1] > min(len(side.keys) for side in self.sides) / 2


def _columns(table: Table, other: Table, id_column: str | None, skipped: Collection[str]) -> list[_Column]:
    """The one that is named, or else those that may be ids and those that the other table has too."""
    index, theirs = table.row_names(), set(map(normalized, other.names))
    names = [name for name in table.names if name not in skipped and table.names.count(name) == 1]
    first = table.head()
    head = {name: cells.whole(first[name]) for name in names}
    head = {name: values for name, values in head.items() if not pa.types.is_nested(values.type)}
    chosen = [name for name in head if name == index or ID_NAME.fullmatch(name)]
    chosen += [name for name in head if normalized(name) in theirs][:MAX_COMPARED]
    short = {name: values for name, values in head.items() if values.nbytes < 300 * len(values)}
    distinct = [name for name, values in short.items() if len(values.unique()) == len(values)]
    chosen += [name for name in distinct if not pa.types.is_floating(head[name].type)][:MAX_COMPARED]
    for name in filter(ID_NAME.fullmatch, table.nested_names):
        with suppress(InputError):  # a list of several objects has no one id
            chosen += [] if pa.types.is_nested(next(table.pieces([name]))[name].type) else [name]
    chosen = (id_column and table.matching_names(id_column)[:1]) or chosen
    content = read_columns(table, chosen) if chosen else pa.table({})
    columns = [_Column(name, cells.whole(content[name]), name == index) for name in content.column_names]
    is_default = isinstance(index, range) and index == range(len(index)) and other.row_names() is None
    if isinstance(index, range) and not id_column and not is_default:
        columns.append(_Column("", pa.array(np.arange(index.start, index.stop, index.step)), True))
    return columns


def join_tables(
    first: Table, second: Table, id_column: str | None, vectors: set[str], labels: list[str], copy: bool
) -> Join | None:
    """Find each row of `first` in `second`, or return None if only their positions can match them.

    The columns of `vectors` and `labels` are not ids. An id may repeat in `first`. A `copy` was made from it.
    """
    if id_column == BY_POSITION and BY_POSITION not in first.names:
        return None
    files, not_ids = f"{first.path} and {second.path}", set(map(normalized, labels))
    theirs = _columns(second, first, id_column, vectors)
    pairs = [Join(one, other) for one in _columns(first, second, id_column, vectors) for other in theirs]
    if not id_column:
        usable = [pair for pair in pairs if not_ids.isdisjoint(normalized(side.name) for side in pair.sides)]
        ids = _evident(usable, files)
    elif pairs and (first.matching_names(id_column) or second.matching_names(id_column)):
        best = min(pairs, key=lambda pair: sum(pair.unmatched))
        ids = [] if copy and best.in_order else [best]
    else:
        raise InputError(f"{files} have no column {id_column!r} in common. {ADVICE}")
    join = _agreed(ids, files) if ids else None
    for pair in pairs:
        if pair.is_shared and not (pair.ours.is_float or pair.theirs.is_float):
            _check_agreement(pair, join, files, copy)
    return join


def _evident(pairs: list[Join], files: str) -> list[Join]:
    """The pairs that are ids. With none, rows are matched by position, which must be beyond doubt."""
    named = [pair for pair in pairs if pair.is_shared and pair.ours.is_named]
    ids = [pair for pair in named if pair.theirs.repeated is None]
    ids = ids or [pair for pair in pairs if pair.is_shared and pair.identifies_rows]
    if not all(side.counts_rows for pair in ids for side in pair.sides):
        return ids
    crossed = [pair for pair in pairs if not pair.is_shared and pair.identifies_rows]
    for pair in crossed:
        are_ids = all(side.is_named or (side.is_index and not side.counts_rows) for side in pair.sides)
        if not any(side.is_small for side in pair.sides) or (are_ids and not any(pair.unmatched)):
            ids.append(pair)
    if ids or named:  # an id that repeats is refused, unless it is the same row by row
        return ids or [pair for pair in named if not pair.in_order][:1]
    for pair in (pair for pair in pairs if pair.of_indexes and not pair.in_order):
        n_counters = sum(side.counts_rows for side in pair.sides)
        # A frame that was built from a filtered one has its order, under a new index.
        is_rebuilt = n_counters and pair.unmatched[0] and len(pair.ours.keys) == len(pair.theirs.keys)
        if n_counters < 2 and not is_rebuilt:
            return [pair]
    doubts = [pair for pair in crossed if any(side.is_named or side.is_index for side in pair.sides)]
    doubts = [pair for pair in doubts if not (pair.of_indexes or all(side.rises for side in pair.sides))]
    doubts += [pair for pair in pairs if not pair.ours.counts_rows and pair.ours.is_id and pair.theirs.is_id]
    if doubts and not any(pair.in_order for pair in doubts):
        raise InputError(f"The rows of {files} may match by position, or by {doubts[0].name!r}. {ADVICE}")
    return []


def _agreed(ids: list[Join], files: str) -> Join:
    best, *others = sorted(ids, key=lambda pair: pair.unmatched[0])
    if (repeated := best.theirs.repeated) is not None:
        raise InputError(
            f"The rows of {files} cannot be matched, since the id {repeated[:40]!r} repeats in "
            f"{best.theirs.name!r} of the second. Keep one row for each id, or choose another with --id-column."
        )
    if best.unmatched[0] == len(best.rows):
        raise InputError(f"{files} share no value of {best.name!r}. {ADVICE}")
    for other in others:
        if ((other.rows != best.rows) & (other.rows >= 0) & (best.rows >= 0)).any():
            raise InputError(f"{best.name!r} and {other.name!r} match {files} in different ways. {ADVICE}")
    return best


def _check_agreement(pair: Join, join: Join | None, files: str, copy: bool) -> None:
    """Another column that both tables have shows whether matched rows really are the same rows."""
    ours, theirs = (pc.utf8_lower(side.keys) for side in pair.sides)
    matched = theirs if join is None else theirs.take(pa.array(join.rows, mask=join.rows < 0))
    if len(ours) == len(matched) and (n_differing := pc.sum(pc.not_equal(ours, matched)).as_py()):
        message = (
            f"The rows of {files} were matched by {repr(join.name) if join else 'position'}, but then "
            f"{n_differing:,} of them differ in the column {pair.name!r}. Are they the same rows?"
        )
        if (join is None or join.name == ROW_NAMES) and (copy or ours.sort().equals(theirs.sort())):
            raise InputError(f"{message} {ADVICE}")
        warn(message)
