"""Aligning the batches of one attribute.

Mixtures say where each row should lie. The saved steps then approximate that: a scaled rotation of each batch,
which changes none of its neighbours, and a shift that varies smoothly, which changes few.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from efface._data.labels import Labels
from efface._numerics.clusters import MIN_MEAN_ROWS, k_means, nearness
from efface._numerics.neighbours import nearest
from efface._utils.messages import some
from efface.eraser.batches import Atlas, BatchRotation, BatchShift, PickBatch
from efface.eraser.steps import Step
from efface.errors import InputError
from efface.methods.align.batches import UNTYPED, Batches, leading_axes, softmax
from efface.methods.align.mixture import BatchMixture
from efface.methods.align.reference import atlas_of, draw_rows, with_batches

REFERENCE = "the reference"
HELD = -1  # the group of batches that are left where they are
REFERENCE_ROWS = 3_000, 15_000  # the fewest and the most that stand in for it
MAX_MIXTURES, MIXTURE_ROWS = 8, 20_000  # a mixture of few rows depends on its start, so several are averaged
N_NEIGHBOURS, SEARCHED_ROWS = 5, 1_024
N_GATES, GATE_HEAT = 50, 4.0
NEIGHBOUR_PENALTY, RIDGE = 3.0, 0.1
TOO_SMALL = f"A batch of fewer than {MIN_MEAN_ROWS} rows is left where it is"
AMBIGUOUS = (
    "A batch that holds just one of several similar types is left where it is, lest it move onto another"
)
ALONE = "There is only one batch, which stays where it is and can serve as a reference"


@dataclass(frozen=True)
class Alignment:
    """`steps` go from a `PickBatch` to an `Atlas`. Each of the `groups` names batches that share types."""

    steps: Sequence[Step]
    groups: list[list[str]]
    warnings: list[str]
    failure: str | None


def align(
    X: np.ndarray,
    batch: Labels,
    types: np.ndarray,
    attribute: str,
    reference: Sequence[Step],
    smoothness: float,
    rng: np.random.Generator,
) -> Alignment:
    """Fit the batches that the `reference` steps lack. Without any, that is all of them."""
    centre = X.mean(0, dtype=np.float64).astype(np.float32)
    empty = PickBatch(attribute, [], centre, np.empty((len(centre), 0)), np.empty(0), np.empty((0, 1)))
    picker, *earlier = reference or [empty]
    atlas = earlier.pop() if earlier else None
    assert isinstance(picker, PickBatch) and isinstance(atlas, Atlas | None)
    new = {name: np.flatnonzero(batch.values == number) for number, name in enumerate(batch.names)}
    new = {name: rng.permutation(rows) for name, rows in new.items() if name not in picker.batches}
    too_small = [name for name, rows in new.items() if len(rows) < MIN_MEAN_ROWS]
    fitted = {name: rows for name, rows in new.items() if name not in too_small}
    if not fitted and (reference or len(X) < MIN_MEAN_ROWS or len(new) > len(X) / 2):
        raise InputError(f"Align needs a new batch of at least {MIN_MEAN_ROWS} rows.")
    fitted = fitted or {too_small[0]: np.arange(len(X))}  # as one batch, they all stay where they are
    start = len(picker.batches)
    picker, metric = with_batches(picker, [X[rows] for rows in fitted.values()], atlas, rng)
    picker = replace(picker, batches=list(dict.fromkeys([*picker.batches, *fitted, *too_small])))
    parts = [(X[rows], types[rows]) for rows in fitted.values()]
    if atlas is not None:  # random rows stand in for the earlier batches
        drawn = draw_rows(atlas, np.clip(3 * len(X), *REFERENCE_ROWS), rng)
        parts.insert(0, (drawn, np.full(len(drawn), UNTYPED)))
    moves, aligned, groups = _moves(parts, atlas is not None, smoothness, rng)
    names = np.array([REFERENCE, *fitted], object)[-len(parts) :]
    linked = [groups == each for each in np.unique(groups[groups != HELD])]
    unmoved = {
        TOO_SMALL: too_small,
        AMBIGUOUS: names[groups == HELD],
        ALONE: names if len(names) == 1 else [],
    }
    has_labels, failure = np.array([(own != UNTYPED).any() for _, own in parts]), None
    if len(linked) > 1 and not all(has_labels[each].any() for each in linked):
        failure = (
            f"The fit found too little in common between {len(linked)} groups of batches, so it did not merge "
            f"them: {'; '.join(some(list(names[each]), 3) for each in linked[:5])}. If they share types, fit "
            "them together and label some rows of each with their type, as y (--task)."
        )
    return Alignment(
        [picker, *earlier, *(replace(move, start=start) for move in moves), atlas_of(aligned, metric, rng)],
        [names[each].tolist() for each in linked],
        [f"{reason}: {some(list(batches))}." for reason, batches in unmoved.items() if len(batches)],
        failure,
    )


def _moves(
    parts: list[tuple[np.ndarray, np.ndarray]],
    has_reference: bool,
    smoothness: float,
    rng: np.random.Generator,
) -> tuple[list[BatchShift], np.ndarray, np.ndarray]:
    """From each batch's rows and types: the steps, the rows after them, and each batch's group."""
    X, types = (np.concatenate(each) for each in zip(*parts, strict=True))
    numbers = np.repeat(np.arange(len(parts)), [len(part) for part, _ in parts])
    centre = X.mean(0, dtype=np.float64).astype(np.float32)
    X -= centre
    axes = leading_axes(X)
    scale = float(np.std(X @ axes, dtype=np.float64))
    X /= scale
    batches = Batches(X, numbers, types, _neighbours(X @ axes, numbers), has_reference)
    targets, groups = _targets(batches, axes, rng)
    rotation, rotated = _fit_rotation(batches, targets, axes)
    shift, aligned = _fit_shift(replace(batches, X=rotated), targets, axes, smoothness, rng)
    moves = [
        replace(move, centre=centre, weight=move.weight / scale, shifts=move.shifts * scale)
        for move in (rotation, shift)
    ]
    return [move.converted(np.float32) for move in moves], aligned * scale + centre, groups


def _neighbours(Z: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Each row's nearest rows, among a part of its own batch."""
    found = []
    for rows in np.split(np.arange(len(Z)), np.cumsum(np.bincount(batch))[:-1]):
        for part in np.array_split(rows, -(-len(rows) // SEARCHED_ROWS)):
            found.append(part[nearest(Z[part], Z[part], N_NEIGHBOURS, np.arange(len(part)), euclidean=True)])
    return np.concatenate(found)


def _targets(batches: Batches, axes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Where each row should lie, and each batch's group. Groups that share no type are aligned separately."""
    if len(batches.slices) == 1:
        return batches.X, np.zeros(1, int)
    first = BatchMixture(batches, axes, rng)
    linked = first.groups()
    linked[first.ambiguous() & (np.bincount(linked)[linked] > 1)] = HELD
    if not linked.any():
        count = np.clip(MIXTURE_ROWS // len(batches.X), 1, MAX_MIXTURES)
        others = (BatchMixture(batches, axes, rng).targets() for _ in range(count - 1))
        return sum(others, first.targets()) / int(count), linked
    targets, groups = batches.X.copy(), np.full(len(linked), HELD)
    for each in np.unique(linked[linked != HELD]):
        rows = linked[batches.numbers] == each
        targets[rows], parts = _targets(batches.only(rows), axes, rng)
        groups[linked == each] = np.where(parts == HELD, HELD, groups.max() + 1 + parts)
    return targets, groups


def _fit_rotation(
    batches: Batches, targets: np.ndarray, axes: np.ndarray
) -> tuple[BatchRotation, np.ndarray]:
    """The rotation, scale and shift along the axes that take each batch nearest to its targets (Procrustes)."""
    X, identity, shifts, changes = batches.X.copy(), np.eye(axes.shape[1]), [], []
    for rows in batches.slices[batches.has_reference :]:
        Z, wanted = X[rows] @ axes, targets[rows] @ axes
        centred = Z - Z.mean(0)
        # The identity settles the axes along which a small batch does not vary.
        left, singular, right = np.linalg.svd(centred.T @ wanted + RIDGE * identity)
        near = batches.neighbours[rows, 0] - rows.start
        before, after = (np.median(np.linalg.norm(each - each[near], axis=1)) + 1e-3 for each in (Z, wanted))
        overall = singular.sum() / (np.square(centred).sum() + RIDGE * len(identity))
        # A batch is scaled only as far as its noise and its layout agree.
        matrix = left @ right * np.median([1, after / before, overall])
        changes.append(matrix - identity)
        shifts.append([wanted.mean(0) - Z.mean(0) @ matrix])
        X[rows] += (Z @ changes[-1] + shifts[-1]) @ axes.T
    zeros = np.zeros(X.shape[1])
    return BatchRotation(0, zeros, zeros[:, None], zeros[:1], np.array(shifts), axes, np.array(changes)), X


def _fit_shift(
    batches: Batches, targets: np.ndarray, axes: np.ndarray, smoothness: float, rng: np.random.Generator
) -> tuple[BatchShift, np.ndarray]:
    """Least squares of what is left on each row's soft clusters, with a penalty on neighbours that move apart."""
    X, Z, shifts = batches.X.copy(), targets @ axes, []
    centres, member = k_means(Z, N_GATES, rng)
    width = GATE_HEAT * max(float(np.square(Z - centres[member]).mean()), 1e-3)
    gates = softmax(nearness(X @ axes, centres) / width)
    for rows in batches.slices[batches.has_reference :]:
        left, jumps = targets[rows] - X[rows], gates[rows] - gates[batches.neighbours[rows, 0]]
        penalty = smoothness * NEIGHBOUR_PENALTY * jumps.T @ jumps + RIDGE * np.eye(len(centres))
        local = np.linalg.solve(gates[rows].T @ gates[rows] + penalty, gates[rows].T @ (left - left.mean(0)))
        shifts.append(left.mean(0) + local)
        X[rows] += gates[rows] @ shifts[-1]
    weight, bias = axes @ centres.T / width, -np.vecdot(centres, centres) / (2 * width)
    return BatchShift(0, np.zeros(X.shape[1]), weight, bias, np.array(shifts)), X
