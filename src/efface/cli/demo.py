"""The demo command."""

from pathlib import Path
from typing import Annotated

import typer

from efface.cli import options as o
from efface.cli.output import say, show_fit, show_line, wrote
from efface.errors import TargetNotMet


def demo(
    output: Annotated[Path, o.option("The folder to write in.", "-o", "--output")] = Path("efface-demo"),
    seed: o.Seed = 0,
    max_leakage: Annotated[float, o.option("The target, in points over chance.", min=0)] = 5,
) -> None:
    """Hide the speaker in real recordings' vectors, keep the spoken digit, and write the report. Needs no network."""
    from efface.workflows.demo import ERASER, REPORT, run_demo

    show_line("Hiding the speaker in 2,400 recordings of spoken digits, and keeping the digit.")
    try:
        eraser, audit = run_demo(output, seed, max_leakage)
        written = [ERASER, REPORT]
    except TargetNotMet as error:
        eraser, audit, written = error.eraser, error.report, []
    show_fit(eraser, audit)
    for name in written:
        wrote(output / name)
    if eraser.record.failure is not None:
        say(eraser.record.failure)
        raise typer.Exit(1)
