"""Streaming the vectors of a file to the measures that cover all of its rows."""

from collections.abc import Iterator

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._data.reader import Reader
from efface.workflows.labelled_file import LabelledFile

CHUNK_NUMBERS = 2**25


def file_reader(file: LabelledFile, file_rows: np.ndarray) -> Reader:
    """Read a subset of a file's vectors.

    Parameters
    ----------
    file : LabelledFile
        The file.
    file_rows : array
        The subset's row numbers in the file, in increasing order. The reader numbers them from 0.
    """

    def read(rows: np.ndarray) -> Iterator[np.ndarray]:
        rows = file_rows[rows]
        positions = Dataset(np.empty((len(rows), 0)), Labels(np.arange(len(rows))))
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
