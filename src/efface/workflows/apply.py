"""Applying an eraser to a file or folder of any size, as a stream."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import numpy as np

from efface._utils.messages import some
from efface._utils.paths import Location, StrPath, is_within, locate
from efface._utils.progress import progress_bar
from efface._utils.threads import parallel_map
from efface.eraser import Eraser
from efface.eraser.batches import batch_numbers
from efface.eraser.rows import check_finite, narrowed
from efface.eraser.sample import Sample
from efface.errors import InputError, warn
from efface.io.formats import check_output, open_table, open_vectors, output_suffix, write_vectors
from efface.io.h5ad import ERASED
from efface.io.layout import Layout
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.parts import Part
from efface.io.source import Batch, Source
from efface.io.text_files import COMPRESSED, endings
from efface.workflows.attribute_columns import AttributeColumns
from efface.workflows.labelled_file import LabelledFile, Selection
from efface.workflows.per_file import convert_folder, wants_folder


@dataclass
class _Outcome:
    """What is learnt on the way through a file."""

    attribute: AttributeColumns
    sample: Sample = field(default_factory=Sample)  # of the original rows
    n_rows: int = 0

    def update(self, other: "_Outcome") -> None:
        self.attribute.dropped |= other.attribute.dropped
        self.sample.update(other.sample)


def apply_file(
    eraser: Eraser,
    data: StrPath,
    output: StrPath,
    *,
    vectors: str | None = None,
    attribute: Sequence[str] = (),
    labels: StrPath | None = None,
    id_column: str | None = None,
    keep_attribute: bool = False,
    reading: ReadOptions = DEFAULT_READING,
    ray: str | None = None,
    verbose: bool | None = None,
    announce: Callable[[str], None] = lambda _: None,
) -> int:
    """Erase the vectors, copy every column but the attribute's, and return the number of rows.

    An aligner's batch column is copied too. It warns if the rows are unlike those that the eraser was fitted on.

    Parameters
    ----------
    eraser : Eraser
        The eraser to apply.
    data, output : path or URI
        A file or folder to read, and one to write.
    vectors : str, optional
        The vectors' column, dotted path, prefix or array.
    attribute : sequence of str
        For an aligner, the columns of each row's batch. Without them, the batch is predicted.
    labels : path or URI, optional
        A table that holds those columns, if `data` does not.
    id_column : str, optional
        Matches the rows of `labels` to those of `data`.
    keep_attribute : bool
        Whether to copy the attribute's columns too.
    reading : ReadOptions
        What the user stated about the input's format.
    ray : str, optional
        The address of a Ray cluster, over which a folder's files are distributed.
    verbose : bool, optional
        Whether to show progress.
    announce : callable, optional
        Is given sentences that name the vectors, and the columns that were left out.
    """
    data, output = locate(data), locate(output)
    if is_within(output, data):
        raise InputError(f"{output} and the input {data} overlap. Name a separate place to write.")
    source = open_vectors(data, vectors, reading)
    eraser.check_width(source.width, str(data))
    announce(f"Erasing {source.description} of {data}.")
    batches: dict[str, np.ndarray] = {}
    if attribute:
        selection = Selection(data, attribute, labels, vectors=vectors, id_column=id_column, reading=reading)
        batches = _batch_labels(eraser, selection)
    elif labels is not None or id_column is not None:
        raise InputError(
            "--labels and --id-column are for an aligner's batches. Name their column with --attribute."
        )
    elif eraser.batches:
        announce("Each row's batch is predicted. To give it, name its column with --attribute.")
    names = [name for name in eraser.info.get("attribute_columns") or [] if name not in eraser.batches]
    if eraser.method == "align":  # its batch is no secret, and later steps need it
        names, keep_attribute = [], True
    to_folder = wants_folder(data, output, ray)
    suffix = source.table.file.suffix if to_folder else output_suffix(check_output(output))
    outcome = _Outcome(AttributeColumns([] if keep_attribute or suffix == ".h5ad" else names))
    outcome.attribute.check_partitions(source.table, to_folder)
    if to_folder:
        job = {"eraser": hashlib.sha256(eraser.to_bytes()).hexdigest(), "vectors": source.layout.name}
        job["left out"] = repr(outcome.attribute.names)
        if batches:
            cells = json.dumps({name: column.tolist() for name, column in batches.items()})
            job["batches"] = hashlib.sha256(cells.encode()).hexdigest()
        by_file = _logged_columns(source), _batches_by_file(source, batches)
        convert = _Converter(eraser, source.layout, outcome.attribute.names, reading, *by_file)
        outcome.n_rows = convert_folder(
            data,
            output,
            convert,
            job,
            ray,
            verbose,
            table=source.table,
            keeps_format=True,
            collect=outcome.update,
        )
    else:
        if suffix == ".arrow" and source.table.file.suffix == ".arrows":
            suffix = ".arrows"  # Hugging Face names its streams .arrow, and reads no other kind
        _stream(eraser, source, output, suffix, outcome, verbose, batches)
    if suffix == ".h5ad":
        key = ERASED.format(source.layout.name)
        tell = announce if eraser.method == "align" else warn
        tell(f"The erased vectors are obsm[{key!r}]. {output} still has the original ones and the attribute.")
    elif dropped := list(outcome.attribute.dropped):
        announce(f"Left out the attribute: {some(dropped)}. --keep-attribute keeps it.")
    if not keep_attribute and suffix not in (".h5ad", ".npy"):
        _note_unfound(outcome.attribute, source)
    sample = outcome.sample
    if eraser.can_check and len(sample) and not (check := eraser.check(sample.rows, source.encoder)):
        risk = "They may be poorly aligned" if eraser.batches else "The attribute may still be readable"
        warn(f"{data}: {check} {risk} in {output}.")
    return outcome.n_rows


def _batch_labels(eraser: Eraser, selection: Selection) -> dict[str, np.ndarray]:
    """Every row's batch, by attribute. An unknown one is refused before anything is written."""
    batch_numbers(eraser.pickers, dict.fromkeys(selection.attribute, ()), 0)
    columns = LabelledFile(selection).columns
    found = {}
    for name in selection.attribute:
        column = columns.labels(name, "classes")
        batch_numbers(eraser.pickers, {name: column.names}, len(column.names))
        if n_missing := int((~column.known).sum()):
            warn(f"{n_missing:,} rows have no label in {name!r}, so their batch is predicted.")
        found[name] = np.array([*column.names, None], object)[column.values]
    return found


def _batches_by_file(source: Source, batches: dict[str, np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
    if not batches:
        return {}
    ends = np.cumsum([part.count_rows() for part in source.table.parts])
    return {
        str(part.path): {name: column[end - part.count_rows() : end] for name, column in batches.items()}
        for part, end in zip(source.table.parts, ends, strict=True)
    }


def _note_unfound(attribute: AttributeColumns, source: Source) -> None:
    skipped = {*attribute.dropped, *(() if source.layout.path else source.layout.names)}
    copied = some([name for name in source.table.names if name not in skipped])
    unfound = [name for name in attribute.names if name not in attribute.dropped.values()]
    if copied and not attribute.names:
        warn(
            "The eraser does not record its attribute's name, so efface cannot tell which column is the "
            f"attribute. It copied {copied}."
        )
    elif copied and unfound:
        warn(f"{source.path} has no column {some(unfound)} to leave out. Is the attribute among {copied}?")


def _logged_columns(source: Source) -> dict[str, dict[str, Any]]:
    """For each file, the columns that only a Delta log gives it, which its output must hold."""
    return {
        str(part.path): {
            key: value for key, value in part.constants.items() if f"/{key}=" not in f"/{unquote(part.name)}"
        }
        for part in source.table.parts
        if isinstance(part, Part)
    }


@dataclass(frozen=True)
class _Converter:
    """Erases one file of a folder. Ray sends it to each worker."""

    eraser: Eraser
    layout: Layout
    left_out: Sequence[str]
    reading: ReadOptions
    constants: dict[str, dict[str, Any]]
    batches: dict[str, dict[str, np.ndarray]]

    def __call__(self, paths: tuple[Location, Location]) -> _Outcome:
        data, output = paths
        file = open_table(data, self.reading, vectors=self.layout.name)
        constants = self.constants[str(data)]
        source = Source(Part(file, "", constants) if constants else file, self.layout)
        packing, outcome = endings(data.name)[1], _Outcome(AttributeColumns(self.left_out))
        suffix = file.suffix + packing * (packing in COMPRESSED)
        _stream(self.eraser, source, output, suffix, outcome, False, self.batches.get(str(data), {}))
        return outcome


def _stream(
    eraser: Eraser,
    source: Source,
    output: Location,
    suffix: str | None,
    outcome: _Outcome,
    verbose: bool | None,
    batches: dict[str, np.ndarray],
) -> None:
    def numbered() -> Iterator[tuple[Batch, range]]:
        for batch in source.batches():
            numbers = range(outcome.n_rows, outcome.n_rows + len(batch.vectors))
            check_finite(batch.vectors, numbers, str(source.path))
            outcome.sample.add(batch.vectors)
            outcome.n_rows += len(numbers)
            advance(len(numbers))
            yield batch, numbers

    def erase(job: tuple[Batch, range]) -> Batch:
        batch, numbers = job  # its columns still have the labels
        dtype = batch.vectors.dtype
        labels = {name: column[numbers.start : numbers.stop] for name, column in batches.items()}
        rows = batch.vectors.astype(np.promote_types(dtype, np.float32), copy=False)
        erased = eraser(rows, sensitive_features=labels or None)
        return outcome.attribute.without(
            replace(batch, vectors=narrowed(erased, dtype, numbers, str(source.path)))
        )

    table = source.table
    table.extras = {
        name: array for name, array in table.extras.items() if not outcome.attribute.drops((name,))
    }
    with (
        progress_bar("Applying", table.n_rows, verbose) as advance,
        closing(parallel_map(erase, numbered())) as erased,
    ):
        write_vectors(output, erased, suffix, table)
