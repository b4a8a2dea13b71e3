"""The words of a model's vocabulary, and a vector for any word from the model's token vectors."""

from collections.abc import Sequence

import numpy as np

from efface._data.word_list import is_word
from efface._utils.linalg import unit_rows
from efface.integrations._library import fast_tokenizers, tokenizers
from efface.integrations.huggingface import torch
from efface.text.encoder import EncoderSpec, load_model


class Vocabulary:
    def __init__(self, name: str) -> None:
        model = load_model(EncoderSpec(name, device="cpu", prompt=""))
        self._tokenizer = tokenizers.Tokenizer.from_str(fast_tokenizers(model)[0].to_str())
        self._tokenizer.no_padding()
        size = self._tokenizer.get_vocab_size(with_added_tokens=False)
        tables = (m for m in model.modules() if isinstance(m, torch.nn.Embedding | torch.nn.EmbeddingBag))
        self._table = next(table for table in tables if table.num_embeddings >= size).weight.detach().numpy()
        decoded = (text.strip() for text in self._tokenizer.decode_batch([[token] for token in range(size)]))
        words = list(filter(is_word, decoded))
        self.words = [word for word, ids in zip(words, self._tokens(words), strict=True) if len(ids) == 1]

    def _tokens(self, words: Sequence[str]) -> list[list[int]]:
        """Each word's known tokens. It follows another word, since many tokenizers treat the first apart."""
        texts = ["a", *(f"a {word}" for word in words)]
        first, *others = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        special = {
            token for token, added in self._tokenizer.get_added_tokens_decoder().items() if added.special
        }
        return [[token for token in each.ids[len(first) :] if token not in special] for each in others]

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        """Each word's mean token vector, centred and of unit length."""
        centre = self._table.mean(0)
        means = np.array([self._table[ids].mean(0) if ids else centre for ids in self._tokens(words)])
        return unit_rows(means - means.mean(0))
