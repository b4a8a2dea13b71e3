"""How many of each row's nearest neighbours erasure keeps."""

import numpy as np

from efface._data.split import Split
from efface._numerics.neighbours import nearest
from efface.auditing.utility.base import Measurement, Utility
from efface.auditing.utility.span import distinct_rows, in_own_span

N_NEIGHBOURS = 10


class Neighbours(Utility):
    """The share of each test row's ten nearest test rows, by cosine, that stay so."""

    name = "neighbours"
    title = "Neighbours kept"

    def __init__(self, original: Split, seed: int) -> None:
        self._before = _neighbours(original.test.X)

    @staticmethod
    def applies(original: Split) -> bool:
        return True

    def measure(self, erased: Split) -> Measurement:
        after = _neighbours(erased.test.X)
        kept = (self._before[:, :, None] == after[:, None, :]).any(2)
        return Measurement(100 * float(kept.mean()))


def _neighbours(X: np.ndarray) -> np.ndarray:
    if (few := distinct_rows(X)) is not None:
        X = in_own_span(few[0])[few[1]]
    return nearest(X, X, N_NEIGHBOURS, skip=np.arange(len(X)))
