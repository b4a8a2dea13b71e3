"""Rows without a label join the fit, if a classifier can label them reliably."""

from dataclasses import replace

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._data.labels import Labels
from efface._numerics.backend import Backend
from efface._numerics.normalizer import Normalizer
from efface.methods.shield.transport import route, train_router

MIN_ROWS = 100
MIN_ACCURACY = 93.0  # balanced; a classifier's mistakes would teach the eraser the wrong classes


def with_pseudo_labels(train: Dataset, unlabelled: Dataset, backend: Backend, seed: int) -> Dataset:
    """The training rows, followed by the unlabelled ones with their predicted classes if those are reliable."""
    if min(len(train), len(unlabelled)) < MIN_ROWS or not train.n_classes or train.attribute.columns:
        return train
    rng = np.random.default_rng(seed)
    inner, held = train.split(0.2, rng)
    router = train_router(inner, Normalizer.isotropic(inner.X), backend, rng)
    if not len(held) or held.score(route(router, held.X).argmax(1)) < MIN_ACCURACY:
        return train
    predicted = Labels(route(router, unlabelled.X).argmax(1), train.attribute.names)
    extra = replace(unlabelled, attribute=predicted)
    task = None
    if train.task is not None and extra.task is not None:
        if train.conditional and extra.task.is_continuous:
            return train  # its task labels were binned without these rows
        extra = replace(extra, task=extra.task.numbered_like(train.task))
    extra = extra[labelled_mask(extra)]
    if train.task is not None and extra.task is not None:
        task = _joined(train.task, extra.task)
    X = np.concatenate([train.X, extra.X])
    return Dataset(X, _joined(train.attribute, extra.attribute), task, train.conditional)


def _joined(first: Labels, second: Labels) -> Labels:
    return Labels(np.r_[first.values, second.values], first.names)
