"""The audit's figures for search: rankings before and after erasure, a control, and their skew."""

from dataclasses import replace

import numpy as np

from efface._data.reader import Reader, array_reader, mapped_reader
from efface._data.split import Split
from efface.auditing.rows import Rows
from efface.auditing.utility.search import SearchBenchmark, SearchResult
from efface.auditing.utility.skew import MAX_QUERIES, max_skew
from efface.errors import InputError

LEAN_ROWS = 2_000  # without matches, search is scored on this many rows


class SearchAudit:
    """`queries` are vectors that search the rows, and are not erased."""

    def __init__(self, audited: Rows, queries: np.ndarray | None, seed: int) -> None:
        if queries is not None and queries.shape[1] != audited.dimension:
            raise InputError(
                f"The queries have dimension {queries.shape[1]}, but the rows have {audited.dimension}. "
                "Use the rows' own encoder."
            )
        self._audited, self._queries, self._seed = audited, queries, seed
        self._benchmark = None if audited.labels.matches is None else SearchBenchmark(audited.labels, seed)

    def scores(
        self, before: Split, after: Split, erased: Reader | None, centred_on: np.ndarray
    ) -> tuple[SearchResult, SearchResult, SearchResult]:
        """Before erasure, after it, and of the control, which only subtracts the mean of `centred_on`.

        `erased` reads all the audited rows, of which `before` and `after` are a sample.
        """
        original, centre = self._audited.original, centred_on.mean(0, dtype=np.float64).astype(np.float32)
        benchmark, ranked, ranked_after = self._benchmark, original, erased
        if benchmark is None:
            rows = before.test.sample_rows(LEAN_ROWS, np.random.default_rng(self._seed))
            benchmark = SearchBenchmark(before.test[rows], self._seed)
            ranked, ranked_after = array_reader(before.test.X[rows]), array_reader(after.test.X[rows])
        first = second = self._with_skew(benchmark.score(ranked), original)
        if erased and ranked_after:
            second = self._with_skew(benchmark.score(ranked_after), erased)
        control = benchmark.score_centred(ranked, centre)
        return first, second, self._with_skew(control, mapped_reader(original, lambda X: X - centre))

    def _with_skew(self, result: SearchResult, read: Reader) -> SearchResult:
        """Over all the labelled documents, if there are queries that are not documents too."""
        labels, queries, seed = self._audited.labels, self._queries, self._seed
        classes, roles = labels.attribute.as_classes().values, labels.matches
        documents = np.flatnonzero((classes >= 0) & (roles is None or roles.is_document))
        if queries is None and roles is not None and not roles.is_document.all():
            rows = np.random.default_rng(seed).permutation(np.flatnonzero(~roles.is_document))[:MAX_QUERIES]
            queries = np.concatenate(list(read(np.sort(rows))))
        if queries is None or not len(documents):
            return result
        if next(iter(read(documents[:1]))).shape[1] != queries.shape[1]:
            raise InputError(
                "The erased rows have another dimension than the queries, which cannot search them."
            )
        return replace(result, **vars(max_skew(queries, read(documents), classes[documents], seed)))
