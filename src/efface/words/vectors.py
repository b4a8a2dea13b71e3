"""A vocabulary with a vector for each word."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from efface._numerics.neighbours import unit_rows
from efface._utils.atomic import StrPath
from efface._utils.messages import some
from efface.eraser.rows import as_matrix
from efface.errors import InputError, warn
from efface.words.formats import files as word_files
from efface.words.formats import spacy as word_spacy


@dataclass(frozen=True)
class Coverage:
    """How many of a test's items could be used, and which of its words were lacking or in another case."""

    used: int
    total: int
    missing: list[str]
    recased: list[str]


class NotCovered(InputError):
    """The vocabulary has too few of a test's words."""

    def __init__(self, test: str, coverage: Coverage) -> None:
        lacking = f" It lacks {some(coverage.missing, 8)}." if coverage.missing else ""
        super().__init__(
            f"The vocabulary covers {coverage.used} of {coverage.total} items of {test}.{lacking}"
        )


class WordVectors:
    """`words[i]` has the vector `vectors[i]`. Of a word that comes twice, the first is kept."""

    def __init__(
        self,
        words: Iterable[str],
        vectors: Any,
        format: str = word_files.TEXT,
        spacy_model: Path | None = None,
    ) -> None:
        words, matrix = list(words), as_matrix(vectors).astype(np.float32, copy=False)
        if len(words) != len(matrix):
            raise InputError(f"There are {len(words)} words but {len(matrix)} vectors. They must match.")
        self.words, self.format, self.spacy_model = list(dict.fromkeys(words)), format, spacy_model
        self._rows = {word: row for row, word in enumerate(self.words)}
        if len(self.words) < len(words):
            first = dict(zip(reversed(words), reversed(range(len(words))), strict=True))
            repeated = [word for row, word in enumerate(words) if first[word] != row]
            warn(f"Duplicate words: {some(repeated, 5)}. The first vector of each was kept.")
            matrix = matrix[[first[word] for word in self.words]]
        self.vectors = matrix

    @classmethod
    def from_gensim(cls, keyed: Any) -> "WordVectors":
        return cls(map(str, keyed.index_to_key), keyed.vectors[: len(keyed.index_to_key)].copy())

    def to_gensim(self) -> Any:
        """A `KeyedVectors`, for which you need gensim."""
        from gensim.models import KeyedVectors

        keyed = KeyedVectors(self.width)
        keyed.add_vectors(self.words, self.vectors)
        return keyed

    @property
    def width(self) -> int:
        return int(self.vectors.shape[1])

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        return word in self._rows

    def __getitem__(self, words: str | Sequence[str]) -> np.ndarray:
        rows = self._rows[words] if isinstance(words, str) else [self._rows[word] for word in words]
        return np.asarray(self.vectors[rows])

    def __repr__(self) -> str:
        return f"WordVectors({len(self):,} words, width {self.width})"

    def with_vectors(self, vectors: np.ndarray) -> "WordVectors":
        return WordVectors(self.words, vectors, self.format, self.spacy_model)

    def spellings(self, word: str) -> list[int]:
        """The rows of a word as given, and then in its other cases."""
        forms = dict.fromkeys((word, word.lower(), word.title(), word.upper()))
        return [self._rows[form] for form in forms if form in self._rows]

    def cover(self, items: Sequence[Sequence[str]], limit: int | None = None) -> tuple[np.ndarray, Coverage]:
        """Row numbers for each item whose words are all here (among the first `limit`), in some case."""
        found = {word: self.spellings(word) for item in items for word in item}
        rows = {
            word: next((row for row in rows if row < (limit or len(self))), None)
            for word, rows in found.items()
        }
        whole = [numbers for item in items if None not in (numbers := [rows[word] for word in item])]
        missing = [word for word, row in rows.items() if row is None]
        recased = [word for word, row in rows.items() if row is not None and self.words[row] != word]
        table = np.array(whole, int).reshape(len(whole), len(items[0]) if items else 1)
        return table, Coverage(len(whole), len(items), missing, recased)

    def unit(self, rows: Any) -> np.ndarray:
        return unit_rows(self.vectors[rows])

    def nearest(self, word: str, count: int = 10) -> list[str]:
        """By cosine, nearest first."""
        lengths = np.sqrt(np.vecdot(self.vectors, self.vectors))
        closeness = self.vectors @ self[word] / np.where(lengths > 0, lengths, 1)
        order = np.argsort(-closeness, kind="stable")[: count + 1]
        return [self.words[row] for row in order if self.words[row] != word][:count]

    def check_saveable(self, path: StrPath, format: str | None = None) -> None:
        word_files.checked_tokens(
            Path(path), self.words, word_files.choose_format(Path(path), format, self.format)
        )

    def save(self, path: StrPath, format: str | None = None) -> None:
        """In the format it was read from, unless `format` or an ending of .txt, .vec or .bin says otherwise.

        The formats are "glove", "word2vec", "word2vec-binary" and "spacy". A further .gz or .zip compresses.
        """
        kind = word_files.choose_format(Path(path), format, self.format)
        word_files.write(Path(path), self.words, self.vectors, kind, self.spacy_model)


def load(path: StrPath) -> WordVectors:
    """Read GloVe, word2vec or fastText vectors, plain or packed, or a spaCy model folder."""
    path = Path(path)
    return WordVectors(*word_files.read(path), word_spacy.find_model(path) if path.is_dir() else None)
