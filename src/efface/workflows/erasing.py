"""Streaming rows through an eraser, from one file into another."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import numpy as np

from efface._utils.paths import Location
from efface._utils.threads import parallel_map
from efface.eraser import Eraser
from efface.eraser.fitted_rows import Sample
from efface.eraser.inputs import narrowed
from efface.io.formats import open_table, write_vectors
from efface.io.nested import FieldPath
from efface.io.parts import FolderTable, Part
from efface.io.source import Batch, Source
from efface.io.text_files import COMPRESSED, endings
from efface.workflows.check import sampled_batches
from efface.workflows.kept_columns import KeptColumns

FileResult = tuple[Sample, dict[str, FieldPath]]


@dataclass
class EraserRun:
    """One run of an eraser. It gathers a `sample` of the original rows, for the check."""

    eraser: Eraser
    kept: KeptColumns
    batches: dict[str, np.ndarray]  # for an aligner, each row's batch, by attribute
    sample: Sample = field(default_factory=Sample)

    def write(
        self,
        source: Source,
        output: Location,
        suffix: str | None,
        verbose: bool | None = False,
        final_checks: Sequence[Callable[[], None]] = (),
    ) -> None:
        """The `final_checks` run after the last row. If one raises, nothing is written."""

        def erase(job: tuple[Batch, range]) -> Batch:
            batch, numbers = job
            dtype = batch.vectors.dtype
            labels = {name: column[numbers.start : numbers.stop] for name, column in self.batches.items()}
            rows = batch.vectors.astype(np.promote_types(dtype, np.float32), copy=False)
            erased = self.eraser(rows, sensitive_features=labels or None)
            erased = narrowed(erased, dtype, numbers, str(source.path))
            return self.kept.without(replace(batch, vectors=erased))

        def erased_batches() -> Generator[Batch, None, None]:
            with closing(sampled_batches(source, self.sample, "Applying", verbose)) as batches:
                yield from parallel_map(erase, batches)
            for check in final_checks:
                check()

        self.kept.drop_extras(source.table.file)
        with closing(erased_batches()) as batches:
            write_vectors(output, batches, suffix, source.table, is_copy=self.kept.only is None)

    def add(self, result: FileResult) -> None:
        self.sample.update(result[0])
        self.kept.dropped |= result[1]


class FileJob:
    """Erases one file of a folder. Ray sends it to each worker."""

    def __init__(self, erasing: EraserRun, source: Source) -> None:
        assert isinstance(source.table, FolderTable)
        self._eraser, self._kept, self._batches = erasing.eraser, erasing.kept, erasing.batches
        self._layout, self._reading = source.layout, source.table.options
        self._files: dict[str, tuple[slice, dict[str, Any]]] = {}
        start = 0
        for part in source.table.parts:
            folders = f"/{unquote(part.name)}"
            # The output must hold the columns that only a Delta log gives this file.
            logged = {key: value for key, value in part.constants.items() if f"/{key}=" not in folders}
            self._files[str(part.path)] = slice(start, start + part.count_rows()), logged
            start += part.count_rows()

    def __call__(self, paths: tuple[Location, Location]) -> FileResult:
        data, output = paths
        rows, logged = self._files[str(data)]
        file = open_table(data, self._reading, vectors=self._layout.name)
        source = Source(Part(file, "", logged) if logged else file, self._layout)
        batches = {name: column[rows] for name, column in self._batches.items()}
        erasing, packing = EraserRun(self._eraser, self._kept, batches), endings(data.name)[1]
        if output.exists():  # an earlier run wrote it, and its rows count in this run's check
            for batch, _ in sampled_batches(source, erasing.sample):
                self._kept.without(batch)
        else:
            erasing.write(source, output, file.suffix + packing if packing in COMPRESSED else file.suffix)
        return erasing.sample, self._kept.dropped
