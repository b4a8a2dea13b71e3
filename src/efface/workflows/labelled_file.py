"""A file of vectors, with its labels: from its own columns, from a second table, or from descriptions."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from efface._data.dataset import Dataset, read_labelled
from efface._data.labels import Labels, combine, read_labels
from efface._data.matches import Matches, read_matches
from efface._utils.paths import StrPath
from efface.errors import InputError, warn
from efface.io.formats import open_table, open_vectors
from efface.io.h5ad import ERASED, AnnDataTable
from efface.io.join import BY_POSITION, Join, join_tables
from efface.io.label_columns import LabelColumns
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.qrels import read_qrels
from efface.io.source import Source
from efface.io.table import Table
from efface.workflows.describe import Described, describe_rows


@dataclass(frozen=True)
class Selection:
    """The files of a command, and the columns to use. Each field is a flag that cli/options.py describes."""

    data: StrPath
    attribute: Sequence[str] = ()
    labels: StrPath | None = None
    task: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    vectors: str | None = None
    attribute_type: str | None = None
    conditional: bool = False
    id_column: str | None = None
    match_column: str | None = None
    query_column: str | None = None
    reading: ReadOptions = DEFAULT_READING
    qrels: StrPath | None = None
    describe: Sequence[str] = ()
    model: str | None = None
    erased_vectors: str | None = None

    def __post_init__(self) -> None:
        if bool(self.describe) != bool(self.model):
            raise InputError(
                "--describe and --model go together: the model turns the descriptions into vectors."
            )
        if not (self.attribute or self.describe):
            raise InputError("Give the attribute's column with --attribute, or its classes with --describe.")
        if self.describe and (len(self.attribute) > 1 or self.attribute_type):
            raise InputError("With --describe, --attribute only names the classes. Give one, and no type.")

    @property
    def label_columns(self) -> list[str]:
        attribute = () if self.describe else self.attribute
        return [*attribute, *filter(None, (self.task, self.split_column, self.query_column))]

    @property
    def files(self) -> dict[str, StrPath | None]:
        return {"data": self.data, "labels": self.labels, "qrels": self.qrels}


class LabelledFile:
    """The rows of a file of vectors, each with its labels.

    `unmatched` counts what a join by id left over, under keys such as `vectors_without_labels`. `by_position`
    says whether the labels come from a second file, and were matched by position.
    """

    def __init__(self, selection: Selection) -> None:
        if selection.qrels and (selection.match_column or not selection.id_column):
            raise InputError(
                "--qrels needs --id-column, to name the rows, and takes the place of --match-column."
            )
        self.selection = selection
        self.unmatched: dict[str, int] = {}
        self.by_position = False
        self._positions: np.ndarray | None = None  # each row's number in the file, where that differs
        wanted = [*selection.label_columns, *filter(None, (selection.group_column, selection.match_column))]
        if selection.qrels and selection.id_column:
            wanted.append(selection.id_column)
        own_columns = () if selection.labels else wanted
        self.source = Source(
            open_table(selection.data, selection.reading, own_columns, selection.vectors or "")
        )
        if selection.labels is None:
            self.columns = LabelColumns(self.source.table, wanted)
            return
        table = open_table(selection.labels, selection.reading, wanted)
        # Bare vectors are matched by position, even if the labels have an id for --erased or --qrels.
        join = self._join(self.source.table, table, self.source) if self.source.may_have_ids else None
        if join is None and selection.id_column not in (None, BY_POSITION) and not self.source.may_have_ids:
            warn(f"{selection.data} has no ids, so its rows were matched to {table.path} by position.")
        if join is not None:
            self.columns = LabelColumns(table, wanted).take(join.rows)
            self._note_join(join, table, "labels", "were left unlabelled")
            return
        for each in (self.source.table, table):
            if not each.has_order and selection.id_column != BY_POSITION:
                raise InputError(
                    f"{each.path} is partitioned or has a log, so its rows may not be in the order in which they "
                    f"were written. Put an id column in both files, or give --id-column {BY_POSITION}."
                )
        self.by_position, count = True, self.source.table.count_rows()
        self.columns = LabelColumns(table, wanted, count)
        if count != len(self.columns):
            raise InputError(
                f"{selection.data} has {count} vectors but {table.path} has {len(self.columns)} rows of labels. "
                "Give one row for each vector, in the same order, or put an id column in both files."
            )

    def _join(self, first: Table, second: Table, source: Source, copy: bool = False) -> Join | None:
        vectors = {*self.source.layout.names, *source.layout.names}
        return join_tables(
            first, second, self.selection.id_column, vectors, self.selection.label_columns, copy
        )

    def _note_join(self, join: Join, other: Table, kind: str, outcome: str) -> None:
        n_missing, n_unused = join.unmatched
        counts = {f"vectors_without_{kind}": n_missing, f"{kind}_without_vectors": n_unused}
        self.unmatched = self.unmatched | {name: count for name, count in counts.items() if count}
        note = f"The rows of {other.path} were matched to {self.source.path} by {join.name!r}."
        if any(counts.values()):
            warn(
                f"{note} {n_missing:,} of {len(join.rows):,} vectors had no match and {outcome}; "
                f"{n_unused:,} rows of {other.path} matched no vector."
            )
        elif not join.in_order:
            warn(f"{note} They were in another order. To match by position, give --id-column none.")

    def paired_with(self, erased: StrPath) -> tuple["LabelledFile", "LabelledFile"]:
        """This file and its erased copy, cut to the rows that both hold and numbered alike."""
        before, after = copy.copy(self), copy.copy(self)
        reading = self.selection.reading
        after.source = open_vectors(erased, self._erased_name(erased), replace(reading, unpack_bits=False))
        if reading.unpack_bits and 8 * after.source.width == self.source.width:  # it was packed again
            after.source = open_vectors(erased, self.selection.vectors, reading)
        join = None
        if after.source.may_have_ids:
            # Bare vectors are in the order of their labels, which may then hold the ids.
            table = self.source.table if self.source.may_have_ids else self.columns.table
            join = self._join(table, after.source.table, after.source, copy=True)
        if join is None:
            if (count := after.source.table.count_rows()) != len(self.columns):
                raise InputError(
                    f"{self.source.path} has {len(self.columns)} vectors but {erased} has {count}. "
                    "Give the same rows in the same order, or put an id column in both files."
                )
            return before, after
        before._note_join(join, after.source.table, "erased", "were left out")
        shared = np.flatnonzero(join.rows >= 0)
        before._positions, after._positions = shared, join.rows[shared]
        before.columns = after.columns = self.columns.take(shared)
        after.unmatched = before.unmatched
        return before, after

    def _erased_name(self, erased: StrPath) -> str | None:
        """An .h5ad file from `apply` has the erased vectors beside the original ones."""
        if self.selection.erased_vectors is not None:
            return self.selection.erased_vectors
        name = ERASED.format(self.source.layout.name)
        table = open_table(erased) if str(erased).lower().endswith(".h5ad") else None
        return name if isinstance(table, AnnDataTable) and name in table.matrices else self.selection.vectors

    @cached_property
    def described(self) -> Described | None:
        """Rows that are only queries get no class."""
        chosen, count = self.selection, self.source.table.count_rows()
        if chosen.model is None:
            return None
        if any(self.source.table.matching_names(name) for name in chosen.attribute):
            warn(f"The classes come from --describe. The column {chosen.attribute[0]!r} was not read.")
        is_chosen, roles = np.zeros(count, bool), self._matches(None)
        is_chosen[self.file_numbers] = True if roles is None else roles.is_document
        return describe_rows(self.source, is_chosen, chosen.describe, chosen.model)

    @property
    def file_numbers(self) -> np.ndarray:
        """Each row's number in the file of vectors."""
        return np.arange(len(self.columns)) if self._positions is None else self._positions

    def _attribute(self, rows: np.ndarray | None) -> Labels:
        chosen = self.selection
        if (described := self.described) is None:
            return combine(
                {name: self.columns.labels(name, chosen.attribute_type, rows) for name in chosen.attribute}
            )
        labels, values = read_labels(described.labels, "classes"), np.full(self.source.table.count_rows(), -1)
        values[described.rows] = labels.values
        return replace(labels, values=values[self.file_numbers if rows is None else self.file_numbers[rows]])

    @property
    def is_test(self) -> np.ndarray:
        column = self.selection.split_column
        if column is None:
            return np.zeros(len(self.columns), bool)
        is_test = self.columns.is_test(column)
        if not is_test.any():
            raise InputError(
                f"No row has 'test' in the column {column!r}. Mark some, or drop --split-column."
            )
        return is_test

    def training_rows(self) -> np.ndarray:
        is_test = self.is_test
        if is_test.all():
            raise InputError(
                f"Every row has 'test' in {self.selection.split_column!r}, so none is left to fit on."
            )
        return np.flatnonzero(~is_test)

    def labels(self, rows: np.ndarray | None = None) -> Dataset:
        """The labels of these rows or of all, in a dataset that has no vectors yet."""
        chosen, read = self.selection, partial(self.columns.labels, rows=rows)
        return read_labelled(
            np.empty((len(self.columns) if rows is None else len(rows), 0)),
            self._attribute(rows),
            read(chosen.task) if chosen.task else None,
            conditional=chosen.conditional,
            groups=read(chosen.group_column, "classes", exact=True) if chosen.group_column else None,
            matches=self._matches(rows),
        )

    def _matches(self, rows: np.ndarray | None) -> Matches | None:
        chosen = self.selection
        if not (chosen.match_column or chosen.query_column or chosen.qrels):
            return None
        roles = self.columns.values(chosen.query_column) if chosen.query_column else None
        if roles is not None:  # a vector that the labels lack can still be found
            roles = [
                role if known else "document" for role, known in zip(roles, self.columns.matched, strict=True)
            ]
        if chosen.qrels and chosen.id_column:
            matches: Matches | None = read_qrels(
                chosen.qrels, self.columns.values(chosen.id_column), roles, chosen.reading.encoding
            )
        else:
            ids = self.columns.values(chosen.match_column) if chosen.match_column else None
            matches = read_matches(ids, roles, split=True)
        return matches if matches is None or rows is None else matches[rows]
