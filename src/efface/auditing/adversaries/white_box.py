"""Attacks that know the eraser: from its file, or from rows before and after it.

Each gives None where the evidence lacks what it needs.
"""

import numpy as np

from efface._data.dataset import Dataset, concatenated
from efface._data.reader import Transform, with_erased
from efface._utils.linalg import principal_axes, ridge_predict
from efface._utils.threads import parallel_map
from efface.auditing.adversaries.evidence import Evidence, Views, Work
from efface.auditing.adversaries.models import small_mlp, trees
from efface.auditing.adversaries.targets import TrainingSet
from efface.auditing.protocols import Protocols
from efface.eraser.grid import grid_steps
from efface.eraser.ops import NUMPY

# Inversion
MAX_CLASSES = 8
MAX_CALLS, MAX_ITERATIONS = 6, 2  # of the eraser, for all the classes and for each
MAX_VALUES = 2**23  # in the labelled rows that it learns from
PENALTY = 0.01

# The informed network
MAX_SYNTHETIC_ROWS, MAX_STEPS = 10_000, 900
INPUT_NOISES = (0.0, 0.5)  # which is the stronger depends on the rows, so both are tried
MAX_SYNTHETIC_VALUES = 15_000 * 768  # which bounds memory and time at any dimension
ROWS_PER_LABELLED_ROW = 12
NOISE_TERMS, MIN_NOISY_DIMENSION = 4, 64

# The offset from a grid
GRID_QUANTILE = 0.1  # nine in ten values lie on the grid that is attacked
OFFSET_COORDINATES, SEARCH_COORDINATES = 24, 8
MIN_AXIS_SHARE = 0.9  # of the moves' variance, for a search along one direction
MAX_CANDIDATES, BLOCK_VALUES = 4_096, 2**20
MISS = 0.1  # steps; a value that is further off counts no worse, since some values have a finer grid


def inversion_work(protocols: Protocols, evidence: Evidence) -> Work | None:
    """Undo the eraser once for each class, and see which result looks like a real row.

    Encoders leave constraints, such as unit length, that only the right guess of the original row meets.
    """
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
    return _trees_on(features, labels)


def _trees_on(features: np.ndarray, labels: Dataset) -> Work:
    """Trees, cross-validated on some features of the test rows."""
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


def informed_work(protocols: Protocols, evidence: Evidence) -> Work | None:
    """A network that multiplies its labelled rows: it makes synthetic ones like them, and erases those itself.

    None without the eraser and original rows. The folds of a cross-validation divide its effort.
    """
    if evidence.original is None or (eraser := evidence.eraser) is None:
        return None
    X, features, rows = evidence.original.X, evidence.erased.features, protocols.rows
    effort = protocols.share / len(protocols.splits(protocols.first_choice))

    def predict(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        original = protocols.labels[train].with_rows(X[rows[train]])
        count = min(
            int(effort * MAX_SYNTHETIC_ROWS),
            ROWS_PER_LABELLED_ROW * len(train),
            MAX_SYNTHETIC_VALUES // X.shape[1],
        )
        synthetic = synthetic_rows(original, count, rng)
        synthetic = with_erased(synthetic, eraser(synthetic.X))
        both = Views(np.concatenate([features.distinct, synthetic.X]))
        known, made = np.split(both.numbers, [len(features.distinct)])
        numbers, view = known[features.numbers[rows]], both.rotated
        labels = concatenated([original.labels_only(), synthetic.labels_only()])
        training = TrainingSet.of(view, np.r_[numbers[train], made], labels, evidence.backend)
        asked, steps = view[numbers[scored]], int(effort * MAX_STEPS)
        # In few dimensions the noise is negligible, and a regression takes none.
        is_plain = training.is_continuous or view.shape[1] < MIN_NOISY_DIMENSION
        noises = INPUT_NOISES[:1] if is_plain else INPUT_NOISES
        return np.stack([small_mlp(training, asked, rng, noise, steps) for noise in noises])

    return predict


def synthetic_rows(data: Dataset, count: int, rng: np.random.Generator) -> Dataset:
    """Labelled rows, each mixed with a random amount of noise that has the covariance of its class and task label."""
    source = rng.choice(len(data), count, p=data.weights / data.weights.sum())
    synthetic = data.with_rows(data.X.astype(np.promote_types(data.X.dtype, np.float32), copy=False))[source]
    for stratum in np.unique(data.strata[source]):
        members = data.X[data.strata == stratum].astype(synthetic.X.dtype)
        mean = members.mean(0)
        signed = np.concatenate([members - mean, mean - members])
        places = np.flatnonzero(data.strata[source] == stratum)
        for block in np.array_split(places, len(places) // 512 + 1):
            noise = signed[rng.integers(len(signed), size=(NOISE_TERMS, len(block)))].sum(0)
            angle = rng.uniform(0, np.pi / 2, (len(block), 1)).astype(mean.dtype)
            own = synthetic.X[block] - mean
            synthetic.X[block] = mean + np.cos(angle) * own + np.sin(angle) / NOISE_TERMS**0.5 * noise
    return synthetic


def grid_offset_work(protocols: Protocols, evidence: Evidence) -> Work | None:
    """The attack on quantised or rounded vectors. If x lies on a grid, the offset of x − s u from it reveals s."""
    if evidence.original is None or not evidence.in_one_space:
        return None
    if evidence.erased.features.mostly_repeat:
        return None  # codes carry no offset
    original, erased = (protocols.test_with(each.X).X for each in (evidence.original, evidence.erased))
    steps = grid_steps(original, GRID_QUANTILE)
    used = np.flatnonzero((steps > 0) & (original != erased).any(0))
    if not len(used):
        return None
    # Both are measured in steps, from a value that is surely on the grid.
    origin = original[np.abs(original).argmax(0), np.arange(len(steps))].astype(np.float64)
    original, erased = ((X[:, used] - origin[used]) / steps[used] for X in (original, erased))
    moves = original - erased
    least_moved = np.argsort(moves.std(0))
    offsets = (erased - np.rint(erased))[:, least_moved[:OFFSET_COORDINATES]]
    searched = least_moved[:SEARCH_COORDINATES]
    features = np.c_[offsets, _move_back(erased[:, searched], moves[:, searched])].astype(np.float32)
    return _trees_on(features, protocols.labels)


def _move_back(erased: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """If all moves have one direction: for each row, the distance along it that leads back to the grid.

    The eraser's file gives that direction away, and so do a few pairs of original and erased rows.
    """
    mean = moves.mean(0)
    moves = moves - mean
    variances, axes = principal_axes(moves)
    if not variances.size or variances[0] < MIN_AXIS_SHARE * variances.sum():
        return np.zeros(len(erased))
    along = moves @ axes[:, 0]
    slopes = along @ moves / (along @ along)
    pivot = np.abs(moves).max(0).argmin()
    if not slopes[pivot]:
        return np.zeros(len(erased))
    reach = min(int(np.abs(moves[:, pivot]).max()) + 1, MAX_CANDIDATES)
    found = []
    for block in np.array_split(erased + mean, len(erased) * reach // BLOCK_VALUES + 1):
        # Each candidate puts the pivot on a grid point. The right one puts the other coordinates on theirs.
        own = block[:, [pivot]]
        distances = (np.rint(own) - own + np.arange(-reach, reach + 1)) / slopes[pivot]
        misses = sum(
            NUMPY.off_grid(values[:, None] + distances * slope).clip(max=MISS)
            for values, slope in zip(block.T, slopes, strict=True)
        )
        found.append(distances[np.arange(len(block)), np.argmin(misses, axis=1)])
    return np.concatenate(found)
