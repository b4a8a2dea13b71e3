"""Auditing and comparing on a file of any size."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from efface._data.reader import Rows
from efface._utils.paths import StrPath
from efface.auditing.audit import warned
from efface.auditing.auditor import Auditor
from efface.auditing.comparison import Comparison
from efface.auditing.provenance import file_record
from efface.auditing.result import Audit
from efface.auditing.settings import AuditSettings
from efface.eraser import Eraser, load
from efface.eraser.check import compare_encoders
from efface.eraser.inputs import as_matrix
from efface.eraser.record import redacted_words
from efface.errors import InputError
from efface.io.folders import files_under
from efface.io.formats import open_vectors
from efface.io.h5ad import AnnDataTable
from efface.workflows.compare import compare_rows
from efface.workflows.file_rows import file_rows
from efface.workflows.labelled_file import LabelledFile, Selection

Report = TypeVar("Report", Audit, Comparison)


def audit_file(
    selection: Selection,
    settings: AuditSettings,
    eraser: StrPath | None = None,
    erased: StrPath | None = None,
    command: str | None = None,
    queries: StrPath | None = None,
) -> Audit:
    """With a split column, the test rows are scored and the others are taken to be the fitted ones.

    With a `command`, the result records it and the hashes of the files.
    """
    if selection.erased_vectors is not None:
        erased = erased or selection.data
    if eraser is not None and erased is not None:
        raise InputError("Give either --eraser or --erased, not both.")
    loaded = None if eraser is None else load(eraser)
    file, after = LabelledFile(selection), None
    if loaded is not None:
        loaded.check_width(file.source.width, str(selection.data))
        _check_redaction(loaded, file)
    if erased is not None:
        file, after = file.paired_with(erased)
        is_default_report = settings.batches is None and settings.max_leakage is None
        if is_default_report and isinstance(file.source.table, AnnDataTable):
            settings = replace(settings, batches=True)  # cells are nearly always erased to mix their batches
    searches = None if queries is None else _query_vectors(queries, file)
    audited, fitted = _audited_and_fitted(file, after)
    result = warned(Auditor(audited, fitted, settings, searches).run(loaded))
    return with_command(result, command, selection, eraser=eraser, erased=erased, queries=queries)


def _audited_and_fitted(file: LabelledFile, erased: LabelledFile | None) -> tuple[Rows, Rows | None]:
    labels = file.labels()
    if not file.selection.split_column or file.is_test.all():
        return file_rows(file, np.arange(len(labels)), labels, erased), None
    scored, others = np.flatnonzero(file.is_test), np.flatnonzero(~file.is_test)
    return file_rows(file, scored, labels[scored], erased), file_rows(file, others, labels[others], erased)


def _check_redaction(eraser: Eraser, file: LabelledFile) -> None:
    if redacted_words(eraser.encoder) and not redacted_words(file.source.encoder):
        raise InputError(
            f"The eraser was fitted on redacted texts, and {file.selection.data} records no redaction. Audit the "
            "vectors of `encode --redact`. For the cost against these vectors, give apply's output as --erased."
        )


def _query_vectors(path: StrPath, file: LabelledFile) -> np.ndarray:
    source = open_vectors(path)
    encoders = (each.encoder or {} for each in (file.source, source))
    if compare_encoders(*({"model": each["model"]} if "model" in each else {} for each in encoders)):
        raise InputError(
            f"{path} and {file.source.path} were encoded with different models. Use one for both."
        )
    return as_matrix(np.concatenate([batch.vectors for batch in source.batches()]), str(path))


def with_command(result: Report, command: str | None, selection: Selection, **more: StrPath | None) -> Report:
    """With the command, if there is one, and the hashes of its files."""
    if command is None:
        return result
    inputs = selection.files | more
    files = [file_record(role, each) for role, path in inputs.items() if path for each in files_under(path)]
    return replace(result, provenance=result.provenance | {"command": command, "files": files})


def compare_file(selection: Selection, command: str | None = None, **options: Any) -> Comparison:
    """`options` are those of `compare_rows`. A large file is sampled."""
    file = LabelledFile(selection)
    labels = file.labels()
    rows = file_rows(file, np.arange(len(labels)), labels)
    return with_command(
        compare_rows(rows, file.is_test if selection.split_column else None, **options), command, selection
    )
