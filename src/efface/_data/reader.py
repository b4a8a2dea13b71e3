"""Vectors that are read batch by batch, so that a measure can cover more rows than memory holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Transform, with_erased
from efface._utils.threads import parallel_map
from efface.eraser.rows import as_matrix
from efface.errors import InputError

BATCH_ROWS, PART_ROWS = 8_192, 16_384
T = TypeVar("T")

# Given row numbers in increasing order, a reader yields the vectors of those rows, in batches of any size.
Reader = Callable[[np.ndarray], Iterable[np.ndarray]]


def array_reader(X: np.ndarray) -> Reader:
    """Read the rows of an array. Each batch is a copy, which a transform may overwrite."""

    def read(rows: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(rows), BATCH_ROWS):
            yield X[rows[start : start + BATCH_ROWS]]

    return read


def mapped_reader(source: Reader, transform: Transform) -> Reader:
    """Read from `source`, and pass each batch through `transform`."""

    def read(rows: np.ndarray) -> Iterator[np.ndarray]:
        for batch in source(rows):
            erased = as_matrix(transform(batch), "The erased vectors")
            if len(erased) != len(batch):
                raise InputError(f"The eraser was given {len(batch)} vectors but returned {len(erased)}.")
            yield erased

    return read


def numbered_batches(read: Reader, rows: np.ndarray, limit: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield batches of at most `limit` vectors, each with its positions in `rows`."""
    done = 0
    for batch in read(rows):
        for start in range(0, len(batch), limit):
            vectors = batch[start : start + limit]
            yield slice(done, done + len(vectors)), vectors
            done += len(vectors)


@dataclass(frozen=True)
class Rows:
    """Any number of rows, in memory or in a file: their labels, and readers of their vectors.

    Parameters
    ----------
    labels : Dataset
        Every row's labels, without the vectors.
    dimension : int
        The dimension of the vectors.
    original, erased : Reader
        The vectors, and their erased version if the caller gave one.
    columns : sequence of str
        The names of the attribute's columns, if it has any.
    origin : mapping
        What an eraser's record says of these rows: their "encoder", and whether the labels are "described".
    unmatched : mapping of str to int
        What a join by id left over.
    numbers : array, optional
        What a report calls the rows, if that is not their position.
    by_position : bool
        Whether the labels come from another file, with no id to show that they are in the right order.
    unmatched_erased : Rows, optional
        Erased rows that match none of these. They have no labels.
    """

    labels: Dataset
    dimension: int
    original: Reader
    erased: Reader | None = None
    columns: Sequence[str] = ()
    origin: Mapping[str, Any] = field(default_factory=dict)
    unmatched: Mapping[str, int] = field(default_factory=dict)
    numbers: np.ndarray | None = None
    by_position: bool = False
    unmatched_erased: "Rows | None" = None

    @staticmethod
    def of(data: Dataset, erased: Any = None, **about: Any) -> "Rows":
        after = None if erased is None else array_reader(with_erased(data, erased).X)
        return Rows(data.labels_only(), data.X.shape[1], array_reader(data.X), after, **about)

    @property
    def name(self) -> str:
        return " × ".join(self.columns) or "the attribute"

    def with_labels(self, labels: Dataset) -> "Rows":
        return replace(self, labels=labels)

    def load(self, rows: np.ndarray) -> Dataset:
        """These rows with their vectors."""
        return self.labels[rows].with_rows(np.concatenate(list(self.original(rows))))

    def map_parts(self, work: Callable[[Iterable[Dataset]], T]) -> Iterable[T]:
        """Divide all the rows into parts, and give each one's batches to `work`. Parts may run in parallel."""
        parts = np.split(np.arange(len(self.labels)), range(PART_ROWS, len(self.labels), PART_ROWS))
        return parallel_map(lambda part: work([self.load(part)]), parts)
