"""The adversary that may call the eraser, as anyone who has its file can.

It multiplies its labelled rows: it makes synthetic ones like them, erases those, and trains a network on both.
"""

import numpy as np

from efface._data.dataset import Dataset, concatenated
from efface._data.split import Transform, with_erased
from efface._numerics.backend import Backend
from efface.measures.adversaries import Training, small_mlp
from efface.measures.features import Features, RobustScaler

MAX_ROWS, MAX_STEPS = 15_000, 900
MAX_VALUES = MAX_ROWS * 768  # in all the synthetic rows, which bounds memory and time at any dimension
ROWS_PER_LABELLED_ROW = 12
NOISE_TERMS = 4


def informed_output(
    original: Dataset,
    erased: np.ndarray,
    eraser: Transform,
    X_test: np.ndarray,
    effort: float,
    backend: Backend,
    rng: np.random.Generator,
) -> np.ndarray:
    """`original` and `erased` are the same labelled rows, and `effort` is a share of the most work."""
    wanted = min(int(effort * MAX_ROWS), ROWS_PER_LABELLED_ROW * len(original))
    synthetic = synthetic_rows(original, min(wanted, MAX_VALUES // original.X.shape[1]), rng)
    rows = concatenated([with_erased(synthetic, eraser(synthetic.X)), original.with_rows(erased)])
    del synthetic
    features = Features(rows.X)
    scale = RobustScaler(features.distinct[:5000])
    train = Training.of(scale(features.distinct), features.numbers, rows, backend)
    return small_mlp(train, scale(X_test), rng, steps=int(effort * MAX_STEPS))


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
