"""The labelled rows that an adversary is trained on."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from efface._data.dataset import Dataset
from efface._numerics.backend import CPU, Backend
from efface.auditing.adversaries.targets import clipped_targets


@dataclass(frozen=True)
class TrainingSet:
    """Labelled rows, of which equal ones are merged: their `weights` are summed, and their `targets` averaged.

    So an eraser with few outputs is attacked at the cost of those few. `groups` has one of each row's groups.
    """

    X: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    is_continuous: bool
    backend: Backend = CPU

    @classmethod
    def of(
        cls, values: np.ndarray, codes: np.ndarray, labels: Dataset, backend: Backend = CPU
    ) -> "TrainingSet":
        """Row i of `labels` is `values[codes[i]]`."""
        rows = np.flatnonzero(labels.weights)
        used, first, inverse = np.unique(codes[rows], return_index=True, return_inverse=True)
        merge = csr_array((labels.weights[rows], (inverse, rows)), (len(used), len(labels)))
        weights = merge.sum(1)
        targets = (merge @ clipped_targets(labels) / weights[:, None]).astype(np.float32)
        return cls(
            values[used], targets, weights, labels.group_ids[rows[first]], not labels.n_classes, backend
        )

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: np.ndarray) -> "TrainingSet":
        arrays = {name: getattr(self, name)[rows] for name in ("X", "targets", "weights", "groups")}
        return replace(self, **arrays)

    @property
    def centred_targets(self) -> np.ndarray:
        return np.asarray(self.targets - np.average(self.targets, axis=0, weights=self.weights), np.float32)
