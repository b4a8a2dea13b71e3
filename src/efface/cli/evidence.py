"""Commands that measure."""

from pathlib import Path
from typing import Annotated, Any

import typer

from efface.cli import options as o
from efface.cli.output import exit_with_verdict, report


def audit(
    context: typer.Context,
    data: o.Data,
    attribute: o.DescribedAttribute = None,
    output: o.Report = None,
    *,
    selection: o.Selection,
    describe: o.Describe = None,
    model: o.DescriptionModel = None,
    queries: Annotated[
        Any, o.path_option("Vectors that search the rows, for MaxSkew. They are not erased.")
    ] = None,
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
) -> None:
    """Measure how much of an attribute adversaries can read, before and after erasure."""
    from efface.auditing.settings import AuditSettings
    from efface.workflows.audit import audit_file

    o.check_report(output, *selection.files.values(), erased, eraser, head, queries)
    settings = o.from_flags(AuditSettings, context.params, verbose=True)
    command = o.command_line(context) if output else None
    result = audit_file(selection, settings, eraser, erased, command, queries)
    report(result, output)
    exit_with_verdict(result.gate)


def compare(
    context: typer.Context,
    data: o.Data,
    attribute: o.Attribute,
    output: o.Report = None,
    *,
    selection: o.Selection,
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
) -> None:
    """Fit and audit several methods over several seeds. Run it again to resume."""
    from efface.auditing.settings import AuditSettings
    from efface.methods.registry import COMPARED_METHODS
    from efface.workflows.audit import compare_file

    o.check_report(output, *selection.files.values())
    methods = [name.strip() for names in method or COMPARED_METHODS for name in names.split(",")]
    settings = AuditSettings(seed, quick=quick, max_leakage=max_leakage, verbose=True)
    resume = output if isinstance(output, Path) else None
    command = o.command_line(context) if output else None
    report(
        compare_file(selection, command, methods=methods, seeds=seeds, settings=settings, resume=resume),
        output,
    )
