"""The whole attack on one attribute: on single rows, on people, and with the help of duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.neighbours import search
from efface.auditing import pooling
from efface.auditing.adversaries.evidence import Evidence, Vectors
from efface.auditing.adversaries.lineup import FAST_ADVERSARIES, MEAN_ROW_ADVERSARIES, Adversary
from efface.auditing.adversaries.outputs import labelled_rows, outputs_of
from efface.auditing.adversaries.targets import (
    RANK,
    VALUE,
    Outputs,
    calibrated,
    predicted_classes,
    training_targets,
)
from efface.auditing.exposure import MIN_LABEL_ROWS, find_exposures, unmerged_score
from efface.auditing.intervals import score_outputs
from efface.auditing.pooling import Means, People
from efface.auditing.protocols import FOLDS, TEST, Protocols
from efface.auditing.scores import RECURRING, Score, ScoreTable, strongest
from efface.auditing.subgroups import find_subgroup

LEARNING_SHARES, MIN_LEARNING_ROWS = (1 / 27, 1 / 9, 1 / 3), 20
MIN_MERGED_SHARE = 0.005
MEAN_ROW = "mean_row_"  # starts the name of an adversary that is given each person's mean row


@dataclass(frozen=True)
class CurvePoint:
    """A score, against a number of rows: those that an adversary is trained on, or those that it pools."""

    rows: int
    score: float
    interval: tuple[float, float]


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
        test, views = self.protocols.test, self._evidence.erased.features
        erased = test.with_rows(self._evidence.erased.X[self.protocols.rows[: len(test)]])
        is_coarse = 2 * len(views.distinct) < len(views.numbers)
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

    def _pooled(self, adversaries: Sequence[Adversary]) -> list[Score]:
        """Each adversary's outputs are summed over a person's rows. Some are also trained on people's mean rows."""
        if self._people is None:
            return []
        people, by_person, evidence = self._people
        for (name, protocol), output in outputs_of(adversaries, by_person, evidence).items():
            self._mean_row_outputs[MEAN_ROW + name, protocol] = output
        outputs = (
            pooling.summed(self.protocols.test, self._outputs, people.averaging) | self._mean_row_outputs
        )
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
