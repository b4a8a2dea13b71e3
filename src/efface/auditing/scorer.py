"""Filling the table of scores. Audits, fits to a target, `compare` and a scrubber's report all go through here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from efface._data.dataset import Dataset, concatenated
from efface._data.labels import Attribute, attributes_of
from efface._data.reader import Split, Transform
from efface._numerics.neighbours import search
from efface._numerics.networks import CPU, Backend
from efface.auditing.adversaries.evidence import Evidence, Vectors
from efface.auditing.adversaries.lineup import (
    ADVERSARIES,
    FAST_ADVERSARIES,
    LINEAR,
    MEAN_ROW,
    MEAN_ROW_ADVERSARIES,
    STAGES,
    Adversary,
    labelled_rows,
    outputs_of,
)
from efface.auditing.adversaries.targets import (
    RANK,
    VALUE,
    Outputs,
    calibrated,
    predicted_classes,
    training_targets,
)
from efface.auditing.duplicates import duplicate_sets
from efface.auditing.exposure import MIN_LABEL_ROWS, find_exposures, find_subgroup, unmerged_score
from efface.auditing.intervals import score_outputs
from efface.auditing.protocols import (
    FITTED,
    FOLDS,
    MAX_ROWS,
    POOL_SIZES,
    TEST,
    UNUSED,
    Means,
    People,
    Protocols,
    bag_keys,
    random_bags,
    summed,
)
from efface.auditing.scores import RECURRING, AttributeAudit, CurvePoint, Score, ScoreTable, strongest

LEARNING_SHARES, MIN_LEARNING_ROWS = (1 / 27, 1 / 9, 1 / 3), 20
MIN_MERGED_SHARE = 0.005
PLAINLY_READABLE = 99.0  # no stronger adversary could add much to this score


class Attack:
    """The adversaries that have been trained so far. `run` adds more.

    `duplicates` numbers the sets of duplicates among all the rows, and `means` has people's mean erased rows.
    The tests allow for there being `n_attributes`.
    """

    def __init__(
        self,
        protocols: Protocols,
        evidence: Evidence,
        name: str = "",
        n_attributes: int = 1,
        required: bool = True,
        duplicates: np.ndarray | None = None,
        means: Means | None = None,
    ) -> None:
        self.protocols, self._evidence, self._name = protocols, evidence, name
        self._n_attributes, self._required = n_attributes, required
        self._duplicates, self._means = duplicates, means
        self._adversaries: dict[str, Adversary] = {}
        self._outputs: Outputs = {}
        self._mean_row_outputs: Outputs = {}
        self._table = ScoreTable(())

    def run(self, adversaries: Sequence[Adversary]) -> ScoreTable:
        """The scores of all the adversaries so far. Those that have run already are not trained again."""
        adversaries = [each for each in adversaries if each.name not in self._adversaries]
        if not adversaries:
            return self._table
        self._adversaries |= {adversary.name: adversary for adversary in adversaries}
        self._outputs |= outputs_of(adversaries, self.protocols, self._evidence)
        erased = self.protocols.test_with(self._evidence.erased.X)
        is_coarse = self._evidence.erased.features.mostly_repeat
        scores = self._scores(erased, self._outputs, self.protocols.parts, self._required, is_coarse)
        scores += self._with_duplicates(strongest(scores[: len(self._outputs)]))
        scores += self._pooled([each for each in adversaries if each.name in MEAN_ROW_ADVERSARIES])
        self._table = ScoreTable(tuple(replace(each, attribute=self._name) for each in scores))
        return self._table

    def _scores(
        self, data: Dataset, outputs: Outputs, parts: np.ndarray, required: bool, is_coarse: bool
    ) -> list[Score]:
        return [
            *score_outputs(data, outputs, parts, required, is_coarse),
            *find_exposures(data, outputs, parts, self._n_attributes),
            *find_subgroup(data, outputs, self._n_attributes),
        ]

    def unmerged(self) -> list[Score]:
        """If the eraser merged only some rows: the score of the others, by any adversary or one trained on them."""
        protocols, evidence, n_test = self.protocols, self._evidence, len(self.protocols.test)
        is_alone = ~evidence.merged[protocols.rows]
        scored = np.flatnonzero(is_alone[:n_test])
        labels = protocols.test[scored]
        is_partial = MIN_LABEL_ROWS <= len(scored) < (1 - MIN_MERGED_SHARE) * n_test
        if not is_partial or np.ptp(labels.attribute.values) == 0 or labels.chance > 99:
            return []
        rows = np.flatnonzero(is_alone)
        own = Protocols(protocols.labels[rows], protocols.roles[rows], np.arange(len(rows)), protocols.seed)
        alone = Evidence(Vectors(evidence.erased.X[protocols.rows[rows]]), backend=evidence.backend)
        outputs = [output[scored] for output in self._outputs.values()]
        outputs += outputs_of(FAST_ADVERSARIES, own, alone).values()
        return [unmerged_score(labels, outputs, protocols.parts[scored])]

    @cached_property
    def _people(self) -> tuple[People, Protocols, Evidence] | None:
        """The test people, and the mean rows of everyone who has a label."""
        protocols, labels = self.protocols, self.protocols.labels
        if labels.groups is None:
            return None
        keys = bag_keys(labels)
        everyone = People.of(labels, 3 * keys + protocols.roles)
        roles = protocols.roles[everyone.rows]
        order = np.argsort(roles, kind="stable")
        scored, test = order[roles[order] == TEST], protocols.test
        own = everyone.labels[scored]
        if len(np.unique(own.group_ids)) < FOLDS or np.ptp(own.attribute.values) == 0:
            return None
        averaging = everyone.averaging[scored][:, : len(test)]
        people = People(own, everyone.rows[scored], averaging, averaging.nnz / len(test))

        def means(vectors: Vectors) -> np.ndarray:
            return np.asarray(everyone.averaging[order] @ vectors.X[protocols.rows].astype(np.float64))

        erased, original = means(self._evidence.erased), self._evidence.original
        if self._means is not None and not protocols.within_groups:
            named = np.flatnonzero(keys[people.rows] >= 0)
            erased[named] = self._means.X[np.searchsorted(self._means.keys, keys[people.rows[named]])]
        evidence = Evidence(
            Vectors(erased), original and Vectors(means(original)), backend=self._evidence.backend
        )
        by_person = Protocols(everyone.labels[order], roles[order], np.arange(len(order)), protocols.seed)
        return people, by_person, evidence

    def _pooled(self, adversaries: Sequence[Adversary]) -> list[Score]:
        """Each adversary's outputs are summed over a person's rows. Some are also trained on people's mean rows."""
        if self._people is None:
            return []
        people, by_person, evidence = self._people
        for (name, protocol), output in outputs_of(adversaries, by_person, evidence).items():
            self._mean_row_outputs[MEAN_ROW + name, protocol] = output
        outputs = summed(self.protocols.test, self._outputs, people.averaging) | self._mean_row_outputs
        required = self._required and people.share > 0.5
        scores = self._scores(by_person.test, outputs, by_person.parts, required, is_coarse=True)
        return [replace(each, people=True, examples=people.rows[each.examples].tolist()) for each in scores]

    @cached_property
    def _recalled(self) -> tuple[np.ndarray, np.ndarray]:
        """The test rows that have a duplicate from another person, and the targets of each one's nearest row."""
        labels, n_test = self.protocols.labels, len(self.protocols.test)
        copies = np.arange(len(labels)) if self._duplicates is None else self._duplicates[self.protocols.rows]
        people = np.arange(len(labels)) if self.protocols.within_groups else labels.person_ids
        sets, n_people = np.unique(np.unique(np.c_[copies, people], axis=0)[:, 0], return_counts=True)
        rows = np.flatnonzero(np.isin(copies[:n_test], sets[n_people > 1]))
        if not len(rows):
            return rows, rows
        features = self._evidence.erased.features
        X = features.rotated[features.numbers[self.protocols.rows]]
        nearest = search(X[rows], X, 1, (people[rows], people), backend=self._evidence.backend)[0][:, 0]
        return rows, training_targets(labels)[nearest]

    def _with_duplicates(self, best: Score) -> list[Score]:
        """A row's duplicates are kept out of training. If such rows recur in new data, that hides a leak."""
        rows, recalled = self._recalled
        if not len(rows):
            return []
        test, parts, key = self.protocols.test, self.protocols.parts, (best.adversary, best.protocol)
        output = self._outputs[key].copy()
        if not test.n_classes:  # put on the scale of the targets
            for column in (VALUE, RANK):
                output[:, column] = calibrated(output[:, [column]], training_targets(test)[:, column], parts)
        output[rows] = recalled
        (score,) = score_outputs(test, {key: output}, parts, self._required)
        return [replace(score, kind=RECURRING, significant=False)]

    def learning_curve(self, best: Score) -> list[CurvePoint]:
        """The strongest adversary again, trained on fewer of its rows."""
        adversary, key = self._adversaries[best.adversary], (best.adversary, best.protocol)
        total, points = labelled_rows(adversary, self.protocols, best.protocol), []
        for share in (*LEARNING_SHARES, 1):
            if share * total >= MIN_LEARNING_ROWS:
                fewer = replace(self.protocols, share=share)
                outputs = (
                    self._outputs if share == 1 else outputs_of([adversary], fewer, self._evidence, key[1])
                )
                (score,) = score_outputs(self.protocols.test, {key: outputs[key]}, self.protocols.parts)
                points.append(CurvePoint(round(share * total), score.score, score.interval))
        return points

    def pooling_curve(self) -> list[CurvePoint]:
        """Without groups: the strongest adversary, when it sums its outputs over random rows of one class."""
        test, points = self.protocols.test, []
        for size in POOL_SIZES if test.groups is None and test.n_classes else ():
            bags = random_bags(test, size, np.random.default_rng(self.protocols.seed))
            if bags is not None:
                outputs = self._outputs if size == 1 else summed(test, self._outputs, bags.averaging)
                labels = test if size == 1 else bags.labels
                key = max(outputs, key=lambda key: labels.score(predicted_classes(labels, outputs[key])))
                (best,) = score_outputs(labels, {key: outputs[key]}, self.protocols.parts, tests=len(outputs))
                points.append(CurvePoint(size, best.score, best.interval))
        return points


def quick_scores(data: Dataset, adversaries: Sequence[Adversary], seed: int) -> ScoreTable:
    """Some adversaries, cross-validated on single rows."""
    data = replace(data, groups=None, linked=data.group_ids)
    protocols = Protocols.of(data, np.full(len(data), TEST), seed)
    return Attack(protocols, Evidence(Vectors(data.X))).run(adversaries)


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
        parts = {TEST: original.test, FITTED: original.train, UNUSED: original.unused}
        self._roles = np.concatenate([np.full(len(part or ()), role) for role, part in parts.items()])
        rows = concatenated(list(filter(None, parts.values()))).with_binned_conditions()
        self._duplicates = duplicate_sets(rows) if link_duplicates else np.arange(len(rows))
        self._rows = rows.linked_by(self._duplicates)
        self._original = Evidence(Vectors(rows.X), backend=backend)
        self.attributes = attributes_of(original.test.attribute, name)
        self.protocols = {
            each.name: Protocols.of(self._rows.read_as(each), self._roles, seed, max_rows)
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
            test, rows.train and (rows.train if kept.all() else rows.train[kept] or None), rows.unused
        )

    def score(
        self,
        erased: Split | None = None,
        eraser: Transform | None = None,
        noiseless: Transform | None = None,
        means: Means | None = None,
        stop_above: float = math.inf,
    ) -> Scoring:
        """Attack every attribute in its `erased` rows or, without them, in the original ones.

        Some adversaries call the `eraser`, or that without its noise. `means` has the test people's mean erased
        rows. Once a significant excess is over `stop_above`, the costlier adversaries, which could only raise it,
        are left out. With any such limit, the original rows get only the fastest adversaries.
        """
        evidence = self._original
        if erased is not None:
            evidence = Evidence(Vectors(erased.X), evidence.erased, eraser, noiseless, evidence.backend)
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
