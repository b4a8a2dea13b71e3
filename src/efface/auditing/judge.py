"""The one judge, which the audit, every fit to a target and the scrubber's report run. `gate.py` gives its verdict."""

import math
from dataclasses import dataclass, replace

import numpy as np

from efface._data.attributes import Attribute, attributes_of
from efface._data.dataset import Dataset, concatenated
from efface._data.split import Split, Transform
from efface._numerics.backend import CPU, Backend
from efface.auditing.adversaries.attack import Attack
from efface.auditing.adversaries.evidence import Evidence, Vectors
from efface.auditing.adversaries.lineup import ADVERSARIES, FAST_ADVERSARIES, LINEAR, STAGES
from efface.auditing.certificate import Certificate
from efface.auditing.duplicates import copy_sets
from efface.auditing.pooling import Means
from efface.auditing.protocols import FITTED, MAX_ROWS, SPARE, TEST, Protocols
from efface.auditing.reading import Reading
from efface.auditing.unlabelled import Unlabelled

PLAINLY_READABLE = 99.0  # no stronger adversary could add much to this score


@dataclass(frozen=True)
class Finding:
    """What the adversaries read of one attribute. One that is not `required` is a second reading of the labels."""

    name: str
    classes: list[str]
    metric: str
    chance: float
    rows: int
    groups: int  # of rows that are independent of each other
    required: bool
    before: Reading
    after: Reading
    certificate: Certificate | None = None
    unlabelled: Unlabelled | None = None

    @property
    def readings(self) -> list[Reading]:
        """After erasure: of single rows, and with groups, of people."""
        return [self.after, *filter(None, [self.after.pooled])]

    @property
    def excess(self) -> float:
        return max(reading.excess for reading in self.readings)


@dataclass(frozen=True)
class Case:
    """One attribute's finding, with the attack that gave it."""

    attribute: Attribute
    finding: Finding
    attack: Attack


class Judge:
    """Is built once from the original rows, and attacks any erased version of them.

    Copies of a row, like the rows of a group, stay on one side of every split that it makes.
    """

    def __init__(
        self, original: Split, name: str, seed: int, backend: Backend = CPU, max_rows: int | None = MAX_ROWS
    ) -> None:
        parts = {TEST: original.test, FITTED: original.train, SPARE: original.spare}
        self._roles = np.concatenate([np.full(len(part or ()), role) for role, part in parts.items()])
        rows = concatenated(list(filter(None, parts.values()))).with_binned_conditions()
        self._copies = copy_sets(rows)
        self._rows, self._original = rows.linked_by(self._copies), Vectors(rows.X)
        self._seed, self._backend = seed, backend
        self.attributes = attributes_of(original.test.attribute, name)
        self._protocols = {
            each.name: Protocols.of(each.of(self._rows), self._roles, seed, max_rows)
            for each in self.attributes
        }
        self._before: dict[str, Reading] = {}

    @property
    def n_copies(self) -> int:
        """How many test rows have a copy."""
        return int((np.bincount(self._copies)[self._copies[self._roles == TEST]] > 1).sum())

    def apart(self, rows: Split) -> Split:
        """Some version of its rows, without spare rows, and without training rows that belong with a test row."""
        within_groups = any(each.within_groups for each in self._protocols.values())
        ids = (replace(self._rows, groups=None) if within_groups else self._rows).group_ids
        test = replace(rows.test, linked=ids[self._roles == TEST], groups=None)
        kept = ~np.isin(ids[self._roles == FITTED], ids[self._roles == TEST])
        return Split(test, rows.train and (rows.train if kept.all() else rows.train[kept] or None))

    def examine(
        self,
        erased: Split | None = None,
        eraser: Transform | None = None,
        noiseless: Transform | None = None,
        means: Means | None = None,
        stop_above: float = math.inf,
    ) -> list[Case]:
        """Attack every attribute.

        Parameters
        ----------
        erased : Split, optional
            Its rows after erasure. Without them, the original rows are attacked.
        eraser, noiseless : callable, optional
            The eraser, and the eraser without its noise, for the adversaries that may call them.
        means : Means, optional
            The test people's mean erased rows, if they have more rows than these.
        stop_above : float
            Leave out the costlier adversaries once a significant excess is above this. They could only raise it.
        """
        evidence = Evidence(self._original, backend=self._backend)
        if erased is not None:
            X = np.concatenate([part.X for part in (erased.test, erased.train, erased.spare) if part])
            evidence = Evidence(Vectors(X), self._original, eraser, noiseless, self._backend)
        attacks = [self._attack(attribute, evidence, means) for attribute in self.attributes]
        is_whole = stop_above == math.inf
        for stage in [ADVERSARIES] if is_whole else STAGES:
            readings = [attack.run(stage) for attack in attacks]
            if any(
                each and each.found and each.excess > stop_above for r in readings for each in (r, r.pooled)
            ):
                break
        cases = []
        for attribute, attack, after in zip(self.attributes, attacks, readings, strict=True):
            before = (
                after if erased is None else self._read_before(attribute, after.leakage if is_whole else None)
            )
            cases.append(Case(attribute, _finding(attribute, attack.protocols.test, before, after), attack))
        return cases

    def before(self) -> list[Finding]:
        """What the fast adversaries read of the original rows."""
        readings = [self._read_before(each) for each in self.attributes]
        return [
            _finding(each, self._protocols[each.name].test, reading, reading)
            for each, reading in zip(self.attributes, readings, strict=True)
        ]

    def _attack(self, attribute: Attribute, evidence: Evidence, means: Means | None = None) -> Attack:
        protocols, count = self._protocols[attribute.name], len(self.attributes)
        return Attack(protocols, evidence, count, attribute.required, self._copies, means)

    def _read_before(self, attribute: Attribute, to_beat: float | None = None) -> Reading:
        """The verdict rests on the erased rows. The original ones need only show that there was something to erase.

        The slow adversaries run only if the fast ones find nothing, or less than `to_beat`.
        """
        if to_beat is not None or attribute.name not in self._before:
            attack = self._attack(attribute, Evidence(self._original, backend=self._backend))
            reading = attack.run([LINEAR])
            if reading.leakage < PLAINLY_READABLE:
                reading = attack.run([each for each in FAST_ADVERSARIES if each != LINEAR])
                if to_beat is not None and (not reading.found or reading.leakage < to_beat):
                    reading = attack.run([each for each in ADVERSARIES if each not in FAST_ADVERSARIES])
            self._before[attribute.name] = reading
        return self._before[attribute.name]


def metric_of(data: Dataset) -> str:
    return "balanced accuracy" if data.n_classes else "R²"


def _finding(attribute: Attribute, test: Dataset, before: Reading, after: Reading) -> Finding:
    return Finding(
        name=attribute.name,
        classes=list(test.attribute.names),
        metric=metric_of(test),
        chance=test.chance,
        rows=len(test),
        groups=len(np.unique(test.group_ids)),
        required=attribute.required,
        before=before,
        after=after,
    )
