"""The adversary that may call the eraser, as anyone who has its file can.

It multiplies its labelled rows: it makes synthetic ones like them, erases those, and trains a network on them.
"""

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Transform, with_erased
from efface.measures.adversaries import Informed, mlp
from efface.measures.features import RobustScaler

MAX_VALUES = 50_000 * 768  # in all the synthetic rows, which bounds memory and time at any dimension
ROWS_PER_LABELLED_ROW = 12
NOISE_TERMS = 4


def informed_output(
    adversary: Informed, original: Dataset, transform: Transform, X_test: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`original` are labelled rows before erasure, and `X_test` erased rows."""
    wanted = min(adversary.rows, ROWS_PER_LABELLED_ROW * len(original))
    if not original.n_classes:  # a regression stops within an epoch or two
        wanted = max(wanted // 4, len(original))
    synthetic = synthetic_rows(original, min(wanted, MAX_VALUES // original.X.shape[1]), rng)
    erased = with_erased(synthetic, transform(synthetic.X))
    del synthetic
    scale = RobustScaler(erased.X[:5000])
    steps = max(100, adversary.steps * wanted // max(adversary.rows, 1))
    return mlp(erased.with_rows(scale(erased.X)), scale(X_test), rng, steps)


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
