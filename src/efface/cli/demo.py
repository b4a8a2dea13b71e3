"""The demo command."""

from pathlib import Path
from typing import Annotated

import typer

from efface.cli import options as o
from efface.cli.output import say, show_line, wrote
from efface.errors import TargetNotMet


def demo(
    output: Annotated[Path, o.option("The folder to write in.", "-o", "--output")] = Path("efface-demo"),
    seed: o.Seed = 0,
    max_leakage: Annotated[float, o.option("The target, in points over chance.", min=0)] = 5,
) -> None:
    """Hide the speaker in real recordings' vectors, keep the spoken digit, and write the report. Needs no network."""
    from efface.workflows.demo import run_demo

    show_line("Hiding the speaker in 2,400 recordings of spoken digits, and keeping the digit.")
    try:
        eraser = run_demo(output, seed, max_leakage, wrote)
    except TargetNotMet as error:
        eraser = error.eraser
    show_line(eraser.info["stopped"])
    if failure := eraser.info.get("failure"):
        say(failure)
        raise typer.Exit(1)
