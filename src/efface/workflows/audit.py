"""Auditing and comparing on a file of any size."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from efface.eraser import Eraser
from efface.errors import InputError
from efface.evaluation.audit import MAX_ROWS, audit
from efface.evaluation.comparison import Comparison, compare
from efface.evaluation.result import Audit
from efface.io.formats import open_vectors
from efface.workflows.labelled_file import LabelledFile, Selection, bounded_rows, row_counts

MAX_COMPARED_ROWS = 100_000


def audit_file(
    selection: Selection,
    eraser: Eraser | None = None,
    erased: Path | None = None,
    max_rows: int = MAX_ROWS,
    seed: int = 0,
    **options: Any,
) -> Audit:
    """With a split column, the test rows are scored and the others are taken for the fitted ones."""
    file = LabelledFile(selection)
    if eraser is not None:
        eraser.check_width(file.source.width, str(selection.data))
    after = None if erased is None else _erased_file(file, erased)
    labels = file.labels()

    def load(mask: np.ndarray, prefix: str) -> dict[str, Any]:
        # The same labels and seed draw the same sample from both files.
        which = (np.flatnonzero(mask), labels[mask], max_rows, seed)
        data = file.load(*which)
        named = {
            "X": data.X,
            "sensitive_features": data.attribute,
            "y": data.task,
            "erased": after and after.load(*which).X,
        }
        return {prefix + name: value for name, value in named.items()} | (
            {} if prefix else {"groups": data.groups}
        )

    scored = file.is_test if selection.split_column else np.ones(len(labels), bool)
    arguments = load(scored, "") | ({} if scored.all() else load(~scored, "fit_")) | options
    result = audit(
        eraser=eraser,
        conditional=selection.conditional,
        max_rows=max_rows,
        name=file.name,
        random_state=seed,
        **arguments,
    )
    return replace(result, rows=result.rows | row_counts(labels[scored]))


def _erased_file(file: LabelledFile, path: Path) -> LabelledFile:
    after = copy.copy(file)
    after.source = open_vectors(path, file.selection.vectors)
    if (count := after.source.count_rows()) != len(file.columns):
        raise InputError(f"{file.selection.data} has {len(file.columns)} vectors but {path} has {count}.")
    return after


def compare_file(selection: Selection, seed: int = 0, **options: Any) -> Comparison:
    file = LabelledFile(selection)
    labels = file.labels()
    rows = bounded_rows(labels, MAX_COMPARED_ROWS, seed)
    data = file.load(rows, labels[rows], None, seed)
    return compare(
        data.X,
        sensitive_features=data.attribute,
        y=data.task,
        groups=data.groups,
        test=file.is_test[rows] if selection.split_column else None,
        conditional=selection.conditional,
        name=file.name,
        random_state=seed,
        **options,
    )
