"""The `efface` command. It parses, calls and prints."""

import functools
import io
import signal
import sys
import traceback
import warnings
from typing import Any

import typer
from typer.core import TyperCommand

from efface._version import __version__
from efface.cli import erasers, evidence, fit, scrub, text, words
from efface.cli.options import with_shared_flags
from efface.cli.output import INTERRUPTED, say
from efface.errors import EffaceWarning, InputError, MissingExtra

# In `--help`, the flags that no heading names come first.
HEADINGS = {
    "Rows and labels": (
        "labels id_column split_column group_column conditional attribute_type separate describe vectors max_rows"
    ),
    "Search": "goal queries match_column query_column qrels",
    "Tuning": (
        "reference head min_task min_neighbours time_limit single_pass preset settings certified normalize "
        "erased_vectors batches pooling prompt route max_length"
    ),
    "Running": "seed seeds batch_size device ray",
    "Reading files": "encoding separator quoting header_row decimal sheet files unpack_bits",
}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a flag that takes one value and is given twice. Click would keep the last in silence."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for flag in given:
            if given.count(flag) > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                raise InputError(f"{max(flag.opts, key=len)} takes one value, but was given more than once.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        heading_of = {name: heading for heading, names in HEADINGS.items() for name in names.split()}
        if any(parameter.name == "describe" for parameter in parameters):
            heading_of["model"] = heading_of["describe"]
        groups: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", "Options", *HEADINGS)}
        for parameter in parameters:
            if record := parameter.get_help_record(ctx):
                is_option = parameter.param_type_name == "option"
                heading = heading_of.get(parameter.name or "", "Options") if is_option else "Arguments"
                groups[heading].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _group(description: str, *commands: Any, **options: Any) -> typer.Typer:
    group = typer.Typer(help=description, no_args_is_help=True, rich_markup_mode=None, **options)
    for command in commands:
        group.command(cls=Command)(with_shared_flags(command))
    return group


app = _group(
    "Remove an attribute from embeddings, and measure how much is left.",
    fit.demo,
    fit.fit,
    erasers.apply,
    erasers.check,
    evidence.audit,
    evidence.compare,
    erasers.inspect,
    erasers.pick,
    erasers.chain,
    erasers.export,
    text.encode,
    text.redact,
    text.finetune,
    scrub.scrub,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(_group("Debias and test word vectors.", words.debias, words.audit), name="words")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"efface {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True),
) -> None:
    pass


@functools.cache
def _command() -> Any:
    """Typer would build every command again at each call, which takes longer than a small job."""
    return typer.main.get_command(app)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 for a failed gate or check, 2 for bad input or a lack of memory or disk,
    3 for a bug, and 130 when interrupted.
    """
    noted = set()
    show_other = warnings.showwarning

    def note(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, EffaceWarning):
            show_other(message, category, *where, **more)
        elif str(message) not in noted:
            noted.add(str(message))
            say(f"Note: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):  # a narrow code page must not cost the user the result
        sys.stdout.reconfigure(errors="backslashreplace")
    # A polite kill then cleans up as Ctrl-C does.
    former = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", EffaceWarning)
            warnings.showwarning = note
            _command()(arguments, prog_name="efface")
    except (InputError, MissingExtra, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2)
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        say(f"Error: Out of memory{detail}. Use fewer rows or dimensions, or a machine with more memory.")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception:  # Python's own exit code is 1, which a script would take for a verdict
        traceback.print_exc()
        sys.exit(3)
    finally:
        signal.signal(signal.SIGTERM, former)
