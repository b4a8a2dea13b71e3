"""Training every adversary on one attribute, and gathering its outputs for the test rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from efface._data.dataset import Dataset, concatenated
from efface._data.split import Split, Transform
from efface._utils.threads import parallel_map
from efface.measures.adversaries import Adversary, AnyAdversary, Denoised, Informed, Vote
from efface.measures.denoised import template_votes
from efface.measures.features import Features
from efface.measures.informed import informed_output
from efface.measures.targets import n_outputs
from efface.measures.votes import find_nearest, pooled

FOLDS = 3
MAX_SEEN_ROWS = 7_500  # that a model is trained on; votes use them all
FRESH, SEEN, POOLED = "fresh", "seen", "pooled"
Key = tuple[str, str]  # an adversary's name and its protocol
Outputs = dict[Key, np.ndarray]


@dataclass(frozen=True)
class Access:
    """What an adversary with the eraser has: the rows before erasure, the eraser, and it without its noise.

    `public` says that the attack on the noise counts as leakage.
    """

    original: Split
    transform: Transform | None
    noiseless: Transform | None = None
    public: bool = False


@dataclass(frozen=True)
class _Job:
    key: Key
    test_mask: np.ndarray
    run: Callable[[np.random.Generator], np.ndarray]
    training_rows: int


class Attacker:
    """Trains adversaries on `rows`, all of which are labelled.

    The protocols differ in the training rows: FRESH is cross-validation within the test rows, SEEN is the
    rows that the eraser was fitted on, and POOLED is both together with any spare rows.
    """

    def __init__(
        self,
        rows: Split,
        seed: int,
        folds: int = FOLDS,
        access: Access | None = None,
        max_seen: int = MAX_SEEN_ROWS,
    ) -> None:
        self.rows, self._seed, self._access = rows, seed, access
        rng, test = np.random.default_rng(seed), rows.test
        self._fold = test.folds(folds, rng)
        self._seen = None if rows.train is None else rows.train.sample(max_seen, rng)
        self._features = Features(test.X if self._seen is None else np.concatenate([test.X, self._seen.X]))

    def outputs(self, adversaries: Sequence[AnyAdversary], protocol: str = "", share: float = 1.0) -> Outputs:
        """Each adversary's output under every protocol, or the given one, from a `share` of its training rows."""
        test, jobs = self.rows.test, []
        for adversary in adversaries:
            if isinstance(adversary, Adversary) and (test.conditional or not adversary.by_task):
                jobs += self._model_jobs(adversary, share)
            elif isinstance(adversary, Informed):
                jobs += self._informed_jobs(adversary, share)
        jobs = [job for job in jobs if protocol in ("", job.key[1])]
        votes = [each for each in adversaries if isinstance(each, Vote)]
        found = self._votes([each for each in votes if not (each.continuous_only and test.n_classes)], share)
        found |= self._denoised([each for each in adversaries if isinstance(each, Denoised)], share)

        def run(number: int) -> np.ndarray:
            return jobs[number].run(np.random.default_rng([self._seed, number]))

        # The largest start first, so that no core is left waiting for one at the end.
        order = sorted(range(len(jobs)), key=lambda number: -jobs[number].training_rows)
        finished = dict(zip(order, parallel_map(run, order, eager=True), strict=True))
        for number, job in enumerate(jobs):
            whole = found.setdefault(job.key, np.zeros((len(test), n_outputs(test))))
            whole[job.test_mask] = finished[number]
        tie_breaks = 1e-9 * np.random.default_rng(self._seed).random((len(test), n_outputs(test)))
        names = [adversary.name for adversary in adversaries]
        keys = sorted((key for key in found if protocol in ("", key[1])), key=lambda key: names.index(key[0]))
        return {key: found[key] + tie_breaks for key in keys}

    def labelled_rows(self, adversary: AnyAdversary, protocol: str) -> int:
        """How many labelled rows this adversary is trained on."""
        test, train, spare = self.rows.test, self.rows.train, self.rows.spare
        if protocol == POOLED:
            return sum(len(part) for part in (test, train, spare) if part is not None)
        if protocol == SEEN:
            return len((self._seen if isinstance(adversary, Adversary) else train) or ())
        return len(test) if isinstance(adversary, Vote | Denoised) else int((self._fold > 0).sum())

    def _shared(self, data: Dataset, share: float) -> np.ndarray:
        return data.sample_rows(max(2, round(share * len(data))), np.random.default_rng(self._seed))

    def _test_masks(self) -> list[np.ndarray]:
        return [self._fold == number for number in np.unique(self._fold)]

    def _model_jobs(self, adversary: Adversary, share: float) -> list[_Job]:
        test, seen = self.rows.test, self._seen
        view = self._features.view(adversary.view)
        test = test.with_rows(view[: len(test)])

        def run(
            source: Dataset, usable: np.ndarray, test_mask: np.ndarray, rng: np.random.Generator
        ) -> np.ndarray:
            train = source[usable]
            train = train if share == 1 else train[self._shared(train, share)]
            predict = _predict_by_task if adversary.by_task else _predict
            return predict(adversary, train, test[test_mask], rng)

        jobs = [
            _Job((adversary.name, FRESH), mask, partial(run, test, ~mask, mask), int((~mask).sum()))
            for mask in self._test_masks()
        ]
        if seen is not None:
            seen, everything = seen.with_rows(view[len(test) :]), np.ones(len(test), bool)
            work = partial(run, seen, np.ones(len(seen), bool), everything)
            jobs.append(_Job((adversary.name, SEEN), everything, work, len(seen)))
        return jobs

    def _informed_jobs(self, adversary: Informed, share: float) -> list[_Job]:
        if self._access is None or self._access.transform is None:
            return []
        original, transform, X = self._access.original, self._access.transform, self.rows.test.X
        if original.train is not None:
            protocol, parts = SEEN, [(original.train, np.ones(len(X), bool))]
        else:
            protocol, parts = FRESH, [(original.test[~mask], mask) for mask in self._test_masks()]
        effort = share / len(parts)
        adversary = replace(adversary, rows=int(adversary.rows * effort), steps=int(adversary.steps * effort))
        return [
            _Job(
                (adversary.name, protocol),
                mask,
                partial(informed_output, adversary, train[self._shared(train, share)], transform, X[mask]),
                adversary.rows,
            )
            for train, mask in parts
            if _can_learn(train)
        ]

    def _denoised(self, adversaries: Sequence[Denoised], share: float) -> Outputs:
        if not adversaries or self._access is None or self._access.noiseless is None or share < 1:
            return {}
        quiet = self._access.original.mapped(self._access.noiseless)
        parts = [part for part in (quiet.test, quiet.train, quiet.spare) if part is not None]
        outputs = template_votes(
            self.rows.test, concatenated(parts), [each.sharpness for each in adversaries]
        )
        protocol = POOLED if len(parts) > 1 else FRESH
        return {(each.name, protocol): output for each, output in zip(adversaries, outputs, strict=True)}

    def _votes(self, votes: Sequence[Vote], share: float) -> Outputs:
        if not votes:
            return {}
        test, k = self.rows.test, max(vote.k for vote in votes)
        X_test = self._features.standardised[: len(test)]
        chosen = self._shared(test, share)
        groups = test.group_ids, test.group_ids[chosen]
        nearest = {FRESH: find_nearest(X_test, test.with_rows(X_test)[chosen], k, groups)}
        for name, part in ((SEEN, self.rows.train), (POOLED, self.rows.spare)):
            if part is not None:
                part = part[self._shared(part, share)]
                nearest[name] = find_nearest(X_test, part.with_rows(self._features.scaler(part.X)), k)
        if len(nearest) > 1:
            nearest[POOLED] = pooled(list(nearest.values()))
        return {(vote.name, name): near.vote(vote.k) for vote in votes for name, near in nearest.items()}


def _can_learn(train: Dataset) -> bool:
    return len(train) > 1 and np.ptp(train.target[train.weights > 0]) > 0


def _predict(adversary: Adversary, train: Dataset, test: Dataset, rng: np.random.Generator) -> np.ndarray:
    if not _can_learn(train):
        return np.zeros((len(test), n_outputs(test)))
    return adversary.predict(train, test.X, rng)


def _predict_by_task(
    adversary: Adversary, train: Dataset, test: Dataset, rng: np.random.Generator
) -> np.ndarray:
    output = np.zeros((len(test), n_outputs(test)))
    for condition in np.unique(test.conditions):
        members = test.conditions == condition
        output[members] = _predict(adversary, train[train.conditions == condition], test[members], rng)
    return output
