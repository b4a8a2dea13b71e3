"""The command that fits an eraser."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from efface._utils.atomic import check_destination
from efface.cli import options as o
from efface.cli.output import INTERRUPTED, save_eraser, say, show_line, show_outcome, wrote
from efface.errors import InputError, TargetNotMet
from efface.report import check_report_path

if TYPE_CHECKING:
    from efface.auditing.result import Audit


def fit(
    context: typer.Context,
    data: o.Data,
    output: o.Output,
    attribute: o.DescribedAttribute = None,
    task: o.Task = None,
    conditional: o.Conditional = False,
    max_leakage: Annotated[
        str | None,
        o.option(
            "The target, in points over chance: 5 by default. 'none' promises nothing.", metavar="POINTS|none"
        ),
    ] = None,
    report: Annotated[Any, o.path_option("Write the fit's audit: .html or .json.")] = None,
    group_column: o.GroupColumn = None,
    split_column: o.SplitColumn = None,
    labels: o.LabelTable = None,
    id_column: o.IdColumn = None,
    attribute_type: o.AttributeType = None,
    match_column: o.MatchColumn = None,
    query_column: o.QueryColumn = None,
    qrels: o.Qrels = None,
    method: Annotated[
        str, o.option("shield; align for a batch; or codebook, igbp, inlp, rlace, kernel or leace.")
    ] = "shield",
    reference: Annotated[
        Any, o.path_option("An aligner to add these rows' batches to. Its own do not move.", metavar="ERASER")
    ] = None,
    describe: o.Describe = None,
    model: o.DescriptionModel = None,
    goal: Annotated[str | None, o.option("'search' for the eraser that gives the best search.")] = None,
    separate: Annotated[
        bool, o.option("Erase each --attribute on its own, not their combination.", "--separate")
    ] = False,
    min_task: Annotated[
        float | None, o.option("The share of task accuracy to keep: 0.96 by default.")
    ] = None,
    head: o.Head = None,
    min_neighbours: Annotated[float | None, o.option("The share of neighbours to keep, such as 0.6.")] = None,
    time_limit: Annotated[
        float | None, o.option("Seconds after which Shield tries no more mild erasers.")
    ] = None,
    single_pass: Annotated[
        bool, o.option("One network in place of Shield's rounds.", "--single-pass")
    ] = False,
    preset: o.Preset = None,
    settings: o.Settings = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    ray: o.Ray = None,
    vectors: o.Vectors = None,
    reading: o.Reading = o.READING,
) -> None:
    """Fit an eraser of an attribute, audit it and save it. Exits 1 if it did not do what was asked."""
    from efface.eraser import load
    from efface.methods.registry import build
    from efface.report.terminal import show_grids
    from efface.workflows.fit import fit_file

    o.check_apart(check_destination(output), data, labels, qrels, head, reference)
    budget = {"min_task": min_task, "min_neighbours": min_neighbours, "time_limit": time_limit}
    pairs = [*(settings or ()), *[f"max_leakage={max_leakage}"] * (max_leakage is not None)]
    chosen = o.parse_settings(pairs, single_pass=single_pass, device=device, goal=goal, head=head, **budget)
    if reference is not None:
        chosen["reference"] = load(reference)
    if separate and method != "align":  # it always does
        chosen["combine"] = False
    # Every method can do without a target, whether or not it has the setting.
    no_target = {"max_leakage": chosen.pop("max_leakage")} if chosen.get("max_leakage", 0) is None else {}
    estimator = build(method, chosen, preset, random_state=seed, verbose=True, **no_target)
    if report is not None:
        o.check_apart(check_report_path(report), data, labels, qrels, output)
        if not estimator.audits:
            raise InputError(
                "This fit runs no audit, so it has no --report. Run `efface audit` on other rows."
            )
    try:
        command = o.command_line(context) if report else None
        eraser, audit = fit_file(
            o.selection(context, reading), estimator, ray, command, lambda g: show_grids([g])
        )
    except TargetNotMet as error:
        _save_report(error.report, report)
        show_line(error.eraser.info["stopped"])
        say(f"Failed: {error} Nothing was written to {output}.")
        raise typer.Exit(1) from None
    save_eraser(eraser, output, with_outcome=False)
    if not eraser.finished:
        raise typer.Exit(INTERRUPTED)
    _save_report(audit, report)
    show_outcome(eraser)
    if failure := eraser.info.get("failure"):
        is_doubt = audit is not None and audit.gate is not None and not audit.gate.passed
        say(f"{'Not confirmed' if is_doubt else 'Failed'}: {failure}")
        raise typer.Exit(1)


def _save_report(audit: "Audit | None", path: Any) -> None:
    if path is not None and audit is None:
        say(f"Note: there was no audit, so {path} was not written.")
    elif path is not None and audit is not None:
        audit.save(path)
        wrote(path)
