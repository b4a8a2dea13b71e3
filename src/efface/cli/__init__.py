"""The `efface` command. It parses, calls and prints."""

import functools
import io
import signal
import sys
import traceback
import warnings
from typing import Any

import typer

from efface._version import __version__
from efface.cli import demo, erasers, evidence, export, fit, scrub, text, words
from efface.cli.headings import GroupedCommand
from efface.cli.options import with_reading_flags
from efface.cli.output import INTERRUPTED, say
from efface.errors import EffaceWarning, InputError, MissingExtra

app = typer.Typer(
    help="Remove an attribute from embeddings, and measure how much is left.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    fit.fit,
    erasers.apply,
    erasers.check,
    evidence.audit,
    evidence.compare,
    erasers.inspect,
    erasers.pick,
    erasers.chain,
    export.export,
    text.encode,
    text.redact,
    text.finetune,
    scrub.scrub,
):
    app.command(cls=GroupedCommand)(with_reading_flags(command))
app.add_typer(words.app, name="words")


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
