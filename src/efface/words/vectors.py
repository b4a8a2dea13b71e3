"""A vocabulary with a vector for each word."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from efface._numerics.neighbours import nearest
from efface._utils.linalg import unit_rows
from efface._utils.messages import some
from efface._utils.paths import StrPath
from efface.eraser.inputs import as_matrix
from efface.errors import InputError, warn
from efface.words.formats import files, spacy
from efface.words.formats.detection import TEXT

WordSets = Sequence[Sequence[str]]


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
    """A vocabulary in which `words[i]` has the vector `vectors[i]`.

    Parameters
    ----------
    words : iterable of str
        The words, most frequent first. Of a word that comes twice, the first is kept.
    vectors : array of shape (n_words, dimension)
        Stored as float32.
    format : str
        The file format that `save` writes by default.
    spacy_model : Path, optional
        The spaCy model that `save` copies, with these vectors in place of its own.
    """

    def __init__(
        self,
        words: Iterable[str],
        vectors: Any,
        format: str = TEXT,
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
        """Copy gensim's vectors.

        Parameters
        ----------
        keyed : gensim.models.KeyedVectors
            The vectors to copy.
        """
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
        return f"WordVectors({len(self):,} words, dimension {self.width})"

    def with_vectors(self, vectors: np.ndarray) -> "WordVectors":
        """The same words and format, with other vectors.

        Parameters
        ----------
        vectors : ndarray
            One row for each word.
        """
        return WordVectors(self.words, vectors, self.format, self.spacy_model)

    def spellings(self, word: str) -> list[int]:
        """The rows of a word as given, and then in lower, title and upper case."""
        cases = [word, word.lower(), word.title(), word.upper()]
        if not word.isascii():  # an accent may be typed as one character or as two
            cases += [unicodedata.normalize(form, case) for form in ("NFC", "NFD") for case in cases]
        forms = dict.fromkeys(cases)
        return [self._rows[form] for form in forms if form in self._rows]

    def cover(self, items: WordSets, limit: int | None = None) -> tuple[np.ndarray, Coverage]:
        """The rows of each item whose words are all among the first `limit`, in any case, and the coverage."""
        found = {word: self.spellings(word) for item in items for word in item}
        end = limit or len(self)
        rows = {
            word: next((row for row in spellings if row < end), None) for word, spellings in found.items()
        }
        item_rows = ([rows[word] for word in item] for item in items)
        complete = [numbers for numbers in item_rows if None not in numbers]
        missing = [word for word, row in rows.items() if row is None]
        recased = [word for word, row in rows.items() if row is not None and self.words[row] != word]
        table = np.array(complete, int).reshape(len(complete), len(items[0]) if items else 1)
        return table, Coverage(len(complete), len(items), missing, recased)

    def unit(self, rows: Any) -> np.ndarray:
        """These rows' vectors, scaled to unit length."""
        return unit_rows(self.vectors[rows])

    def nearest(self, word: str, count: int = 10) -> list[str]:
        """A word's nearest neighbours by cosine, nearest first.

        Parameters
        ----------
        word : str
            A word of the vocabulary.
        count : int
            The number of neighbours.
        """
        row = np.array([self._rows[word]])
        return [self.words[each] for each in nearest(self.vectors[row], self.vectors, count, skip=row)[0]]

    def save(self, path: StrPath, format: str | None = None) -> None:
        """Write the vectors. An existing file is replaced only once the new one is complete.

        Parameters
        ----------
        path : str or path
            The file to write. A final .gz, .bz2, .xz or .zip compresses it.
        format : {"glove", "word2vec", "word2vec-binary", "spacy"}, optional
            By default the format that was read, unless the extension .txt, .vec or .bin implies another.
        """
        format = files.choose_format(Path(path), format, self.format)
        files.write(Path(path), self.words, self.vectors, format, self.spacy_model)


def word_rows(vectors: WordVectors, words: Iterable[str]) -> np.ndarray:
    """The rows of those words that the vocabulary has."""
    return vectors.cover([[word] for word in words])[0][:, 0]


def set_rows(vectors: WordVectors, *choices: WordSets) -> np.ndarray:
    """The rows of the first of these lists of which the vocabulary has any set: sets × groups."""
    for sets in choices:
        rows, coverage = vectors.cover(sets)
        if len(rows):
            return rows
    raise NotCovered("the pairs", coverage)


def load(path: StrPath) -> WordVectors:
    """Read word vectors. The format is detected from the content.

    Parameters
    ----------
    path : str or path
        A GloVe, word2vec or fastText .vec file, which may be compressed, or a spaCy model folder.
    """
    path = Path(path)
    return WordVectors(*files.read(path), spacy.find_model(path) if path.is_dir() else None)
