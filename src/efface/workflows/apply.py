"""Applying an eraser to a file or folder of any size, as a stream."""

import hashlib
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
    keep_attribute: bool = False,
    reading: ReadOptions = DEFAULT_READING,
    ray: str | None = None,
    verbose: bool | None = None,
    announce: Callable[[str], None] = lambda _: None,
) -> int:
    """Erase the vectors, copy every column but the attribute's, and return the number of rows.

    It warns if the rows are unlike those that the eraser was fitted on.

    Parameters
    ----------
    eraser : Eraser
        The eraser to apply.
    data, output : path or URI
        A file or folder to read, and one to write.
    vectors : str, optional
        The vectors' column, dotted path, prefix or array.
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
    names, to_folder = eraser.info.get("attribute_columns") or [], wants_folder(data, output, ray)
    suffix = source.table.file.suffix if to_folder else output_suffix(check_output(output))
    outcome = _Outcome(AttributeColumns([] if keep_attribute or suffix == ".h5ad" else names))
    outcome.attribute.check_partitions(source.table, to_folder)
    if to_folder:
        job = {"eraser": hashlib.sha256(eraser.to_bytes()).hexdigest(), "vectors": source.layout.name}
        job["left out"] = repr(outcome.attribute.names)
        convert = _Converter(eraser, source.layout, outcome.attribute.names, reading, _logged_columns(source))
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
        _stream(eraser, source, output, suffix, outcome, verbose)
    if suffix == ".h5ad":
        key = ERASED.format(source.layout.name)
        warn(f"The erased vectors are obsm[{key!r}]. {output} still has the original ones and the attribute.")
    elif dropped := list(outcome.attribute.dropped):
        announce(f"Left out the attribute: {some(dropped)}. --keep-attribute keeps it.")
    if not keep_attribute and suffix not in (".h5ad", ".npy"):
        _note_unfound(outcome.attribute, source)
    sample = outcome.sample
    if eraser.can_check and len(sample) and not (check := eraser.check(sample.rows, source.encoder)):
        warn(f"{data}: {check} The attribute may still be readable in {output}.")
    return outcome.n_rows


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

    def __call__(self, paths: tuple[Location, Location]) -> _Outcome:
        data, output = paths
        file = open_table(data, self.reading, vectors=self.layout.name)
        constants = self.constants[str(data)]
        source = Source(Part(file, "", constants) if constants else file, self.layout)
        packing, outcome = endings(data.name)[1], _Outcome(AttributeColumns(self.left_out))
        _stream(self.eraser, source, output, file.suffix + packing * (packing in COMPRESSED), outcome, False)
        return outcome


def _stream(
    eraser: Eraser,
    source: Source,
    output: Location,
    suffix: str | None,
    outcome: _Outcome,
    verbose: bool | None,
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
        erased = eraser(batch.vectors.astype(np.promote_types(dtype, np.float32), copy=False))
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
