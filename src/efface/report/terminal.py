"""Reports as terminal text. Users' text is never read as markup or as control codes."""

import io
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from efface.report.document import Figures, Grid, document_of


def plain(text: object, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text)), style)


def print_line(message: str, stderr: bool = False) -> None:
    Console(stderr=stderr).print(plain(message), soft_wrap=True)


def show_grids(grids: Iterable[Grid], console: Console | None = None) -> None:
    console = console or Console()
    for grid in grids:
        table = Table(box=box.SIMPLE_HEAD, show_header=any(grid.columns), pad_edge=False, show_edge=False)
        for index, column in enumerate(grid.columns):
            table.add_column(
                plain(column), justify="right" if index and not grid.prose else "left", overflow="fold"
            )
        for row in grid.rows:
            table.add_row(*map(plain, row))
        console.print()
        if grid.caption:
            console.print(plain(grid.caption, "bold"))
        console.print(table)


def show_headline(title: str, figures: Figures, console: Console | None = None) -> None:
    """As on the page's first screen: the verdict in one line, and the figures before and after."""
    console = console or Console()
    console.print(plain(title, "bold"), soft_wrap=True)
    if any(isinstance(value, tuple) for value in figures.values()):
        rows = [
            (name, *(value if isinstance(value, tuple) else ("", value))) for name, value in figures.items()
        ]
        show_grids([Grid("", ("", "Before", "After"), rows)], console)
    elif figures:
        show_grids([Grid("", ("", ""), [(name, str(value)) for name, value in figures.items()])], console)
    console.print()


def show(result: Any, console: Console | None = None) -> None:
    console = console or Console()
    document = document_of(result)
    title, *finding = [document.verdict, *document.finding] if document.verdict else document.finding
    show_headline(title, document.figures, console)
    console.print(plain(" ".join([*finding, *document.notes])))
    show_grids((grid for section in document.sections for grid in section.grids if grid.in_terminal), console)
    console.print()
    console.print(plain(document.limits, "dim"))


def as_text(result: Any) -> str:
    show(result, Console(file=(stream := io.StringIO()), width=100))
    return stream.getvalue()
