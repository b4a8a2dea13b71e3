"""How well a cosine search works, and how far its results bias towards the query's own class."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._data.matches import Matches
from efface._data.reader import Reader
from efface._numerics.ranking import Ranking, rank
from efface.errors import InputError

# Every document is ranked. Queries are sampled, to keep the time and the memory bounded.
MIN_QUERIES, MAX_QUERIES = 1_000, 10_000
MAX_SCORED_PAIRS = 200_000_000
MAX_RELEVANT_PAIRS = 2_000_000


@dataclass(frozen=True)
class SearchScores:
    """Means over some queries, in percent. The first three are None without matches.

    Parameters
    ----------
    map : float or None
        Mean average precision over the whole ranking.
    ndcg, recall : float or None
        nDCG and recall of the first ten results.
    own : float or None
        The share of the first ten results that have the query's own class.
    even : float or None
        What `own` would be if the attribute played no part: the share of that class among the documents.
    queries : int
        How many queries were scored.
    """

    map: float | None
    ndcg: float | None
    recall: float | None
    own: float | None
    even: float | None
    queries: int


@dataclass(frozen=True)
class SearchResult(SearchScores):
    """The scores over all queries, and by the query's class.

    Parameters
    ----------
    documents : int
        How many documents each query ranked.
    by_class : dict
        The scores of each class's queries. A continuous attribute is cut into quartiles.
    skew, skew_floor, skew_depth : float, float and int, or None
        Those of `Skew`. They are None unless some rows are only queries.
    """

    documents: int
    by_class: dict[str, SearchScores]
    skew: float | None = None
    skew_floor: float | None = None
    skew_depth: int | None = None


class SearchBenchmark:
    """Fixed queries and judgements, against which any version of the vectors can be scored.

    Parameters
    ----------
    labels : Dataset
        The attribute and the matches of every row. Its vectors are not used. A row with no attribute is
        still a query or a document. Without matches, only the bias towards the query's class is measured.
    seed : int
        Chooses the queries, if there are too many to score them all.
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
