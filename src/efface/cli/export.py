"""The command that exports to ONNX."""

from pathlib import Path
from typing import Annotated

from efface.cli import options as o
from efface.cli.output import load_to_use, wrote
from efface.errors import InputError

RECORDED = "As for encode. By default the one that the eraser records."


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
