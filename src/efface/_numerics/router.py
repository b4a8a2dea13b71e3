"""A linear classifier in the form that routed steps take."""

import numpy as np

from efface._numerics.linear_models import fit_logistic
from efface.eraser.steps import Layers

PRIOR_VARIANCE = 30.0  # of a logit, so that the penalty suits any dimension


def fit_router(X: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None) -> Layers:
    """Return a weight and a bias whose softmax predicts the classes, which are numbered from 0 without gaps."""
    centre = X.mean(0, dtype=np.float64)
    centred = X - centre.astype(np.float32)
    scale = float(centred.std()) or 1.0
    model = fit_logistic(centred / np.float32(scale), classes, weights, PRIOR_VARIANCE / X.shape[1])
    weight, bias = model.coef_.T / scale, model.intercept_
    if weight.shape[1] == 1:
        weight, bias = np.c_[-weight, weight] / 2, np.r_[-bias, bias] / 2
    return weight.astype(np.float32), (bias - centre @ weight).astype(np.float32)
