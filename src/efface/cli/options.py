"""Arguments that several commands share."""

import ast
from pathlib import Path
from typing import Annotated, Any

import typer

from efface.errors import InputError


def option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


Data = Annotated[
    Path, typer.Argument(help="Vectors: .npy, .npz, safetensors, Parquet, CSV, TSV or JSON Lines.")
]
EraserFile = Annotated[Path, typer.Argument(metavar="ERASER", help="An eraser file.")]
Output = Annotated[Path, option("Where to write.", "-o", "--output")]
Report = Annotated[Path | None, option("The report: .html or .json.", "-o", "--output")]
Attribute = Annotated[list[str], option("The column to erase. Repeat it for a combination.", metavar="COL")]
AttributeType = Annotated[str | None, option("classes or quantity. By default, floats are a quantity.")]
LabelTable = Annotated[Path | None, option("A table with a row for each vector, if DATA has no labels.")]
Task = Annotated[str | None, option("The column of the task that must be kept.", metavar="COL")]
Conditional = Annotated[bool, option("Count only what the task does not explain.", "--conditional")]
SplitColumn = Annotated[
    str | None, option("Rows marked 'test' here are scored, and never fitted.", metavar="COL")
]
GroupColumn = Annotated[
    str | None, option("Keeps one person's rows on one side of each split.", metavar="COL")
]
Vectors = Annotated[str | None, option("The vectors' column, prefix or array, if there are several.")]
Seed = Annotated[int, option("The same seed gives the same result.", min=0)]
Quick = Annotated[bool, option("Leave out the slow extras. Leakage is the same.", "--quick")]
Device = Annotated[str | None, option("A torch device, such as cuda.")]
Ray = Annotated[
    str | None, option("Share a Parquet folder's files over Ray; 'local' starts one.", metavar="ADDRESS")
]
Preset = Annotated[str | None, option("'paper' for the published settings.")]
Settings = Annotated[
    list[str] | None, option("Any setting of the method. Repeatable.", "--set", metavar="NAME=VALUE")
]


def parse_settings(pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    """The --set pairs, and those of the flags that were given."""
    settings = {name: value for name, value in flags.items() if value is not None and value is not False}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {pair!r}.")
        try:
            value = ast.literal_eval(text.capitalize() if text in ("none", "true", "false") else text)
        except (SyntaxError, ValueError):
            value = text
        settings[name.strip().replace("-", "_")] = value
    return settings


def check_apart(output: Path | None, *inputs: Path | None) -> None:
    """For commands whose output is of another kind than their inputs, which a slip would destroy."""
    if output is not None and any(path is not None and path.resolve() == output.resolve() for path in inputs):
        raise InputError(f"{output} is also an input. Name another file to write.")
