"""Standardising and whitening."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Standardiser:
    """Gives every coordinate that varies at all unit variance, however little it varied."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray) -> "Standardiser":
        deviation = X.std(0, dtype=np.float64)
        return cls(X.mean(0, dtype=np.float64), np.where(np.ptp(X, axis=0) > 0, deviation, np.inf))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return np.asarray((X - self.mean) / self.deviation, np.float32)
