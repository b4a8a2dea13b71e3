"""Filling the table of scores. Audits, fits to a target, `compare` and a scrubber's report all go through here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from efface._data.attributes import Attribute, attributes_of
from efface._data.dataset import concatenated
from efface._data.split import Split, Transform
from efface._numerics.backend import CPU, Backend
from efface.auditing.adversaries.attack import Attack
from efface.auditing.adversaries.evidence import Evidence, Vectors
from efface.auditing.adversaries.lineup import ADVERSARIES, FAST_ADVERSARIES, LINEAR, STAGES, Adversary
from efface.auditing.duplicates import copy_sets
from efface.auditing.pooling import Means
from efface.auditing.protocols import FITTED, MAX_ROWS, SPARE, TEST, Protocols
from efface.auditing.scores import AttributeAudit, ScoreTable

PLAINLY_READABLE = 99.0  # no stronger adversary could add much to this score


@dataclass(frozen=True)
class Scoring:
    """Each attribute's scores, with the attack that gave them. `merged` marks the test rows that were merged."""

    attributes: list[AttributeAudit]
    attacks: list[Attack]
    merged: np.ndarray


class Scorer:
    """Is built once from the original rows, and attacks any erased version of them.

    The rows of a group stay on one side of every split. So do duplicates, unless `link_duplicates` is false.
    """

    def __init__(
        self,
        original: Split,
        name: str,
        seed: int,
        backend: Backend = CPU,
        max_rows: int | None = MAX_ROWS,
        link_duplicates: bool = True,
    ) -> None:
        parts = {TEST: original.test, FITTED: original.train, SPARE: original.spare}
        self._roles = np.concatenate([np.full(len(part or ()), role) for role, part in parts.items()])
        rows = concatenated(list(filter(None, parts.values()))).with_binned_conditions()
        self._duplicates = copy_sets(rows) if link_duplicates else np.arange(len(rows))
        self._rows, self._original = (
            rows.linked_by(self._duplicates),
            Evidence(Vectors(rows.X), backend=backend),
        )
        self.attributes = attributes_of(original.test.attribute, name)
        self.protocols = {
            each.name: Protocols.of(each.of(self._rows), self._roles, seed, max_rows)
            for each in self.attributes
        }
        self._before: dict[str, Attack] = {}

    @property
    def n_duplicates(self) -> int:
        """How many test rows have a duplicate."""
        return int((np.bincount(self._duplicates)[self._duplicates[self._roles == TEST]] > 1).sum())

    def apart(self, rows: Split) -> Split:
        """Some version of its rows, without the training rows that belong with a test row."""
        within_groups = any(each.within_groups for each in self.protocols.values())
        ids = (replace(self._rows, groups=None) if within_groups else self._rows).group_ids
        test = replace(rows.test, linked=ids[self._roles == TEST], groups=None)
        kept = ~np.isin(ids[self._roles == FITTED], ids[self._roles == TEST])
        return Split(
            test, rows.train and (rows.train if kept.all() else rows.train[kept] or None), rows.spare
        )

    def score(
        self,
        erased: Split | None = None,
        eraser: Transform | None = None,
        noiseless: Transform | None = None,
        means: Means | None = None,
        stop_above: float = math.inf,
    ) -> Scoring:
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
            With any such limit, the original rows get only the fastest adversaries.
        """
        evidence = self._original
        if erased is not None:
            X = np.concatenate([part.X for part in (erased.test, erased.train, erased.spare) if part])
            evidence = Evidence(Vectors(X), evidence.erased, eraser, noiseless, evidence.backend)
        attacks = [self._attack(attribute, evidence, means) for attribute in self.attributes]
        stages = [ADVERSARIES] if stop_above == math.inf else list(STAGES)
        while stages:
            stage = stages.pop(0)
            tables = [attack.run(stage) for attack in attacks]
            levels = (level for table in tables for level in table.levels)
            if any(level.found and level.excess > stop_above for level in levels):
                break
        results = []
        for attribute, attack, after in zip(self.attributes, attacks, tables, strict=True):
            if erased is None:
                before = after
            elif stop_above == math.inf:
                before = self._score_before(attribute, FAST_ADVERSARIES, to_beat=after.leakage)
            else:
                before = self._score_before(attribute, STAGES[0])
            after = after if stages else after + attack.unmerged()
            results.append(_result(attribute, attack.protocols, before, after, complete=not stages))
        return Scoring(results, attacks, evidence.merged[self._roles == TEST])

    def before(self, adversaries: Sequence[Adversary] = STAGES[0]) -> list[AttributeAudit]:
        """What some adversaries read of the original rows."""
        tables = [self._score_before(each, adversaries) for each in self.attributes]
        return [
            _result(each, self.protocols[each.name], table, table, complete=False)
            for each, table in zip(self.attributes, tables, strict=True)
        ]

    def _attack(self, attribute: Attribute, evidence: Evidence, means: Means | None = None) -> Attack:
        name, count = attribute.name, len(self.attributes)
        return Attack(
            self.protocols[name], evidence, name, count, attribute.required, self._duplicates, means
        )

    def _score_before(
        self, attribute: Attribute, adversaries: Sequence[Adversary], to_beat: float | None = None
    ) -> ScoreTable:
        """The verdict rests on the erased rows. The original ones need only show that there was something to erase.

        The other adversaries run only if these find nothing, or less than `to_beat`.
        """
        if attribute.name not in self._before:
            self._before[attribute.name] = self._attack(attribute, self._original)
        attack = self._before[attribute.name]
        if (table := attack.run([LINEAR])).leakage < PLAINLY_READABLE:
            table = attack.run(adversaries)
        if to_beat is None or (table.found and table.leakage >= min(to_beat, PLAINLY_READABLE)):
            return table
        return attack.run(ADVERSARIES)


def _result(
    attribute: Attribute, protocols: Protocols, before: ScoreTable, after: ScoreTable, complete: bool
) -> AttributeAudit:
    test = protocols.test
    return AttributeAudit(
        name=attribute.name,
        classes=list(test.attribute.names),
        metric="balanced accuracy" if test.n_classes else "R²",
        chance=test.chance,
        rows=len(test),
        groups=len(np.unique(test.group_ids)),
        labels=len(protocols.labels),
        required=attribute.required,
        before=before,
        after=after,
        complete=complete,
    )
