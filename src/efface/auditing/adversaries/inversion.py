"""The attack by inversion: undo the eraser once for each class, and see which result looks like a real row.

Encoders leave constraints, such as unit length, that only the right guess of the original row meets.
"""

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Transform
from efface._utils.linalg import ridge_predict
from efface._utils.threads import parallel_map
from efface.auditing.adversaries.evidence import Evidence, Work
from efface.auditing.adversaries.models import trees
from efface.auditing.adversaries.targets import TrainingSet
from efface.auditing.protocols import Protocols

MAX_CLASSES = 8
MAX_CALLS, MAX_ITERATIONS = 6, 2  # of the eraser, for all the classes and for each
MAX_VALUES = 2**23  # in the labelled rows that it learns from
PENALTY = 0.01


def inversion_work(protocols: Protocols, evidence: Evidence) -> Work | None:
    """Trees, cross-validated on the test rows' features. None without original rows in the same space."""
    if evidence.original is None or not evidence.in_one_space or not evidence.erased.axes.variances.size:
        return None
    rows, labels, X = protocols.rows, protocols.labels, evidence.original.X
    erased, scores, numbers = evidence.erased.X, evidence.erased.axes.scores, evidence.erased.features.numbers

    def features_for(split: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        known = protocols.sample(split[0], MAX_VALUES // X.shape[1])
        _, first, inverse = np.unique(numbers[rows[split[1]]], return_index=True, return_inverse=True)
        sides = [
            (erased[each].astype(np.float32), scores[each]) for each in (rows[known], rows[split[1][first]])
        ]
        originals = labels[known].with_rows(X[rows[known]].astype(np.float32))
        return inversion_features(originals, *sides[0], *sides[1], evidence.eraser)[inverse]

    splits = protocols.splits(protocols.first_choice)
    parts = list(parallel_map(features_for, splits))
    features = np.zeros((len(protocols.test), max(part.shape[1] for part in parts)), np.float32)
    for (_, scored), part in zip(splits, parts, strict=True):
        features[scored, : part.shape[1]] = np.nan_to_num(part)
    return lambda train, scored, rng: trees(
        TrainingSet.of(features, train, labels[train]), features[scored], rng, 10, 0.4
    )


def inversion_features(
    known: Dataset,
    known_erased: np.ndarray,
    known_scores: np.ndarray,
    erased: np.ndarray,
    scores: np.ndarray,
    eraser: Transform | None,
) -> np.ndarray:
    """How plausible each class's guess is, for each erased row.

    `known` are labelled original rows, and both `scores` are erased rows along their principal axes. A guess
    starts from the class's linear map back. With the eraser, it is corrected by what that makes of it.
    """
    classes = known.attribute.as_classes(bins=2).values
    common = np.argsort(-np.bincount(classes), kind="stable")[: min(MAX_CLASSES, len(np.unique(classes)))]
    iterations = 0 if eraser is None else int(np.clip(MAX_CALLS // len(common), 1, MAX_ITERATIONS))
    typical_length = np.median(np.linalg.norm(known.X, axis=1))
    means = np.stack([known.X[classes == each].mean(0) for each in common])
    features = []
    for number, value in enumerate(common):
        own = classes == value
        penalty = PENALTY * own.sum() * float(known_scores.var(0).mean()) + 1e-30
        guess = erased + ridge_predict(known_scores[own], known.X[own] - known_erased[own], scores, penalty)
        columns = []
        for iteration in range(iterations + 1):
            if iteration:
                assert eraser is not None
                error = erased - np.asarray(eraser(guess.copy()), np.float32)
                guess += error
                columns.append(np.log(np.linalg.norm(error, axis=1) + 1e-20))
            excess = np.linalg.norm(guess, axis=1) - typical_length
            columns += [excess, np.log(abs(excess) + 1e-20)]
        features.append([*columns, guess @ (means[number] - means.mean(0))])
    stacked = np.array(features, np.float32)
    relative = stacked - stacked.mean(0)
    return np.concatenate([stacked, relative]).reshape(-1, len(erased)).T
