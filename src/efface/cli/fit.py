"""The command that fits an eraser."""

from typing import Annotated

import typer

from efface._utils.atomic import check_destination
from efface.cli import options as o
from efface.cli.output import INTERRUPTED, save_eraser, say


def fit(
    data: o.Data,
    attribute: o.Attribute,
    output: o.Output,
    labels: o.LabelTable = None,
    task: o.Task = None,
    conditional: o.Conditional = False,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    id_column: o.IdColumn = None,
    match_column: o.MatchColumn = None,
    query_column: o.QueryColumn = None,
    qrels: o.Qrels = None,
    method: Annotated[str, o.option("shield, codebook, igbp, inlp, rlace, kernel or leace.")] = "shield",
    max_leakage: Annotated[
        float | None, o.option("Erase to within this many points of chance, or exit 1.", metavar="POINTS")
    ] = None,
    public_eraser: Annotated[
        bool, o.option("The target must hold against one who has the eraser file too.", "--public-eraser")
    ] = False,
    goal: Annotated[str | None, o.option("'search' for the eraser that gives the best search.")] = None,
    separate: Annotated[
        bool, o.option("Erase each --attribute on its own, not their combination.", "--separate")
    ] = False,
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
    reading: o.Reading = o.READING,
) -> None:
    """Fit an eraser of an attribute, and save it. Exits 1 if it did not do what was asked."""
    from efface.methods.registry import build
    from efface.workflows.fit import fit_file
    from efface.workflows.labelled_file import Selection

    o.check_apart(check_destination(output), data, labels)
    budget = {"min_task": min_task, "min_neighbours": min_neighbours, "time_limit": time_limit}
    aims = {"max_leakage": max_leakage, "public_eraser": public_eraser, "goal": goal}
    chosen = o.parse_settings(settings, single_pass=single_pass, device=device, **aims, **budget)
    if separate:
        chosen["combine"] = False
    estimator = build(method, chosen, preset, random_state=seed, verbose=True)
    selection = Selection(
        data,
        attribute,
        labels=labels,
        task=task,
        split_column=split_column,
        group_column=group_column,
        vectors=vectors,
        attribute_type=attribute_type,
        conditional=conditional,
        id_column=id_column,
        match_column=match_column,
        query_column=query_column,
        qrels=qrels,
        reading=reading,
    )
    eraser = fit_file(selection, estimator, ray)
    save_eraser(eraser, output)
    if not eraser.finished:
        raise typer.Exit(INTERRUPTED)
    if failure := eraser.info.get("failure"):
        say(f"Failed: {failure}")
        raise typer.Exit(1)
