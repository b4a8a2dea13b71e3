"""Auditing and comparing on a file of any size."""

from dataclasses import replace
from typing import Any

import numpy as np

from efface._data.dataset import labelled_mask
from efface._utils.paths import StrPath
from efface.auditing.audit import warned
from efface.auditing.auditor import Auditor, Settings
from efface.auditing.provenance import file_record
from efface.auditing.result import Audit
from efface.auditing.rows import Rows
from efface.eraser import load
from efface.eraser.check import compare_encoders
from efface.eraser.rows import as_matrix
from efface.errors import InputError
from efface.io.folders import files_under
from efface.io.formats import open_vectors
from efface.methods.base import rows_to_fit
from efface.workflows.compare import Comparison, compare
from efface.workflows.file_reader import file_reader
from efface.workflows.labelled_file import LabelledFile, Selection

MAX_COMPARED_ROWS = 100_000


def audit_file(
    selection: Selection,
    settings: Settings,
    eraser: StrPath | None = None,
    erased: StrPath | None = None,
    command: str | None = None,
    queries: StrPath | None = None,
) -> Audit:
    """With a split column, the test rows are scored and the others are taken to be the fitted ones.

    With a `command`, the result records it and the hashes of the files.
    """
    if eraser is not None and erased is not None:
        raise InputError("Give either --eraser or --erased, not both.")
    loaded = None if eraser is None else load(eraser)
    file, after = LabelledFile(selection), None
    if loaded is not None:
        loaded.check_width(file.source.width, str(selection.data))
    if erased is not None:
        file, after = file.paired_with(erased)
    searches = None if queries is None else _query_vectors(queries, file)
    labels, settings = file.labels(), replace(settings, described=bool(selection.describe))

    def rows_of(mask: np.ndarray) -> Rows:
        numbers = np.flatnonzero(mask)
        part = labels if mask.all() else labels[numbers]
        reader = None if after is None else file_reader(after, numbers)
        return Rows(part, file.source.width, file_reader(file, numbers), reader, numbers)

    scored = file.is_test if selection.split_column else np.ones(len(labels), bool)
    result = warned(
        Auditor(rows_of(scored), None if scored.all() else rows_of(~scored), loaded, settings, searches).run()
    )
    record = command_record(command, selection, eraser=eraser, erased=erased, queries=queries)
    return replace(result, rows=result.rows | file.unmatched, provenance=result.provenance | record)


def _query_vectors(path: StrPath, file: LabelledFile) -> np.ndarray:
    source = open_vectors(path)
    encoders = (each.encoder or {} for each in (file.source, source))
    if compare_encoders(*({"model": each["model"]} if "model" in each else {} for each in encoders)):
        raise InputError(
            f"{path} and {file.source.path} were encoded with different models. Use one for both."
        )
    return as_matrix(np.concatenate([batch.vectors for batch in source.batches()]), str(path))


def command_record(command: str | None, selection: Selection, **more: StrPath | None) -> dict[str, Any]:
    if command is None:
        return {}
    inputs = {"data": selection.data, "labels": selection.labels, "qrels": selection.qrels, **more}
    files = [file_record(role, each) for role, path in inputs.items() if path for each in files_under(path)]
    return {"command": command, "files": files}


def compare_file(
    selection: Selection, seed: int = 0, command: str | None = None, **options: Any
) -> Comparison:
    """`options` are those of `compare`. A large file is sampled."""
    file = LabelledFile(selection)
    labels = file.labels()
    rows = rows_to_fit(labels, labelled_mask(labels), MAX_COMPARED_ROWS, np.random.default_rng(seed))
    data = file.load(rows, labels[rows])
    result = compare(
        data.X,
        sensitive_features=data.attribute,
        y=data.task,
        groups=data.groups,
        matches=data.matches,
        test=file.is_test[rows] if selection.split_column else None,
        conditional=selection.conditional,
        name=selection.name,
        random_state=seed,
        **options,
    )
    record = command_record(command, selection)
    return replace(result, rows=result.rows | file.unmatched, provenance=result.provenance | record)
