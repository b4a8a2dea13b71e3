"""Training adversaries on one attribute, and gathering their outputs for the test rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from efface._data.split import Transform
from efface._numerics.backend import CPU, Backend
from efface._numerics.neighbours import unit_rows
from efface._utils.threads import parallel_map
from efface.eraser.summary import has_unit_length
from efface.measures import matching
from efface.measures.adversaries import Training, trees
from efface.measures.features import Features
from efface.measures.informed import informed_output
from efface.measures.inversion import inversion_features
from efface.measures.lineup import Adversary, Informed, Inversion, Match, Model, Vote
from efface.measures.protocols import FITTED, FRESH, POOLED, SEEN, SPARE, TEST, Protocols
from efface.measures.targets import best_on_other_parts, n_outputs, training_targets
from efface.measures.votes import Nearest, find_nearest, merged

Key = tuple[str, str]  # an adversary's name and its protocol
Outputs = dict[Key, np.ndarray]
Work = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]  # of training rows and scored rows


class Vectors:
    """All the rows in one form, with what adversaries derive from them without labels."""

    def __init__(self, X: np.ndarray) -> None:
        self.X = X

    @cached_property
    def features(self) -> Features:
        return Features(self.X)

    @cached_property
    def unit_features(self) -> Features | None:
        """None if the rows have unit length already."""
        distinct = self.features.distinct
        return None if has_unit_length(distinct).all() else Features(unit_rows(self.X))

    @cached_property
    def axes(self) -> matching.Axes:
        return matching.Axes.of(self.features.distinct, self.features.numbers)


@dataclass(frozen=True)
class Evidence:
    """What adversaries have: the erased rows, and perhaps their originals, the eraser, and it without its noise."""

    erased: Vectors
    original: Vectors | None = None
    eraser: Transform | None = None
    noiseless: Transform | None = None
    backend: Backend = CPU


class Attacker:
    def __init__(self, protocols: Protocols, evidence: Evidence) -> None:
        self.protocols, self._evidence = protocols, evidence
        self._labels, self._rows = protocols.labels, protocols.rows

    def outputs(self, adversaries: Sequence[Adversary], protocol: str = "", share: float = 1.0) -> Outputs:
        """Each adversary's output under its protocols, or the given one, from a `share` of its training rows."""
        test, seed = self.protocols.test, self.protocols.seed
        jobs = [
            ((adversary.name, name), work, *split)
            for adversary in adversaries
            for name, work in self._plans(adversary, share)
            if protocol in ("", name)
            for split in self.protocols.splits(name, share)
        ]

        def run(job: tuple[Key, Work, np.ndarray, np.ndarray]) -> np.ndarray | None:
            key, work, train, scored = job
            rng = np.random.default_rng([seed, scored[0], *"".join(key).encode()])
            return work(train, scored, rng) if self._can_learn(train) else None

        # The costliest come last, and start first, so that no core is left waiting for one at the end.
        found: Outputs = {}
        for (key, _, _, scored), part in zip(jobs[::-1], parallel_map(run, jobs[::-1], eager=True), strict=True):
            part = np.zeros((len(scored), n_outputs(test))) if part is None else part
            whole = found.get(key, np.zeros((len(test), n_outputs(test))))
            found[key] = whole = whole + np.zeros((*part.shape[:-2], 1, 1))  # a soft vote has several outputs
            whole[..., scored, :] = part
        for unit in (False, True):
            found |= self._votes([each for each in adversaries if isinstance(each, Vote) and each.unit == unit], share)

        tie_breaks = 1e-9 * np.random.default_rng(seed).random((len(test), n_outputs(test)))
        keys = [(each.name, name) for each in adversaries for name in (FRESH, SEEN, POOLED)]
        return {
            key: (best_on_other_parts(test, found[key], self.protocols.parts) if found[key].ndim > 2 else found[key])
            + tie_breaks
            for key in keys
            if key in found and protocol in ("", key[1])
        }

    def labelled_rows(self, adversary: Adversary, protocol: str) -> int:
        """How many labelled rows this adversary is trained on."""
        if isinstance(adversary, Vote):
            return sum(len(rows) for name, rows in self._voters().items() if protocol in (name, POOLED))
        return len(self.protocols.splits(protocol)[0][0])

    def _can_learn(self, train: np.ndarray) -> bool:
        labels = self._labels[train]
        return len(labels) > 1 and np.ptp(labels.target[labels.weights > 0]) > 0

    def _plans(self, adversary: Adversary, share: float) -> Iterator[tuple[str, Work]]:
        """The protocols under which an adversary can be run with this evidence."""
        evidence = self._evidence
        first_choice = SEEN if self.protocols.splits(SEEN) else FRESH
        if isinstance(adversary, Model) and (work := self._model(adversary)):
            yield from ((name, work) for name in ([first_choice] if adversary.once else [FRESH, SEEN]))
        elif isinstance(adversary, Match) and (work := self._match(adversary)):
            yield self.protocols.widest, work
        elif isinstance(adversary, Inversion) and (work := self._inversion()):
            yield FRESH, work
        elif isinstance(adversary, Informed) and evidence.original and evidence.eraser:
            yield first_choice, partial(self._informed, share / len(self.protocols.splits(first_choice)))

    def _model(self, model: Model) -> Work | None:
        erased = self._evidence.erased
        features = erased.unit_features if model.unit else erased.features
        if features is None or (model.by_task and not self._labels.conditional):
            return None
        if model.view == "codes" and len(features.distinct) == len(features.numbers):
            return None  # no row repeats
        view, numbers = features.view(model.view), features.numbers[self._rows]

        def predict(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            training = Training.of(view, numbers[train], self._labels[train], self._evidence.backend)
            asked, inverse = np.unique(numbers[scored], return_inverse=True)
            return model.predict(training, view[asked], rng)[inverse]

        def predict_by_task(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            output, conditions = np.zeros((len(scored), n_outputs(self._labels))), self._labels.conditions
            for condition in np.unique(conditions[scored]):
                own, members = train[conditions[train] == condition], conditions[scored] == condition
                if len(own) and self._can_learn(own):
                    output[members] = predict(own, scored[members], rng)
            return output

        return predict_by_task if model.by_task else predict

    def _match(self, match: Match) -> Work | None:
        evidence, rows, labels = self._evidence, self._rows, self._labels
        axes, original = evidence.erased.axes, evidence.original
        if not axes.variances.size or (original is None and match.templates != "erased"):
            return None
        erased = axes.scores[rows] * axes.gains
        if match.templates == "erased":
            templates = erased.__getitem__
        elif original is None:
            return None
        elif match.templates == "reference":
            if original.X.shape != evidence.erased.X.shape:
                return None
            along_axes = axes.project(original.X[rows])
            templates = lambda train: matching.reference_templates(along_axes[train], labels[train])  # noqa: E731
        elif match.templates == "pairs":
            scores = original.axes.scores[rows]
            templates = lambda train: matching.pair_templates(scores[train], erased[train], labels[train])  # noqa: E731
        elif (expected := self._expected(match, original.X[rows])) is not None:
            templates = (axes.project(expected) * axes.gains).__getitem__
        else:
            return None
        numbers = evidence.erased.features.numbers[rows]

        def vote(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            _, first, inverse = np.unique(numbers[scored], return_index=True, return_inverse=True)
            votes = matching.soft_votes(erased[scored[first]], templates(train), labels[train], evidence.backend)
            return votes[:, inverse]

        return vote

    def _expected(self, match: Match, X: np.ndarray) -> np.ndarray | None:
        """The rows' erased vectors without noise. Copies only estimate what the eraser's file gives exactly."""
        eraser, noiseless = self._evidence.eraser, self._evidence.noiseless
        if match.templates == "denoised":
            return None if noiseless is None else np.asarray(noiseless(X))
        if eraser is None or noiseless is not None:
            return None
        return matching.mean_of_copies(eraser, X, np.random.default_rng(self.protocols.seed))

    def _inversion(self) -> Work | None:
        evidence, rows = self._evidence, self._rows
        if evidence.original is None or evidence.original.X.shape != evidence.erased.X.shape:
            return None
        if not (scores := evidence.erased.axes.scores).size:
            return None
        X, erased, numbers = evidence.original.X, evidence.erased.X, evidence.erased.features.numbers

        def features_for(split: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            known, scored = rows[split[0]], rows[split[1]]
            _, first, inverse = np.unique(numbers[scored], return_index=True, return_inverse=True)
            labelled = self._labels[split[0]].with_rows(X[known].astype(np.float32))
            sides = [(erased[each].astype(np.float32), scores[each]) for each in (known, scored[first])]
            return inversion_features(labelled, *sides[0], *sides[1], evidence.eraser)[inverse]

        splits = self.protocols.splits(SEEN) or self.protocols.splits(FRESH)
        parts = list(parallel_map(features_for, splits))
        features = np.zeros((len(self.protocols.test), max(part.shape[1] for part in parts)), np.float32)
        for (_, scored), part in zip(splits, parts, strict=True):
            features[scored, : part.shape[1]] = np.nan_to_num(part)

        def predict(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return trees(Training.of(features, train, self._labels[train]), features[scored], rng, 10, 0.4)

        return predict

    def _informed(
        self, effort: float, train: np.ndarray, scored: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        evidence = self._evidence
        assert evidence.original is not None and evidence.eraser is not None
        known = self._labels[train].with_rows(evidence.original.X[self._rows[train]])
        erased, asked = (evidence.erased.X[self._rows[rows]] for rows in (train, scored))
        return informed_output(known, erased, evidence.eraser, asked, effort, evidence.backend, rng)

    def _voters(self) -> dict[str, np.ndarray]:
        roles = {FRESH: TEST, SEEN: FITTED, POOLED: SPARE}
        voters = {name: np.flatnonzero(self.protocols.roles == role) for name, role in roles.items()}
        return {name: rows for name, rows in voters.items() if len(rows)}

    def nearest(self, queries: np.ndarray, voters: np.ndarray, groups: np.ndarray, k: int, unit: bool = False) -> Nearest:
        erased = self._evidence.erased
        features = erased.unit_features if unit else erased.features
        assert features is not None
        X = features.rotated[features.numbers[self._rows]]
        return find_nearest(X, queries, voters, groups, k, self._evidence.backend)

    def _votes(self, votes: Sequence[Vote], share: float) -> Outputs:
        votes = [each for each in votes if not (each.continuous_only and self._labels.n_classes)]
        if not votes or (votes[0].unit and self._evidence.erased.unit_features is None):
            return {}
        queries, k = np.arange(len(self.protocols.test)), max(vote.k for vote in votes)
        nearest = {
            name: self.nearest(
                queries, self.protocols.sample(rows, share * len(rows)), self._labels.group_ids, k, votes[0].unit
            )
            for name, rows in self._voters().items()
        }
        if len(nearest) > 1:
            nearest[POOLED] = merged(list(nearest.values()))
        outputs = {}
        for name, near in nearest.items():
            voters = self._labels[near.candidates]
            ballots = training_targets(voters) * voters.weights[:, None]
            outputs |= {(vote.name, name): near.vote(ballots, vote.k) for vote in votes}
        return outputs
