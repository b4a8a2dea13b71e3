"""A small sample of row hashes, by which an audit notices rows that the eraser was fitted on."""

import numpy as np

SIZE = 2048
BLOCK = 1024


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


def merge(*hashes: np.ndarray) -> np.ndarray:
    """The smallest hashes: a uniform sample of the rows that is the same in any order."""
    return np.unique(np.concatenate(hashes))[:SIZE]


def of(X: np.ndarray) -> np.ndarray:
    return merge(row_hashes(X))


def share_seen(sketch: np.ndarray, X: np.ndarray) -> float:
    """Estimate the share of these rows that are among those sketched."""
    hashes = row_hashes(X)
    if len(sketch) == SIZE:
        hashes = hashes[hashes <= sketch[-1]]
    return float(np.isin(hashes, sketch).mean()) if len(hashes) else 0.0
