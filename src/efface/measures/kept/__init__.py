"""What erasure keeps. Budgets, the audit and `compare` loop over `UTILITIES`."""

from collections.abc import Mapping

from efface._data.split import Split
from efface.measures.kept.base import Measurement, Utility
from efface.measures.kept.neighbours import Neighbours
from efface.measures.kept.retained import RetainedVariance
from efface.measures.kept.search import Search
from efface.measures.kept.task import Task

__all__ = ["TITLES", "UTILITIES", "Measurement", "Utility", "floor_for", "measure_all", "utilities_for"]

UTILITIES: tuple[type[Utility], ...] = (Task, Neighbours, RetainedVariance, Search)
TITLES = {utility.name: utility.title for utility in UTILITIES}


def utilities_for(original: Split, seed: int) -> dict[str, Utility]:
    """Those that apply to these rows, by name."""
    return {utility.name: utility(original, seed) for utility in UTILITIES if utility.applies(original)}


def floor_for(share: float, untouched: float) -> float:
    """The least score that keeps this share of the untouched rows' score, which may be a negative R²."""
    return untouched - (1 - share) * abs(untouched)


def measure_all(utilities: Mapping[str, Utility], erased: Split) -> dict[str, Measurement]:
    return {name: utility.measure(erased) for name, utility in utilities.items()}
