"""The rows of a fit or an audit: all of them, which are read in batches, and the split that is held in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from efface._data.dataset import Dataset
from efface._data.described import described_record, is_described
from efface._utils.threads import parallel_map
from efface.eraser.inputs import as_matrix
from efface.errors import InputError

Transform = Callable[[np.ndarray], Any]
BATCH_ROWS, PART_ROWS = 8_192, 16_384
T = TypeVar("T")
# Given row numbers in increasing order, a reader yields the vectors of those rows, in batches of any size.
Reader = Callable[[np.ndarray], Iterable[np.ndarray]]


@dataclass(frozen=True)
class Split:
    """Measures score the `test` rows. Without `train` rows, they cross-validate within them.

    `unused` are more labelled rows that the eraser never saw, left over when the test rows were sampled.
    """

    test: Dataset
    train: Dataset | None = None
    unused: Dataset | None = None

    def each(self, change: Callable[[Dataset], Dataset]) -> "Split":
        """The same change to each part. Training or unused rows of which none is left become None."""
        train, unused = (change(part) or None if part else None for part in (self.train, self.unused))
        return Split(change(self.test), train, unused)

    @property
    def X(self) -> np.ndarray:
        """The vectors of all the parts, the test rows' first."""
        return np.concatenate([part.X for part in (self.test, self.train, self.unused) if part])

    def mapped(self, transform: Transform) -> "Split":
        """The transform gets a copy, since a caller's function may write to its input."""
        return self.each(lambda part: with_erased(part, transform(part.X.copy())))

    def parts(self, n_folds: int, seed: int) -> list[tuple[Dataset, np.ndarray]]:
        """Pairs of rows to train a model on, and a mask of the test rows that it then predicts."""
        if self.train is not None:
            return [(self.train, np.ones(len(self.test), bool))]
        fold = self.test.folds(n_folds, np.random.default_rng(seed))
        return [(self.test[fold != number], fold == number) for number in np.unique(fold)]


def with_erased(data: Dataset, erased: Any) -> Dataset:
    erased = as_matrix(erased, "The erased vectors")
    if len(erased) != len(data):
        raise InputError(f"There are {len(data)} vectors but {len(erased)} erased ones. They must match.")
    return data.with_rows(erased)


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
    """Any number of rows, in memory or in a file: their labels, and readers of their vectors."""

    labels: Dataset  # without the vectors
    dimension: int
    original: Reader
    erased: Reader | None = None  # if the caller gave the erased rows
    columns: Sequence[str] = ()  # the attribute's
    origin: Mapping[str, Any] = field(default_factory=dict)  # for an eraser's info: "encoder", "described"
    unmatched: Mapping[str, int] = field(default_factory=dict)  # what a join by id left over
    numbers: np.ndarray | None = None  # what a report calls the rows, if that is not their position
    by_position: bool = False  # whether the labels come from another file, with no id to confirm their order
    unmatched_erased: "Rows | None" = None  # erased rows that match none of these

    @staticmethod
    def of(data: Dataset, erased: Any = None, **about: Any) -> "Rows":
        after = None if erased is None else array_reader(with_erased(data, erased).X)
        return Rows(data.labels_only(), data.X.shape[1], array_reader(data.X), after, **about)

    @property
    def name(self) -> str:
        return " × ".join(self.columns) or "the attribute"

    def numbers_of(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.numbers is None else self.numbers[positions]

    def with_data(self, data: Dataset) -> "Rows":
        """Some of these rows, which are now in memory."""
        return Rows.of(data, columns=self.columns, origin=self.origin, by_position=self.by_position)

    def with_labels(self, labels: Dataset) -> "Rows":
        return replace(self, labels=labels)

    def load(self, rows: np.ndarray) -> Dataset:
        """These rows with their vectors."""
        return self.labels[rows].with_rows(np.concatenate(list(self.original(rows))))

    def map_parts(self, work: Callable[[Iterable[Dataset]], T]) -> Iterable[T]:
        """Divide all the rows into parts, and give each one's batches to `work`. Parts may run in parallel."""
        parts = np.split(np.arange(len(self.labels)), range(PART_ROWS, len(self.labels), PART_ROWS))
        return parallel_map(lambda part: work([self.load(part)]), parts)


def named_rows(given: Dataset, sensitive_features: Any, name: str | None = None, erased: Any = None) -> Rows:
    """Rows in memory, with what the caller's labels say of themselves."""
    is_table = isinstance(sensitive_features, dict) or hasattr(sensitive_features, "columns")
    titles = getattr(sensitive_features, "columns", sensitive_features) if is_table else ()
    single = next(iter(titles), getattr(sensitive_features, "name", None))
    columns = list(given.attribute.columns) or ([single] if single and isinstance(single, str) else [])
    origin = described_record({}) if is_described(sensitive_features) else {}
    return Rows.of(given, erased, columns=[name] if name else columns, origin=origin)
