"""The adversary that may call the eraser, as anyone who has its file can.

It multiplies its labelled rows: it makes synthetic ones like them, erases those, and trains a network on both.
"""

import numpy as np

from efface._data.dataset import Dataset, concatenated
from efface._data.split import with_erased
from efface.auditing.adversaries.evidence import Evidence, Work
from efface.auditing.adversaries.features import Views
from efface.auditing.adversaries.models import small_mlp
from efface.auditing.adversaries.targets import TrainingSet
from efface.auditing.protocols import Protocols

MAX_ROWS, MAX_STEPS = 10_000, 900
INPUT_NOISES = (0.0, 0.5)  # which is the stronger depends on the rows, so both are tried
MAX_VALUES = 15_000 * 768  # in all the synthetic rows, which bounds memory and time at any dimension
ROWS_PER_LABELLED_ROW = 12
NOISE_TERMS, MIN_NOISY_DIMENSION = 4, 64


def informed_work(protocols: Protocols, evidence: Evidence, share: float) -> Work | None:
    """None without the eraser and original rows. The folds of a cross-validation divide its effort."""
    if evidence.original is None or (eraser := evidence.eraser) is None:
        return None
    X, features, rows = evidence.original.X, evidence.erased.features, protocols.rows
    effort = share / len(protocols.splits(protocols.first_choice))

    def predict(train: np.ndarray, scored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        original = protocols.labels[train].with_rows(X[rows[train]])
        count = min(int(effort * MAX_ROWS), ROWS_PER_LABELLED_ROW * len(train), MAX_VALUES // X.shape[1])
        synthetic = synthetic_rows(original, count, rng)
        synthetic = with_erased(synthetic, eraser(synthetic.X))
        both = Views(np.concatenate([features.distinct, synthetic.X]))
        known, made = np.split(both.numbers, [len(features.distinct)])
        numbers, view = known[features.numbers[rows]], both.rotated
        labels = concatenated([original.labels_only(), synthetic.labels_only()])
        training = TrainingSet.of(view, np.r_[numbers[train], made], labels, evidence.backend)
        asked, steps = view[numbers[scored]], int(effort * MAX_STEPS)
        # In few dimensions the noise is negligible, and a regression takes none.
        is_plain = training.is_continuous or view.shape[1] < MIN_NOISY_DIMENSION
        noises = INPUT_NOISES[:1] if is_plain else INPUT_NOISES
        return np.stack([small_mlp(training, asked, rng, noise, steps) for noise in noises])

    return predict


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
