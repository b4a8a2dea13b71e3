"""A sketch of the fitted rows. It tells an audit what share of its rows were fitted on, and confirms no single one."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

BUCKETS, BLOCK = 2**14, 1024
MIN_VARIANCE = 6.0  # of a bucket, to which a row adds 1: too much to tell whether one row is there
SIGNIFICANT = 3.5  # standard errors
PROJECTIONS, STEP = (
    8,
    1 / 32,
)  # near copies agree in this many projections, rounded to this share of their length
TENSOR = "-1/sketch"
EVERY_HASH, FORMER_SIZE = 2**64 - 1, 2048


def scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser. Saved sketches depend on it, so it must never change."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def row_hashes(X: np.ndarray) -> np.ndarray:
    """64 bits a row, the same in every float type that holds the row's float32 values."""
    multipliers = scramble(np.arange(1, X.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    sums = np.empty(len(X), np.uint64)
    for start in range(0, len(X), BLOCK):
        bits = np.ascontiguousarray(X[start : start + BLOCK], np.float32).view(np.uint32)
        sums[start : start + BLOCK] = np.einsum("ij,j->i", bits, multipliers)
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
    """A count sketch: each row adds 1 or −1 to a bucket, once by its exact hash and once by its coarse one.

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
        header["sketch"], tensors[TENSOR] = [self.rows, self.limit], self.counts.astype(np.float16)

    @classmethod
    def taken_from(cls, header: dict[str, Any], tensors: dict[str, np.ndarray]) -> "Sketch | None":
        """Remove it from a file's header and tensors. Earlier formats hold the smallest exact hashes, sorted."""
        if (hashes := tensors.pop("fitted", None)) is not None:
            if hashes.dtype != np.uint64 or hashes.ndim != 1:
                raise ValueError("its row hashes are malformed")
            limit = int(hashes[-1]) if len(hashes) >= FORMER_SIZE else EVERY_HASH
            return cls(_counted(hashes), len(hashes), limit) if len(hashes) else None
        if (counts := tensors.pop(TENSOR, None)) is None:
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
        noisy = self.counts + np.sqrt(max(MIN_VARIANCE - variance, 0)) * rng.standard_normal(BUCKETS)
        reach = 3 * np.sqrt(
            max(variance, MIN_VARIANCE)
        )  # a row that recurs in many batches must not stand out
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
