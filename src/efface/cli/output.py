"""Results go to standard output, and everything else to standard error."""

from pathlib import Path
from typing import Any

from rich.console import Console

from efface.eraser import Eraser
from efface.report.eraser import eraser_grids
from efface.report.terminal import plain, show, show_grids

INTERRUPTED = 130


def say(message: str) -> None:
    Console(stderr=True).print(plain(message), soft_wrap=True)


def wrote(path: Path, what: str = "") -> None:
    Console().print(plain(f"Wrote {what}{' to ' * bool(what)}{path}"), soft_wrap=True)


def describe(eraser: Eraser) -> None:
    show_grids(eraser_grids(eraser), Console())


def save_eraser(eraser: Eraser, path: Path) -> None:
    eraser.save(path)
    describe(eraser)
    wrote(path)


def report(result: Any, path: Path | None = None) -> None:
    if path is not None:
        result.save(path)
    show(result, Console())
    if path is not None:
        wrote(path)
