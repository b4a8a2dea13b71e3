"""Comparing the vectors of a file of any size with those that an eraser was fitted on."""

from collections.abc import Generator

from efface._utils.progress import progress_bar
from efface.eraser import Eraser
from efface.eraser.check import Check, compare_encoders, other_dimension
from efface.eraser.fitted_rows import Sample
from efface.eraser.inputs import check_finite
from efface.io.source import Batch, Source


def check_source(eraser: Eraser, source: Source, verbose: bool | None = None) -> Check:
    """Check a uniform sample of the whole file, since its first rows may not be typical."""
    if source.width != eraser.width:
        return other_dimension(source.width, eraser.width)
    eraser.require_summary()
    sample = Sample()
    for _ in sampled_batches(source, sample, "Sampling", verbose):
        pass
    return check_sample(eraser, source, sample)


def check_sample(eraser: Eraser, source: Source, sample: Sample) -> Check:
    """With no rows or no summary to compare, only the records of the encoder are compared."""
    if len(sample) and eraser.can_check:
        return eraser.check(sample.rows, source.encoder)
    return Check(compare_encoders(eraser.encoder, source.encoder), 0)


def sampled_batches(
    source: Source, sample: Sample, title: str = "", verbose: bool | None = False
) -> Generator[tuple[Batch, range], None, None]:
    """Yield each batch with the numbers of its rows, once they are known to be finite and are in the sample."""
    with progress_bar(title, source.table.n_rows, verbose) as advance:
        for batch, numbers in source.numbered_batches():
            check_finite(batch.vectors, numbers, str(source.path))
            sample.add(batch.vectors)
            advance(len(numbers))
            yield batch, numbers
