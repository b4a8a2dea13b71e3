"""A file's rows, in the form that fits and audits take. They are read in batches, and only when they are needed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from efface._data.dataset import Dataset
from efface._data.described import described_record
from efface._data.labels import Labels
from efface._data.reader import Rows
from efface.eraser.inputs import check_finite
from efface.integrations.ray import Runner
from efface.io.source import Source
from efface.workflows.labelled_file import LabelledFile

T = TypeVar("T")
CHUNK_NUMBERS = 2**25


@dataclass(frozen=True)
class Shard:
    """The rows to take from one file, by their numbers in it, and their `positions` among all that were asked for."""

    source: Source
    rows: np.ndarray
    positions: np.ndarray

    def __str__(self) -> str:
        return str(self.source.path)

    def batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each batch of vectors, with its place among these rows."""
        for batch, numbers in self.source.numbered_batches():
            first, last = np.searchsorted(self.rows, [numbers.start, numbers.stop])
            if last > first:
                vectors = batch.vectors[self.rows[first:last] - numbers.start]
                check_finite(vectors, self.rows[first:last], str(self))
                yield slice(first, last), vectors
            if last == len(self.rows):
                return

    def vectors(self) -> np.ndarray:
        return np.concatenate([vectors for _, vectors in self.batches()])


@dataclass(frozen=True)
class FileReader:
    """Reads the rows of these `numbers`, which it numbers from 0."""

    source: Source
    numbers: np.ndarray

    def __call__(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        if (np.diff(self.numbers[rows]) >= 0).all():
            return (vectors for shard in self.shards(rows) for _, vectors in shard.batches())
        # The file was joined by id and holds the rows in another order, so each chunk needs its own pass.
        size = max(1, CHUNK_NUMBERS // self.source.width)
        return (self.load(rows[start : start + size]) for start in range(0, len(rows), size))

    def shards(self, rows: np.ndarray) -> list[Shard]:
        """Divide rows among the files that hold them, in the files' order."""
        positions, parts = np.argsort(self.numbers[rows], kind="stable"), self.source.table.parts
        numbers = self.numbers[rows][positions]
        starts = np.cumsum([0, *(part.count_rows() for part in parts)])
        cuts = np.searchsorted(numbers, starts)
        return [
            Shard(Source(part, self.source.layout), numbers[first:last] - start, positions[first:last])
            for part, start, first, last in zip(parts, starts, cuts, cuts[1:], strict=False)
            if last > first
        ]

    def load(self, rows: np.ndarray, run: Runner = map) -> np.ndarray:
        shards = self.shards(rows)
        X, positions = np.concatenate(list(run(Shard.vectors, shards))), [each.positions for each in shards]
        order = np.argsort(np.concatenate(positions))
        return X if (np.diff(order) > 0).all() else X[order]


@dataclass(frozen=True, kw_only=True)
class FileRows(Rows):
    """`run` maps jobs over the parts of a folder, here or on Ray."""

    original: FileReader
    run: Runner

    def load(self, rows: np.ndarray) -> Dataset:
        return self.labels[rows].with_rows(self.original.load(rows, self.run))

    def map_parts(self, work: Callable[[Iterable[Dataset]], T]) -> Iterable[T]:
        shards = self.original.shards(np.arange(len(self.labels)))
        return self.run(partial(_on_batches, work), [(each, self.labels[each.positions]) for each in shards])


def _on_batches(work: Callable[[Iterable[Dataset]], T], job: tuple[Shard, Dataset]) -> T:
    shard, labels = job
    return work(labels[place].with_rows(vectors) for place, vectors in shard.batches())


def file_rows(
    file: LabelledFile,
    numbers: np.ndarray,
    labels: Dataset,
    erased: LabelledFile | None = None,
    run: Runner = map,
) -> FileRows:
    """The rows of these numbers, which have these labels. `erased` is the file after erasure."""
    origin = {"encoder": file.source.encoder} if file.source.encoder else {}
    origin |= described_record(file.described.record) if file.described else {}
    return FileRows(
        labels,
        file.source.width,
        original=FileReader(file.source, file.file_numbers[numbers]),
        erased=FileReader(erased.source, erased.file_numbers[numbers]) if erased else None,
        columns=file.selection.attribute,
        origin=origin,
        unmatched=file.unmatched,
        numbers=numbers,
        by_position=file.by_position,
        unmatched_erased=_unmatched_rows(erased) if erased else None,
        run=run,
    )


def _unmatched_rows(erased: LabelledFile) -> Rows | None:
    rest = np.setdiff1d(np.arange(erased.source.table.count_rows()), erased.file_numbers)
    unlabelled = Dataset(np.empty((len(rest), 0)), Labels(np.full(len(rest), -1)))
    return Rows(unlabelled, erased.source.width, FileReader(erased.source, rest)) if len(rest) else None
