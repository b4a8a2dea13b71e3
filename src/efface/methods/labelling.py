"""Rows without a label join a fit, if cross-validation shows that a classifier labels them reliably."""

from typing import Any

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Labels, combine
from efface._numerics.classifiers import fit_logistic
from efface._utils.threads import single_threaded

FOLDS, MAX_ROWS = 5, 10_000
PRIOR_VARIANCE = 30.0  # of a logit, so that the penalty suits any dimension
MAX_ERROR = 0.25  # of guessing's error; a classifier's mistakes teach the eraser the wrong classes
ENOUGH_ROWS = 4  # labelled rows of each class, for each dimension


def with_model_labels(data: Dataset, rng: np.random.Generator) -> tuple[Dataset, dict[str, Any]]:
    """The rows, with each column's gaps filled where that is reliable; and for those columns, a record."""
    columns, records = {}, {}
    for name, column in data.by_attribute().items():
        columns[name], record = _filled(column, rng)
        if record:
            records[name or "the attribute"] = record
    if not records:
        return data, {}
    return data.with_attribute(combine(columns)), records


def wants_labels(labels: Labels, dimension: int) -> bool:
    """Whether some rows lack a class, and the others are few enough for more to be worth their mistakes."""
    if labels.is_continuous or labels.known.all():
        return False
    sizes = np.unique(labels.values[labels.known], return_counts=True)[1]
    return len(sizes) > 1 and 1 < sizes.min() < ENOUGH_ROWS * dimension


def _filled(data: Dataset, rng: np.random.Generator) -> tuple[Labels, dict[str, Any]]:
    labels, known = data.attribute, data.attribute.known
    if not wants_labels(labels, data.X.shape[1]):
        return labels, {}
    # Unlabelled rows help too: they give the centre and the scale.
    centre = data.X.mean(0, dtype=np.float64).astype(np.float32)
    scale = float(np.sqrt(data.X.var(0, dtype=np.float64).mean())) or 1.0
    examples = Dataset(data.X, labels, groups=data.groups, linked=data.linked)[known].sample(MAX_ROWS, rng)

    def predicted(train: Dataset, X: np.ndarray) -> np.ndarray:
        if np.ptp(train.target) == 0:
            return np.full(len(X), train.target[0])
        with single_threaded():
            model = fit_logistic(
                (train.X - centre) / scale, train.target, train.weights, PRIOR_VARIANCE / X.shape[1]
            )
        return np.asarray(model.predict((X - centre) / scale))

    fold, guesses = examples.folds(FOLDS, rng), np.empty(len(examples), int)
    if fold.max() == 0:
        return labels, {}
    for number in np.unique(fold):
        guesses[fold == number] = predicted(examples[fold != number], examples.X[fold == number])
    accuracy = examples.score(guesses)
    if 100 - accuracy > MAX_ERROR * (100 - examples.chance):
        return labels, {}
    values = labels.values.copy()
    values[~known] = predicted(examples, data.X[~known])
    record = {"rows": int((~known).sum()), "from_labels": int(known.sum()), "accuracy": accuracy}
    return Labels(values, labels.names, nominal=labels.nominal), record
