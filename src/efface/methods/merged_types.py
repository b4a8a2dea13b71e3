"""Whether an eraser merges types of row, as erasing a batch does when the batches hold them in other proportions.

The types need no labels. They are the clusters that lie clearly apart, and that several classes share.
"""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import squareform
from sklearn.metrics import euclidean_distances

from efface._data.dataset import Dataset
from efface._numerics.neighbours import search
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Step

CHECKED_ROWS, MAX_TYPES, N_VOTERS = 1_000, 12, 10
MIN_TYPE_ROWS = 30
APART, MERGED = 0.97, 0.75  # shares of a type's voters that are of that type


def merged_types(steps: Sequence[Step], data: Dataset) -> str | None:
    """What to tell the user, if these steps merge types of these rows."""
    sample = data[np.random.default_rng(0).permutation(len(data))[:CHECKED_ROWS]]
    if len(sample) < 2 * MIN_TYPE_ROWS or not sample.n_classes:
        return None
    X = sample.X.astype(np.float64)
    before = _rescaled(X)
    tree, everyone = ward(squareform(euclidean_distances(before), checks=False)), np.arange(len(X))
    columns = [each.attribute.as_classes().values for each in sample.by_attribute().values()]
    columns = [
        each for each in columns if len(each) - np.unique(each, return_counts=True)[1].max() >= N_VOTERS
    ]
    if not columns:
        return None
    # A type spans the classes of every column. A cluster that one column makes is meant to be merged.
    voters = [_voters(before, sets) for sets in (everyone, *columns)]
    voters_after = None
    for count in range(MAX_TYPES, 1, -1):
        types = fcluster(tree, count, "maxclust")
        is_type = np.all([_agreement(types, each) >= APART for each in voters], axis=0)
        is_type &= np.bincount(types) >= MIN_TYPE_ROWS
        if is_type.sum() < 2:
            continue
        if voters_after is None:
            after = _rescaled(run_steps(steps, X, np.float64))
            voters_after = [_voters(after, classes) for classes in columns]
        if (kept := min(_agreement(types, each)[is_type].mean() for each in voters_after)) < MERGED:
            return (
                f"The eraser merges types of row. The classes share {is_type.sum()} clusters that lay apart, "
                f"and now only {kept:.0%} of a row's neighbours from other classes are of its own. If the "
                "attribute is a batch, such as a site or donor, use Align (--method align). If not, give the "
                "types as the task, and erase only what they do not explain (--task COL --conditional)."
            )
    return None


def _rescaled(X: np.ndarray) -> np.ndarray:
    """Centred and of unit scale, so that float32 holds the distances."""
    X = X - X.mean(0)
    return np.asarray(X / (np.abs(X).max() or 1), np.float32)


def _voters(X: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Each row's nearest rows outside its own set."""
    return search(X, X, N_VOTERS, (sets, sets), euclidean=True)[0]


def _agreement(types: np.ndarray, voters: np.ndarray) -> np.ndarray:
    """For each type, the share of its rows' voters that are of that type."""
    return np.asarray(
        np.bincount(types, (types[voters] == types[:, None]).mean(1)) / np.bincount(types).clip(1)
    )
