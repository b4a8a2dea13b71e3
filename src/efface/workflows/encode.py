"""From a table of texts, images or recordings to vectors, or to a fine-tuned encoder."""

import hashlib
import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from efface._utils.atomic import replacing
from efface._utils.paths import Location, StrPath, locate
from efface._utils.progress import Advance, progress_bar
from efface.errors import InputError, warn
from efface.integrations.huggingface import check_is_new
from efface.integrations.ray import connected
from efface.io.folders import Draft, files_under, stamp
from efface.io.formats import check_output, open_table, output_suffix, write_vectors
from efface.io.label_columns import LabelColumns, find_column
from efface.io.locks import locked
from efface.io.metadata import with_encoder
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.source import Batch, Layout
from efface.io.table import Table
from efface.text.encoder import EncoderSpec, describe, encode, loaded
from efface.text.finetune import Training, finetune
from efface.workflows.media import MediaReader, list_folder
from efface.workflows.per_file import convert_folder, wants_folder
from efface.workflows.redact import texts_in

CHUNK_ROWS = 1024  # texts that are sorted by length together, and the most that an interruption loses
MEDIA_CHUNK_ROWS = 128
RECORDING_SUFFIXES = (".parquet", ".arrow", ".arrows", ".feather")


class _Chunk(NamedTuple):
    """Rows that are encoded and saved together."""

    name: str  # by which Ray's messages call it
    start: int
    inputs: list[Any]
    saved: Path

    def save(self, vectors: np.ndarray) -> None:
        with replacing(self.saved) as unfinished, unfinished.open("wb") as stream:
            np.save(stream, vectors)


@dataclass(frozen=True)
class _Job:
    """Encodes one table. Ray sends it to each worker."""

    input_column: str
    spec: EncoderSpec
    column: str
    reading: ReadOptions
    media: MediaReader | None

    def record(self) -> dict[str, object]:
        """All that the output depends on but the input, so that only the same job is resumed."""
        spec = replace(self.spec, batch_size=0, device=None)
        return asdict(replace(self, spec=spec, media=None)) | {
            "weights": list(map(stamp, files_under(self.spec.model)))
        }

    def __call__(self, paths: tuple[Location, Location]) -> int:
        source, output = paths
        job = replace(self, media=self.media and replace(self.media, source=source))
        return job.write(
            open_table(source, self.reading, wanted=[self.input_column]), output, ".parquet", False
        )

    def write(
        self, table: Table, output: StrPath, suffix: str | None, verbose: bool | None, ray: str | None = None
    ) -> int:
        total = table.count_rows()
        if not total:
            raise InputError(f"{table.path} has no rows.")
        draft = Draft(output, self.record())
        try:
            # With Ray, this process needs the model only to describe it, and may have no GPU.
            job = self if ray is None else replace(self, spec=replace(self.spec, device="cpu"))
            encoder = describe(loaded(job.spec), job.spec)
            if ray is not None:
                self._encode_on_ray(table, draft, ray, verbose)
            with progress_bar("Encoding" if ray is None else "Writing", total, verbose) as advance:
                write_vectors(
                    output, job._batches(table, draft, encoder, advance), suffix=suffix, origin=table
                )
        except InputError:
            if not any(draft.path.glob("*.npy")):
                draft.discard()
            raise
        draft.discard()
        return total

    def _chunks(self, table: Table, draft: Draft) -> Iterator[tuple[pa.Table, _Chunk]]:
        """A chunk is saved under the hash of its inputs, so mending one file loses no other chunk's work."""
        size, start = MEDIA_CHUNK_ROWS if self.media else CHUNK_ROWS, 0
        values = (cell for piece in table.pieces([self.input_column]) for cell in piece.column(0).to_pylist())
        all_inputs = values if self.media else texts_in(table, self.input_column)
        for piece in table.pieces():
            for rows in (piece.slice(first, size) for first in range(0, len(piece), size)):
                inputs, digest = list(itertools.islice(all_inputs, len(rows))), hashlib.sha256()
                for version in self.media.versions(inputs, start) if self.media else inputs:
                    digest.update(repr(version).encode())
                name = f"rows {start} to {start + len(rows) - 1}"
                yield rows, _Chunk(name, start, inputs, draft.path / f"{digest.hexdigest()}.npy")
                start += len(rows)

    def _encode(self, chunk: _Chunk) -> np.ndarray:
        return encode(
            self.media.decoded(chunk.inputs, chunk.start) if self.media else chunk.inputs, self.spec
        )

    def _encode_on_ray(self, table: Table, draft: Draft, ray: str, verbose: bool | None) -> None:
        assert self.media is not None
        left = [chunk for _, chunk in self._chunks(table, draft) if not chunk.saved.exists()]
        with (
            connected(ray, self.media.source, self.spec.device) as run,
            progress_bar("Encoding", len(left), verbose) as advance,
        ):
            for chunk, vectors in zip(left, run(self._encode, left), strict=True):
                chunk.save(vectors)
                advance()

    def _batches(
        self, table: Table, draft: Draft, encoder: dict[str, Any], advance: Advance
    ) -> Iterator[Batch]:
        empty = 0
        for rows, chunk in self._chunks(table, draft):
            empty += 0 if self.media else sum(not text.strip() for text in chunk.inputs)
            if not chunk.saved.exists():
                chunk.save(self._encode(chunk))
            vectors = np.load(chunk.saved)
            advance(len(rows))
            yield Batch(
                vectors, with_encoder(rows, encoder, self.column), Layout((self.column,), vectors.shape[1])
            )
        if empty:
            warn(f"{empty:,} rows of {table.path} have no text. They got the vector of an empty text.")


def encode_file(
    table: StrPath,
    input_column: str,
    spec: EncoderSpec,
    output: StrPath,
    *,
    column: str = "embedding",
    ray: str | None = None,
    verbose: bool | None = None,
    reading: ReadOptions = DEFAULT_READING,
) -> int:
    """Write the table with a new column of vectors, and return the number of rows.

    `table` may be a folder of images or recordings. `input_column` is then a name for the column of their paths.
    """
    if ray is not None and spec.device is None:  # the library would take a GPU that Ray gave to another task
        spec = replace(spec, device="cpu")
    if Path(spec.model).is_dir():  # a worker may run in another folder
        spec = replace(spec, model=str(Path(spec.model).absolute()))
    loaded.cache_clear()  # the model's folder may have changed since an earlier call
    source, media, listing = locate(table).resolve(), None, None
    if spec.kind != "text":
        folders = (source if source.is_dir() else source.parent, Path.cwd())
        media = MediaReader(spec.kind, source, folders, spec.image_bits)
        listing = list_folder(source, spec.kind, input_column)
    with tempfile.TemporaryDirectory(prefix="efface-") as scratch:
        if listing is not None:
            pq.write_table(listing, table := Path(scratch, "files.parquet"))
        opened = open_table(table, reading, wanted=[input_column])
        job = _Job(find_column(opened, input_column), spec, column, reading, media)
        if column in opened.names:
            raise InputError(f"{source} already has a column {column!r}. Name the new one with --column.")
        if listing is None and wants_folder(table, output, ray):
            return convert_folder(
                table, output, job, job.record(), ray, verbose, table=opened, device=spec.device
            )
        suffix = output_suffix(check_output(output))
        if spec.redact and suffix not in RECORDING_SUFFIXES:
            raise InputError(
                f"{output} has no place to record --redact, so an eraser fitted on it could be served without "
                "the list. Write .parquet or .arrow."
            )
        with locked(output):
            return job.write(opened, output, suffix, verbose, ray)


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
    """Save the tuned encoder as a sentence-transformers folder, and return its losses."""
    check_is_new(output)
    opened = open_table(table, reading, wanted=[text, task])
    columns = LabelColumns(opened, [task, split_column] if split_column else [task])
    rows = np.flatnonzero(~columns.is_test(split_column)) if split_column else np.arange(len(columns))
    labels = columns.labels(task, "classes", rows).compacted()
    if len(labels.names) < 2:
        raise InputError(f"The task {task!r} has one class. It needs at least two.")
    if not labels.known.all():
        warn(f"{(~labels.known).sum():,} rows have no task label, and were left out.")
    texts = list(texts_in(opened, find_column(opened, text)))
    labelled_texts = [texts[row] for row in rows[labels.known]]
    model, losses = finetune(labelled_texts, labels.values[labels.known], spec, training, verbose)
    with replacing(output) as draft:
        model.save(str(draft), create_model_card=False)
    return losses
