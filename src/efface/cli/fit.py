"""The command that fits an eraser."""

from typing import Annotated

import typer

from efface._utils.atomic import check_destination
from efface.cli import options as o
from efface.cli.output import INTERRUPTED, save_eraser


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
