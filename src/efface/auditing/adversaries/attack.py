"""The whole attack on one attribute: on single rows, on people, and with the help of copies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from efface._data.dataset import Dataset
from efface.auditing import pooling
from efface.auditing.adversaries.evidence import Evidence, Vectors
from efface.auditing.adversaries.lineup import MEAN_ROW_ADVERSARIES, Adversary
from efface.auditing.adversaries.outputs import Outputs, labelled_rows, outputs_of
from efface.auditing.adversaries.targets import RANK, VALUE, calibrated, training_targets
from efface.auditing.adversaries.votes import find_nearest
from efface.auditing.intervals import Score, score_outputs, strongest
from efface.auditing.pooling import Means, People
from efface.auditing.protocols import FOLDS, TEST, Protocols
from efface.auditing.reading import Reading, read

LEARNING_SHARES, MIN_LEARNING_ROWS = (1 / 27, 1 / 9, 1 / 3), 20
MEAN_ROW = "mean_row_"  # starts the name of an adversary that is given each person's mean row


@dataclass(frozen=True)
class CurvePoint:
    """A score, against a number of rows: those that an adversary is trained on, or those that it pools."""

    rows: int
    score: float
    interval: tuple[float, float]


class Attack:
    """The adversaries that have been trained so far. `run` adds more.

    `copies` numbers the sets of copies among all the rows, and `means` has people's mean erased rows.
    """

    def __init__(
        self,
        protocols: Protocols,
        evidence: Evidence,
        n_attributes: int = 1,
        required: bool = True,
        copies: np.ndarray | None = None,
        means: Means | None = None,
    ) -> None:
        self.protocols, self._evidence = protocols, evidence
        self._n_attributes, self._required, self._copies, self._means = n_attributes, required, copies, means
        self._adversaries: dict[str, Adversary] = {}
        self._outputs: Outputs = {}
        self._mean_row_outputs: Outputs = {}

    def run(self, adversaries: Sequence[Adversary]) -> Reading:
        """The reading of all the adversaries so far."""
        self._adversaries |= {adversary.name: adversary for adversary in adversaries}
        self._outputs |= outputs_of(adversaries, self.protocols, self._evidence)
        test, parts = self.protocols.test, self.protocols.parts
        erased = test.with_rows(self._evidence.erased.X[self.protocols.rows[: len(test)]])
        features = self._evidence.erased.features
        is_coarse = 2 * len(features.distinct) < len(features.numbers)
        reading = read(erased, self._outputs, parts, self._n_attributes, self._required, is_coarse)
        pooled = self._pooled([each for each in adversaries if each.name in MEAN_ROW_ADVERSARIES])
        return replace(reading, recurring=self._with_copies(reading), pooled=pooled)

    @cached_property
    def _people(self) -> tuple[People, Protocols, Evidence] | None:
        """The test people, and the mean rows of everyone who has a label."""
        protocols, labels = self.protocols, self.protocols.labels
        if labels.groups is None:
            return None
        keys = pooling.bag_keys(labels)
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

    def _pooled(self, adversaries: Sequence[Adversary]) -> Reading | None:
        """Each adversary's outputs are summed over a person's rows. Some are also trained on people's mean rows."""
        if self._people is None:
            return None
        people, by_person, evidence = self._people
        for (name, protocol), output in outputs_of(adversaries, by_person, evidence).items():
            self._mean_row_outputs[MEAN_ROW + name, protocol] = output
        outputs = (
            pooling.summed(self.protocols.test, self._outputs, people.averaging) | self._mean_row_outputs
        )
        test, parts = by_person.test, by_person.parts
        reading = read(
            test, outputs, parts, self._n_attributes, self._required and people.share > 0.5, is_coarse=True
        )
        if (subgroup := reading.subgroup) is None:
            return reading
        return replace(reading, subgroup=replace(subgroup, examples=people.rows[subgroup.examples].tolist()))

    @cached_property
    def _recalled(self) -> tuple[np.ndarray, np.ndarray]:
        """The test rows that have a copy from another person, and the targets of each one's nearest row."""
        labels, n_test = self.protocols.labels, len(self.protocols.test)
        copies = np.arange(len(labels)) if self._copies is None else self._copies[self.protocols.rows]
        people = np.arange(len(labels)) if self.protocols.within_groups else labels.person_ids
        sets, n_people = np.unique(np.unique(np.c_[copies, people], axis=0)[:, 0], return_counts=True)
        rows = np.flatnonzero(np.isin(copies[:n_test], sets[n_people > 1]))
        if not len(rows):
            return rows, rows
        features = self._evidence.erased.features
        X = features.rotated[features.numbers[self.protocols.rows]]
        nearest = find_nearest(X, rows, np.arange(len(labels)), people, 1, self._evidence.backend).rows[:, 0]
        return rows, training_targets(labels)[nearest]

    def _with_copies(self, reading: Reading) -> Score | None:
        """Copies are kept apart from the row that is scored. If they are values that recur, that hides a leak."""
        rows, recalled = self._recalled
        if not len(rows):
            return None
        test, parts, key = self.protocols.test, self.protocols.parts, (reading.adversary, reading.protocol)
        output = self._outputs[key].copy()
        if not test.n_classes:  # put on the scale of the targets
            for column in (VALUE, RANK):
                output[:, column] = calibrated(output[:, [column]], training_targets(test)[:, column], parts)
        output[rows] = recalled
        return score_outputs(test, {key: output}, parts)[0]

    def learning_curve(self, reading: Reading) -> list[CurvePoint]:
        """The strongest adversary again, trained on fewer of its rows."""
        adversary, key = self._adversaries[reading.adversary], (reading.adversary, reading.protocol)
        total, points = labelled_rows(adversary, self.protocols, reading.protocol), []
        for share in (*LEARNING_SHARES, 1):
            if share * total >= MIN_LEARNING_ROWS:
                outputs = (
                    self._outputs
                    if share == 1
                    else outputs_of([adversary], self.protocols, self._evidence, key[1], share)
                )
                (score,) = score_outputs(self.protocols.test, {key: outputs[key]}, self.protocols.parts)
                points.append(CurvePoint(round(share * total), score.score, score.interval))
        return points

    def pooling_curve(self) -> list[CurvePoint]:
        """Without groups: the strongest adversary, when it sums its outputs over random rows of one class."""
        test, points = self.protocols.test, []
        for size in pooling.POOL_SIZES if test.groups is None and test.n_classes else ():
            bags = pooling.random_bags(test, size, np.random.default_rng(self.protocols.seed))
            if bags is not None:
                outputs = self._outputs if size == 1 else pooling.summed(test, self._outputs, bags.averaging)
                best = strongest(
                    score_outputs(test if size == 1 else bags.labels, outputs, self.protocols.parts)
                )
                points.append(CurvePoint(size, best.score, best.interval))
        return points


def quick_reading(data: Dataset, adversaries: Sequence[Adversary], seed: int) -> Reading:
    """Some adversaries, cross-validated on single rows. It is for side questions, and gives no verdict."""
    data = replace(data, groups=None, linked=data.group_ids)
    return Attack(Protocols.of(data, np.full(len(data), TEST), seed), Evidence(Vectors(data.X))).run(
        adversaries
    )
