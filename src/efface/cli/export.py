"""The command that exports to ONNX."""

from efface.cli import options as o
from efface.cli.output import load_to_use, wrote


def export(eraser: o.EraserFile, output: o.Output) -> None:
    """Write an eraser as an ONNX model."""
    from efface.integrations.onnx import export_onnx

    o.check_apart(output, eraser)
    export_onnx(load_to_use(eraser), output)
    wrote(output)
