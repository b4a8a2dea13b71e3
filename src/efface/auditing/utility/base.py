"""The protocol that each kind of utility follows."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from efface._data.split import Split

FOLDS = 3


@dataclass(frozen=True)
class Measurement:
    """`score` is in percent, and higher is better. `detail` is whatever else a report can show."""

    score: float
    detail: Any = None


class Utility(Protocol):
    """One thing that erasure should keep. It is built from the original rows, and scores any erased version."""

    name: ClassVar[str]  # its key in results, histories and budgets
    title: ClassVar[str]  # its name in reports
    of_vectors: ClassVar[bool] = False  # if so, it needs no labels, and the original rows score 100

    def __init__(self, original: Split, seed: int) -> None: ...

    @staticmethod
    def applies(original: Split) -> bool:
        """Whether these rows have the labels that it needs."""
        return True

    def measure(self, erased: Split) -> Measurement: ...
