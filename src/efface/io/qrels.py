"""Relevance judgements from a qrels file, in TREC's layout or BEIR's."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from efface._data.matches import Matches, id_text, read_matches, read_roles
from efface._utils.messages import some
from efface._utils.paths import Location, StrPath, locate
from efface.errors import InputError, warn
from efface.io.delimited import DelimitedTable
from efface.io.label_columns import find_column, read_columns
from efface.io.options import ReadOptions
from efface.io.text_files import read_text

BEIR_COLUMNS = ["query-id", "corpus-id", "score"]
LAYOUTS = "TREC's 'query 0 document grade', or BEIR's table with the columns query-id, corpus-id and score"


def read_qrels(
    path: StrPath, ids: Sequence[Any], queries: Any = None, encoding: str | None = None
) -> Matches:
    """Read a qrels file, for use as `matches`.

    A grade above 0 marks a relevant document, and is its gain in nDCG. Judgements of queries or documents
    that are not among the rows are left out, with a warning.

    Parameters
    ----------
    path : str or path
        Lines of "query 0 document grade" (TREC), or a table with query-id, corpus-id and score (BEIR).
    ids : sequence
        The id of each row, as the file names it.
    queries : sequence, optional
        Which rows are queries. By default they are those that the file names as queries, and all the other
        rows are documents. It is needed when queries and documents are numbered separately.
    encoding : str, optional
        The file's encoding, if it is not UTF-8.
    """
    path = locate(path)
    judgements = _read_judgements(path, encoding)
    names = [id_text(name) for name in ids]
    if queries is None:
        is_query, is_document = _infer_roles(path, judgements, names)
    else:
        is_query, is_document = read_roles(queries, len(names))
    if (is_query & is_document).any():
        raise InputError("With a qrels file, each row must be a query or a document, not both.")
    query_names, document_names = (_unique_names(names, mask) for mask in (is_query, is_document))

    pairs = [(query, name) for query, grades in judgements.items() for name in grades if grades[name] > 0]
    n_found = sum(query in query_names and document in document_names for query, document in pairs)
    if not n_found:
        raise InputError(
            f"No relevant pair of {path} is among the rows. Its queries are {some(list(judgements), 3)}, and the "
            f"rows' ids are {some(names, 3)}. Check the id column."
        )
    if n_found < len(pairs):
        warn(
            f"{len(pairs) - n_found:,} of the {len(pairs):,} relevant pairs in {path} name a query or document "
            "that is not among the rows. They are left out."
        )
    entries = [judgements.get(name) if query else name for name, query in zip(names, is_query, strict=True)]
    matches = read_matches(entries, is_query)
    assert matches is not None
    return matches


def _infer_roles(
    path: Location, judgements: dict[str, dict[str, float]], names: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    both = sorted({document for grades in judgements.values() for document in grades} & judgements.keys())
    if both:
        raise InputError(
            f"{path} uses {some(both, 3)} for both a query and a document. Say which rows are queries with "
            "queries (--query-column)."
        )
    is_query = np.array([name in judgements for name in names], bool)
    return is_query, ~is_query


def _unique_names(names: list[str], mask: np.ndarray) -> set[str]:
    counts = Counter(name for name, chosen in zip(names, mask, strict=True) if chosen)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"Several rows have the id {some(repeated, 3)}. If queries and documents are numbered separately, "
            "say which rows are queries with queries (--query-column)."
        )
    return set(counts)


def _read_judgements(path: Location, encoding: str | None) -> dict[str, dict[str, float]]:
    judgements: dict[str, dict[str, float]] = {}
    for query, document, text in _records(path, encoding):
        try:
            grade = float(text)
        except ValueError:
            grade = math.nan
        if not math.isfinite(grade):
            raise InputError(
                f"{path}: the grade of query {query!r} and document {document!r} is {text!r}, not a number. "
                f"The layout must be {LAYOUTS}."
            )
        if judgements.setdefault(query, {}).setdefault(document, grade) != grade:
            raise InputError(f"{path} gives query {query!r} and document {document!r} two different grades.")
    if not judgements:
        raise InputError(f"{path} has no judgements.")
    return judgements


def _records(path: Location, encoding: str | None) -> Iterator[list[str]]:
    """Yield the query, the document and the grade of each line."""
    text = read_text(path, encoding)
    if "corpus-id" in text[:4096].lower():
        table = DelimitedTable(path, ReadOptions(encoding), BEIR_COLUMNS, None)
        content = read_columns(table, [find_column(table, name) for name in BEIR_COLUMNS]).to_pydict()
        yield from ([cell.strip() for cell in row] for row in zip(*content.values(), strict=True))
        return
    for number, line in enumerate(text.splitlines(), 1):
        if len(cells := line.split()) in (3, 4):
            yield [cells[0], *cells[-2:]]
        elif cells:
            raise InputError(f"{path}: line {number} is {line[:60]!r}. The layout must be {LAYOUTS}.")
