"""Less noisy targets for a continuous attribute.

Where the rows explain little of the attribute, a probe spends its few batches on the noise in the labels.
"""

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels
from efface.auditing.adversaries.models import rbf
from efface.auditing.adversaries.targets import RANK, TrainingSet, training_targets

MAX_KERNEL_ROWS = 6_000
OWN_SHARE = 0.15  # of a row's own rank, so that probes can still learn what the kernel misses


def smoothed_ranks(data: Dataset, rng: np.random.Generator) -> Labels:
    """The attribute's ranks, drawn most of the way towards their prediction by kernel ridge regression."""
    rows = data.sample_rows(MAX_KERNEL_ROWS, rng)
    predicted = rbf(TrainingSet.of(data.X, rows, data.labels_only()[rows]), data.X, rng)[:, RANK]
    ranks = training_targets(data)[:, RANK]
    return Labels((1 - OWN_SHARE) * predicted.astype(np.float64) + OWN_SHARE * ranks)
