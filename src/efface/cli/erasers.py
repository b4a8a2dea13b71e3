"""Commands that make and use erasers. Each imports its own machinery, so that the rest start fast."""

import functools
import json
from pathlib import Path
from typing import Annotated

import typer

from efface.cli import options as o
from efface.cli.output import INTERRUPTED, describe, save_eraser, say, wrote
from efface.eraser import Eraser, load
from efface.eraser.atomic import check_destination
from efface.eraser.errors import InputError


def fit(
    data: o.Data,
    attribute: o.Attribute,
    output: o.Output,
    labels: o.LabelTable = None,
    task: o.Task = None,
    conditional: o.Conditional = False,
    split_column: o.SplitColumn = None,
    method: Annotated[str, o.option("shield, igbp, inlp, rlace, kernel or leace.")] = "shield",
    seed: o.Seed = 0,
    min_task: Annotated[float | None, o.option("The share of task accuracy to keep, such as 0.98.")] = None,
    min_neighbours: Annotated[float | None, o.option("The share of neighbours to keep, such as 0.6.")] = None,
    time_limit: Annotated[float | None, o.option("Seconds after which Shield starts no new work.")] = None,
    single_pass: Annotated[bool, o.option("Shield's form for fast serving.", "--single-pass")] = False,
    preset: o.Preset = None,
    settings: o.Settings = None,
    attribute_type: o.AttributeType = None,
    vectors: o.Vectors = None,
    device: o.Device = None,
    ray: o.Ray = None,
) -> None:
    """Fit an eraser of an attribute, and save it."""
    from efface.methods.registry import build
    from efface.workflows.fit import fit_file
    from efface.workflows.labelled_file import Selection

    o.check_apart(check_destination(output), data, labels)
    budget = {"min_task": min_task, "min_neighbours": min_neighbours, "time_limit": time_limit}
    chosen = o.parse_settings(settings, single_pass=single_pass, device=device, **budget)
    estimator = build(method, chosen, preset, random_state=seed, verbose=True)
    selection = Selection(
        data, attribute, labels, task, split_column, None, vectors, attribute_type, conditional
    )
    eraser = fit_file(selection, estimator, ray)
    save_eraser(eraser, output)
    if not eraser.finished:
        raise typer.Exit(INTERRUPTED)


def _load_to_use(path: Path) -> Eraser:
    eraser = load(path)
    if not eraser.finished:
        say(f"Note: {path} is unfinished: its fit was interrupted.")
    return eraser


def apply(
    eraser: o.EraserFile, data: o.Data, output: o.Output, vectors: o.Vectors = None, ray: o.Ray = None
) -> None:
    """Erase the vectors in a file or a Parquet folder. Other columns and the order are kept."""
    from efface.workflows.apply import apply_file

    o.check_apart(output, eraser)
    count = apply_file(_load_to_use(eraser), data, output, vectors=vectors, ray=ray, verbose=True)
    wrote(output, f"{count:,} rows")


def inspect(
    eraser: o.EraserFile, as_json: Annotated[bool, o.option("Print the whole record.", "--json")] = False
) -> None:
    """Show what an eraser is, and how it was fitted."""
    loaded = load(eraser)
    if as_json:
        shape = {
            "width": loaded.width,
            "rounds": loaded.rounds,
            "steps": [step.kind for step in loaded.steps],
        }
        typer.echo(json.dumps(loaded.info | shape, indent=1))
    else:
        describe(loaded)


def pick(
    eraser: o.EraserFile,
    output: o.Output,
    point: Annotated[int | None, o.option("A point of Shield's trade-off, as inspect lists them.")] = None,
    rounds: Annotated[int | None, o.option("Keep only the first so many rounds.")] = None,
) -> None:
    """Take another point on an eraser's trade-off, or its first rounds, without refitting."""
    if point is None and rounds is None:
        raise InputError("Give --point or --rounds.")
    picked = load(eraser) if point is None else load(eraser).at(point)
    save_eraser(picked if rounds is None else picked.first(rounds), output)


def chain(
    erasers: Annotated[list[Path], typer.Argument(help="Eraser files, in order.")], output: o.Output
) -> None:
    """Join erasers into one that applies each in turn."""
    save_eraser(functools.reduce(Eraser.then, map(load, erasers)), output)


def export(eraser: o.EraserFile, output: o.Output) -> None:
    """Write an eraser as an ONNX model."""
    from efface.integrations.onnx import export_onnx

    o.check_apart(output, eraser)
    export_onnx(_load_to_use(eraser), output)
    wrote(output)
