"""Commands that measure."""

from pathlib import Path
from typing import Annotated

import typer

import efface
from efface.cli import options as o
from efface.cli.output import report, say, wrote
from efface.report import check_report_path


def demo(
    output: Annotated[Path, o.option("The folder to write in.", "-o", "--output")] = Path("efface-demo"),
    seed: o.Seed = 0,
) -> None:
    """Erase gender from real GloVe vectors, and audit the result. Needs no network."""
    from efface.workflows.demo import run_demo

    done = run_demo(output, seed, verbose=True)
    report(done.audit)
    wrote(done.eraser_path)
    wrote(done.report_path)


def _check_report(output: Path | None, *inputs: Path | None) -> None:
    if output is not None:
        o.check_apart(check_report_path(output), *inputs)


def audit(
    data: o.Data,
    attribute: o.Attribute,
    output: o.Report = None,
    labels: o.LabelTable = None,
    task: o.Task = None,
    conditional: o.Conditional = False,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    eraser: Annotated[Path | None, o.option("An eraser file to apply first.")] = None,
    erased: Annotated[Path | None, o.option("The same rows after erasure by any tool.")] = None,
    max_leakage: Annotated[
        float | None, o.option("Exit 1 beyond this many points over chance.", min=0)
    ] = None,
    normalize: Annotated[
        bool, o.option("Score the erased rows at unit length, as served.", "--normalize")
    ] = False,
    max_rows: Annotated[int, o.option("Larger inputs are sampled.", min=12)] = 7_500,
    quick: o.Quick = False,
    seed: o.Seed = 0,
    attribute_type: o.AttributeType = None,
    vectors: o.Vectors = None,
) -> None:
    """Measure how much of an attribute adversaries can read, before and after erasure."""
    from efface.workflows.audit import audit_file
    from efface.workflows.labelled_file import Selection

    _check_report(output, data, labels, erased)
    selection = Selection(
        data, attribute, labels, task, split_column, group_column, vectors, attribute_type, conditional
    )
    loaded = None if eraser is None else efface.load(eraser)
    result = audit_file(
        selection, loaded, erased, max_rows, seed, normalize=normalize, quick=quick, verbose=True
    )
    report(result, output)
    if max_leakage is None:
        return
    passed = result.passes(max_leakage)
    reason = (
        f"leakage is {result.excess:.1f} points from chance" if result.conclusive else "too few rows to tell"
    )
    say(f"{'Passed' if passed else 'Failed'} --max-leakage {max_leakage:g}: {reason}.")
    raise typer.Exit(0 if passed else 1)


def compare(
    data: o.Data,
    attribute: o.Attribute,
    output: o.Report = None,
    labels: o.LabelTable = None,
    task: o.Task = None,
    conditional: o.Conditional = False,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    method: Annotated[
        list[str] | None, o.option("Repeat it, or use commas. All by default.", "--method", "--methods")
    ] = None,
    seeds: Annotated[int, o.option("How many seeds, counting from --seed.", min=1)] = 3,
    seed: o.Seed = 0,
    quick: o.Quick = False,
    attribute_type: o.AttributeType = None,
    vectors: o.Vectors = None,
) -> None:
    """Fit and audit several methods over several seeds. Run it again to resume."""
    from efface.methods.registry import METHODS
    from efface.workflows.audit import compare_file
    from efface.workflows.labelled_file import Selection

    _check_report(output, data, labels)
    selection = Selection(
        data, attribute, labels, task, split_column, group_column, vectors, attribute_type, conditional
    )
    methods = [name.strip() for names in method or METHODS for name in names.split(",")]
    report(
        compare_file(selection, seed, methods=methods, seeds=seeds, quick=quick, resume=output, verbose=True),
        output,
    )
