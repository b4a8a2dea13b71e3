"""Aligning the batches of one attribute.

1. Shift each batch by a stiff field, from wide clusters to narrow ones, until like kinds meet.
2. In each cluster, scale and rotate each batch towards the pooled shape.
3. Shift each batch by a suppler field, for what is left.

Batches are compared only within clusters, so they may hold the kinds in any proportions. If some then overlap
no others, and one shift explains that, the three steps are taken again after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from efface._data.labels import Labels
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Atlas, BatchShift, PickBatch, Step
from efface.errors import InputError
from efface.methods.align.clusters import CLUSTER_ROWS, MIN_ROWS, UNTYPED, Batches, Clusters, k_means
from efface.methods.align.groups import Cells, far_shifts, linked_groups
from efface.methods.align.moves import fit_shift, fit_turn
from efface.methods.align.reference import atlas_of, draw_rows, metric_of, with_cells

REFERENCE = "the reference"
REFERENCE_ROWS = 6_000, 30_000  # the fewest and the most that stand in for it
N_CLUSTERS, MAX_CLUSTERS = 24, 192
MIN_PARTED = 0.15  # of neighbours, that lie in different clusters
# The soft clusters' variances: a share of a row's squared length, and of that between neighbours.
WIDE, NARROW = 0.04, 0.2
STIFF, SUPPLE = 30.0, 1.5  # the penalty on neighbours that move apart, in the first shift and in the last
DAMPING = 0.15
N_PASSES, N_TURNS = 6, 2


@dataclass(frozen=True)
class Alignment:
    """`steps` go from a `PickBatch` to an `Atlas`. `groups` are the names of batches that overlap."""

    steps: Sequence[Step]
    groups: list[list[str]]
    too_small: list[str]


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
    picker, *earlier = reference or [_empty_picker(attribute, X)]
    atlas = earlier.pop() if earlier else None
    assert isinstance(picker, PickBatch)
    sizes = np.bincount(batch.values[batch.known], minlength=len(batch.names))
    new = [number for number, name in enumerate(batch.names) if sizes[number] and name not in picker.batches]
    fitted = [number for number in new if sizes[number] >= MIN_ROWS]
    too_small = [batch.names[number] for number in new if sizes[number] < MIN_ROWS]
    if len(fitted) + bool(reference) < 2:
        wanted = "a new batch" if reference else "two batches"
        raise InputError(f"Align needs {wanted} of at least {MIN_ROWS} rows.")

    rows = [rng.permutation(np.flatnonzero(batch.values == number)) for number in fitted]
    parts, names = [(X[each], types[each]) for each in rows], [batch.names[number] for number in fitted]
    if isinstance(
        atlas, Atlas
    ):  # random rows stand in for the earlier batches, as one that stays where it is
        drawn = draw_rows(atlas, np.clip(3 * sizes[fitted].sum(), *REFERENCE_ROWS), rng)
        parts.insert(0, (drawn, np.full(len(drawn), UNTYPED)))
    X, types = (np.concatenate(each) for each in zip(*parts, strict=True))
    batches = Batches(np.repeat(np.arange(len(parts)), [len(part) for part, _ in parts]), types, len(parts))
    moving = range(bool(reference), batches.count)

    centre, neighbours = X.mean(0, dtype=np.float64).astype(np.float32), batches.neighbours(X)
    scale = _scale(X, neighbours)
    Y = (X - centre) / scale
    cells = Cells.of(Y, batches, rng)
    moves, aligned, groups = _moves(Y, batches, moving, neighbours, cells, smoothness, rng)

    means, is_new, start = cells.means(Y), cells.owners >= moving.start, len(picker.batches)
    metric = atlas.metric if isinstance(atlas, Atlas) else metric_of(Y - means[cells.member])
    owners = start + cells.owners[is_new] - moving.start
    picker = with_cells(picker, means[is_new] * scale + centre, owners, metric)
    steps = [
        replace(picker, batches=[*picker.batches, *names, *too_small]),
        *earlier,
        *(_in_given_units(move, centre, scale, start) for move in moves),
        atlas_of(aligned * scale + centre, metric, rng),
    ]
    members = np.array([REFERENCE] * moving.start + names, object)
    return Alignment(steps, [members[groups == each].tolist() for each in np.unique(groups)], too_small)


def _moves(
    X: np.ndarray,
    batches: Batches,
    moving: range,
    neighbours: np.ndarray,
    cells: Cells,
    smoothness: float,
    rng: np.random.Generator,
) -> tuple[list[BatchShift], np.ndarray, np.ndarray]:
    """The steps, the rows after them, and each batch's group."""
    moves, aligned = _local_moves(X, batches, moving, neighbours, smoothness, rng)
    groups = linked_groups(aligned, cells)
    anchor = 0 if moving.start else int(np.bincount(batches.numbers).argmax())
    if (shifts := far_shifts(aligned, batches, groups, neighbours, anchor, rng)).any():
        zeros = np.zeros(X.shape[1], np.float32)
        far = BatchShift(moving.start, zeros, zeros[:, None], zeros[:1], shifts[moving, None])
        moves, aligned = _local_moves(_moved(far, X, batches), batches, moving, neighbours, smoothness, rng)
        moves, groups = [far, *moves], linked_groups(aligned, cells)
    return moves, aligned, groups


def _local_moves(
    X: np.ndarray,
    batches: Batches,
    moving: range,
    neighbours: np.ndarray,
    smoothness: float,
    rng: np.random.Generator,
) -> tuple[list[BatchShift], np.ndarray]:
    # Kinds that lie far from the centre lie far from each other too, so wider clusters still tell them apart.
    wide = np.maximum(WIDE * np.vecdot(X, X), NARROW)[:, None]
    narrowing = [*np.geomspace(wide, NARROW, N_PASSES, dtype=np.float32)[:-1], NARROW]
    count = _enough_clusters(X, batches, neighbours, rng)
    clusters = Clusters.of(X, batches.types, count, rng)
    moves = [fit_shift(X, batches, moving, neighbours, clusters, narrowing, STIFF * smoothness)]
    X = _moved(moves[-1], X, batches)
    for _ in range(N_TURNS):
        clusters = Clusters.of(X, batches.types, count // 2, rng)
        moves.append(fit_turn(X, batches, moving, clusters, NARROW, DAMPING * smoothness))
        X = _moved(moves[-1], X, batches)
    clusters = Clusters.of(X, batches.types, count, rng)
    moves.append(
        fit_shift(X, batches, moving, neighbours, clusters, [NARROW] * N_PASSES, SUPPLE * smoothness)
    )
    return moves, _moved(moves[-1], X, batches)


def _enough_clusters(
    X: np.ndarray, batches: Batches, neighbours: np.ndarray, rng: np.random.Generator
) -> int:
    """Clusters that seldom part neighbours are whole kinds, or several. It takes enough to cut through the kinds."""
    centred = np.concatenate([X[rows] - X[rows].mean(0) for rows in batches.slices])
    count = N_CLUSTERS
    while count < min(MAX_CLUSTERS, len(X) // CLUSTER_ROWS):
        member = k_means(centred, count, rng)[1]
        if np.mean(member[neighbours] != member[:, None]) >= MIN_PARTED:
            break
        count *= 2
    return count


def _moved(step: BatchShift, X: np.ndarray, batches: Batches) -> np.ndarray:
    steps = [_empty_picker("", X[:1]), step.converted(np.float32)]
    return run_steps(steps, X, batches=[batches.numbers[:, None]])


def _scale(X: np.ndarray, neighbours: np.ndarray) -> float:
    """The typical distance between neighbours, over √2: about the radius of one kind of row."""
    gaps = np.linalg.norm((X - X[neighbours[:, 0]]).astype(np.float64), axis=1)
    if not gaps.any():
        raise InputError(
            "Within each batch the vectors are copies of a few, so their shapes cannot be compared."
        )
    return float(np.median(gaps[gaps > 0]) / np.sqrt(2))


def _empty_picker(attribute: str, X: np.ndarray) -> PickBatch:
    centre = X.mean(0, dtype=np.float64).astype(np.float32)
    return PickBatch(attribute, [], centre, np.empty((X.shape[1], 0)), np.empty(0), np.empty((0, 1)))


def _in_given_units(move: BatchShift, centre: np.ndarray, scale: float, start: int) -> BatchShift:
    """Its `turns` are ratios, and need no change."""
    return replace(move, start=start, centre=centre, weight=move.weight / scale, shifts=move.shifts * scale)
