"""The states that an audit attacks. They wait on disk, so that only one layer's are in memory."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface._data.reader import Rows, Split, array_reader
from efface.auditing.protocols import MAX_ROWS
from efface.auditing.sampling import draw_sample
from efface.scrubbing.corpus import Corpus, TokenBatch
from efface.scrubbing.views import View, as_array, labelled_views

# A layer's states in the original model, and in the scrubbed one before its eraser and after it.
ORIGINAL, INPUT, SCRUBBED = "original", "input", "scrubbed"


class States:
    """For each view, the sample that `efface.audit` would draw from all of its rows.

    A text's tokens are one group, and duplicates of a text stay on one side of every split.
    """

    def __init__(
        self,
        folder: Path,
        corpus: Corpus,
        batches: Iterable[TokenBatch],
        causal: bool,
        dimension: int,
        seed: int,
    ) -> None:
        self._folder, self._per_word, self._causal = folder, corpus.per_word, causal
        self._files: dict[tuple[str, str, str], Path] = {}
        self._samples: dict[str, Split] = {}  # in place of its vector, a row has its number
        self._kept: dict[str, Sequence[np.ndarray]] = {}  # for each batch, which rows are in the sample
        by_batch = [self._views(batch, np.empty((*batch.mask.shape, 0))) for batch in batches]
        duplicates = np.unique(corpus.digests(range(len(corpus.texts))), axis=0, return_inverse=True)[
            1
        ].ravel()
        for view in by_batch[0]:
            X, label_index, texts = map(np.concatenate, zip(*(each[view] for each in by_batch), strict=True))
            groups = Labels(texts) if view == "tokens" else None
            labels = Dataset(X, corpus.labels[label_index], groups=groups, linked=duplicates[texts])
            rows = Rows(labels, dimension, array_reader(np.arange(len(X))))
            self._samples[view] = draw_sample(rows, None, MAX_ROWS, seed).before
            starts = np.cumsum([len(each[view].X) for each in by_batch])[:-1]
            self._kept[view] = np.split(np.isin(np.arange(len(X)), self._numbers(view)), starts)

    @property
    def views(self) -> list[str]:
        return list(self._samples)

    def _views(self, batch: TokenBatch, states: np.ndarray) -> dict[str, View]:
        return labelled_views(batch, states, self._per_word, self._causal)

    def _numbers(self, view: str) -> np.ndarray:
        sample = self._samples[view]
        return np.sort(np.concatenate([part.X for part in (sample.test, sample.unused) if part]))

    def record(self, number: int, batch: TokenBatch, side: str, layer: str, output: Any) -> None:
        """Keep a layer's output for the batch of this number. Batches come in order."""
        for name, view in self._views(batch, as_array(layer, batch, output)).items():
            path = self._files.setdefault((side, layer, name), self._folder / str(len(self._files)))
            with path.open("ab") as stream:
                stream.write(view.X[self._kept[name][number]].astype(np.float32).tobytes())

    def load(self, side: str, layer: str, view: str) -> Split:
        numbers = self._numbers(view)
        X = np.fromfile(self._files[side, layer, view], np.float32).reshape(len(numbers), -1)
        return self._samples[view].each(lambda part: part.with_rows(X[np.searchsorted(numbers, part.X)]))
