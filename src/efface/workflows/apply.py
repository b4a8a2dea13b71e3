"""Applying an eraser to a file or folder of any size, as a stream."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from efface._utils.paths import Location, StrPath, locate
from efface._utils.progress import progress_bar
from efface._utils.threads import parallel_map
from efface.eraser import Eraser
from efface.eraser.rows import check_finite, narrowed
from efface.eraser.sample import Sample
from efface.errors import warn
from efface.io.formats import check_output, open_vectors, output_suffix, own_suffix, write_vectors
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.source import Batch, Source
from efface.workflows.per_file import convert_folder, wants_folder


def apply_file(
    eraser: Eraser,
    data: StrPath,
    output: StrPath,
    *,
    vectors: str | None = None,
    reading: ReadOptions = DEFAULT_READING,
    ray: str | None = None,
    verbose: bool | None = None,
    announce: Callable[[str], None] | None = None,
) -> int:
    """Erase the vectors, keep every other column and the rows' order, and return the number of rows.

    It warns if the rows are unlike those that the eraser was fitted on.

    Parameters
    ----------
    eraser : Eraser
        The eraser to apply.
    data, output : path or URI
        A file or folder to read, and one to write.
    vectors : str, optional
        The vectors' column, dotted path, prefix or array.
    reading : ReadOptions
        What the user stated about the input's format.
    ray : str, optional
        The address of a Ray cluster, over which a folder's files are distributed.
    verbose : bool, optional
        Whether to show progress.
    announce : callable, optional
        Is given a sentence that names the vectors, before the work starts.
    """
    data, output = locate(data), locate(output)
    source = open_vectors(data, vectors, reading)
    eraser.check_width(source.width, str(data))
    if announce is not None:
        announce(f"Erasing {source.description} of {data}.")
    sample = Sample()
    if wants_folder(data, output, ray):
        job = {"eraser": hashlib.sha256(eraser.to_bytes()).hexdigest(), "vectors": source.layout.name}
        convert = partial(_apply_part, eraser, source.layout.name, reading)
        options: dict[str, Any] = {"reading": reading, "keeps_format": True, "collect": sample.update}
        count = convert_folder(data, output, convert, job, ray, verbose, **options)
    else:
        suffix = output_suffix(check_output(output))
        if suffix == ".arrow" and own_suffix(source.table) == ".arrows":
            suffix = ".arrows"  # Hugging Face names its streams .arrow, and reads no other kind
        count = _stream(eraser, source, output, suffix, sample, verbose)
    if eraser.can_check and len(sample) and not (check := eraser.check(sample.rows, source.encoder)):
        warn(f"{data}: {check} The attribute may still be readable in {output}.")
    return count


def _apply_part(
    eraser: Eraser, vectors: str, reading: ReadOptions, paths: tuple[Location, Location]
) -> Sample:
    source, sample = open_vectors(paths[0], vectors, reading), Sample()
    eraser.check_width(source.width, str(source.path))
    _stream(eraser, source, paths[1], own_suffix(source.table), sample, verbose=False)
    return sample


def _stream(
    eraser: Eraser, source: Source, output: Location, suffix: str | None, sample: Sample, verbose: bool | None
) -> int:
    """Write the erased rows, and add the original ones to `sample`."""
    count = 0

    def numbered() -> Iterator[tuple[Batch, range]]:
        nonlocal count
        for batch in source.batches():
            numbers = range(count, count + len(batch.vectors))
            check_finite(batch.vectors, numbers, str(source.path))
            sample.add(batch.vectors)
            count += len(numbers)
            advance(len(numbers))
            yield batch, numbers

    def erase(job: tuple[Batch, range]) -> Batch:
        batch, numbers = job
        dtype = batch.vectors.dtype
        erased = eraser(batch.vectors.astype(np.promote_types(dtype, np.float32), copy=False))
        return replace(batch, vectors=narrowed(erased, dtype, numbers, str(source.path)))

    with (
        progress_bar("Applying", source.n_rows, verbose) as advance,
        closing(parallel_map(erase, numbered())) as erased,
    ):
        write_vectors(output, erased, source.extras, suffix, source.table)
    return count
