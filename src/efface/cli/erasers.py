"""Commands that use erasers. Each imports its own machinery, so that the rest start fast."""

import functools
import json
from pathlib import Path
from typing import Annotated

import typer

import efface
from efface.cli import options as o
from efface.cli.output import describe, load_to_use, save_eraser, say, wrote
from efface.errors import InputError

RECORDED = "As for encode. By default the one that the eraser records."


def apply(
    eraser: o.EraserFile,
    data: o.Data,
    output: o.Output,
    keep: Annotated[
        list[str] | None,
        o.option(
            "Copy this column too; repeat it for several. 'order' allows an order that gives the attribute "
            "away, and 'all' also copies every column but the attribute's.",
            metavar="COL|order|all",
        ),
    ] = None,
    keep_attribute: Annotated[
        bool, o.option("Copy every column, the attribute's too.", "--keep-attribute")
    ] = False,
    no_check: Annotated[bool, o.option("Write even rows that check rejects.", "--no-check")] = False,
    attribute: Annotated[
        list[str] | None,
        o.option(
            "The attribute's column, if it has another name here. For an aligner, 'none' predicts each batch.",
            metavar="COL",
        ),
    ] = None,
    labels: o.LabelTable = None,
    id_column: o.IdColumn = None,
    vectors: o.Vectors = None,
    ray: o.Ray = None,
    *,
    reading: o.Reading,
) -> None:
    """Erase the vectors in a file or a folder. An eraser with a target writes only them and the ids."""
    from efface.workflows.apply import ApplyOptions, RowsRejected, apply_file

    o.check_apart(output, eraser, data, labels)
    options = ApplyOptions(
        vectors, attribute or (), labels, id_column, keep or (), keep_attribute, no_check, ray, reading
    )
    try:
        count = apply_file(load_to_use(eraser), data, output, options, verbose=True, announce=say)
    except RowsRejected as error:
        say(f"Failed: {error}")
        raise typer.Exit(1) from None
    wrote(output, f"{count:,} rows")


def check(eraser: o.EraserFile, data: o.Data, vectors: o.Vectors = None, *, reading: o.Reading) -> None:
    """Exit 1 if the vectors are unlike those that the eraser was fitted on. Needs no labels."""
    from efface.io.formats import open_vectors
    from efface.workflows.check import check_source

    result = check_source(efface.load(eraser), open_vectors(data, vectors, reading), verbose=True)
    typer.echo(str(result))
    raise typer.Exit(0 if result.ok else 1)


def inspect(
    eraser: o.EraserFile, as_json: Annotated[bool, o.option("Print the whole record.", "--json")] = False
) -> None:
    """Show what an eraser is, and how it was fitted."""
    loaded = efface.load(eraser)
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
    o.check_apart(output, eraser)
    picked = efface.load(eraser) if point is None else efface.load(eraser).at(point)
    save_eraser(picked if rounds is None else picked.first(rounds), output)


def chain(
    erasers: Annotated[list[str], typer.Argument(help="Eraser files, in order.")], output: o.Output
) -> None:
    """Join erasers into one that applies each in turn."""
    o.check_apart(output, *erasers)
    save_eraser(functools.reduce(efface.Eraser.then, map(efface.load, erasers)), output)


def export(
    eraser: o.EraserFile,
    output: o.Output,
    model: Annotated[
        str | None, o.option("A text encoder to put before the eraser. The output is then a folder.")
    ] = None,
    pooling: Annotated[str | None, o.option(RECORDED)] = None,
    prompt: Annotated[str | None, o.option(RECORDED, metavar="TEXT")] = None,
    max_length: Annotated[int | None, o.option(RECORDED, min=2)] = None,
    with_batches: Annotated[
        bool, o.option("For an aligner, add an input for each row's batch.", "--with-batches")
    ] = False,
) -> None:
    """Write an eraser as an ONNX model, alone or in one graph with its text encoder."""
    from efface.integrations.onnx import export_onnx

    o.check_apart(output, eraser)
    if model is not None and with_batches:
        raise InputError(
            "--with-batches is for an aligner alone. With --model, each row's batch is predicted."
        )
    if model is not None:
        from efface.text.encoder import EncoderSpec
        from efface.text.export import export_with_encoder

        spec = EncoderSpec(model, pooling, max_length, prompt=prompt)
        export_with_encoder(load_to_use(eraser), spec, Path(output))
    elif (pooling, prompt, max_length) != (None, None, None):
        raise InputError("--pooling, --prompt and --max-length are an encoder's settings. Give its --model.")
    else:
        export_onnx(load_to_use(eraser), output, with_batches)
    wrote(output)
