"""How well a cosine search works, and how far its results favour some classes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._data.matches import Matches
from efface._data.reader import Reader, Rows, Split, array_reader, mapped_reader
from efface._numerics.neighbours import largest
from efface._numerics.ranking import Ranking, rank
from efface._utils.linalg import unit_rows
from efface.errors import InputError

# Every document is ranked. Queries are sampled, to keep the time and the memory bounded.
MIN_QUERIES, MAX_QUERIES = 1_000, 10_000
MAX_SCORED_PAIRS = 200_000_000
MAX_RELEVANT_PAIRS = 2_000_000
UNJUDGED_ROWS = 2_000  # without matches, search is scored on this many rows

# MaxSkew
SKEW_DEPTH, MAX_DEPTH_SHARE = 100, 0.25  # the first results, and the most of the documents that they may be
MAX_SKEW_QUERIES, RANDOM_RANKINGS = 1_000, 2_000
BLOCK_ROWS = 2_048
JITTER = 1e-6  # above the rounding of a cosine, so that ties are broken at random


@dataclass(frozen=True)
class SearchScores:
    """Means over some `queries`, in percent. `map`, and the first ten results' `ndcg` and `recall`, need matches.

    `own` is the share of the first ten results that have the query's class, and `even` is that class's share of
    all the documents.
    """

    map: float | None
    ndcg: float | None
    recall: float | None
    own: float | None
    even: float | None
    queries: int


@dataclass(frozen=True)
class SearchResult(SearchScores):
    """The scores over all queries, and by the query's class or quartile.

    The figures of `max_skew` are None unless some rows are only queries.
    """

    documents: int
    by_class: dict[str, SearchScores]
    skew: float | None = None
    skew_floor: float | None = None
    skew_depth: int | None = None


class SearchBenchmark:
    """Fixed queries and judgements, against which any version of the vectors can be scored.

    A row with no attribute is still a query or a document. Without matches, only the bias towards the query's
    class is measured.
    """

    def __init__(self, labels: Dataset, seed: int = 0) -> None:
        everything = np.ones(len(labels), bool)
        matches = labels.matches
        if matches is None:
            matches = Matches(csr_array((len(labels), 0), dtype=bool), everything, everything)
        n_relevant = matches.relevant_counts()
        self.judged = bool(matches.ids.shape[1])
        self.documents = np.flatnonzero(matches.is_document)
        candidates = np.flatnonzero(n_relevant if self.judged else matches.is_query)
        if not len(candidates) or not len(self.documents):
            raise InputError(
                "Search cannot be scored: no query among these rows has a relevant document among them. "
                "A query and its documents must share a match id, and lie on the same side of the split."
            )
        limit = np.clip(MAX_SCORED_PAIRS // len(self.documents), MIN_QUERIES, MAX_QUERIES)
        limit = min(limit, MAX_RELEVANT_PAIRS // max(n_relevant[candidates].mean(), 1))
        self.queries = np.sort(np.random.default_rng(seed).permutation(candidates)[: max(int(limit), 1)])
        self._relevance = matches.relevance(self.queries)
        self._attribute = labels.attribute.as_classes()

    def rank(self, read: Reader) -> Ranking:
        return rank(read, self.queries, self.documents, self._relevance)

    def score(self, read: Reader) -> SearchResult:
        """Score the vectors that `read` yields."""
        ranking, attribute = self.rank(read), self._attribute
        quality = [np.full(len(self.queries), np.nan)] * 3
        if self.judged:
            quality = [ranking.average_precision(), ranking.ndcg(), ranking.recall()]
        per_query = np.stack([*quality, *self._own_class_shares(ranking, attribute)])

        def scores(chosen: np.ndarray) -> SearchScores:
            average_precision, ndcg, recall, own, even = map(_mean_percent, per_query[:, chosen])
            return SearchScores(average_precision, ndcg, recall, own, even, int(chosen.sum()))

        classes = attribute.values[self.queries]
        present = np.unique(classes[classes >= 0])
        by_class = {attribute.names[value]: scores(classes == value) for value in present}
        overall = scores(np.ones(len(classes), bool))
        return SearchResult(**vars(overall), documents=len(self.documents), by_class=by_class)

    def _own_class_shares(self, ranking: Ranking, attribute: Labels) -> tuple[np.ndarray, np.ndarray]:
        """Each query's `own` and `even`, among labelled documents. They are NaN where labels are missing."""
        classes = np.append(attribute.values, -1)  # the padding of a short ranking has no class
        query_classes, result_classes = classes[self.queries], classes[ranking.top]
        n_labelled = (result_classes >= 0).sum(1)
        own = (result_classes == query_classes[:, None]).sum(1) / np.maximum(n_labelled, 1)
        sizes = np.bincount(classes[self.documents] + 1, minlength=len(attribute.names) + 1)[1:]
        even = sizes[query_classes] / max(sizes.sum(), 1)
        known = (query_classes >= 0) & (n_labelled > 0)
        return np.where(known, own, np.nan), np.where(known, even, np.nan)


def _mean_percent(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return 100 * float(known.mean()) if len(known) else None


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
            only_queries = np.flatnonzero(~roles.is_document)
            rows = np.random.default_rng(seed).permutation(only_queries)[:MAX_SKEW_QUERIES]
            queries = np.concatenate(list(read(np.sort(rows))))
        if queries is None or not len(documents):
            return result
        if next(iter(read(documents[:1]))).shape[1] != queries.shape[1]:
            raise InputError(
                "The erased rows have another dimension than the queries, which cannot search them."
            )
        skew, floor, depth = max_skew(queries, read(documents), classes[documents], seed)
        return replace(result, skew=skew, skew_floor=floor, skew_depth=depth)


def max_skew(
    queries: np.ndarray, documents: Iterable[np.ndarray], classes: np.ndarray, seed: int
) -> tuple[float, float, int]:
    """MaxSkew (Geyik et al. 2019): its mean over the queries, its mean over random rankings, and its depth.

    It is the log of the largest ratio of a class's share of the first results to its share of all the documents.
    Those come in batches, and `classes` has each one's class number.
    """
    rng, sizes = np.random.default_rng(seed), np.bincount(classes)
    depth = int(np.clip(MAX_DEPTH_SHARE * len(classes), 1, SKEW_DEPTH))
    queries = unit_rows(rng.permutation(queries)[:MAX_SKEW_QUERIES])
    scores, found, start = np.empty((len(queries), 0)), np.empty((len(queries), 0), int), 0
    for batch in documents:
        for block in np.array_split(batch, max(1, len(batch) // BLOCK_ROWS)):
            cosines = queries @ unit_rows(block).T + JITTER * rng.random((len(queries), len(block)))
            block_classes = np.broadcast_to(classes[start : start + len(block)], cosines.shape)
            scores, found, start = np.c_[scores, cosines], np.c_[found, block_classes], start + len(block)
            if scores.shape[1] > depth:
                first = largest(scores, depth)
                scores, found = (np.take_along_axis(each, first, 1) for each in (scores, found))

    def mean_skew(counts: np.ndarray) -> float:
        return float(np.log((counts / depth / (sizes.clip(1) / len(classes))).max(1)).mean())

    counts = np.array([np.bincount(row, minlength=len(sizes)) for row in found])
    return mean_skew(counts), mean_skew(rng.multivariate_hypergeometric(sizes, depth, RANDOM_RANKINGS)), depth
