"""A file's rows, in the form that fits and audits take. They are read in batches, and only when they are needed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from efface._data.dataset import Dataset
from efface._data.described import described_record
from efface._data.labels import Labels
from efface._data.reader import Reader, Rows
from efface.workflows.labelled_file import LabelledFile, Shard
from efface.workflows.runner import Runner

T = TypeVar("T")
CHUNK_NUMBERS = 2**25


@dataclass(frozen=True, kw_only=True)
class FileRows(Rows):
    """`run` maps jobs over the parts of a folder, here or on Ray."""

    file: LabelledFile
    run: Runner

    def load(self, rows: np.ndarray) -> Dataset:
        assert self.numbers is not None
        return self.file.load(self.numbers[rows], self.labels[rows], self.run)

    def map_parts(self, work: Callable[[Iterable[Dataset]], T]) -> Iterable[T]:
        assert self.numbers is not None
        return self.run(partial(_on_batches, work), self.file.shards(self.numbers, self.labels))


def _on_batches(work: Callable[[Iterable[Dataset]], T], shard: Shard) -> T:
    return work(shard.batches())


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
        _reader(file, numbers),
        _reader(erased, numbers) if erased else None,
        columns=file.selection.attribute,
        origin=origin,
        unmatched=file.unmatched,
        numbers=numbers,
        by_position=file.by_position,
        unmatched_erased=_unmatched_rows(erased) if erased else None,
        file=file,
        run=run,
    )


def _unmatched_rows(erased: LabelledFile) -> Rows | None:
    if (rest := erased.unmatched_part()) is None:
        return None
    count = erased.unmatched["erased_without_vectors"]
    return Rows(_numbered(count), erased.source.width, _reader(rest, np.arange(count)))


def _numbered(count: int) -> Dataset:
    """Rows whose only label is their position."""
    return Dataset(np.empty((count, 0)), Labels(np.arange(count)))


def _reader(file: LabelledFile, numbers: np.ndarray) -> Reader:
    """Reads the rows of these numbers, which it numbers from 0."""

    def read(rows: np.ndarray) -> Iterator[np.ndarray]:
        rows, positions = numbers[rows], _numbered(len(rows))
        shards = file.shards(rows, positions)
        stored_order = np.concatenate([shard.labels.attribute.values for shard in shards])
        if np.array_equal(stored_order, positions.attribute.values):
            yield from (batch.X for shard in shards for batch in shard.batches())
            return
        # The file was joined by id and holds the rows in another order, so each chunk needs its own pass.
        size = max(1, CHUNK_NUMBERS // file.source.width)
        for start in range(0, len(rows), size):
            yield file.load(rows[start : start + size], positions[start : start + size]).X

    return read
