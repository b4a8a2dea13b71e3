"""Applying an eraser to a file or folder: what may be written, and what the user is told."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from efface._utils.messages import some
from efface._utils.paths import Location, StrPath, is_within, locate
from efface.eraser import Eraser
from efface.eraser.batches import batch_numbers
from efface.eraser.check import Check
from efface.eraser.record import chained_infos, is_picked, redacted_words
from efface.errors import InputError, warn
from efface.io import nested
from efface.io.formats import check_output, open_vectors, output_suffix
from efface.io.h5ad import ERASED
from efface.io.label_columns import LabelColumns
from efface.io.locks import locked
from efface.io.options import DEFAULT_READING, ReadOptions
from efface.io.parts import PARTITION, file_names
from efface.io.source import Source
from efface.workflows.check import check_sample
from efface.workflows.erasing import EraserRun, FileJob
from efface.workflows.kept_columns import KeptColumns, column_paths, id_columns
from efface.workflows.labelled_file import LabelledFile, Selection
from efface.workflows.per_file import OutputCheck, convert_folder, wants_folder
from efface.workflows.row_order import check_file_names, check_order, class_words, columns_of_classes

ALL, ORDER, NO_COLUMN = "all", "order", "none"


class RowsRejected(InputError):
    """The rows are unlike those that the eraser was fitted on, so they were not written."""


@dataclass(frozen=True)
class ApplyOptions:
    """The flags of `efface apply`, which cli/erasers.py describes."""

    vectors: str | None = None
    attribute: Sequence[str] = ()
    labels: StrPath | None = None
    id_column: str | None = None
    keep: Sequence[str] = ()
    keep_attribute: bool = False
    no_check: bool = False
    ray: str | None = None
    reading: ReadOptions = DEFAULT_READING


def apply_file(
    eraser: Eraser,
    data: StrPath,
    output: StrPath,
    options: ApplyOptions | None = None,
    verbose: bool | None = None,
    announce: Callable[[str], None] = lambda _: None,
) -> int:
    """Write the erased rows, and return their number. `announce` is told what was read and what was left out."""
    data, output = locate(data), locate(output)
    if is_within(output, data):
        raise InputError(f"{output} and the input {data} overlap. Name a separate place to write.")
    return _Application(eraser, data, output, options or ApplyOptions(), announce).run(verbose)


class _Application:
    """The output of an eraser with a target is meant to be handed over, so it gets only what is safe."""

    def __init__(
        self, eraser: Eraser, data: Location, output: Location, options: ApplyOptions, announce: Callable
    ) -> None:
        self.eraser, self.data, self.output = eraser, data, output
        self.options, self.announce = options, announce
        self.source = open_vectors(data, options.vectors, options.reading)
        self.table, self.records = self.source.table, chained_infos(eraser.info)
        self.targets = eraser.targets
        self.is_copy = not self.targets or options.keep_attribute or ALL in options.keep
        self.to_folder = wants_folder(data, output, options.ray)
        self.suffix = self.table.file.suffix if self.to_folder else output_suffix(check_output(output))
        if self.suffix == ".arrow" and self.table.file.suffix == ".arrows":
            self.suffix = ".arrows"  # Hugging Face names its streams .arrow, and reads no other format

    def run(self, verbose: bool | None) -> int:
        eraser, source = self.eraser, self.source
        eraser.check_width(source.width, str(self.data))
        self.announce(f"Erasing {source.description} of {self.data}.")
        if any(map(is_picked, self.records)):
            warn("This eraser was not audited, so it promises nothing. Run `efface audit` on it.")
        batches = self._batches()
        erasing = EraserRun(eraser, self._kept_columns(list(batches)), batches)
        approve = partial(self._approve, erasing)
        self._refuse_unlike_rows(check_sample(eraser, source, erasing.sample))  # so far, only by the records
        if self.to_folder:
            self._write_folder(erasing, approve, verbose)
        else:
            with locked(self.output) as check_lock:
                erasing.write(source, self.output, self.suffix, verbose, [approve, check_lock])
        self._report(erasing.kept)
        return self.table.count_rows()

    def _write_folder(self, erasing: EraserRun, approve: Callable[[], None], verbose: bool | None) -> None:
        job = {
            "eraser": hashlib.sha256(self.eraser.to_bytes()).hexdigest(),
            "columns": [self.source.layout.name, erasing.kept.attribute, erasing.kept.only],
            "batches": {name: column.tolist() for name, column in erasing.batches.items()},
        }
        names = file_names(self.table)
        if not (self.is_copy or ORDER in self.options.keep):
            names = erasing.kept.without_partitions(names)
        review = OutputCheck(names, erasing.add, approve, self.is_copy)
        convert, ray = FileJob(erasing, self.source), self.options.ray
        convert_folder(self.data, self.output, convert, job, ray, verbose, table=self.table, review=review)

    def _label_columns(self, names: Sequence[str]) -> LabelColumns:
        given = self.options
        if given.labels is None:
            return LabelColumns(self.table, names)
        selection = Selection(self.data, names, given.labels, vectors=given.vectors, reading=given.reading)
        return LabelledFile(replace(selection, id_column=given.id_column)).columns

    def _batches(self) -> dict[str, np.ndarray]:
        """Every row's batch, by attribute. An unknown one is refused before anything is written."""
        eraser, given = self.eraser, self.options
        names = [
            name for name in eraser.batches if name and (given.labels or self.table.matching_names(name))
        ]
        if given.attribute:
            names = [name for name in given.attribute if name in eraser.batches or not self.targets]
        if not names or names == [NO_COLUMN]:
            if eraser.batches:
                self.announce("Each row's batch is predicted. To give it, name its column with --attribute.")
            if given.labels and not self.targets:
                raise InputError("--labels needs an eraser with a target, or --attribute for an aligner.")
            return {}
        batch_numbers(eraser.pickers, dict.fromkeys(names, ()), 0)
        columns, found = self._label_columns(names), {}
        self.announce(f"Each row's batch is read from {some(names)}. With --attribute none, it is predicted.")
        for name in names:
            column = columns.labels(name, "classes")
            batch_numbers(eraser.pickers, {name: column.names}, len(column.names))
            if n_missing := int((~column.known).sum()):
                warn(f"{n_missing:,} rows have no label in {name!r}, so their batch is predicted.")
            found[name] = np.array([*column.names, None], object)[column.values]
        return found

    def _kept_columns(self, batches: list[str]) -> KeptColumns:
        """Choose the columns, and refuse rows whose order or files would stand in for the attribute's."""
        source, given = self.source, self.options
        wanted = column_paths(source, [name for name in given.keep if name not in (ALL, ORDER)])
        is_whole_file = self.is_copy and self.suffix == ".h5ad"
        if given.keep_attribute or is_whole_file or self.eraser.is_aligner:  # a batch is no secret
            return KeptColumns([], None)
        public = (*self.eraser.batches, *batches, NO_COLUMN)
        named = [name for name in given.attribute if name not in public]
        recorded = [name for info in self.records for name in info.get("attribute_columns") or ()]
        secret = [name for name in dict.fromkeys(named + recorded) if name not in public]
        hidden = [name for name in secret if not any(nested.is_named(path, name) for path in wanted)]
        if ORDER not in given.keep:
            self._check_partitions(hidden)
        if self.is_copy:
            return KeptColumns(hidden, None)
        ids = id_columns(source, given.id_column, secret)
        if given.id_column not in (None, NO_COLUMN) and not (ids or given.labels):
            raise InputError(
                f"{self.data} has no column {given.id_column!r}. It has {some(self.table.names)}."
            )
        if ORDER not in given.keep and (hidden or not secret):
            self._check_order(ids, hidden, named)
        return KeptColumns(hidden, wanted + column_paths(source, ids))

    def _check_partitions(self, attribute: list[str]) -> None:
        keys = dict.fromkeys(key for name in file_names(self.table) for key, _ in PARTITION.findall(name))
        for key in (key for key in keys if any(nested.is_named((key,), name) for name in attribute)):
            problem = f"{self.data} is partitioned by {key!r}, so the output's order or files give it away."
            if self.to_folder or not self.is_copy:
                raise InputError(f"{problem} Shuffle the rows, or give --keep order or --keep-attribute.")
            warn(f"{problem} Shuffle its rows, which are sorted by it.")

    def _check_order(self, ids: list[str], attribute: list[str], named: list[str]) -> None:
        table, names = self.table, named or attribute
        words = class_words([name for info in self.records for name in info.get("classes") or ()])
        if not (named or self.options.labels):
            names = [found for name in attribute for found in table.matching_names(name)]
            names = names or columns_of_classes(table, words)
        if names:
            own = LabelColumns(table, ids if self.options.labels else ids + names)
            labels = self._label_columns(names) if self.options.labels else own
            if check_order(own, ids, labels, names, min(self.targets)) and len(names) >= len(attribute):
                return
        check_file_names(table, words)
        self.announce(
            "The rows keep their order, which was not checked for lack of the attribute's column. "
            "Give it with --attribute, and with --labels if it is in another file."
        )

    def _refuse_unlike_rows(self, check: Check) -> None:
        """An eraser with a target needs rows like the fitted ones, and any eraser needs its words redacted."""
        lacks_redaction = "encoder" in check.problems and redacted_words(self.eraser.encoder)
        if not check.ok and (self.targets or lacks_redaction) and not self.options.no_check:
            raise RowsRejected(
                f"{self.data}: {check} Nothing was written. --no-check writes them regardless."
            )

    def _approve(self, erasing: EraserRun) -> None:
        if check := check_sample(self.eraser, self.source, erasing.sample):
            return
        self._refuse_unlike_rows(check)
        risk = "They may be poorly aligned" if self.eraser.batches else "The attribute may still be readable"
        warn(f"{self.data}: {check} {risk} in {self.output}.")

    def _report(self, kept: KeptColumns) -> None:
        dropped, is_aligner = list(kept.dropped), self.eraser.is_aligner
        if self.suffix == ".h5ad":
            self.announce(f"The erased vectors are obsm[{ERASED.format(self.source.layout.name)!r}].")
        if not self.is_copy:
            rest = "all else in the file" if self.table.file.suffix == ".h5ad" else "any metadata"
            self.announce(
                f"Left out {some(dropped, 50) or 'no column'}, and {rest}. --keep COL adds a column, and "
                "--keep all copies all but the attribute."
            )
        elif self.suffix == ".h5ad" and not is_aligner:
            warn(f"{self.output} still has the original vectors and the attribute.")
        elif dropped:
            self.announce(f"Left out the attribute: {some(dropped)}. --keep-attribute keeps it.")
        is_asked_for = is_aligner or self.options.keep_attribute or set(self.options.keep) - {ALL, ORDER}
        if self.is_copy and not is_asked_for and self.suffix not in (".h5ad", ".npy"):
            _note_unfound(kept, self.source)


def _note_unfound(kept: KeptColumns, source: Source) -> None:
    skipped = {*kept.dropped, *(() if source.layout.path else source.layout.names)}
    copied = some([name for name in source.table.names if name not in skipped])
    found = [*kept.dropped.values(), *((name,) for name in source.table.names)]
    unfound = [name for name in kept.attribute if not any(nested.is_named(path, name) for path in found)]
    if copied and not kept.attribute:
        warn(
            "The eraser does not record its attribute's name, so efface cannot tell which column is the "
            f"attribute. It copied {copied}."
        )
    elif copied and unfound:
        warn(f"{source.path} has no column {some(unfound)} to leave out. Is the attribute among {copied}?")
