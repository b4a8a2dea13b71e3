"""The commands that fit an eraser: `fit`, and `demo` on the data that ships with the package."""

import copy
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from efface._utils.atomic import check_destination
from efface.cli import options as o
from efface.cli.output import INTERRUPTED, save_eraser, say, show_fit, show_line, wrote
from efface.errors import FitShortfall, InputError, TargetNotMet

if TYPE_CHECKING:
    from efface.auditing.result import Audit
    from efface.eraser import Eraser
USABLE_NEIGHBOURS = 50.0  # percent; an eraser that keeps fewer has given up search


def fit(
    context: typer.Context,
    data: o.Data,
    output: o.Output,
    attribute: o.DescribedAttribute = None,
    *,
    selection: o.Selection,
    max_leakage: Annotated[
        str | None,
        o.option(
            "The target, in points over chance: 5 by default. 'none' promises nothing.", metavar="POINTS|none"
        ),
    ] = None,
    report: Annotated[Any, o.path_option("Write the fit's audit: .html or .json.")] = None,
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
) -> None:
    """Fit an eraser of an attribute, audit it and save it. Exits 1 if it did not do what was asked."""
    from efface.eraser import load
    from efface.io.locks import locked
    from efface.methods.align import Align
    from efface.methods.registry import build
    from efface.report.terminal import show_grids
    from efface.workflows.fit import fit_file

    o.check_apart(check_destination(output), *selection.files.values(), head, reference)
    budget = {"min_task": min_task, "min_neighbours": min_neighbours, "time_limit": time_limit}
    pairs = list(settings or ())
    if max_leakage is not None:
        pairs.append(f"max_leakage={max_leakage}")
    chosen = o.parse_settings(pairs, single_pass=single_pass, device=device, goal=goal, head=head, **budget)
    if reference is not None:
        chosen["reference"] = load(reference)
    # Every method can do without a target, and erase attributes in turn, whether or not it has the setting.
    if_taken = {"max_leakage": chosen.pop("max_leakage")} if chosen.get("max_leakage", 0) is None else {}
    estimator = build(
        method, chosen, preset, random_state=seed, verbose=True, combine=not separate, **if_taken
    )
    o.check_report(report, *selection.files.values(), output)
    if report is not None and not (estimator.audits or isinstance(estimator, Align)):  # it has its own report
        raise InputError("This fit runs no audit, so it has no --report. Run `efface audit` on other rows.")
    warnings.simplefilter("ignore", FitShortfall)  # it is printed last, after the tables
    with locked(output):
        try:
            fit_file(selection, estimator, ray, lambda grid: show_grids([grid]))
            eraser, result, is_refused = estimator.eraser_, getattr(estimator, "report_", None), False
        except TargetNotMet as error:
            eraser, result, is_refused = error.eraser, error.report, True
        audit = result if estimator.audits else None
        show_fit(eraser, audit)
        if not is_refused:
            save_eraser(eraser, output, described=False)
    if not eraser.finished:
        raise typer.Exit(INTERRUPTED)
    if report is not None and result is None:
        say(f"Note: there was no audit, so {report} was not written.")
    elif report is not None and result is not None:
        from efface.workflows.audit import with_command

        with_command(result, o.command_line(context), selection).save(report)
        wrote(report)
    if (failure := eraser.record.failure) is not None:
        is_doubt = not is_refused and eraser.record.target_met is False
        say(f"Not confirmed: {failure}" if is_doubt else f"Failed: {failure}")
    if is_refused:
        say(f"Nothing was written to {output}.")
    for line in _next_steps(context, eraser, audit):
        show_line(line)
    raise typer.Exit(0 if failure is None else 1)


def _next_steps(context: typer.Context, eraser: "Eraser", audit: "Audit | None") -> Iterator[str]:
    """After a target that was missed, the command to run. After one that cost search, the other routes."""
    record, limit = eraser.record, _reachable_limit(audit)
    if record.target is None:
        return
    if not record.target_met and record.task_leakage is not None:
        yield f"To erase only what the task does not explain: {_changed(context, conditional=True)}"
    elif not record.target_met and limit:
        yield f"To fit to a limit that these rows can meet: {_changed(context, max_leakage=limit)}"
    if record.target_met and audit and audit.kept and audit.kept.neighbours >= USABLE_NEIGHBOURS:
        return
    if eraser.method == "shield":
        yield (
            "To keep most of each vector and promise nothing, use --max-leakage none. "
            "For search that ignores the attribute, use --goal search."
        )
    if eraser.encoder.get("max_length") and not eraser.encoder.get("redacted"):
        yield (
            "These vectors came from text. To hide much of the attribute and keep search, remove the words that "
            "give it away before encoding: see `efface redact`."
        )


def _reachable_limit(audit: "Audit | None") -> int | None:
    """A new fit draws other noise, so the limit that the certificate proved is safer than the least that passed."""
    if audit is None or audit.gate is None or audit.gate.passing_limit is None:
        return None
    bound = audit.after.bound
    proved = 0 if bound is None or bound == 100 else math.ceil(bound - audit.chance)
    return max(audit.gate.passing_limit, proved)


def _changed(context: typer.Context, **flags: Any) -> str:
    """This command, with other values for some flags."""
    other = copy.copy(context)
    pairs = [pair for pair in context.params["settings"] or () if pair.partition("=")[0] not in flags]
    other.params = context.params | flags | {"settings": pairs}
    return o.command_line(other)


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
