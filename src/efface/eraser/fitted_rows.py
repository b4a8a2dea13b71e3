"""What an eraser remembers of the rows that it was fitted on: a sketch and a summary. Neither holds a row."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from efface._utils.linalg import principal_axes, ridge

# The sketch
BUCKETS, HASHED_ROWS = 2**14, 1024
MIN_BUCKET_VARIANCE = 6.0  # of a bucket, to which a row adds 1: too much to tell whether one row is there
SIGNIFICANT = 3.5  # standard errors
# Near copies agree in this many projections, rounded to this share of their length.
PROJECTIONS, STEP = 8, 1 / 32
SKETCH_TENSOR = "-1/sketch"
EVERY_HASH, FORMER_SIZE = 2**64 - 1, 2048

# The summary
SAMPLE_ROWS = 2048
N_AXES = 16
MIN_ROWS = 20
TAIL = 0.01  # the share of fitted rows beyond each stored limit
UNIT_TOLERANCE = 4e-3  # rows of unit length stay within this through bfloat16
TIE_ROWS = RIDGE_ROWS = 512
RIDGES = (1, 0.1, 0.003)
MAX_VALUE = 1e15  # sums of squares must fit in float32
Erase = Callable[[np.ndarray], np.ndarray]


def scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser. Saved sketches depend on it, so it must never change."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def row_hashes(X: np.ndarray) -> np.ndarray:
    """64 bits a row, the same in every float type that holds the row's float32 values."""
    multipliers = scramble(np.arange(1, X.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    sums = np.empty(len(X), np.uint64)
    for start in range(0, len(X), HASHED_ROWS):
        bits = np.ascontiguousarray(X[start : start + HASHED_ROWS], np.float32).view(np.uint32)
        sums[start : start + HASHED_ROWS] = np.einsum("ij,j->i", bits, multipliers)
    return scramble(sums)


def coarse_hashes(X: np.ndarray) -> np.ndarray:
    """Like `row_hashes`, but mostly the same for a row that was embedded again, or stored in half precision."""
    bits = scramble(np.arange(1, X.shape[1] * PROJECTIONS + 1, dtype=np.uint64)).reshape(-1, PROJECTIONS)
    directions = (bits >> np.uint64(40)).astype(np.float32) / 2**23 - 1
    with np.errstate(all="ignore"):
        X = X.astype(np.float32, copy=False)
        lengths = np.sqrt(np.vecdot(X, X))[:, None] + np.float32(1e-30)
        return row_hashes(np.rint(np.c_[X @ directions / lengths, np.log(lengths)] / STEP) + 0)


def _signs_and_buckets(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (hashes >> np.uint64(20) & np.uint64(1)) * 2.0 - 1, (hashes % np.uint64(BUCKETS)).astype(int)


def _counted(hashes: np.ndarray) -> np.ndarray:
    signs, buckets = _signs_and_buckets(np.unique(hashes))
    return np.bincount(buckets, signs, BUCKETS).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Sketch:
    """Tells an audit what share of its rows were fitted on, and confirms no single one.

    It is a count sketch: each row adds 1 or −1 to a bucket, once by its exact hash and once by its coarse one.
    It holds only exact hashes up to `limit`, which is every one unless it comes from an earlier format.
    """

    counts: np.ndarray
    rows: int
    limit: int = EVERY_HASH

    @classmethod
    def of(cls, X: np.ndarray) -> "Sketch":
        return cls(_counted(np.r_[row_hashes(X), coarse_hashes(X)]), len(X))

    def store(self, header: dict[str, Any], tensors: dict[str, np.ndarray]) -> None:
        """Add it to a file's header and tensors."""
        header["sketch"], tensors[SKETCH_TENSOR] = [self.rows, self.limit], self.counts.astype(np.float16)

    @classmethod
    def taken_from(cls, header: dict[str, Any], tensors: dict[str, np.ndarray]) -> "Sketch | None":
        """Remove it from a file's header and tensors. Earlier formats hold the smallest exact hashes, sorted."""
        if (hashes := tensors.pop("fitted", None)) is not None:
            if hashes.dtype != np.uint64 or hashes.ndim != 1:
                raise ValueError("its row hashes are malformed")
            limit = int(hashes[-1]) if len(hashes) >= FORMER_SIZE else EVERY_HASH
            return cls(_counted(hashes), len(hashes), limit) if len(hashes) else None
        if (counts := tensors.pop(SKETCH_TENSOR, None)) is None:
            return None
        rows, limit = map(int, header.pop("sketch"))
        if counts.shape != (BUCKETS,) or not np.isfinite(counts).all() or not 0 <= limit <= EVERY_HASH:
            raise ValueError("its sketch is malformed")
        return cls(counts.astype(np.float32), rows, limit)

    def __add__(self, other: "Sketch") -> "Sketch":
        return Sketch(self.counts + other.counts, self.rows + other.rows, min(self.limit, other.limit))

    def blurred(self) -> "Sketch":
        """With as much noise as it takes to hide one row. Only one who has all the rows can recompute the noise."""
        rng = np.random.default_rng(list(hashlib.sha256(self.counts.tobytes()).digest()))
        variance = float(np.mean(self.counts**2))
        noisy = self.counts + np.sqrt(max(MIN_BUCKET_VARIANCE - variance, 0)) * rng.standard_normal(BUCKETS)
        # Clipped, so that a row that recurs does not stand out.
        reach = 3 * np.sqrt(max(variance, MIN_BUCKET_VARIANCE))
        return replace(self, counts=noisy.clip(-reach, reach).astype(np.float16).astype(np.float32))

    def share_of(self, batches: Iterable[np.ndarray]) -> float:
        """Estimate the share of these distinct rows that were sketched. It is 0 unless it is significant."""
        hashes = np.concatenate([np.c_[row_hashes(X), coarse_hashes(X)] for X in batches])
        exact, first = np.unique(hashes[:, 0], return_index=True)
        coarse = np.unique(hashes[first, 1])
        # Crowded rows share coarse hashes by chance, with each other and so with the sketched rows.
        by_chance = 2 * (1 - len(coarse) / len(exact)) * self.rows / len(coarse)
        return max(self._share(exact[exact <= np.uint64(self.limit)]), self._share(coarse, by_chance))

    def _share(self, hashes: np.ndarray, by_chance: float = 0.0) -> float:
        if not len(hashes):
            return 0.0
        signs, buckets = _signs_and_buckets(hashes)
        share = float(signs @ self.counts[buckets]) / len(hashes) - by_chance
        # A sparse sketch has counts far from normal, so the error is at least that of one row.
        error = max(np.sqrt(np.mean(self.counts**2) / len(hashes)), 1 / len(hashes))
        return min(share, 1.0) if share > SIGNIFICANT * error else 0.0


class Sample:
    """A uniform sample of a stream of rows. Samples from several machines can be added.

    It keeps the rows with the smallest pseudo-random keys, so the same stream gives the same sample.
    """

    def __init__(self, X: np.ndarray | None = None) -> None:
        self._keys = np.empty(0, np.uint64)
        self._rows = np.empty((0, 0), np.float32)
        if X is not None:
            self.add(X)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def rows(self) -> np.ndarray:
        """The sampled rows as float32, in random order."""
        return self._rows[np.argsort(self._keys, kind="stable")]

    def add(self, X: np.ndarray) -> None:
        """Add a batch of rows, in place."""
        # The position keeps the copies of a repeated row from being all in the sample, or all out.
        positions = scramble(np.arange(1, len(X) + 1, dtype=np.uint64))
        self._add(scramble(row_hashes(X[:, :16]) + positions), X)

    def update(self, other: "Sample") -> None:
        """Add another sample's rows, in place."""
        self._add(other._keys, other._rows)

    def __add__(self, other: "Sample") -> "Sample":
        both = Sample()
        both.update(self)
        both.update(other)
        return both

    def _add(self, keys: np.ndarray, X: np.ndarray) -> None:
        n_old = len(self)
        kept = np.zeros(n_old + len(keys), bool)
        kept[np.argsort(np.concatenate([self._keys, keys]), kind="stable")[:SAMPLE_ROWS]] = True
        old, new = kept[:n_old], kept[n_old:]
        if n_old == SAMPLE_ROWS:  # overwriting the evicted rows saves a copy of the sample for each batch
            self._keys[~old], self._rows[~old] = keys[new], X[new]
        elif new.any():
            rows = X[new].astype(np.float32, copy=False)
            self._keys = np.concatenate([self._keys[old], keys[new]])
            self._rows = np.concatenate([self._rows[old], rows]) if n_old else rows


@dataclass(frozen=True)
class Summary:
    """The fitted rows' distribution, with which `check` compares other rows.

    The directions come from one half of a sample, and the limits from the other, as new rows would give them.
    `lengths` and `residuals` each hold a low limit, the median and a high limit.
    """

    n_rows: np.ndarray  # in each half
    mean: np.ndarray
    scale: np.ndarray  # each coordinate's standard deviation
    axes: np.ndarray  # the leading principal axes of the standardised rows
    axis_variances: np.ndarray
    lengths: np.ndarray
    residuals: np.ndarray  # a row's squared distance from the axes
    residual_mean: np.ndarray
    unit_share: np.ndarray  # of rows of unit length
    integer_share: np.ndarray
    tie_rates: np.ndarray  # of equal non-zero values: in one coordinate of two rows, and in one row
    erased_axis: np.ndarray  # a direction that erasure flattens, in standardised coordinates
    erased_scores: np.ndarray  # along it: the erased mean, and the mean squares about that before and after
    small_move: np.ndarray  # the low limit of how far the eraser moves a row, or 0 if that is not known

    def for_other_steps(self) -> "Summary":
        """For an eraser that takes the same input, but moves it by other amounts."""
        return replace(self, small_move=np.zeros_like(self.small_move))

    def standardised(self, X: np.ndarray) -> np.ndarray:
        return np.asarray((X - self.mean) / self.scale)


def project(Z: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' coordinates along the axes, and what is left of the rows."""
    axes = axes.astype(Z.dtype)
    scores = Z @ axes.T
    return scores, Z - scores @ axes


def squared_lengths(X: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", X, X, dtype=np.float64))


def has_unit_length(X: np.ndarray) -> np.ndarray:
    return np.asarray(abs(np.sqrt(squared_lengths(X)) - 1) < UNIT_TOLERANCE)


def holds_integers(X: np.ndarray) -> np.ndarray:
    return np.asarray((np.rint(X) == X).all(1) & X.any(1))


def count_ties(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ties and the pairs, within columns and within rows. A quantiser has one scale for either, or for all."""
    block = X[:TIE_ROWS, :TIE_ROWS]
    n_ties, n_pairs = np.transpose([_column_ties(block), _column_ties(block.T)])
    return n_ties, n_pairs


def _column_ties(X: np.ndarray) -> tuple[int, int]:
    """Over the coordinates and the pairs of different rows: how many have equal non-zero values, of how many.

    The tenth of the coordinates with the most ties is left out, since encoders have a few constant ones.
    """
    distinct = list({row.tobytes(): row for row in X}.values())
    columns = np.sort(np.array(distinct).T, axis=1)
    n_columns, n_rows = columns.shape
    is_new = np.ones(columns.shape, bool)
    is_new[:, 1:] = (columns[:, 1:] != columns[:, :-1]) | (columns[:, 1:] == 0)
    run_starts = np.maximum.accumulate(np.where(is_new, np.arange(n_rows), 0), axis=1)
    ties = np.sort((np.arange(n_rows) - run_starts).sum(1))[: n_columns - n_columns // 10]
    return int(ties.sum()), len(ties) * n_rows * (n_rows - 1) // 2


def _limits(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.quantile(values, [TAIL, 0.5, 1 - TAIL]))


def _flattened_axis(Z: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The direction that best predicts a row's main move, by ridge regression on the first rows."""
    moves = moves - moves.mean(0)
    target = (moves @ principal_axes(moves, count=1)[1]).sum(1)[:RIDGE_ROWS]  # zeros, if nothing moves
    train = Z[:RIDGE_ROWS].astype(np.float64)
    unit = squared_lengths(train).mean()
    directions = np.transpose([ridge(train, target, share * unit + 1e-12) for share in RIDGES])
    variance_left = ((Z - moves) @ directions).var(0) / ((Z @ directions).var(0) + 1e-30)
    best = directions[:, variance_left.argmin()]
    return np.asarray(best / (np.linalg.norm(best) or 1))


def summarise(rows: np.ndarray, erase: Erase) -> Summary | None:
    """Describe a sample in random order. Returns None if its rows are too few, all alike or too large for float32."""
    if len(rows) < MIN_ROWS or not abs(rows).max() < MAX_VALUE:
        return None
    train, held = rows[::2], rows[1::2]
    mean = train.mean(0, np.float64).astype(np.float32)
    deviations = train.std(0, np.float64)
    # A coordinate that is nearly constant, or seldom used, must not outweigh the others.
    scale = np.maximum(deviations, 0.5 * deviations.mean() or 1).astype(np.float32)
    Z_train, Z_held = (train - mean) / scale, (held - mean) / scale
    n_axes = max(1, min(N_AXES, rows.shape[1] // 2, len(train) // 10))
    axes = principal_axes(Z_train, count=n_axes)[1].T.astype(np.float16)
    if not len(axes):
        return None
    scores, residuals = project(Z_held, axes)

    moves = rows - erase(rows)
    erased_axis = _flattened_axis(Z_train, moves[::2] / scale)
    before, after = Z_held @ erased_axis, (Z_held - moves[1::2] / scale) @ erased_axis
    n_ties, n_pairs = count_ties(rows)
    values = {
        "n_rows": len(held),
        "mean": mean,
        "scale": scale,
        "axis_variances": np.mean(scores**2, 0),
        "lengths": _limits(np.sqrt(squared_lengths(rows))),
        "residuals": _limits(squared_lengths(residuals)),
        "residual_mean": squared_lengths(residuals).mean(),
        "unit_share": has_unit_length(rows).mean(),
        "integer_share": holds_integers(rows).mean(),
        "tie_rates": n_ties / np.maximum(n_pairs, 1),
        "erased_axis": erased_axis,
        "erased_scores": [after.mean(), np.mean((before - after.mean()) ** 2), after.var()],
        "small_move": _limits(np.sqrt(squared_lengths(moves)))[0],
    }
    arrays: dict[str, np.ndarray] = {name: np.array(value, np.float32) for name, value in values.items()}
    is_finite = all(np.isfinite(array).all() for array in arrays.values())
    return Summary(axes=axes, **arrays) if is_finite else None
