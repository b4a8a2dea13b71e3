"""An eraser, round by round."""

import numpy as np

from efface._data.dataset import Dataset
from efface._data.reader import Split
from efface._utils.linalg import unit_rows
from efface.auditing.adversaries.lineup import LIGHT_ADVERSARIES
from efface.auditing.result import RoundPoint
from efface.auditing.scorer import quick_scores
from efface.auditing.utility.measures import Neighbours, Task
from efface.eraser import Eraser

ROWS, SHARES = 1_500, (0, 0.03, 0.1, 0.25, 0.5, 1)


def curve_over_rounds(audited: Dataset, eraser: Eraser, normalize: bool, seed: int) -> list[RoundPoint]:
    """Leakage and utility with the eraser cut to its first rounds, by light adversaries on a sample."""
    if eraser.rounds < 2:
        return []
    original = Split(audited.sample(ROWS, np.random.default_rng(seed)))
    neighbours, points = Neighbours(original, seed), []
    task = Task(original, seed) if Task.applies(original) else None
    for rounds in sorted({round(share * eraser.rounds) for share in SHARES}):
        erased = original.mapped(eraser.first(rounds))
        erased = erased.mapped(unit_rows) if normalize else erased
        leakage = quick_scores(erased.test, LIGHT_ADVERSARIES, seed).leakage
        head = None if task is None else task.measure(erased).detail
        accuracy, gap = (None, None) if head is None else (head.accuracy, head.gap)
        points.append(RoundPoint(rounds, leakage, neighbours.measure(erased).score, accuracy, gap))
    return points
