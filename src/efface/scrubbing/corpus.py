"""Labelled texts, and their tokens in padded batches."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._data.labels import Labels, check_attribute, read_labels
from efface._utils.checks import COUNT, check_settings, optional
from efface.errors import InputError, warn
from efface.integrations.huggingface import max_tokens, unwrap

IGNORED_LABEL = -100  # what Hugging Face's token classification data gives a word with no label
Text = str | Sequence[str]


@dataclass(frozen=True)
class Corpus:
    """`labels` has one entry for each text or, end to end, for each word. Text i's begin at `starts[i]`."""

    texts: list[Text]
    labels: Labels
    starts: np.ndarray
    per_word: bool
    attribute_type: str | None  # by which to read the labels of test texts alike

    def string(self, index: int) -> str:
        text = self.texts[index]
        return text if isinstance(text, str) else " ".join(text)

    def labelled_texts(self) -> np.ndarray:
        known_before = np.r_[0, np.cumsum(self.labels.known)]
        return np.flatnonzero(np.diff(known_before[self.starts]))

    def digests(self, indices: Iterable[int]) -> np.ndarray:
        """A row of 8 numbers for each text, equal only for equal texts. Saved scrubbers depend on it."""
        hashes = b"".join(hashlib.sha256(self.string(index).encode()).digest()[:8] for index in indices)
        return np.frombuffer(hashes, np.uint8).reshape(-1, 8)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _read_texts(texts: Any) -> list[Text]:
    if isinstance(texts, str | dict) or hasattr(texts, "columns") or not isinstance(texts, Iterable):
        raise InputError(f"texts must be a list of texts, not a {type(texts).__name__}.")
    listed = list(texts)
    for index, text in enumerate(listed):
        if not all(isinstance(word, str) for word in (text if _is_list(text) else [text])):
            raise InputError(f"Text {index} (counting from 0) is neither a string nor a list of strings.")
    if not listed:
        raise InputError("There are no texts.")
    return listed


def _word_labels(texts: list[Text], entries: Sequence[Any]) -> list[Any]:
    labels: list[Any] = []
    for index, (words, entry) in enumerate(zip(texts, entries, strict=True)):
        if isinstance(words, str):
            raise InputError(
                f"Text {index} (counting from 0) is a string, but its labels are a list. For labels per word, "
                "give each text as a list of words. For several labels per text, give a data frame."
            )
        if entry is None or (isinstance(entry, float) and np.isnan(entry)):
            entry = [None] * len(words)
        if not _is_list(entry) or len(entry) != len(words):
            raise InputError(
                f"Text {index} (counting from 0) has {len(words)} words but "
                f"{len(entry) if _is_list(entry) else 'no list of'} labels. Use None for a word with no label."
            )
        labels.extend(entry.tolist() if hasattr(entry, "tolist") else entry)
    return [None if isinstance(label, int | float) and label == IGNORED_LABEL else label for label in labels]


def read_corpus(texts: Any, sensitive_features: Any, attribute_type: str | None) -> Corpus:
    """Check what a caller gave, and tell labels per word from labels per text."""
    if isinstance(sensitive_features, str) or not hasattr(sensitive_features, "__iter__"):
        raise InputError("sensitive_features must have a label for each text, or a list of labels for each.")
    both_indexed = hasattr(texts, "iloc") and hasattr(sensitive_features, "iloc")
    if both_indexed and not texts.index.equals(sensitive_features.index):
        raise InputError("texts and sensitive_features have different indexes. Put them in the same order.")
    texts = _read_texts(texts)
    per_word = False
    if isinstance(sensitive_features, dict) or hasattr(sensitive_features, "columns"):
        entries: Any = read_labels(sensitive_features, attribute_type)
    else:
        entries = sensitive_features if hasattr(sensitive_features, "dtype") else list(sensitive_features)
        per_word = any(map(_is_list, entries))
    if len(entries) != len(texts):
        raise InputError(f"There are {len(texts):,} texts but labels for {len(entries):,}. They must match.")
    labels = read_labels(_word_labels(texts, entries) if per_word else entries, attribute_type)
    known = labels[labels.known]
    # A tag that occurs once is ordinary among words, so only the labels of whole texts are held to that check.
    if labels.is_continuous or not per_word or len(labels.names) in (1, len(known)):
        check_attribute(known)
    sizes = [len(text) if per_word else 1 for text in texts]
    if not labels.columns:
        attribute_type = "continuous" if labels.is_continuous else "categorical"
    return Corpus(texts, labels, np.r_[0, np.cumsum(sizes)], per_word, attribute_type)


@dataclass(frozen=True)
class TokenBatch:
    """Texts padded on the right. All but `texts` have the shape (texts, tokens)."""

    ids: np.ndarray
    mask: np.ndarray  # False for padding
    special: np.ndarray  # True for padding, and for tokens that the tokenizer added
    label_index: np.ndarray  # into the corpus's labels, or -1 for a token with no label
    texts: np.ndarray  # each text's index in the corpus

    @property
    def n_labelled(self) -> int:
        return int((self.label_index >= 0).sum())


@dataclass(frozen=True)
class Tokenization:
    tokenizer: Any
    max_length: int | None
    batch_tokens: int

    @classmethod
    def of(cls, model: Any, tokenizer: Any, max_length: int | None, batch_tokens: int) -> "Tokenization":
        settings = {"max_length": max_length, "batch_tokens": batch_tokens}
        check_settings(settings, {"max_length": optional(COUNT), "batch_tokens": COUNT})
        model = unwrap(model)
        if not hasattr(tokenizer, "model_max_length"):
            raise InputError(f"tokenizer must be a Hugging Face tokenizer, not {type(tokenizer).__name__}.")
        limits = [int(limit) for limit in (max_length, max_tokens(model, tokenizer)) if limit]
        return cls(tokenizer, min(limits, default=None), batch_tokens)

    def batches(self, corpus: Corpus, indices: Sequence[int] | np.ndarray) -> list[TokenBatch]:
        """These texts, the longest first. A text with no tokens is left out."""
        if corpus.per_word and not self.tokenizer.is_fast:
            raise InputError("Labels per word need a fast tokenizer, which tells where each token came from.")
        tokens = {index: self._tokenize(corpus, index) for index in indices}
        order = sorted(
            (index for index in tokens if len(tokens[index])), key=lambda index: -len(tokens[index])
        )
        batches, start = [], 0
        while start < len(order):
            texts = order[start : start + max(1, self.batch_tokens // len(tokens[order[start]]))]
            batches.append(self._padded([tokens[index] for index in texts], texts))
            start += len(texts)
        if not any(batch.n_labelled for batch in batches):
            raise InputError("No token has a label. Are the labelled texts empty, or truncated too soon?")
        if truncated := sum(len(each) == self.max_length for each in tokens.values()):
            warn(
                f"{truncated:,} texts reach the limit of {self.max_length:,} tokens. Any more were left out."
            )
        return batches

    def _tokenize(self, corpus: Corpus, index: int) -> np.ndarray:
        """A row for each token: its id, whether it is special, and its label's index."""
        encoded = self.tokenizer(
            corpus.string(index),
            truncation=self.max_length is not None,
            max_length=self.max_length,
            return_special_tokens_mask=True,
            return_offsets_mapping=corpus.per_word,
        )
        ids, special = encoded["input_ids"], encoded["special_tokens_mask"]
        label_index = np.full(len(ids), corpus.starts[index])
        labelled = np.ones(len(ids), bool)
        if corpus.per_word:
            # Offsets work where `is_split_into_words` does not: it drops the spaces that GPT-2's tokens hold.
            word_ends = np.cumsum([len(word) + 1 for word in corpus.texts[index]]) - 1
            token_starts = [start for start, _ in encoded["offset_mapping"]]
            word = np.searchsorted(word_ends, token_starts, side="right")
            label_index += word
            labelled = (word < len(word_ends)) & np.logical_not(special)
        labelled[labelled] = corpus.labels[label_index[labelled]].known
        return np.c_[ids, special, np.where(labelled, label_index, -1)]

    def _padded(self, tokens: list[np.ndarray], texts: list[int]) -> TokenBatch:
        lengths = np.array(list(map(len, tokens)))
        mask = np.arange(lengths.max()) < lengths[:, None]
        padding = [self.tokenizer.pad_token_id or 0, True, -1]  # it is masked, so any id will do
        padded = np.full((*mask.shape, 3), padding, np.int64)
        padded[mask] = np.concatenate(tokens)
        ids, special, label_index = padded.transpose(2, 0, 1)
        return TokenBatch(ids.copy(), mask, special.astype(bool), label_index.copy(), np.array(texts))
