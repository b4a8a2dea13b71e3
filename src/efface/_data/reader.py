"""Vectors that are read batch by batch, so that a measure can cover more rows than memory holds."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from efface._data.split import Transform
from efface.eraser.rows import as_matrix
from efface.errors import InputError

BATCH_ROWS = 8_192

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
