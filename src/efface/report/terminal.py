"""Reports as terminal text. Users' text is never read as markup or as control codes."""

import io
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from efface.report.document import Grid, document_of


def plain(text: object, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text)), style)


def print_line(message: str, stderr: bool = False) -> None:
    Console(stderr=stderr).print(plain(message), soft_wrap=True)


def show_grids(grids: Iterable[Grid], console: Console | None = None) -> None:
    console = console or Console()
    for grid in grids:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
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


def show(result: Any, console: Console | None = None) -> None:
    console = console or Console()
    document = document_of(result)
    console.print(plain(document.finding[0], "bold"))
    console.print(plain(" ".join([*document.finding[1:], *document.notes])))
    show_grids((grid for section in document.sections for grid in section.grids if grid.in_terminal), console)
    console.print()
    console.print(plain(document.limits, "dim"))


def as_text(result: Any) -> str:
    show(result, Console(file=(stream := io.StringIO()), width=100))
    return stream.getvalue()
