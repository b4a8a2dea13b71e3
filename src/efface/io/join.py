"""Matching the rows of two files by an id column or a pandas index that they share."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from efface.errors import InputError, warn
from efface.io import cells
from efface.io.cells import normalized
from efface.io.label_columns import find_column, read_columns
from efface.io.source import Table

BY_POSITION = "none"
PANDAS_INDEX = "the pandas index"
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|ids|idx|uid|uuid|guid|key|pk|index))|.*[a-z](Id|ID)")
MAX_COMPARED = 8  # shared columns, beside the ids, that are held in memory
ADVICE = f"Name the id with --id-column, or pass --id-column {BY_POSITION} to match rows by position."


@dataclass(frozen=True)
class Join:
    """Where each row of one table is in another.

    Parameters
    ----------
    column : str
        The id that matched them.
    rows : ndarray of int
        For each row of the first table, its row in the second, or -1.
    n_other : int
        The number of rows in the second table.
    """

    column: str
    rows: np.ndarray
    n_other: int

    @property
    def n_missing(self) -> int:
        """Rows of the first table that the second lacks."""
        return int((self.rows < 0).sum())

    @property
    def n_unused(self) -> int:
        """Rows of the second table that the first lacks."""
        return self.n_other - len(np.unique(self.rows[self.rows >= 0]))


class _SharedColumn:
    """One column of both tables, as text that is equal where the values are: 7, "7" and 7.0 alike."""

    def __init__(self, name: str, ours: pa.Array, theirs: pa.Array) -> None:
        self.name = name
        self.is_float = any(pa.types.is_floating(array.type) for array in (ours, theirs))
        numeric = any(cells.is_number(array.type) for array in (ours, theirs))
        self.ours, self.theirs = _keys(ours, numeric), _keys(theirs, numeric)

    def same_order(self) -> bool:
        return bool(self.ours.equals(self.theirs))

    def repeated(self) -> str | None:
        counts = self.theirs.drop_null().value_counts()
        repeats = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        return repeats[0].as_py() if len(repeats) else None

    def identifies_rows(self) -> bool:
        return not self.is_float and self.repeated() is None and self.join().n_missing < len(self.ours) / 2

    def join(self) -> Join:
        rows = pc.index_in(self.ours, self.theirs, skip_nulls=True).fill_null(-1)
        return Join(self.name, rows.to_numpy().astype(np.int64), len(self.theirs))


def _keys(array: pa.Array, numeric: bool) -> pa.Array:
    if pa.types.is_floating(array.type):  # integer ids that a gap turned into floats
        texts = [None if value is None or value != value else f"{value:.17g}" for value in array.to_pylist()]
        array = pa.array(texts, pa.string())
    keys = pc.utf8_trim(cells.as_text(array), ' \t\xa0"')
    keys = pc.replace_substring_regex(keys, r"^0*(\d+)(\.0)?$" if numeric else r"^(\d+)\.0$", r"\1")
    return pc.if_else(pc.equal(keys, ""), None, keys)


def _read(table: Table, column: str | range) -> pa.Array:
    if isinstance(column, range):
        return pa.array(np.arange(column.start, column.stop, column.step))
    return cells.whole(read_columns(table, [column])[column])


def _shared_columns(first: Table, second: Table, excluded: Collection[str]) -> list[_SharedColumn]:
    their_names = {normalized(name): name for name in second.names if second.names.count(name) == 1}
    skipped = {"", "unnamed: 0", "__index_level_0__", *map(normalized, excluded)}
    names = {
        name: their_names[normalized(name)]
        for name in first.names
        if normalized(name) in their_names
        and normalized(name) not in skipped
        and first.names.count(name) == 1
    }
    ids = [name for name in names if ID_NAME.fullmatch(name.strip())]
    compared = ids + [name for name in names if name not in ids][:MAX_COMPARED]
    if not compared:
        return []
    ours, theirs = read_columns(first, compared), read_columns(second, [names[name] for name in compared])
    pairs = {name: (cells.whole(ours[name]), cells.whole(theirs[names[name]])) for name in compared}
    return [
        _SharedColumn(name, *pair)
        for name, pair in pairs.items()
        if not any(pa.types.is_nested(array.type) for array in pair)
    ]


def join_tables(
    first: Table,
    second: Table,
    id_column: str | None = None,
    *,
    vector_columns: Collection[str] = (),
    label_columns: Collection[str] = (),
    copy: bool = False,
) -> Join | None:
    """Find each row of `first` in `second`, or return None if only their positions can match them.

    Parameters
    ----------
    first, second : Table
        An id may repeat in `first`, as when a document has several vectors, but not in `second`.
    id_column : str, optional
        The id, or "none". By default: a shared column named like an id, then any shared column of
        distinct values, then the pandas index.
    vector_columns : collection of str
        Columns that are not compared.
    label_columns : collection of str
        Columns that are never taken for the id.
    copy : bool
        Whether `second` was made from `first`, so that the columns they share must agree.
    """
    if id_column == BY_POSITION and BY_POSITION not in first.names:
        return None
    if id_column is not None:
        ours, theirs = (_read(table, find_column(table, id_column)) for table in (first, second))
        column = _SharedColumn(id_column, ours, theirs)
        return None if copy and column.same_order() else _checked_join(column, first, second)

    shared = _shared_columns(first, second, vector_columns)
    labels = set(map(normalized, label_columns))
    candidates = [column for column in shared if normalized(column.name) not in labels]
    named = [column for column in candidates if ID_NAME.fullmatch(column.name.strip())]
    distinct = [column for column in named if column.repeated() is None]
    distinct = distinct or [column for column in candidates if column.identifies_rows()]
    reordered = [column for column in named if not column.same_order()]
    join: Join | None
    if distinct:
        join = _agreed_join(distinct, first, second)
    elif reordered:
        join = _checked_join(reordered[0], first, second)  # refused, since it repeats
    else:  # an id that repeats, but is the same row by row, confirms the order
        join = None if named else _join_by_index(first, second)
    _check_agreement(shared, join, first, second, copy)
    return join


def _agreed_join(ids: list[_SharedColumn], first: Table, second: Table) -> Join:
    ids = sorted(ids, key=lambda column: column.join().n_missing)
    join = _checked_join(ids[0], first, second)
    for other in ids[1:]:
        rows = other.join().rows
        if ((rows != join.rows) & (rows >= 0) & (join.rows >= 0)).any():
            raise InputError(
                f"The columns {join.column!r} and {other.name!r} match the rows of {first.path} and "
                f"{second.path} in different ways. {ADVICE}"
            )
    return join


def _checked_join(column: _SharedColumn, first: Table, second: Table) -> Join:
    if (repeated := column.repeated()) is not None:
        raise InputError(
            f"{second.path}: the id {repeated[:40]!r} repeats in the column {column.name!r}, so its rows "
            f"cannot be matched to {first.path}. Keep one row for each id, or choose another with --id-column."
        )
    if column.same_order():  # rows with an empty id then match too
        return Join(column.name, np.arange(len(column.ours)), len(column.theirs))
    join = column.join()
    if join.n_missing == len(join.rows):
        raise InputError(f"{first.path} and {second.path} share no value of {column.name!r}. {ADVICE}")
    return join


def _join_by_index(first: Table, second: Table) -> Join | None:
    ours, theirs = first.pandas_index(), second.pandas_index()
    if ours is None or theirs is None:
        return None
    index = _SharedColumn(PANDAS_INDEX, _read(first, ours), _read(second, theirs))
    numbered = [
        keys.equals(cells.as_text(pa.array(np.arange(len(keys))))) for keys in (index.ours, index.theirs)
    ]
    if all(numbered) or index.same_order():  # row numbers say nothing that positions do not
        return None
    join = index.join()
    if any(numbered) and join.n_missing and len(join.rows) == join.n_other:
        return None  # one frame was filtered, and the other was built from it with a new index
    return _checked_join(index, first, second)


def _check_agreement(
    shared: list[_SharedColumn], join: Join | None, first: Table, second: Table, copy: bool
) -> None:
    """Other shared columns show whether matched rows really are the same rows."""
    for column in shared:
        if column.is_float or (join is None and len(column.ours) != len(column.theirs)):
            continue
        theirs = (
            column.theirs if join is None else column.theirs.take(pa.array(join.rows, mask=join.rows < 0))
        )
        differs = pc.not_equal(pc.utf8_lower(column.ours), pc.utf8_lower(theirs))
        if pc.any(differs).as_py():
            message = (
                f"The rows of {first.path} and {second.path} were matched by "
                f"{'position' if join is None else repr(join.column)}, but then {pc.sum(differs).as_py():,} of "
                f"them differ in the column {column.name!r}. Are they the same rows?"
            )
            if copy and (join is None or join.column == PANDAS_INDEX):
                raise InputError(f"{message} {ADVICE}")
            warn(message)
            return
