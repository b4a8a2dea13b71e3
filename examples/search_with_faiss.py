"""Search that ignores where a text came from: encode, fit, erase, index with FAISS, and query.

    pip install ".[text]" faiss-cpu
    python examples/search_with_faiss.py

The corpus is made up. Each event is told by a council notice and by a forum post, and the encoder takes
their boilerplate for meaning.
"""

import itertools

import faiss
import numpy as np
from sentence_transformers import SentenceTransformer

import efface

SOURCES = {
    "notice": "PUBLIC NOTICE. The council hereby informs all residents that the {} {}. Direct enquiries to the clerk.",
    "forum": "omg guys did anyone else see this?? the {} {} lol. no idea what is going on, reply below if u know",
}
EVENTS = ["was flooded", "caught fire", "has been sold", "reopens in May", "won an award", "was burgled"]
FIT_PLACES = [
    "school",
    "bakery",
    "museum",
    "hospital",
    "cinema",
    "harbour",
    "church",
    "stadium",
    "farm",
    "hotel",
]
NEW_PLACES = ["library", "swimming pool", "railway station", "zoo", "post office"]

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


def corpus(places):
    """Return the texts, the source of each, and an id that the two tellings of an event share."""
    rows = itertools.product(places, EVENTS, SOURCES)
    return zip(
        *[(SOURCES[s].format(place, event), s, f"{place} {event}") for place, event, s in rows], strict=True
    )


def encode(texts):
    return encoder.encode(list(texts), normalize_embeddings=True)


def build_search(documents, eraser):
    """Index the documents, and return a function from queries to the numbers of their three best results."""

    def embed(texts):
        vectors = eraser(encode(texts))  # documents and queries go through the same eraser
        faiss.normalize_L2(vectors)  # after erasure, so that the inner product is the cosine
        return vectors

    vectors = embed(documents)
    index = faiss.IndexScalarQuantizer(
        vectors.shape[1], faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
    )
    index.train(vectors)  # quantisation comes last
    index.add(vectors)
    return lambda queries: index.search(embed(queries), 3)[1]


texts, sources, events = corpus(FIT_PLACES)
shield = efface.Shield(goal="search", random_state=0)
shield.fit(encode(texts), sensitive_features=sources, matches=events)

documents, _, events = corpus(NEW_PLACES)
events = np.array(events)
for name, eraser in {"Before": np.asarray, "After": shield.eraser_}.items():
    results = build_search(documents, eraser)(documents)[:, 1:]  # the best result is the query itself
    found = np.mean(events[results[:, 0]] == events)
    print(f"{name} erasure, {found:.0%} of queries rank the other source's account of their event first.")
    print(f"  Query:  {documents[0]}\n  Result: {documents[results[0, 0]]}")
