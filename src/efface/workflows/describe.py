"""Labelling the rows of a file from `--describe CLASS=TEXT`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface._data.described import ModelLabels, label_batches
from efface.eraser.check import compare_encoders
from efface.eraser.inputs import check_finite
from efface.errors import InputError
from efface.io import cells
from efface.io.source import Source
from efface.report.document import Grid

SHOWN_ROWS, SHOWN_CHARACTERS = 3, 60


@dataclass(frozen=True)
class Described:
    """The model's `labels` of some `rows` of a file, and what an eraser records of them."""

    source: Source
    rows: np.ndarray
    labels: ModelLabels
    record: dict[str, Any]

    def grid(self) -> Grid:
        """For each class, the rows that were labelled most and least surely."""
        assert self.labels.confidence is not None
        order, shown = np.argsort(-self.labels.confidence, kind="stable"), []
        for name in self.record["descriptions"]:
            own = self.rows[order[self.labels[order] == name]]
            title = f"{name} ({len(own):,} rows)"
            shown += [(title, "most", row) for row in own[:SHOWN_ROWS]]
            shown += [(title, "least", row) for row in own[SHOWN_ROWS:][-SHOWN_ROWS:]]
        column, texts = _texts(self.source, {row for *_, row in shown})
        rows = [(title, end, str(row), texts.get(row, "")) for title, end, row in shown]
        caption = "The model-labelled rows that are most and least confident. Look at them before you rely on these."
        return Grid(caption, ("Class", "Confident", "Row (from 0)", column), rows, prose=True)


def describe_rows(source: Source, is_chosen: np.ndarray, pairs: Sequence[str], model: str) -> Described:
    """Label the chosen rows. A class that is named in several `pairs` has several descriptions."""
    texts: dict[str, list[str]] = {}
    for pair in pairs:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not (name and text):
            raise InputError(f"--describe takes CLASS=TEXT, not {pair!r}.")
        texts.setdefault(name, []).append(text)
    if len(texts) < 2:
        raise InputError("Describe at least two classes: repeat --describe.")

    def batches() -> Iterator[np.ndarray]:
        for batch, numbers in source.numbered_batches():
            check_finite(batch.vectors, numbers, str(source.path))
            yield batch.vectors[is_chosen[numbers]]

    vectors, name = _embedded(texts, model, source)
    record = {"descriptions": texts, "model": name}
    return Described(source, np.flatnonzero(is_chosen), label_batches(batches(), vectors), record)


def _embedded(texts: dict[str, list[str]], model: str, source: Source) -> tuple[dict[str, np.ndarray], str]:
    """The texts' vectors, made as the file records that its own were, and the model's name."""
    from efface.text.encoder import EncoderSpec, describe, encode_with, load_as_recorded

    # A description names its class, so it is not redacted.
    recorded = {key: value for key, value in (source.encoder or {}).items() if key != "redacted"}
    if compare_encoders(recorded, {"model": model}):
        raise InputError(f"{source.path} was encoded with {recorded['model']!r}. Give that as --model.")
    encoder, spec = load_as_recorded(
        EncoderSpec(model), recorded | {"prompt": recorded.get("prompt") or None}
    )
    vectors = {name: encode_with(encoder, each, spec) for name, each in texts.items()}
    return vectors, describe(encoder, spec)["model"]


def _texts(source: Source, rows: set[int]) -> tuple[str, dict[int, str]]:
    """These rows' cells in the column of text that best tells rows apart, such as their paths."""
    head = source.table.head()
    names = [name for name in head.column_names if name not in source.layout.names]
    distinct = {
        name: (len(values := {*head[name].to_pylist()}), sum(len(cell or "") for cell in values))
        for name in names
        if names.count(name) == 1 and cells.is_text(head[name].type)
    }
    if not distinct:
        return "", {}
    name, start, found = max(distinct, key=distinct.__getitem__), 0, dict[int, str]()
    for piece in source.table.pieces([name]):
        here = (row for row in rows if start <= row < start + len(piece))
        found |= {row: str(piece[name][int(row) - start].as_py()) for row in here}
        start += len(piece)
    half = SHOWN_CHARACTERS // 2
    return name, {row: t if len(t) <= 2 * half else f"{t[:half]}…{t[-half:]}" for row, t in found.items()}
