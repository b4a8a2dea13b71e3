"""Which rows are queries, and which rows are relevant to each other."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.csgraph import connected_components

from efface.eraser.inputs import as_list, is_missing, label_text
from efface.errors import InputError

QUERY, DOCUMENT, BOTH = (True, False), (False, True), (True, True)
ROLES = {
    **dict.fromkeys(["query", "true", "1"], QUERY),
    **dict.fromkeys(["document", "false", "0"], DOCUMENT),
    "both": BOTH,
}


@dataclass(frozen=True)
class Matches:
    """Relevance judgements. Rows that share an id are relevant to each other.

    `ids` has a row for each row and a column for each id, and is boolean unless relevance is graded.
    """

    ids: csr_array
    is_query: np.ndarray
    is_document: np.ndarray

    def __len__(self) -> int:
        return len(self.is_query)

    def __getitem__(self, rows: Any) -> "Matches":
        numbers = np.arange(len(self))[rows]
        return Matches(self.ids[numbers], self.is_query[numbers], self.is_document[numbers])

    def components(self, groups: np.ndarray | None = None) -> np.ndarray:
        """Number the rows so that those joined by a chain of shared ids, or of shared `groups`, agree."""
        links = self.ids.astype(bool)
        if groups is not None:
            members = (np.arange(len(self)), np.unique(groups, return_inverse=True)[1])
            links = hstack([links, csr_array((np.ones(len(self), bool), members))])
        rows, columns = links.nonzero()
        size = len(self) + links.shape[1]
        graph = csr_array((np.ones(len(rows), bool), (rows, columns + len(self))), (size, size))
        return np.asarray(connected_components(graph, directed=False)[1][: len(self)])

    def relevant_counts(self) -> np.ndarray:
        """Count each query's relevant documents, once for each id that they share. Other rows get 0."""
        has_id = self.ids.astype(bool).astype(np.int64)
        documents_per_id = has_id.T @ self.is_document.astype(np.int64)
        itself = self.is_document * has_id.sum(axis=1)
        return np.asarray((has_id @ documents_per_id - itself) * self.is_query)

    def relevance(self, queries: np.ndarray) -> csr_array:
        """Return the grade of every row as a result for each of these queries. No row is its own result."""
        pairs = (self.ids[queries] @ self.ids.T).tocoo()
        kept = self.is_document[pairs.col] & (pairs.col != queries[pairs.row])
        return csr_array((pairs.data[kept].astype(float), (pairs.row[kept], pairs.col[kept])), pairs.shape)


def read_matches(matches: Any, queries: Any = None, split: bool = False) -> Matches | None:
    """Check the `matches` and `queries` of `efface.audit`. With `split`, a string holds several ids, as a cell may.

    For graded relevance, each document has its own id, and each query a dictionary from those ids to grades.
    """
    if isinstance(matches, Matches):
        if queries is None:
            return matches
        return Matches(matches.ids, *read_roles(queries, len(matches)))
    if matches is None:
        if queries is None:
            return None
        n_rows = len(as_list(queries, "queries"))
        return Matches(csr_array((n_rows, 0), dtype=bool), *read_roles(queries, n_rows))
    entries = as_list(matches, "matches")
    ids = _id_matrix(entries, split)
    if not ids.nnz:
        raise InputError("No row has a match id. Rows that are relevant to each other must share one.")
    return Matches(ids, *read_roles(queries, len(entries)))


def read_roles(queries: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the queries and of the documents."""
    if queries is None:
        return np.ones(n_rows, bool), np.ones(n_rows, bool)
    entries = as_list(queries, "queries")
    if len(entries) != n_rows:
        raise InputError(f"queries has {len(entries)} entries for {n_rows} rows. It needs one for each row.")
    roles = [ROLES.get(id_text(entry).lower()) for entry in entries]
    if None in roles:
        row = roles.index(None)
        raise InputError(
            f"queries (--query-column) has {entries[row]!r} in row {row} (counting from 0). "
            "Each row must be true or 'query', false or 'document', or 'both'."
        )
    is_query, is_document = np.array(roles, bool).reshape(n_rows, 2).T
    if not is_query.any() or not is_document.any():
        missing = "document" if is_query.any() else "query"
        raise InputError(f"queries (--query-column) marks no row as a {missing}.")
    return is_query, is_document


def id_text(name: Any) -> str:
    """Return the text by which ids are compared, so that 7, 7.0 and "7" are one id."""
    return label_text(name).strip()


def _id_matrix(entries: list[Any], split: bool) -> csr_array:
    column_of: dict[str, int] = {}
    rows, columns, grades = [], [], []
    for row, entry in enumerate(entries):
        for name, grade in dict(_graded_ids(entry, split)).items():
            if not isinstance(grade, Real) or not np.isfinite(float(grade)):
                raise InputError(f"matches has the grade {grade!r} in row {row}. A grade must be a number.")
            if float(grade) > 0:
                rows.append(row)
                columns.append(column_of.setdefault(name, len(column_of)))
                grades.append(float(grade))
    values = np.array(grades, bool if set(grades) <= {1} else float)
    return csr_array((values, (rows, columns)), (len(entries), len(column_of)))


def _graded_ids(entry: Any, split: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(entry, Mapping):
        yield from ((id_text(name), grade) for name, grade in entry.items() if grade is not None)
        return
    names: Iterable[Any] = [entry]
    if isinstance(entry, list | tuple | set | frozenset | np.ndarray):
        names = entry
    elif split and isinstance(entry, str):
        names = _split_cell(entry.strip())
    yield from ((id_text(name), 1) for name in names if not is_missing(name))


def _split_cell(cell: str) -> list[str]:
    """Ids are separated by spaces, unless the cell is a list that pandas or NumPy wrote as text."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell.split()
    return ["".join(parts) for parts in re.findall(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""", cell[1:-1])]
