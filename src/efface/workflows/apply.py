"""Applying an eraser to a file or folder of any size, as a stream."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from efface._utils.atomic import StrPath
from efface._utils.progress import progress_bar
from efface._utils.threads import parallel_map
from efface.eraser import Eraser
from efface.eraser.rows import check_finite
from efface.io.formats import check_output, open_vectors, write_vectors
from efface.io.source import Batch, Source
from efface.workflows.per_file import convert_folder, wants_folder


def apply_file(
    eraser: Eraser,
    data: StrPath,
    output: StrPath,
    *,
    vectors: str | None = None,
    ray: str | None = None,
    verbose: bool | None = None,
) -> int:
    """Erase the vectors, keep every other column and the rows' order, and return the number of rows."""
    data, output = Path(data), Path(output)
    source = open_vectors(data, vectors)
    eraser.check_width(source.width, str(data))
    if wants_folder(data, output, ray):
        job = {"eraser": hashlib.sha256(eraser.to_bytes()).hexdigest(), "vectors": vectors}
        return convert_folder(data, output, partial(_apply_part, eraser, vectors), job, ray, verbose)
    return _stream(eraser, source, output, check_output(output).suffix.lower(), verbose)


def _apply_part(eraser: Eraser, vectors: str | None, paths: tuple[Path, Path]) -> int:
    source = open_vectors(paths[0], vectors)
    eraser.check_width(source.width, str(source.path))
    return _stream(eraser, source, paths[1], ".parquet", verbose=False)


def _stream(eraser: Eraser, source: Source, output: Path, suffix: str, verbose: bool | None) -> int:
    count = 0

    def checked() -> Iterator[Batch]:
        nonlocal count
        for batch in source.batches():
            check_finite(batch.vectors, range(count, count + len(batch.vectors)), str(source.path))
            count += len(batch.vectors)
            advance(len(batch.vectors))
            yield batch

    def erase(batch: Batch) -> Batch:
        return replace(batch, vectors=eraser(batch.vectors))

    with (
        progress_bar("Applying", source.n_rows, verbose) as advance,
        closing(parallel_map(erase, checked())) as erased,
    ):
        write_vectors(output, erased, source.extras, suffix)
    return count
