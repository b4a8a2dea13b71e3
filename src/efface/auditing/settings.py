"""The settings of an audit."""

from dataclasses import dataclass
from typing import Any

from efface._data.dataset import Dataset
from efface.auditing.protocols import MAX_ROWS


@dataclass(frozen=True)
class AuditSettings:
    """The arguments of `audit` that are not data.

    A fit's own audit has a `population`: the labels of all the rows that the fit was given, which will be served.
    """

    seed: int = 0
    normalize: bool = False
    quick: bool = False
    max_rows: int | None = MAX_ROWS
    max_leakage: float | None = None
    certified: bool = False
    batches: bool | None = None
    head: Any = None
    device: str | None = None
    verbose: bool | None = None
    population: Dataset | None = None
