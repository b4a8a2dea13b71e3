"""An audit's result: plain data, which docs/audit.md describes field by field."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from efface._utils.checks import NOT_NEGATIVE, SWITCH, check_settings
from efface.auditing.alignment import AlignmentReport
from efface.auditing.certificate import Certificate
from efface.auditing.maps import Map
from efface.auditing.reportable import Result
from efface.auditing.scores import AttributeAudit, CurvePoint, Score, ScoreTable
from efface.auditing.utility import Measurement
from efface.auditing.utility.fairness import HeadResult
from efface.auditing.utility.search import SearchResult
from efface.auditing.verdict import AuditWarning, Gate, decide
from efface.eraser import Eraser
from efface.eraser.record import FitRecord


@dataclass(frozen=True)
class Side:
    """The rows before erasure, or after. `leakage` is the strongest adversary's score on the worst attribute."""

    leakage: float
    interval: tuple[float, float]
    adversary: str
    protocol: str
    found: bool  # whether anything is significantly above chance, or below it
    scores: list[Score]
    compression: float | None
    task: HeadResult | None  # a head trained on these rows
    utility: dict[str, float]  # the score of each kind of utility that applies
    search: SearchResult | None = None
    bound: float | None = None  # on every adversary
    certificate: Certificate | None = None
    with_eraser: Score | None = None  # the strongest of the attacks that call the eraser
    pooled: float | None = None  # the strongest attack on all of a person's rows
    mixing: float | None = None  # of the classes, taken as batches

    @classmethod
    def of(
        cls, table: ScoreTable, measured: dict[str, Measurement], certificate: Certificate | None
    ) -> "Side":
        details = {name: each.detail for name, each in measured.items()}
        utility = {name: each.score for name, each in measured.items() if not math.isnan(each.score)}
        return cls(
            leakage=table.leakage,
            interval=table.interval,
            adversary=table.adversary,
            protocol=table.protocol,
            found=table.found,
            scores=table.scores,
            compression=None,
            task=details.get("task"),
            utility=utility,
            search=details.get("search"),
            bound=certificate.bound if certificate else None,
            certificate=certificate,
            with_eraser=table.with_eraser,
            pooled=table.pooled.leakage if table.pooled else None,
            mixing=utility.get("mixing"),
        )


@dataclass(frozen=True)
class Kept:
    neighbours: float
    neighbours_among: int  # the rows that were searched
    retained: float
    merged: dict[str, float]  # of each class, the percentage that became identical to other rows
    movement: dict[str, float] | None
    frozen_task: HeadResult | None  # a head trained before erasure, given erased rows
    head_before: HeadResult | None = None  # if that head is the caller's own: it, given the original rows


@dataclass(frozen=True)
class RoundPoint:
    """The eraser cut to some rounds, as the light adversaries score it."""

    rounds: int
    leakage: float
    neighbours: float
    accuracy: float | None
    gap: float | None


@dataclass(frozen=True)
class Audit(Result):
    """`classes`, `metric`, `chance`, `resolution`, `before` and `after` are those of the `worst` attribute."""

    kind: ClassVar[str] = "audit"
    attribute: str
    classes: list[str]
    metric: str
    conditional: bool
    chance: float
    resolution: float
    conclusive: bool
    erased: bool  # without an eraser, `after` repeats `before`
    rows: dict[str, int]
    before: Side
    after: Side
    kept: Kept | None
    warnings: list[AuditWarning]
    worst: str
    attributes: list[AttributeAudit]
    curve: list[RoundPoint] = field(default_factory=list)
    maps: list[Map] = field(default_factory=list)
    eraser: dict[str, Any] | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    learning_curve: list[CurvePoint] = field(default_factory=list)
    pooling_curve: list[CurvePoint] = field(default_factory=list)
    search_control: SearchResult | None = None  # of the original rows, only centred
    fit: FitRecord | None = None
    gate: Gate | None = None
    aligned: bool = False  # whether an aligner was given each row's batch
    alignment: AlignmentReport | None = None  # if there is one, the report is about it, and not about leakage

    @property
    def scores(self) -> list[Score]:
        """The table of scores after erasure, of which the verdict and the other figures are views."""
        return [score for each in self.attributes for score in each.after.entries]

    @property
    def worst_attribute(self) -> AttributeAudit:
        return next(each for each in self.attributes if each.name == self.worst)

    def with_record_of(self, eraser: Eraser) -> "Audit":
        """With the record of the eraser that was audited, and the hash of its file.

        Parameters
        ----------
        eraser : Eraser
            It must have the steps that were audited.
        """
        hashes = self.provenance["sha256"] | {"eraser": hashlib.sha256(eraser.to_bytes()).hexdigest()}
        info = eraser.info | {"method": eraser.method, "rounds": eraser.rounds}
        return replace(self, eraser=info, fit=eraser.record, provenance=self.provenance | {"sha256": hashes})

    @property
    def excess(self) -> float:
        """The most points from chance: of any attribute, and of any part of the rows that is significantly exposed."""
        return max(attribute.excess for attribute in self.attributes)

    def verdict(self, max_leakage: float, certified: bool = False) -> Gate:
        """Judge the audit against a limit, and say why it passes or does not.

        Parameters
        ----------
        max_leakage : float
            The points over chance that any attribute, class or task label may leak.
        certified : bool
            Apply the limit to the bound on every adversary. Without a bound, the audit does not pass.
        """
        settings = {"max_leakage": max_leakage, "certified": certified}
        check_settings(settings, {"max_leakage": NOT_NEGATIVE, "certified": SWITCH})
        gate = decide(self.attributes, self.warnings, max_leakage, certified)
        if not self.conditional:
            return gate
        scope = "This counts only what the task label does not explain."
        if (plain := self.worst_attribute.after.unconditional) is not None:
            scope += f" With that included, {self.worst} was read at {plain.score:.1f}% or more."
        return replace(gate, reason=f"{gate.reason} {scope}", conditional=True)

    def passes(self, max_leakage: float, certified: bool = False) -> bool:
        """Whether leakage is within a limit, in a sound experiment with enough rows to tell.

        Parameters
        ----------
        max_leakage : float
            The points over chance that any attribute, class or task label may leak.
        certified : bool
            Apply the limit to the bound on every adversary. Without a bound, the audit does not pass.
        """
        return self.verdict(max_leakage, certified).passed
