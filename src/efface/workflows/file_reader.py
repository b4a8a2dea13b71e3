"""Streaming the vectors of a file to the measures that cover all of its rows."""

from collections.abc import Iterator

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._data.reader import Reader
from efface.workflows.labelled_file import LabelledFile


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
        unlabelled = Dataset(np.empty((len(rows), 0)), Labels(np.full(len(rows), -1)))
        for shard in file.shards(file_rows[rows], unlabelled):
            for batch in shard.batches():
                yield batch.X

    return read
