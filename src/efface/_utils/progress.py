"""Progress bars, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

Advance = Callable[..., None]


@contextmanager
def progress_bar(title: str, total: float | None, verbose: bool | None) -> Iterator[Advance]:
    """Yield `advance(amount=1, note="")`. With `verbose=None` the bar shows only on a terminal."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    shown = sys.stderr.isatty() if verbose is None else verbose
    if not shown:
        yield lambda amount=1, note="": None
        return
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=note)
