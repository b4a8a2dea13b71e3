"""The audit's figures for search: rankings before and after erasure, a control, and their skew."""

from dataclasses import replace

import numpy as np

from efface._data.reader import Reader, Rows, array_reader, mapped_reader
from efface._data.split import Split
from efface.auditing.utility.search import SearchBenchmark, SearchResult
from efface.auditing.utility.skew import MAX_QUERIES, max_skew
from efface.errors import InputError

UNJUDGED_ROWS = 2_000  # without matches, search is scored on this many rows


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

    def score(self, sample: Split, read: Reader) -> SearchResult:
        """Some version of the rows. `read` gives all the audited rows, of which `sample` has a part."""
        if self._benchmark is not None:
            return self._with_skew(self._benchmark.score(read), read)
        rows = sample.test.sample_rows(UNJUDGED_ROWS, np.random.default_rng(self._seed))
        benchmark = SearchBenchmark(sample.test[rows], self._seed)
        return self._with_skew(benchmark.score(array_reader(sample.test.X[rows])), read)

    def control(self, original: Split) -> SearchResult:
        """The original rows less their mean. That often helps search, and it erases nothing."""
        centre = (original.train or original.test).X.mean(0, dtype=np.float64).astype(np.float32)
        centred = Split(original.test.with_rows(original.test.X - centre))
        return self.score(centred, mapped_reader(self._audited.original, lambda X: X - centre))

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
