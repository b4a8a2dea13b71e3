"""From a table of texts to vectors, or to a fine-tuned encoder."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from efface._utils.atomic import check_destination, replacing
from efface._utils.progress import progress_bar
from efface.errors import InputError, warn
from efface.io import cells
from efface.io.folders import Draft, stamp
from efface.io.formats import check_output, open_table, write_vectors
from efface.io.label_columns import LabelColumns, find_column
from efface.io.layout import Layout
from efface.io.source import Batch
from efface.text.encoder import EncoderSpec, encode
from efface.text.finetune import Training, finetune
from efface.workflows.per_file import convert_folder, wants_folder

CHUNK_ROWS = 1024  # texts that are sorted by length together, and the most that an interruption loses


def _texts(column: pa.ChunkedArray) -> list[str]:
    return list(cells.as_text(column).fill_null("").to_pylist())


def _stamps(path: Path) -> list[object]:
    return [stamp(file) for file in sorted([path, *path.rglob("*")]) if file.is_file()]


def _job(text: str, spec: EncoderSpec, column: str) -> dict[str, object]:
    return {"text": text, "column": column, "encoder": asdict(spec), "weights": _stamps(Path(spec.model))}


def encode_file(
    table: Path,
    text: str,
    spec: EncoderSpec,
    output: Path,
    *,
    column: str = "embedding",
    ray: str | None = None,
    verbose: bool | None = None,
) -> int:
    """Write the table with a new column of vectors, and return the number of rows."""
    opened = open_table(table)
    text = find_column(opened, text)
    if column in opened.names:
        raise InputError(f"{table} already has a column {column!r}. Name the new one with --column.")
    if not wants_folder(table, output, ray):
        return _encode_table(
            text, spec, column, (table, output), check_output(output).suffix.lower(), verbose
        )
    if Path(spec.model).is_dir():
        spec = replace(spec, model=str(Path(spec.model).absolute()))
    return convert_folder(
        table, output, partial(_encode_table, text, spec, column), _job(text, spec, column), ray, verbose
    )


def _encode_table(
    text: str,
    spec: EncoderSpec,
    column: str,
    paths: tuple[Path, Path],
    suffix: str = ".parquet",
    verbose: bool | None = False,
) -> int:
    table = open_table(paths[0])
    total = sum(map(len, table.pieces([text])))
    if not total:
        raise InputError(f"{table.path} has no rows.")
    draft = Draft(paths[1], _job(text, spec, column) | {"input": _stamps(paths[0])})
    chunks = (
        piece.slice(start, CHUNK_ROWS)
        for piece in table.pieces()
        for start in range(0, len(piece), CHUNK_ROWS)
    )

    def batches() -> Iterator[Batch]:
        empty = 0
        for number, chunk in enumerate(chunks):
            texts, saved = _texts(chunk[text]), draft.path / f"{number}.npy"
            empty += sum(not text.strip() for text in texts)
            if not saved.exists():
                vectors = encode(texts, spec)
                with replacing(saved) as unfinished, unfinished.open("wb") as stream:
                    np.save(stream, vectors)
            vectors = np.load(saved)
            advance(len(chunk))
            yield Batch(vectors, chunk, Layout((column,), vectors.shape[1]))
        if empty:
            warn(f"{empty:,} rows of {table.path} have no text. They got the vector of an empty text.")

    try:
        with progress_bar("Encoding", total, verbose) as advance:
            write_vectors(paths[1], batches(), suffix=suffix)
    except InputError:
        if not any(draft.path.glob("*.npy")):
            draft.discard()
        raise
    draft.discard()
    return total


def finetune_file(
    table: Path,
    text: str,
    task: str,
    spec: EncoderSpec,
    training: Training,
    output: Path,
    split_column: str | None = None,
    verbose: bool | None = None,
) -> list[float]:
    """Save the tuned encoder as a sentence-transformers folder, and return its losses."""
    if not output.exists():
        check_destination(output)
    elif output.is_file() or any(output.iterdir()):
        raise InputError(f"{output} already exists. Name a new or empty folder.")
    opened = open_table(table)
    columns = LabelColumns(opened, [task, *filter(None, [split_column])])
    rows = np.flatnonzero(~columns.is_test(split_column)) if split_column else np.arange(len(columns))
    labels = columns.labels(task, "classes", rows)
    if len(labels.names) < 2:
        raise InputError(f"The task {task!r} has one class. It needs at least two.")
    if not labels.known.all():
        warn(f"{(~labels.known).sum():,} rows have no task label, and were left out.")
    texts = [each for piece in opened.pieces([find_column(opened, text)]) for each in _texts(piece.column(0))]
    model, losses = finetune(
        [texts[row] for row in rows[labels.known]], labels.values[labels.known], spec, training, verbose
    )
    with replacing(output) as draft:
        model.save(str(draft), create_model_card=False)
    return losses
