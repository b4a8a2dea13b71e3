"""Attacks in which labelled rows vote on each erased row: its nearest ones, or all of them by their templates.

The second sums weak evidence over thousands of rows, which noise does not stop. The kinds of template are:

erased      the labelled rows after erasure
reference   their originals, centred by class, which needs neither the eraser nor any of its output
pairs       where a linear map, learnt for each class from original and erased pairs, puts them
copies      the mean of many erased near copies of each, which averages noise away
denoised    their output when the eraser's file is run without its noise
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface._data.reader import Transform
from efface._numerics.neighbours import nearest_first, queries_per_block, search
from efface._numerics.networks import Backend
from efface._utils.linalg import matrix_power, ridge_predict, unit_rows
from efface.auditing.adversaries.evidence import WHITENING, WHITENING_FLOOR, Evidence, Work
from efface.auditing.adversaries.targets import Outputs, training_targets
from efface.auditing.protocols import FITTED, FRESH, POOLED, SEEN, TEST, UNUSED, Protocols

MIN_DISTINCT_SHARE = 0.9
ROLES = {FRESH: TEST, SEEN: FITTED, POOLED: UNUSED}
FIRST_SHARPNESS, DOUBLINGS = 1.25, 3  # of the softmax, on similarities of unit variance
LEAST_EXPONENT = -80 / 2**DOUBLINGS  # so that no weight becomes a subnormal float, which is slow
JITTER, MAX_COPIES, TRIAL_ROWS = 0.05, 32, 256


@dataclass(frozen=True)
class Vote:
    """A vote of the `k` nearest labelled rows, by cosine. It needs no training, so it uses all of them."""

    name: str
    k: int
    unit: bool = False
    continuous_only: bool = False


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
    return {
        name: protocols.sample(rows, protocols.share * len(rows)) for name, rows in found.items() if len(rows)
    }


def vote_outputs(votes: Sequence[Vote], protocols: Protocols, evidence: Evidence) -> Outputs:
    """One search serves every vote of the same rows, under all the protocols."""
    labels, n_test = protocols.labels, len(protocols.test)
    votes = [each for each in votes if not (each.continuous_only and labels.n_classes)]
    outputs: Outputs = {}
    for unit in {each.unit for each in votes}:
        if (features := evidence.erased_views(unit)) is None:
            continue
        own = [each for each in votes if each.unit == unit]
        X = features.rotated[features.numbers[protocols.rows]]
        # Leaving one row out of many equal ones tips their vote against it, so a whole fold is left out.
        has_repeats = len(features.distinct) < MIN_DISTINCT_SHARE * len(features.numbers)
        groups = protocols.fold_ids if has_repeats else labels.group_ids
        k, nearest = max(vote.k for vote in own), {}
        for name, rows in voters(protocols).items():
            apart = groups[:n_test], groups[rows]
            places, similarity = search(X[:n_test], X[rows], k, apart, backend=evidence.backend)
            nearest[name] = Nearest(rows, rows[places], similarity)
        if len(nearest) > 1:
            nearest[POOLED] = _merged(list(nearest.values()))
        for name, near in nearest.items():
            candidates = labels[near.candidates]
            ballots = training_targets(candidates) * candidates.weights[:, None]
            outputs |= {(vote.name, name): near.vote(ballots, vote.k) for vote in own}
    return outputs


def _merged(parts: Sequence[Nearest]) -> Nearest:
    """The nearest rows among all the parts' candidates together."""
    rows, similarity = (np.hstack([getattr(part, name) for part in parts]) for name in ("rows", "similarity"))
    return Nearest(
        np.sort(np.concatenate([part.candidates for part in parts])), *nearest_first(rows, similarity)
    )


def matching_work(kind: str, protocols: Protocols, evidence: Evidence) -> Work | None:
    """None if the evidence does not give this kind of template."""
    axes, labels = evidence.erased.axes, protocols.labels
    if not axes.variances.size:
        return None
    erased = axes.scores[protocols.rows] * axes.gains
    numbers = evidence.erased.features.numbers[protocols.rows]
    templates = erased.__getitem__ if kind == "erased" else _templates(kind, erased, protocols, evidence)
    if templates is None:
        return None

    def vote(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        _, first, inverse = np.unique(numbers[scored], return_index=True, return_inverse=True)
        outputs = soft_votes(erased[scored[first]], templates(train), labels[train], evidence.backend)
        return outputs[:, inverse]

    return vote


def _templates(
    kind: str, erased: np.ndarray, protocols: Protocols, evidence: Evidence
) -> Callable[[np.ndarray], np.ndarray] | None:
    """The templates of any training rows. They use no other row's label, so none leaks to a scored row."""
    original, axes, labels = evidence.original, evidence.erased.axes, protocols.labels
    if original is None:
        return None
    if kind == "pairs":
        scores = original.axes.scores[protocols.rows]
        return lambda train: pair_templates(scores[train], erased[train], labels[train])
    if kind == "reference" and evidence.in_one_space:
        along_axes = axes.project(original.X)[protocols.rows]
        return lambda train: reference_templates(along_axes[train], labels[train])
    expected = None
    if kind == "denoised" and evidence.noiseless is not None:
        expected = evidence.noiseless(original.X[protocols.rows])
    elif kind == "copies" and evidence.eraser is not None and evidence.noiseless is None:
        expected = mean_of_copies(
            evidence.eraser, original.X[protocols.rows], np.random.default_rng(protocols.seed)
        )
    return None if expected is None else (axes.project(expected) * axes.gains).__getitem__


def soft_votes(asked: np.ndarray, templates: np.ndarray, labels: Dataset, backend: Backend) -> np.ndarray:
    """An output for each sharpness, stacked. A template's weight is a softmax of its cosine."""
    xp, among = backend.xp, unit_rows(templates)
    # Each row is scaled so that its similarities have unit variance.
    centred = among - among.mean(0)
    spread = np.vecdot(asked @ (centred.T @ centred / len(centred)), asked)
    asked = backend.put(asked * (FIRST_SHARPNESS / np.sqrt(spread.clip(1e-20)))[:, None])
    ballots = backend.put(np.c_[training_targets(labels), np.ones(len(labels))] * labels.weights[:, None])
    among, block, totals = backend.put(among), 4 * queries_per_block(len(among)), []
    for start in range(0, len(asked), block):
        powers = asked[start : start + block] @ among.T
        powers -= xp.amax(powers, 1)[:, None]
        xp.exp(xp.clip(powers, LEAST_EXPONENT, 0, out=powers), out=powers)
        sums = [backend.get(powers @ ballots)]
        for _ in range(DOUBLINGS):
            xp.square(powers, out=powers)
            sums.append(backend.get(powers @ ballots))
        totals.append(sums)
    total = np.concatenate(totals, axis=1, dtype=np.float64)
    return np.asarray(total[..., :-1] / (total[..., -1:] + 1e-30))


def _cells(labels: Dataset) -> list[np.ndarray]:
    cell = labels.conditions * len(labels) + labels.attribute.as_classes().values
    return [cell == each for each in np.unique(cell)]


def reference_templates(originals: np.ndarray, labels: Dataset) -> np.ndarray:
    """`originals` are given along the erased rows' axes."""
    centred = originals.copy()
    for members in _cells(labels):
        centred[members] -= centred[members].mean(0)
    covariance = (centred.T @ centred).astype(np.float64) / len(centred)
    return np.asarray(centred @ matrix_power(covariance, WHITENING, WHITENING_FLOOR).astype(np.float32))


def pair_templates(originals: np.ndarray, erased: np.ndarray, labels: Dataset) -> np.ndarray:
    """Ridge regression from original to erased rows, within each class and condition."""
    templates, penalty = np.empty_like(erased), float(originals.var(0).sum()) or 1.0
    for members in _cells(labels):
        templates[members] = ridge_predict(originals[members], erased[members], originals[members], penalty)
    return templates


def mean_of_copies(eraser: Transform, X: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """As many copies as the eraser's noise calls for. None if it has too little for a copy to change the output."""
    jitter = (JITTER * X.std(0, dtype=np.float64)).astype(np.float32)

    def erased_copy(rows: np.ndarray) -> np.ndarray:
        return np.asarray(eraser(rows + jitter * rng.standard_normal(rows.shape, np.float32)), np.float32)

    trial = X[rng.permutation(len(X))[:TRIAL_ROWS]]
    first, second = erased_copy(trial), erased_copy(trial)
    noise_share = (first - second).var(0).sum() / (2 * first.var(0).sum() or 1)
    count = min(MAX_COPIES, int(2 * MAX_COPIES * noise_share))
    return None if count < 2 else np.asarray(sum(erased_copy(X) for _ in range(count)) / count)
