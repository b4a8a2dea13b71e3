"""Arguments that several commands share."""

import ast
import functools
import inspect
import shlex
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any, TypeVar, get_args

import typer

from efface._utils.paths import StrPath, is_within, locate
from efface.errors import InputError
from efface.io.options import ReadOptions
from efface.report import check_report_path

T = TypeVar("T")


def option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, **more)


def path_option(text: str, *names: str, metavar: str = "PATH") -> Any:
    """A local path or a store's URI. Annotate the parameter as Any: Typer takes no union of types."""
    return option(text, *names, parser=locate, metavar=metavar)


def path_argument(text: str, metavar: str) -> Any:
    return typer.Argument(help=text, parser=locate, metavar=metavar)


Data = Annotated[
    Any,
    path_argument("Vectors: arrays, Parquet, Arrow, CSV, JSON, .h5ad, or a folder or Delta table.", "DATA"),
]
EraserFile = Annotated[Any, path_argument("An eraser file.", "ERASER")]
Output = Annotated[Any, path_option("Where to write.", "-o", "--output")]
Report = Annotated[Any, path_option("The report: .html or .json.", "-o", "--output")]
Attribute = Annotated[list[str], option("The column to erase. Repeat it for a combination.", metavar="COL")]
DescribedAttribute = Annotated[
    list[str] | None,
    option("The column to erase; repeat it for several. With --describe, only a name.", metavar="COL"),
]
Describe = Annotated[
    list[str] | None,
    option(
        "Label the rows from words, in place of a column. Repeat it for each class.", metavar="CLASS=TEXT"
    ),
]
DescriptionModel = Annotated[
    str | None, option("The rows' encoder, which reads the descriptions.", metavar="NAME")
]
AttributeType = Annotated[str | None, option("classes or continuous. By default, floats are continuous.")]
LabelTable = Annotated[Any, path_option("A table of labels, if DATA has none.", metavar="TABLE")]
IdColumn = Annotated[
    str | None,
    option(
        "Matches rows between files. By default their evident ids; 'none' matches by position.",
        metavar="COL",
    ),
]
Task = Annotated[str | None, option("The column of the task that must be kept.", metavar="COL")]
Head = Annotated[
    Any, path_option("Your own model of the task, which is not retrained.", metavar="MODEL.onnx")
]
Conditional = Annotated[bool, option("Count only what the task does not explain.", "--conditional")]
SplitColumn = Annotated[
    str | None, option("Rows marked 'test' here are scored, and never fitted.", metavar="COL")
]
GroupColumn = Annotated[
    str | None, option("The person or source of each row. Adversaries pool a person's rows.", metavar="COL")
]
Vectors = Annotated[
    str | None, option("The vectors' column, dotted path, prefix, FIRST:LAST columns or array.")
]
Seed = Annotated[int, option("The same seed gives the same result.", min=0)]
Quick = Annotated[bool, option("Leave out the slow extras. Leakage is the same.", "--quick")]
Device = Annotated[str | None, option("A torch device, such as cuda.")]
Ray = Annotated[
    str | None, option("Distribute a folder's files over Ray; 'local' starts one.", metavar="ADDRESS")
]
Preset = Annotated[str | None, option("'paper' for the published settings.")]
Settings = Annotated[
    list[str] | None, option("Any setting of the method. Repeatable.", "--set", metavar="NAME=VALUE")
]

# A command's parameter `reading` or `selection` stands for a set of flags, and is given what they say.
Reading = ReadOptions
Selection = Any  # workflows.labelled_file.Selection, which is slow to import
READING_FLAGS = {
    "encoding": Annotated[
        str | None, option("The encoding of text files that are not UTF-8, such as cp1252.")
    ],
    "separator": Annotated[str | None, option("The separator of CSV cells, such as ';' or tab.")],
    "quoting": Annotated[str | None, option("How CSV escapes a quote: double, backslash or none.")],
    "header_row": Annotated[int | None, option("The header's row in CSV or .xlsx, or 0 for none.", min=0)],
    "decimal": Annotated[str | None, option("The decimal mark of labels: '.' or ','.")],
    "sheet": Annotated[str | None, option("The sheet of an .xlsx workbook.")],
    "files": Annotated[str | None, option("Which files of a folder to read, such as '*.parquet'.")],
    "unpack_bits": Annotated[bool, option("Each byte of a vector holds eight bits.", "--unpack-bits")],
}


SELECTION_FLAGS = {
    "task": Task,
    "conditional": Conditional,
    "labels": LabelTable,
    "id_column": IdColumn,
    "split_column": SplitColumn,
    "group_column": GroupColumn,
    "attribute_type": AttributeType,
    "vectors": Vectors,
    "match_column": Annotated[
        str | None, option("Rows that share an id here are relevant to each other in search.", metavar="COL")
    ],
    "query_column": Annotated[
        str | None, option("Marks each row as 'query', 'document' or 'both', for search.", metavar="COL")
    ],
    "qrels": Annotated[
        Any, path_option("TREC or BEIR relevance judgements, which name rows by --id-column.", metavar="FILE")
    ],
    **READING_FLAGS,
}
SHARED_FLAGS = {"reading": READING_FLAGS, "selection": SELECTION_FLAGS}


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `reading` or `selection` parameter, if it has one, by its flags."""
    signature = inspect.signature(command, eval_str=True)
    if (shared := next((name for name in SHARED_FLAGS if name in signature.parameters), None)) is None:
        return command

    @functools.wraps(command)
    def wrapper(**flags: Any) -> None:
        value: Any = from_flags(ReadOptions, flags)
        if shared == "selection":
            from efface.workflows import labelled_file

            value = from_flags(labelled_file.Selection, flags, reading=value)
        flags[shared] = value
        command(**{name: flags[name] for name in signature.parameters})

    parameters, position = list(signature.parameters.values()), list(signature.parameters).index(shared)
    parameters[position : position + 1] = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=False if get_args(flag)[0] is bool else None,
            annotation=flag,
        )
        for name, flag in SHARED_FLAGS[shared].items()
    ]
    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def from_flags(settings: type[T], flags: Mapping[str, Any], **more: Any) -> T:
    """A dataclass whose fields are named as the flags are."""
    names = inspect.signature(settings).parameters
    return settings(**{name: flags[name] for name in names if flags.get(name) is not None}, **more)


def parse_settings(pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    """The --set pairs, and those of the flags that were given."""
    settings = {name: value for name, value in flags.items() if value is not None and value is not False}
    names = [pair.partition("=")[0].strip().replace("-", "_") for pair in pairs or ()]
    for name, pair in zip(names, pairs or (), strict=True):
        _, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {pair!r}.")
        if names.count(name) > 1:
            raise InputError(f"The setting {name} takes one value, but was given more than once.")
        try:
            value = ast.literal_eval(text.capitalize() if text in ("none", "true", "false") else text)
        except (SyntaxError, ValueError):
            value = text
        settings[name] = value
    return settings


def check_apart(output: StrPath | None, *inputs: StrPath | None) -> None:
    """Refuse an output that would take an input's place, and destroy it."""
    given = [locate(path) for path in inputs if path is not None]
    if output is not None and any(
        is_within(locate(output), path) and is_within(path, locate(output)) for path in given
    ):
        raise InputError(f"{output} is also an input. Name another file to write.")


def check_report(report: StrPath | None, *inputs: StrPath | None) -> None:
    if report is not None:
        check_apart(check_report_path(report), *inputs)


def command_line(context: typer.Context) -> str:
    """The command, rebuilt from what was parsed so that a store's credentials stay out of the report."""
    words = context.command_path.split()
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        if value is None or value == parameter.default:
            continue
        flag = [max(parameter.opts, key=len)] if parameter.param_type_name == "option" else []
        for each in value if isinstance(value, list | tuple) else [value]:
            words += flag if each is True else [*flag, str(each)]
    return shlex.join(words)
