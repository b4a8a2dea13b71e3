"""A stand-in for the paper's DIAL: Davidson et al.'s (2017) tweets, with a model-labelled dialect.

The model is Blodgett, Green and O'Connor's (2016), which labelled DIAL too.
"""

import hashlib
import html
import re

import numpy as np
import pandas as pd

from efface.words.published import fetch_pinned

TWEETS = "t-davidson/hate-speech-and-offensive-language/cb50f7e9eb855a99abc51423bf40df0e26d6fe30/data"
MODEL = "slanglab/twitteraae/db4d6d126ca26b9bb9a70d7ce18bdd5833077523/model"
FILES = {
    "labeled_data.csv": (TWEETS, "fcb8bc7c68120ae4af04a5b9acd58585513ede11e1548ebf36a5c2040b6f6281"),
    "model_vocab.txt": (MODEL, "6ef8e0ed59ed13776ad015a7dc14a0dd26a24ce9f6906edf860dfe40bf679133"),
    "model_count_table.txt": (MODEL, "9907158995bea09301022050736bb91dda71bd577af9d3e643ae434d5c3fbf4e"),
}
CLASSES = ("hate", "offensive", "neither")
TOPICS = ("aa", "hispanic", "asian", "white")  # the model's authors validated only the first and the last
MAX_ROWS, TEST_SHARE = 16_000, 0.3
PASSES = 5
NOT_LANGUAGE = re.compile(r"\bRT\b|@\w+:?|https?://\S+")


def _topic_shares(likelihoods: np.ndarray) -> np.ndarray:
    """A text's share of each topic, from P(word | topic) for its words: CVB0 with a uniform prior."""
    of_word = likelihoods / likelihoods.sum(1, keepdims=True)
    for _ in range(PASSES):
        of_word = likelihoods * (of_word.sum(0) - of_word + 1)
        of_word /= of_word.sum(1, keepdims=True)
    return np.asarray(of_word.mean(0))


def tweets() -> pd.DataFrame:
    """Columns text, attribute, task and test. A text's hash decides whether it is taken, and its split."""
    labelled, vocabulary, counts = (fetch_pinned(name, *source) for name, source in FILES.items())
    lines = vocabulary.read_bytes().decode().removesuffix("\n").split("\n")
    rows = {line.partition("\t")[2].strip(): number for number, line in enumerate(lines)}
    word_counts = np.loadtxt(counts)
    likelihoods = (word_counts + 1) / word_counts.sum(0)

    def dialect(text: str) -> str | None:
        known = [rows[word] for word in re.findall(r"[\w']+|[^\w\s]", text.lower()) if word in rows]
        return TOPICS[_topic_shares(likelihoods[known]).argmax()] if known else None

    source = pd.read_csv(labelled)
    texts = source["tweet"].map(lambda tweet: " ".join(NOT_LANGUAGE.sub("", html.unescape(tweet)).split()))
    table = pd.DataFrame(
        {"text": texts, "attribute": texts.map(dialect), "task": np.array(CLASSES)[source["class"]]}
    )
    table = table[table["attribute"].isin(("aa", "white"))].drop_duplicates("text")
    hashes = [hashlib.sha256(text.encode()).hexdigest() for text in table["text"]]
    table = table.iloc[np.argsort(hashes)[:MAX_ROWS]].reset_index(drop=True)
    return table.assign(test=np.arange(len(table)) < TEST_SHARE * len(table))
