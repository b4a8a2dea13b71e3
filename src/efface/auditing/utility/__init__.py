"""What erasure keeps. Budgets, the audit and `compare` loop over `UTILITIES`."""

from collections.abc import Mapping
from typing import Any

from efface._data.split import Split
from efface.auditing.utility.base import Measurement, Utility
from efface.auditing.utility.batches import BATCH_UTILITIES
from efface.auditing.utility.head import FrozenHead, Predict
from efface.auditing.utility.neighbours import Neighbours
from efface.auditing.utility.retained import RetainedVariance
from efface.auditing.utility.search import Search
from efface.auditing.utility.task import Task

__all__ = [
    "BATCH_TITLES",
    "TITLES",
    "UTILITIES",
    "Measurement",
    "Utility",
    "batch_utilities_for",
    "floor_for",
    "measure_all",
    "utilities_for",
]

UTILITIES: tuple[type[Utility], ...] = (Task, Neighbours, RetainedVariance, Search)
TITLES = {utility.name: utility.title for utility in UTILITIES} | {FrozenHead.name: FrozenHead.title}
BATCH_TITLES = {utility.name: utility.title for utility in BATCH_UTILITIES}


def utilities_for(original: Split, seed: int, head: Predict | None = None) -> dict[str, Any]:
    """Those that apply to these rows, by name."""
    found: dict[str, Any] = {
        utility.name: utility(original, seed) for utility in UTILITIES if utility.applies(original)
    }
    return found if head is None else {FrozenHead.name: FrozenHead(head, original)} | found


def batch_utilities_for(original: Split, seed: int) -> dict[str, Any]:
    """Those that take the classes as batches. No budget rests on them, so a fit need not pay for them."""
    return {utility.name: utility(original, seed) for utility in BATCH_UTILITIES if utility.applies(original)}


def floor_for(share: float, untouched: float) -> float:
    """The least score that keeps this share of the untouched rows' score, which may be a negative R²."""
    return untouched - (1 - share) * abs(untouched)


def measure_all(utilities: Mapping[str, Utility], erased: Split) -> dict[str, Measurement]:
    return {name: utility.measure(erased) for name, utility in utilities.items()}
