"""A uniform sample of a stream of rows. Samples from several machines can be added."""

import numpy as np

from efface.eraser.sketch import row_hashes, scramble

SIZE = 2048


class Sample:
    """Keeps the rows with the smallest pseudo-random keys, so the same stream gives the same sample.

    Parameters
    ----------
    X : array of shape (n_samples, dimension), optional
        The first rows.
    """

    def __init__(self, X: np.ndarray | None = None) -> None:
        self._keys = np.empty(0, np.uint64)
        self._rows = np.empty((0, 0), np.float32)
        if X is not None:
            self.add(X)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def rows(self) -> np.ndarray:
        """The sampled rows as float32, in random order."""
        return self._rows[np.argsort(self._keys, kind="stable")]

    def add(self, X: np.ndarray) -> None:
        """Add a batch of rows, in place."""
        # The position keeps the copies of a repeated row from being all in the sample, or all out.
        positions = scramble(np.arange(1, len(X) + 1, dtype=np.uint64))
        self._add(scramble(row_hashes(X[:, :16]) + positions), X)

    def update(self, other: "Sample") -> None:
        """Add another sample's rows, in place."""
        self._add(other._keys, other._rows)

    def __add__(self, other: "Sample") -> "Sample":
        both = Sample()
        both.update(self)
        both.update(other)
        return both

    def _add(self, keys: np.ndarray, X: np.ndarray) -> None:
        n_old = len(self)
        kept = np.zeros(n_old + len(keys), bool)
        kept[np.argsort(np.concatenate([self._keys, keys]), kind="stable")[:SIZE]] = True
        old, new = kept[:n_old], kept[n_old:]
        if n_old == SIZE:  # overwriting the evicted rows saves a copy of the sample for each batch
            self._keys[~old], self._rows[~old] = keys[new], X[new]
        elif new.any():
            rows = X[new].astype(np.float32, copy=False)
            self._keys = np.concatenate([self._keys[old], keys[new]])
            self._rows = np.concatenate([self._rows[old], rows]) if n_old else rows
