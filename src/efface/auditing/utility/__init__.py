"""What erasure keeps. A fit's budgets, the audit and `compare` all take it from `Auditor.kept`."""

from efface.auditing.utility.batches import BATCH_UTILITIES
from efface.auditing.utility.measures import Measurement, Neighbours, RetainedVariance, Task, Utility

__all__ = ["BATCH_TITLES", "BATCH_UTILITIES", "TITLES", "UTILITIES", "Measurement", "Utility", "floor_for"]

UTILITIES: tuple[type[Utility], ...] = (Task, Neighbours, RetainedVariance)
TITLES = {utility.name: utility.title for utility in UTILITIES}
TITLES |= {"search": "Search (mean average precision)", "head": "Your head's score"}
BATCH_TITLES = {utility.name: utility.title for utility in BATCH_UTILITIES}


def floor_for(share: float, untouched: float) -> float:
    """The least score that keeps this share of the untouched rows' score, which may be a negative R²."""
    return untouched - (1 - share) * abs(untouched)
