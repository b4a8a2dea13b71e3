"""Rows without a label cannot be scored. A verdict speaks for them only if they look like the rows that can."""

from dataclasses import dataclass, replace

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._data.labels import Labels
from efface._data.reader import Reader
from efface.auditing.adversaries.attack import quick_reading
from efface.auditing.adversaries.lineup import FAST_ADVERSARIES, TREES
from efface.auditing.duplicates import copy_sets
from efface.auditing.subgroups import WHOLLY_EXPOSED

MAX_ROWS = 1_500  # with a label, and without


@dataclass(frozen=True)
class Unlabelled:
    """The rows that lack a label, their `share` of all, and how well adversaries tell them from the others.

    `score` is balanced accuracy, and `at_least` the lower end of its interval. All three are in percent.
    """

    rows: int
    share: float
    score: float
    at_least: float

    def could_hide(self, chance: float) -> float:
        """The points that they would add to the leakage, if those that look different were wholly exposed."""
        different = max(2 * self.at_least / 100 - 1, 0)
        stand_out = self.score >= WHOLLY_EXPOSED and different > 0  # then they count as a subgroup does
        return (1 if stand_out else self.share / 100) * different * (100 - chance)


def compare_unlabelled(labels: Dataset, erased: Reader, seed: int) -> Unlabelled | None:
    """`labels` are those of all the rows, for one attribute. None if every row has them."""
    has_label, rng = labelled_mask(labels), np.random.default_rng(seed)
    if has_label.all():
        return None
    sides = [rng.permutation(np.flatnonzero(side))[:MAX_ROWS] for side in (has_label, ~has_label)]
    rows = np.sort(np.concatenate(sides))
    attribute = Labels(has_label[rows].astype(int), ("unlabelled", "labelled"))
    data = Dataset(
        np.concatenate(list(erased(rows))), attribute, groups=labels.groups and labels.groups[rows]
    )
    reading = quick_reading(replace(data, linked=copy_sets(data)), [*FAST_ADVERSARIES, TREES], seed)
    return Unlabelled(
        int((~has_label).sum()), 100 * float(1 - has_label.mean()), reading.leakage, reading.interval[0]
    )
