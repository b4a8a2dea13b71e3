"""The erased version of an audit's rows, whether an eraser gives it or the caller did."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from efface._data.labels import Labels
from efface._data.reader import (
    BATCH_ROWS,
    Reader,
    Rows,
    Split,
    Transform,
    array_reader,
    mapped_reader,
    numbered_batches,
)
from efface._utils.linalg import unit_rows
from efface.auditing.sampling import AuditSample
from efface.eraser import Eraser
from efface.eraser.steps import Dither
from efface.errors import InputError

TRIAL_ROWS = 7


class Erasure:
    """The rows are erased by `transform`, or come with their erased version, or neither.

    With `normalize`, they are served at unit length.
    """

    def __init__(
        self,
        audited: Rows,
        fitted: Rows | None,
        sample: AuditSample,
        transform: Transform | None,
        normalize: bool,
    ) -> None:
        if transform is not None and audited.erased is not None:
            raise InputError("Give either an eraser or the erased rows, not both.")
        self.transform, self._sample, self._normalize = transform, sample, normalize
        self.eraser = eraser = transform if isinstance(transform, Eraser) else None
        self.is_given = audited.erased is not None
        self.erases = self.is_given or transform is not None
        self.changes = self.erases or normalize
        self.is_aligned = bool(eraser and batch_columns(eraser, audited.labels.attribute, audited.name))
        if eraser and self.is_aligned:  # it is given each row's batch, as its user would give it
            fitted = fitted and with_aligned(fitted, eraser, audited.name)
            audited = with_aligned(audited, eraser, audited.name)
        self._audited, self._fitted = audited, fitted
        self._versions: dict[AuditSample, Split] = {}

    def of(self, sample: AuditSample) -> Split:
        """A sample's rows, as they are served."""
        if sample not in self._versions:
            rows = sample.before
            if self._audited.erased is not None:
                rows = sample.read(self._audited.erased, self._fitted.erased if self._fitted else None)
            elif self.transform is not None:
                rows = rows.mapped(self.transform)
            self._versions[sample] = rows.mapped(unit_rows) if self._normalize else rows
        return self._versions[sample]

    @cached_property
    def takes_new_rows(self) -> bool:
        """A caller's function may work on the audited rows alone, as one that looks up stored results does."""
        if self.eraser is not None or self.transform is None:
            return True
        X = self._sample.before.test.X
        try:
            return len(self.transform((X[:TRIAL_ROWS] + X[-TRIAL_ROWS:]) / 2)) == TRIAL_ROWS
        except (ValueError, LookupError, RuntimeError):
            return False

    @property
    def reader(self) -> Reader:
        """Reads any of the audited rows after erasure, before they are scaled."""
        audited = self._audited
        if self.transform is None or audited.erased is not None:
            return audited.erased or audited.original
        if self.takes_new_rows:
            return mapped_reader(audited.original, self.transform)
        if len(self._sample.scored) < len(audited.labels):
            raise InputError("The eraser must work on any rows. If it cannot, pass its result as erased.")
        return array_reader(self.of(self._sample).test.X)

    def served(self, read: Reader) -> Reader:
        return mapped_reader(read, unit_rows) if self._normalize else read

    def for_adversaries(self) -> tuple[Transform | None, Transform | None]:
        """The eraser as its holder can call it, with no labels; and the same without its noise, if it has any."""
        if self.transform is None or not self.takes_new_rows:
            return None, None
        noiseless = self.eraser and without_noise(self.eraser)
        return self.as_served(self.transform), noiseless and self.as_served(noiseless)

    def as_served(self, transform: Transform) -> Transform:
        return (lambda X: unit_rows(np.asarray(transform(X)))) if self._normalize else transform


def without_noise(eraser: Eraser) -> Eraser | None:
    """None if the eraser adds no noise."""
    steps = [step for step in eraser.steps if not isinstance(step, Dither)]
    return Eraser(steps, eraser.width) if len(steps) < len(eraser.steps) else None


def batch_columns(eraser: Eraser, attribute: Labels, name: str) -> dict[str, str]:
    """For each of the aligner's attributes that is audited, the column that holds it. A single one is named "".

    That is the column of the same name, or else the one that has some of its batches.
    """
    columns, found = attribute.columns or {"": attribute}, {}
    for wanted, known in eraser.batches.items():
        named = [title for title in columns if (title or name) == wanted]
        alike = [title for title, each in columns.items() if set(each.names) & set(known)]
        if titles := named or [title for title in alike if (title or name) not in eraser.batches]:
            found[wanted] = titles[0]
    return found


def aligned(eraser: Eraser, X: np.ndarray, attribute: Labels, columns: dict[str, str]) -> np.ndarray:
    labels = {}
    for wanted, title in columns.items():
        column = attribute.columns.get(title, attribute).each_value_a_class()
        labels[wanted] = np.array([*column.names, None], object)[column.values]
    return eraser(X, sensitive_features=labels or None)


def with_aligned(rows: Rows, eraser: Eraser, name: str) -> Rows:
    """The same rows, with their aligned version."""
    attribute = rows.labels.attribute
    columns = batch_columns(eraser, attribute, name)

    def read(numbers: np.ndarray) -> Iterator[np.ndarray]:
        for part, X in numbered_batches(rows.original, numbers, BATCH_ROWS):
            yield aligned(eraser, X, attribute[numbers[part]], columns)

    return replace(rows, erased=read)
