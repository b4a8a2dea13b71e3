"""Comparing the vectors of a file of any size with those that an eraser was fitted on."""

from efface._utils.paths import StrPath
from efface._utils.progress import progress_bar
from efface.eraser import Eraser
from efface.eraser.check import Check, other_dimension
from efface.eraser.rows import check_finite
from efface.eraser.sample import Sample
from efface.io.formats import open_vectors
from efface.io.options import DEFAULT_READING, ReadOptions


def check_file(
    eraser: Eraser,
    data: StrPath,
    *,
    vectors: str | None = None,
    reading: ReadOptions = DEFAULT_READING,
    verbose: bool | None = None,
) -> Check:
    """Check a uniform sample of the whole file, since its first rows may not be typical.

    Parameters
    ----------
    eraser : Eraser
        The eraser.
    data : path or URI
        A file or folder of vectors.
    vectors : str, optional
        The vectors' column, dotted path, prefix or array.
    reading : ReadOptions
        What the user stated about the file's format.
    verbose : bool, optional
        Whether to show progress.
    """
    source = open_vectors(data, vectors, reading)
    if source.width != eraser.width:
        return other_dimension(source.width, eraser.width)
    eraser.require_summary()
    sample, count = Sample(), 0
    with progress_bar("Sampling", source.table.n_rows, verbose) as advance:
        for batch in source.batches():
            check_finite(batch.vectors, range(count, count + len(batch.vectors)), str(source.path))
            sample.add(batch.vectors)
            count += len(batch.vectors)
            advance(len(batch.vectors))
    return eraser.check(sample.rows, source.encoder)
