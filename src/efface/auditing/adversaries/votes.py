"""Nearest-neighbour adversaries. They need no training, so they use all the labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from efface._numerics.backend import Backend
from efface._numerics.neighbours import nearest_first, search
from efface.auditing.adversaries.evidence import Evidence
from efface.auditing.adversaries.lineup import Vote
from efface.auditing.adversaries.targets import training_targets
from efface.auditing.protocols import FITTED, FRESH, POOLED, SEEN, SPARE, TEST, Protocols

MIN_DISTINCT_SHARE = 0.9
ROLES = {FRESH: TEST, SEEN: FITTED, POOLED: SPARE}


@dataclass(frozen=True)
class Nearest:
    """For each test row, the numbers of its nearest `rows` among some `candidates`, nearest first."""

    candidates: np.ndarray
    rows: np.ndarray
    similarity: np.ndarray  # -inf where too few rows were allowed

    def vote(self, ballots: np.ndarray, k: int) -> np.ndarray:
        """The sum of the `k` nearest rows' ballots, which go with `candidates`. With few of those, fewer vote."""
        k = max(1, min(k, len(self.candidates) // 4))
        places = np.searchsorted(self.candidates, self.rows.T[:k])
        output = np.zeros((len(self.rows), ballots.shape[1]))
        for place, similarity in zip(places, self.similarity.T[:k], strict=True):
            output += ballots[place] * np.isfinite(similarity)[:, None]
        return output


def voters(protocols: Protocols) -> dict[str, np.ndarray]:
    """The rows that each protocol adds."""
    found = {name: np.flatnonzero(protocols.roles == role) for name, role in ROLES.items()}
    return {name: rows for name, rows in found.items() if len(rows)}


def vote_outputs(
    votes: Sequence[Vote], protocols: Protocols, evidence: Evidence, share: float
) -> dict[tuple[str, str], np.ndarray]:
    """One search serves every vote of the same rows, under all the protocols."""
    labels, queries = protocols.labels, np.arange(len(protocols.test))
    outputs: dict[tuple[str, str], np.ndarray] = {}
    for unit in (False, True):
        own = [
            each for each in votes if each.unit == unit and not (each.continuous_only and labels.n_classes)
        ]
        if (
            not own
            or (features := evidence.erased.unit_features if unit else evidence.erased.features) is None
        ):
            continue
        X, k = features.rotated[features.numbers[protocols.rows]], max(vote.k for vote in own)
        # Leaving one row out of many equal ones tips their vote against it, so a whole fold is left out.
        groups = (
            protocols.fold_ids
            if len(features.distinct) < MIN_DISTINCT_SHARE * len(features.numbers)
            else labels.group_ids
        )
        nearest = {
            name: find_nearest(
                X, queries, protocols.sample(rows, share * len(rows)), groups, k, evidence.backend
            )
            for name, rows in voters(protocols).items()
        }
        if len(nearest) > 1:
            nearest[POOLED] = _merged(list(nearest.values()))
        for name, near in nearest.items():
            candidates = labels[near.candidates]
            ballots = training_targets(candidates) * candidates.weights[:, None]
            outputs |= {(vote.name, name): near.vote(ballots, vote.k) for vote in own}
    return outputs


def find_nearest(
    X: np.ndarray, queries: np.ndarray, candidates: np.ndarray, groups: np.ndarray, k: int, backend: Backend
) -> Nearest:
    """By cosine, among the rows of X with these numbers, in increasing order. A row never sees its own group."""
    pair = groups[queries], groups[candidates]
    places, similarity = search(X[queries], X[candidates], k, pair, backend=backend)
    return Nearest(candidates, candidates[places], similarity)


def _merged(parts: Sequence[Nearest]) -> Nearest:
    """The nearest rows among all the parts' candidates together."""
    rows, similarity = (np.hstack([getattr(part, name) for part in parts]) for name in ("rows", "similarity"))
    return Nearest(
        np.sort(np.concatenate([part.candidates for part in parts])), *nearest_first(rows, similarity)
    )
