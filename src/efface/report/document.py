"""A report's content, written once for both the page and the terminal."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from efface._utils.messages import in_points

if TYPE_CHECKING:  # every message of the command imports this module, so it stays light
    from efface.auditing.verdict import Gate

MISSING = "–"
Figures = dict[str, str | tuple[str, str]]  # the headline numbers; a pair is before erasure and after


@dataclass(frozen=True)
class Bar:
    """A cell that the page also draws, on a scale from 0 to 100."""

    value: float
    interval: Sequence[float]
    chance: float
    strongest: bool = False

    def __str__(self) -> str:
        return number(self.value)


@dataclass(frozen=True)
class Grid:
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Bar]]
    in_terminal: bool = True
    prose: bool = False  # whether its cells are words rather than numbers
    folded: bool = False  # whether the page shows only its caption until it is opened


@dataclass(frozen=True)
class Plot:
    """`draw` takes `efface.report.plots`, which only the page imports, and returns a figure."""

    description: str
    draw: Callable[[Any], Any]
    wide: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    grids: Sequence[Grid] = ()
    plots: Sequence[Plot] = ()
    folded: bool = False  # whether the page shows only its title until it is opened


def verdict_title(gate: "Gate") -> str:
    subject = "the bound on every adversary" if gate.certified else "leakage"
    title = f"Gate {gate.verdict}. The limit for {subject} is {in_points(gate.threshold)} from chance"
    return f"{title}, conditional on the task." if gate.conditional else f"{title}."


@dataclass(frozen=True)
class Document:
    title: str
    finding: Sequence[str]
    limits: str  # what the finding does not prove
    sections: Sequence[Section]
    warnings: Sequence[str] = ()
    figures: Figures = field(default_factory=dict)
    gate: "Gate | None" = None
    notes: Sequence[str] = ()  # the finding's details, which follow the figures

    @property
    def verdict(self) -> str:
        return "" if self.gate is None else verdict_title(self.gate)

    def text(self) -> str:
        """The prose and the headings of tables."""
        words = [*self.finding, *self.notes, *self.figures, self.verdict]
        for section in self.sections:
            words += [section.title, section.text]
            for grid in section.grids:
                words += [grid.caption, *grid.columns, *(str(row[0]) for row in grid.rows)]
        return " ".join(words)


def number(value: float | None, digits: int = 1) -> str:
    return MISSING if value is None else f"{round(value, digits) + 0:.{digits}f}"


def repeat_section(provenance: dict[str, Any], **more: str) -> Section:
    rows = [
        (name.replace("_", " "), str(value))
        for name, value in provenance.items()
        if name not in ("files", "versions", "sha256") and value is not None
    ]
    rows += [*more.items(), ("versions", ", ".join(f"{n} {v}" for n, v in provenance["versions"].items()))]
    grids = [Grid("", ("What", "Value"), rows, in_terminal=False, prose=True)]
    if files := [(each["role"], f"{each['sha256']}  {each['path']}") for each in provenance.get("files", ())]:
        grids.append(
            Grid("Files, as sha256sum prints them", ("Role", "SHA-256 and path"), files, False, True)
        )
    arrays = list(provenance["sha256"].items())
    caption = "The values in memory, which do not depend on the files' format"
    grids.append(Grid(caption, ("What", "SHA-256"), arrays, in_terminal=False, prose=True))
    return Section("To repeat this", grids=grids, folded=True)


def document_of(result: Any) -> Document:
    return importlib.import_module(f"efface.report.{result.kind}").describe(result)


def rounded_up(bound: float) -> str:
    """A bound that is rounded down would claim more than was proved."""
    nearest = round(bound, 1)
    return number(nearest if nearest >= bound else nearest + 0.1)
