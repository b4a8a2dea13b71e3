"""Vectors in a file, with their labels, read without holding more than a sample in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from efface._data.dataset import Dataset, labelled_mask, read_labelled
from efface._data.labels import combine
from efface.eraser.rows import check_finite
from efface.errors import InputError
from efface.io.formats import open_table, open_vectors
from efface.io.label_columns import LabelColumns
from efface.io.parquet import FolderSource, open_part
from efface.io.source import Source
from efface.workflows.runner import Runner


@dataclass(frozen=True)
class Selection:
    """The file, and the names of the columns to use. `labels` is a second table, if they are there."""

    data: Path
    attribute: Sequence[str]
    labels: Path | None = None
    task: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    vectors: str | None = None
    attribute_type: str | None = None
    conditional: bool = False


@dataclass(frozen=True)
class Shard:
    """The rows to take from one file, by their numbers in it, with their labels."""

    open: Callable[[], Source]
    rows: np.ndarray
    labels: Dataset

    def batches(self) -> Iterator[Dataset]:
        source, start = self.open(), 0
        for batch in source.batches():
            first, last = np.searchsorted(self.rows, [start, start + len(batch.vectors)])
            if last > first:
                vectors = batch.vectors[self.rows[first:last] - start]
                check_finite(vectors, self.rows[first:last], str(source.path))
                yield self.labels[first:last].with_rows(vectors)
            start += len(batch.vectors)
            if last == len(self.rows):
                return

    def vectors(self) -> np.ndarray:
        return np.concatenate([batch.X for batch in self.batches()])


class LabelledFile:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.source = open_vectors(selection.data, selection.vectors)
        table = self.source.table if selection.labels is None else open_table(selection.labels)
        optional = (selection.task, selection.split_column, selection.group_column)
        count = None if selection.labels is None else self.source.count_rows()
        self.columns = LabelColumns(table, [*selection.attribute, *filter(None, optional)], count)
        if count is not None and count != len(self.columns):
            raise InputError(
                f"{selection.data} has {count} vectors but {table.path} has {len(self.columns)} rows of labels. "
                "There must be one row for each vector, in the same order."
            )

    @property
    def name(self) -> str:
        return " × ".join(self.selection.attribute)

    @cached_property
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
        if self.is_test.all():
            raise InputError(
                f"Every row has 'test' in {self.selection.split_column!r}, so none is left to fit on."
            )
        return np.flatnonzero(~self.is_test)

    def labels(self, rows: np.ndarray | None = None) -> Dataset:
        """The labels of these rows or of all, in a dataset whose vectors have no width yet."""
        chosen, read = self.selection, partial(self.columns.labels, rows=rows)
        return read_labelled(
            np.empty((len(self.columns) if rows is None else len(rows), 0)),
            combine({name: read(name, chosen.attribute_type) for name in chosen.attribute}),
            read(chosen.task) if chosen.task else None,
            conditional=chosen.conditional,
            groups=read(chosen.group_column, "classes", exact=True) if chosen.group_column else None,
        )

    def shards(self, rows: np.ndarray, labels: Dataset) -> list[Shard]:
        """Divide rows, in rising order, among the files that hold them."""
        source = self.source
        if not isinstance(source, FolderSource):
            return [Shard(lambda: source, rows, labels)]
        starts = np.cumsum([0, *(part.n_rows or 0 for part in source.parts)])
        cuts = np.searchsorted(rows, starts)
        return [
            Shard(
                partial(open_part, part, source.name, source.width),
                rows[first:last] - start,
                labels[first:last],
            )
            for part, start, first, last in zip(source.parts, starts, cuts, cuts[1:], strict=False)
            if last > first
        ]

    def load(
        self, rows: np.ndarray, labels: Dataset, limit: int | None, seed: int, run: Runner = map
    ) -> Dataset:
        """These rows, or if they are too many, a stratified sample of the labelled ones."""
        chosen = bounded_rows(labels, limit, seed)
        rows, labels = rows[chosen], labels[chosen]
        if not len(rows):
            raise InputError("No row has all the labels that are needed.")
        return replace(labels, X=np.concatenate(list(run(Shard.vectors, self.shards(rows, labels)))))


def bounded_rows(labels: Dataset, limit: int | None, seed: int) -> np.ndarray:
    if limit is None or len(labels) <= limit:
        return np.arange(len(labels))
    usable = np.flatnonzero(labelled_mask(labels))
    return usable[labels[usable].sample_rows(limit, np.random.default_rng(seed))]


def row_counts(labels: Dataset) -> dict[str, int]:
    return {"given": len(labels), "unlabelled": int((~labelled_mask(labels)).sum())}
