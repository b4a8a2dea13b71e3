"""Learning which words give an attribute away, and removing them before a text is encoded."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.validation import check_is_fitted

from efface._data.alignment import aligned_columns
from efface._data.dataset import Dataset, checked_labelled, read_labelled
from efface._data.word_list import WordList, check_word_breaks, folded, is_word, words_of
from efface._utils.atomic import write_bytes
from efface._utils.checks import SWITCH, check_settings, seed_from
from efface._utils.paths import StrPath
from efface.eraser.inputs import is_missing
from efface.errors import InputError, warn
from efface.io.text_files import read_text
from efface.text.word_scores import WordCounts, choose_threshold, leans

MIN_TEXTS_PER_WORD = 10  # a rarer word could identify a person, and the list travels with the eraser
MAX_TEXTS = 50_000


@dataclass(kw_only=True, eq=False, repr=False)
class Redactor(TransformerMixin, BaseEstimator):
    """Removes the words that give an attribute away. It takes texts and returns texts.

    Parameters
    ----------
    conditional : bool
        Count only what the task label `y` does not explain.
    model : str, optional
        The name or folder of a text encoder. Its token vectors extend the list to words that the texts lack.
    attribute_type : str, optional
        'classes' or 'continuous'. By default, floats are continuous.
    random_state : int, Generator or None
        The same seed gives the same list.

    Attributes
    ----------
    words_ : list of str
        The words that it removes, the most revealing first.
    removed_share_ : float
        Their share of all the words in the fitted texts.
    correlations_ : (float, float)
        How well a held-out text's words predict the attribute, before and after redaction.
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True}

    conditional: bool = False
    model: str | None = None
    attribute_type: str | None = None
    random_state: Any = 0

    def fit(self, X: Iterable[str], y: Any = None, *, sensitive_features: Any = None) -> Self:
        """Learn the list. Its length is chosen by cross-validation.

        Parameters
        ----------
        X : sequence of str
            The texts. At most 50,000 are sampled.
        y : array, optional
            The task's labels, for a conditional list.
        sensitive_features : array or data frame
            The attribute. Texts without a label are left out.
        """
        check_settings(self.get_params(), {"conditional": SWITCH})
        texts, rng = _as_texts(X), np.random.default_rng(seed_from(self.random_state))
        labels = aligned_columns(X, {"sensitive_features": sensitive_features, "y": y})
        rows = np.arange(len(texts))[:, None]
        data = read_labelled(rows, **labels, conditional=self.conditional, attribute_type=self.attribute_type)
        data = checked_labelled(_without_duplicates(texts, data)).sample(MAX_TEXTS, rng)
        words, corpus = _read_corpus([texts[row] for row in data.X[:, 0]], data, self.model)
        threshold, before, after = choose_threshold(corpus, rng)
        strength = np.linalg.norm(leans(corpus, np.arange(len(data))), axis=1)
        # A word reveals more the stronger it is and the more texts hold it.
        order = np.argsort(-(strength**2) * (1 + corpus.holds.sum(0)), kind="stable")
        listed = order[strength[order] > threshold]
        self.words_ = [words[index] for index in listed]
        self.removed_share_ = float(corpus.counts[:, listed].sum() / corpus.n_tokens)
        self.correlations_ = before, after
        if not self.words_:
            warn("The list is empty: on held-out texts, no words hid enough to be worth removing.")
        return self

    def transform(self, X: Iterable[str]) -> list[str]:
        """Return the texts without the listed words, whatever their case.

        Parameters
        ----------
        X : sequence of str
            The texts. A missing one becomes empty.
        """
        check_is_fitted(self)
        texts = _as_texts(X)
        check_word_breaks(texts)
        return list(map(WordList(self.words_).remove_from, texts))

    def save(self, path: StrPath) -> None:
        """Write the list in UTF-8, one word a line.

        Parameters
        ----------
        path : path or URI
            The file to write.
        """
        check_is_fitted(self)
        write_bytes(path, "".join(f"{word}\n" for word in self.words_).encode())

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a list that was saved, or written by hand. It needs no model.

        Parameters
        ----------
        path : path or URI
            A text file with one word a line.
        """
        lines = [line.strip() for line in read_text(path).split("\n")]
        for number, line in enumerate(lines, 1):
            if line and not is_word(line):
                raise InputError(
                    f"{path}: line {number}, {line[:40]!r}, is not one word. A word is letters and digits, with "
                    "no space or punctuation, in a script that separates its words."
                )
        redactor = cls()
        redactor.words_ = list(dict.fromkeys(filter(None, lines)))
        return redactor


def _as_texts(X: Any) -> list[str]:
    if isinstance(X, str) or getattr(X, "ndim", 1) != 1:
        raise InputError("X must be a list of texts, or a Series of them.")
    texts = X.to_pylist() if hasattr(X, "to_pylist") else list(X)
    for row, text in enumerate(texts):
        if not isinstance(text, str) and not (np.ndim(text) == 0 and is_missing(text)):
            raise InputError(f"X must hold texts, but row {row} (counting from 0) is {type(text).__name__}.")
    return [text if isinstance(text, str) else "" for text in texts]


def _without_duplicates(texts: list[str], data: Dataset) -> Dataset:
    """A text that is repeated with the same labels counts once."""
    first: dict[tuple[Any, ...], int] = {}
    for row, key in enumerate(zip(texts, data.attribute.values, data.conditions, strict=True)):
        first.setdefault(key, row)
    return data[list(first.values())]


def _read_corpus(texts: list[str], data: Dataset, model: str | None) -> tuple[list[str], WordCounts]:
    """The words that may be listed, and their counts in the texts."""
    check_word_breaks(texts)
    split = [words_of(text) for text in texts]
    tokens = [tuple(map(folded, words)) for words in split]
    # The same words count once, and share a fold.
    distinct = {text: number for number, text in enumerate(tokens)}
    n_texts = Counter(word for text in distinct for word in set(text))
    spellings = Counter(word for words in split for word in words).most_common()
    listable = [
        word for word, _ in spellings if n_texts[folded(word)] >= MIN_TEXTS_PER_WORD and is_word(word)
    ]
    if not listable:
        raise InputError(f"No word occurs in {MIN_TEXTS_PER_WORD} different texts. Give more labelled texts.")
    vocabulary = None
    if model is not None:
        from efface.text.vocabulary import Vocabulary  # needs the text extra

        vocabulary = Vocabulary(str(model))
        listable += vocabulary.words
    spelled = {folded(word): word for word in reversed(listable)}  # in its commonest spelling
    counts = CountVectorizer(analyzer=list, vocabulary=list(spelled)).transform(tokens)
    data = data.linked_by(np.array([distinct[text] for text in tokens]))
    vectors = None if vocabulary is None else vocabulary.vectors(list(spelled.values()))
    corpus = WordCounts(data, csr_array(counts), sum(map(len, tokens)), vectors)
    return [word.replace("İ", "i").lower() for word in spelled.values()], corpus
