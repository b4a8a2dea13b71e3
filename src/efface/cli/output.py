"""Results go to standard output, and everything else to standard error."""

from typing import TYPE_CHECKING, Any

from efface._utils.paths import Location, StrPath, locate
from efface.errors import InputError

if TYPE_CHECKING:
    from efface.eraser import Eraser

INTERRUPTED = 130


def _print(message: str, stderr: bool) -> None:
    from efface.report.terminal import print_line

    print_line(message, stderr)


def say(message: str) -> None:
    _print(message, stderr=True)


def show_line(message: str) -> None:
    _print(message, stderr=False)


def wrote(path: StrPath, what: str = "") -> None:
    show_line(f"Wrote {what} to {path}" if what else f"Wrote {path}")


def describe(eraser: "Eraser", with_outcome: bool = True) -> None:
    from efface.report.eraser import eraser_grids
    from efface.report.terminal import show_grids

    show_grids(eraser_grids(eraser, with_outcome))


def show_outcome(eraser: "Eraser") -> None:
    """What a fit found and lost, and the other choices."""
    show_line(eraser.info["stopped"])
    if "described" in eraser.info and "audit" in eraser.info:
        show_line(
            "These figures are about model-labelled classes. Audit with true labels if you can get some."
        )
    if eraser.method == "shield" and "target" in eraser.info:
        show_line(
            "To keep most of each vector and promise nothing, use --max-leakage none. "
            "For search that ignores the attribute, use --goal search."
        )


def load_to_use(path: StrPath) -> "Eraser":
    from efface.eraser import load

    eraser = load(path)
    if not eraser.finished:
        say(f"Note: {path} is unfinished: its fit was interrupted.")
    elif failure := eraser.info.get("failure"):
        say(f"Note: the fit of {path} fell short. {failure}")
    return eraser


def save_eraser(eraser: "Eraser", path: StrPath, with_outcome: bool = True) -> None:
    """An unfinished eraser is saved beside a finished one, not over it."""
    path = locate(path)
    if not eraser.finished and _holds_finished_work(path):
        say(f"Note: {path} is kept as it was, since the new eraser is unfinished.")
        path = path.parent / f"{path.name.removesuffix(path.suffix)}.unfinished{path.suffix}"
    eraser.save(path)
    describe(eraser, with_outcome)
    wrote(path)


def _holds_finished_work(path: Location) -> bool:
    from efface.eraser import load

    try:
        return path.exists() and load(path).finished
    except InputError:  # perhaps an eraser of a newer release
        return True


def report(result: Any, path: StrPath | None = None) -> None:
    from efface.report.terminal import show

    if path is not None:
        result.save(path)
    show(result)
    if path is not None:
        wrote(path)
