"""Commands that measure."""

from pathlib import Path
from typing import Annotated, Any

import typer

from efface._utils.paths import StrPath
from efface.cli import options as o
from efface.cli.output import report, say
from efface.report import check_report_path

VERDICTS = {"passed": "Passed", "failed": "Failed", "inconclusive": "Inconclusive, so it does not pass"}


def _check_report(output: StrPath | None, *inputs: StrPath | None) -> None:
    if output is not None:
        o.check_apart(check_report_path(output), *inputs)


def audit(
    context: typer.Context,
    data: o.Data,
    attribute: o.DescribedAttribute = None,
    output: o.Report = None,
    labels: o.LabelTable = None,
    id_column: o.IdColumn = None,
    describe: o.Describe = None,
    model: o.DescriptionModel = None,
    task: o.Task = None,
    conditional: o.Conditional = False,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    queries: Annotated[
        Any, o.path_option("Vectors that search the rows, for MaxSkew. They are not erased.")
    ] = None,
    match_column: o.MatchColumn = None,
    query_column: o.QueryColumn = None,
    qrels: o.Qrels = None,
    eraser: Annotated[Any, o.path_option("An eraser file to apply first.")] = None,
    erased: Annotated[Any, o.path_option("The same rows after erasure by any tool.")] = None,
    erased_vectors: Annotated[
        str | None, o.option("Their column or obsm key. Without --erased, it is in DATA itself.")
    ] = None,
    batches: Annotated[
        bool | None,
        o.option(
            "Report on batch mixing, not on adversaries. The default for an aligner, and for erased rows of an "
            ".h5ad or of an attribute named batch.",
            "--batches/--no-batches",
        ),
    ] = None,
    max_leakage: Annotated[
        float | None,
        o.option("Exit 1 unless every attribute and class is within this many points of chance.", min=0),
    ] = None,
    certified: Annotated[
        bool, o.option("Apply --max-leakage to the bound on every adversary.", "--certified")
    ] = False,
    normalize: Annotated[
        bool, o.option("Score the erased rows at unit length, as served.", "--normalize")
    ] = False,
    max_rows: Annotated[int, o.option("Larger inputs are sampled.", min=12)] = 7_500,
    quick: o.Quick = False,
    head: o.Head = None,
    device: o.Device = None,
    seed: o.Seed = 0,
    attribute_type: o.AttributeType = None,
    vectors: o.Vectors = None,
    reading: o.Reading = o.READING,
) -> None:
    """Measure how much of an attribute adversaries can read, before and after erasure."""
    from efface.auditing.settings import AuditSettings
    from efface.workflows.audit import audit_file

    _check_report(output, data, labels, erased, eraser, qrels, head, queries)
    selection = o.selection(context, reading)
    settings = AuditSettings(
        seed=seed,
        normalize=normalize,
        quick=quick,
        batches=batches,
        max_rows=max_rows,
        max_leakage=max_leakage,
        certified=certified,
        head=head,
        device=device,
        verbose=True,
    )
    command = o.command_line(context) if output else None
    result = audit_file(selection, settings, eraser, erased, command, queries)
    report(result, output)
    if (gate := result.gate) is not None:
        limit = f"--max-leakage {gate.threshold:g}"
        if certified:
            limit += " --certified"
        say(f"{VERDICTS[gate.verdict]} {limit}. {gate.reason}")
        raise typer.Exit(0 if gate.passed else 1)


def compare(
    context: typer.Context,
    data: o.Data,
    attribute: o.Attribute,
    output: o.Report = None,
    labels: o.LabelTable = None,
    id_column: o.IdColumn = None,
    task: o.Task = None,
    conditional: o.Conditional = False,
    split_column: o.SplitColumn = None,
    group_column: o.GroupColumn = None,
    match_column: o.MatchColumn = None,
    query_column: o.QueryColumn = None,
    qrels: o.Qrels = None,
    method: Annotated[
        list[str] | None, o.option("Repeat it, or use commas. All by default.", "--method", "--methods")
    ] = None,
    max_leakage: Annotated[
        float | None,
        o.option("The target of each method that takes one, and the limit of each verdict.", min=0),
    ] = None,
    seeds: Annotated[int, o.option("How many seeds, counting from --seed.", min=1)] = 3,
    seed: o.Seed = 0,
    quick: o.Quick = False,
    attribute_type: o.AttributeType = None,
    vectors: o.Vectors = None,
    reading: o.Reading = o.READING,
) -> None:
    """Fit and audit several methods over several seeds. Run it again to resume."""
    from efface.auditing.settings import AuditSettings
    from efface.methods.registry import COMPARED_METHODS
    from efface.workflows.audit import compare_file

    _check_report(output, data, labels, qrels)
    methods = [name.strip() for names in method or COMPARED_METHODS for name in names.split(",")]
    settings = AuditSettings(seed, quick=quick, max_leakage=max_leakage, verbose=True)
    resume = output if isinstance(output, Path) else None
    command = o.command_line(context) if output else None
    report(
        compare_file(
            o.selection(context, reading),
            command,
            methods=methods,
            seeds=seeds,
            settings=settings,
            resume=resume,
        ),
        output,
    )
