"""The result of `compare`: each method's audits, summarised over its seeds."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from efface.auditing.reportable import Result

Run = dict[str, Any]


@dataclass(frozen=True)
class MethodSummary:
    """A method's figures over its seeds. Those that do not apply are None."""

    method: str
    mean: dict[str, float | None]
    deviation: dict[str, float | None]
    runs: list[Run]


@dataclass(frozen=True)
class Comparison(Result):
    kind: ClassVar[str] = "comparison"
    attribute: str
    metric: str
    conditional: bool
    chance: float
    rows: dict[str, int]
    methods: list[MethodSummary]  # the untouched rows come first
    skipped: dict[str, str]
    recommended: str | None
    reason: str
    provenance: dict[str, Any]
    search_control: float | None = None  # the mean average precision of rows that are only centred
    warnings: list[str] = field(default_factory=list)
    max_leakage: float | None = None
