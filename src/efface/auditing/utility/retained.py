"""How much of the rows' variance survives erasure."""

import numpy as np

from efface._data.dataset import Dataset
from efface._data.split import Split
from efface._numerics.linalg import ridge
from efface._numerics.scaling import Standardiser
from efface.auditing.utility.base import FOLDS, Measurement, Utility
from efface.auditing.utility.span import distinct_rows, in_own_span

RIDGE = 10.0
MAX_EXACT_DIMENSION, SKETCH_DIMENSION = 1024, 256


class RetainedVariance(Utility):
    """The share of the variance within classes that ridge regression recovers from erased rows.

    The variance between classes is left out, since removing it is the point.
    """

    name = "retained"
    title = "Variance retained"

    def __init__(self, original: Split, seed: int) -> None:
        self._seed, dimension = seed, original.test.X.shape[1]
        if dimension > MAX_EXACT_DIMENSION:
            # Both sums of squares are estimated closely from random projections of the rows to be recovered.
            directions = np.random.default_rng(seed).standard_normal(
                (dimension, SKETCH_DIMENSION), np.float32
            )
            original = original.each(lambda part: part.with_rows(part.X @ directions))
        self._targets = [
            _less_attribute(train, original.test[test_mask])
            for train, test_mask in original.parts(FOLDS, seed)
        ]

    @staticmethod
    def applies(original: Split) -> bool:
        return True

    def measure(self, erased: Split) -> Measurement:
        error = total = 0.0
        for (train, test_mask), (Y_train, Y_test) in zip(
            erased.parts(FOLDS, self._seed), self._targets, strict=True
        ):
            X_train, X_test = _standardised(train.X, erased.test.X[test_mask])
            recovered = X_test @ ridge(X_train, Y_train, RIDGE)
            error += float(np.square(recovered - Y_test).sum(dtype=np.float64))
            total += float(np.square(Y_test).sum(dtype=np.float64))
        return Measurement(100 * (1 - error / total) if total else 100.0)


def _standardised(X_train: np.ndarray, X_test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression depends on inner products alone, so few distinct rows need few coordinates."""
    standardise = Standardiser.of(X_train)
    if (few := distinct_rows(np.concatenate([X_train, X_test]))) is None:
        return standardise(X_train), standardise(X_test)
    X = in_own_span(standardise(few[0]))[few[1]]
    return X[: len(X_train)], X[len(X_train) :]


def _less_attribute(train: Dataset, test: Dataset) -> list[np.ndarray]:
    """Both sets of rows, less what a linear model of the training rows' attribute explains."""

    def design(data: Dataset) -> np.ndarray:
        values = data.attribute.values
        return np.eye(data.n_classes)[values] if data.n_classes else values[:, None]

    attribute_mean, row_mean = design(train).mean(0), train.X.mean(0, dtype=np.float64)
    slopes = np.linalg.pinv(design(train) - attribute_mean, rcond=1e-8) @ (train.X - row_mean)
    return [
        (data.X - row_mean - (design(data) - attribute_mean) @ slopes).astype(np.float32)
        for data in (train, test)
    ]
