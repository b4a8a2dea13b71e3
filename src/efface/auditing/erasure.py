"""The erased version of an audit's rows, whether an eraser gives it or the caller did."""

from functools import cached_property

import numpy as np

from efface._data.reader import Reader, Rows, array_reader, mapped_reader
from efface._data.split import Split, Transform
from efface._numerics.neighbours import unit_rows
from efface.auditing.aligned import batch_columns, with_aligned
from efface.auditing.sample import AuditSample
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
        self.is_aligned = False
        if (
            eraser is not None
            and eraser.batches
            and batch_columns(eraser, audited.labels.attribute, audited.name)
        ):
            self.is_aligned = True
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
