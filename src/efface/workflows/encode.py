"""From a table of texts to vectors, or to a fine-tuned encoder."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from efface._utils.atomic import replacing
from efface._utils.paths import StrPath
from efface._utils.progress import Advance, progress_bar
from efface.errors import InputError, warn
from efface.io import cells
from efface.io.folders import Draft, files_under, stamp
from efface.io.formats import check_output, open_table, output_suffix, write_vectors
from efface.io.label_columns import LabelColumns, find_column
from efface.io.layout import Layout
from efface.io.locks import locked
from efface.io.metadata import with_encoder
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.source import Batch, Table
from efface.text.encoder import EncoderSpec, describe, encode, loaded
from efface.text.finetune import Training, finetune
from efface.text.models import check_is_new
from efface.workflows.per_file import convert_folder, wants_folder

CHUNK_ROWS = 1024  # texts that are sorted by length together, and the most that an interruption loses


def _texts(table: Table, column: str) -> Iterator[str]:
    for piece in table.pieces([column]):
        yield from cells.as_text(piece.column(0)).fill_null("").to_pylist()


def _stamps(path: StrPath) -> list[object]:
    return [stamp(file) for file in files_under(path)]


@dataclass(frozen=True)
class _Job:
    """Encodes one table. Ray sends it to each worker."""

    text: str
    spec: EncoderSpec
    column: str
    reading: ReadOptions

    def record(self) -> dict[str, object]:
        """All that the output depends on but the input, so that only the same job is resumed."""
        return asdict(self) | {"weights": _stamps(self.spec.model)}

    def __call__(
        self, paths: tuple[StrPath, StrPath], suffix: str | None = ".parquet", verbose: bool | None = False
    ) -> int:
        source, output = paths
        table = open_table(source, self.reading, wanted=[self.text])
        total = table.count_rows()
        if not total:
            raise InputError(f"{table.path} has no rows.")
        draft = Draft(output, self.record() | {"input": _stamps(source)})
        try:
            with progress_bar("Encoding", total, verbose) as advance:
                write_vectors(output, self._batches(table, draft, advance), suffix=suffix, origin=table)
        except InputError:
            if not any(draft.path.glob("*.npy")):
                draft.discard()
            raise
        draft.discard()
        return total

    def _batches(self, table: Table, draft: Draft, advance: Advance) -> Iterator[Batch]:
        chunks = (
            piece.slice(start, CHUNK_ROWS)
            for piece in table.pieces()
            for start in range(0, len(piece), CHUNK_ROWS)
        )
        all_texts, encoder, empty = _texts(table, self.text), describe(loaded(self.spec), self.spec), 0
        for number, chunk in enumerate(chunks):
            texts = list(itertools.islice(all_texts, len(chunk)))
            empty += sum(not text.strip() for text in texts)
            saved = draft.path / f"{number}.npy"
            if not saved.exists():
                vectors = encode(texts, self.spec)
                with replacing(saved) as unfinished, unfinished.open("wb") as stream:
                    np.save(stream, vectors)
            vectors = np.load(saved)
            advance(len(chunk))
            columns = with_encoder(chunk, encoder, self.column)
            yield Batch(vectors, columns, Layout((self.column,), vectors.shape[1]))
        if empty:
            warn(f"{empty:,} rows of {table.path} have no text. They got the vector of an empty text.")


def encode_file(
    table: StrPath,
    text: str,
    spec: EncoderSpec,
    output: StrPath,
    *,
    column: str = "embedding",
    ray: str | None = None,
    verbose: bool | None = None,
    reading: ReadOptions = DEFAULT_READING,
) -> int:
    """Write the table with a new column of vectors, and return the number of rows.

    Parameters
    ----------
    table : path or URI
        A table, or a folder of tables.
    text : str
        The column of texts.
    spec : EncoderSpec
        The model, and how to run it.
    output : path or URI
        A file or, for a folder of tables, a folder.
    column : str, default="embedding"
        The name of the new column.
    ray : str, optional
        The address of a Ray cluster, over which a folder's files are shared.
    verbose : bool, optional
        Whether to show a progress bar. By default it shows on a terminal.
    reading : ReadOptions
        What the user stated about the table's format.
    """
    if ray is not None and spec.device is None:  # the library would take a GPU that Ray gave to another task
        spec = replace(spec, device="cpu")
    opened = open_table(table, reading, wanted=[text])
    job = _Job(find_column(opened, text), spec, column, reading)
    if column in opened.names:
        raise InputError(f"{table} already has a column {column!r}. Name the new one with --column.")
    if not wants_folder(table, output, ray):
        suffix = output_suffix(check_output(output))
        with locked(output):
            return job((table, output), suffix, verbose)
    if Path(spec.model).is_dir():  # a worker may run in another folder
        job = replace(job, spec=replace(spec, model=str(Path(spec.model).absolute())))
    return convert_folder(table, output, job, job.record(), ray, verbose, reading=reading, device=spec.device)


def finetune_file(
    table: StrPath,
    text: str,
    task: str,
    spec: EncoderSpec,
    training: Training,
    output: Path,
    split_column: str | None = None,
    verbose: bool | None = None,
    reading: ReadOptions = DEFAULT_READING,
) -> list[float]:
    """Save the tuned encoder as a sentence-transformers folder, and return its losses.

    Parameters
    ----------
    table : path or URI
        A table, or a folder of tables.
    text, task : str
        The columns of texts and of their classes.
    spec : EncoderSpec
        The model to start from, and how to run it.
    training : Training
        How long and how fast to train.
    output : path
        A new or empty folder.
    split_column : str, optional
        Rows marked "test" here are left out.
    verbose : bool, optional
        Whether to show a progress bar. By default it shows on a terminal.
    reading : ReadOptions
        What the user stated about the table's format.
    """
    check_is_new(output)
    opened = open_table(table, reading, wanted=[text, task])
    columns = LabelColumns(opened, [task, split_column] if split_column else [task])
    rows = np.flatnonzero(~columns.is_test(split_column)) if split_column else np.arange(len(columns))
    labels = columns.labels(task, "classes", rows).compacted()
    if len(labels.names) < 2:
        raise InputError(f"The task {task!r} has one class. It needs at least two.")
    if not labels.known.all():
        warn(f"{(~labels.known).sum():,} rows have no task label, and were left out.")
    texts = list(_texts(opened, find_column(opened, text)))
    labelled_texts = [texts[row] for row in rows[labels.known]]
    model, losses = finetune(labelled_texts, labels.values[labels.known], spec, training, verbose)
    with replacing(output) as draft:
        model.save(str(draft), create_model_card=False)
    return losses
