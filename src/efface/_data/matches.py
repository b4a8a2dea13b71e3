"""Which rows are queries, and which rows are relevant to each other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from efface._data.labels import is_missing
from efface.errors import InputError


@dataclass(frozen=True)
class Matches:
    """`ids` has a row for each row and a column for each id. Rows that share an id are relevant to each other."""

    ids: csr_array
    is_query: np.ndarray
    is_document: np.ndarray

    def __len__(self) -> int:
        return len(self.is_query)

    def __getitem__(self, rows: Any) -> "Matches":
        numbers = np.arange(len(self))[rows]
        return Matches(self.ids[numbers], self.is_query[numbers], self.is_document[numbers])

    def components(self) -> np.ndarray:
        """A number for each row, the same for rows that a chain of shared ids joins."""
        rows, columns = self.ids.nonzero()
        size = len(self) + self.ids.shape[1]
        graph = csr_array((np.ones(len(rows)), (rows, columns + len(self))), (size, size))
        return np.asarray(connected_components(graph, directed=False)[1][: len(self)])


def read_matches(matches: Any, queries: Any = None) -> Matches | None:
    """Each entry of `matches` is an id, a list of ids, or missing. Without `queries`, every row is both."""
    if matches is None or isinstance(matches, Matches):
        return matches
    number_of: dict[Any, int] = {}
    rows, columns = [], []
    for row, entry in enumerate(matches):
        for name in entry if isinstance(entry, list | tuple | set | np.ndarray) else [entry]:
            if not is_missing(name):
                rows.append(row)
                columns.append(number_of.setdefault(name, len(number_of)))
    ids = csr_array((np.ones(len(rows), bool), (rows, columns)), (len(matches), len(number_of)))
    if queries is None:
        return Matches(ids, np.ones(len(matches), bool), np.ones(len(matches), bool))
    is_query = np.asarray(queries)
    if is_query.dtype != bool or is_query.shape != (len(matches),):
        raise InputError("queries must have True or False for each row.")
    return Matches(ids, is_query, ~is_query)
