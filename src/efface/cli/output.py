"""Results go to standard output, and everything else to standard error."""

from typing import TYPE_CHECKING, Any

import typer

from efface._utils.paths import Location, StrPath, locate
from efface.errors import InputError

if TYPE_CHECKING:
    from efface.auditing.result import Audit
    from efface.auditing.verdict import Gate
    from efface.eraser import Eraser

INTERRUPTED = 130
VERDICTS = {"passed": "Passed", "failed": "Failed", "inconclusive": "Inconclusive, so it does not pass"}


def say(message: str) -> None:
    show_line(message, stderr=True)


def show_line(message: str, stderr: bool = False) -> None:
    from efface.report.terminal import print_line

    print_line(message, stderr)


def wrote(path: StrPath, what: str = "") -> None:
    show_line(f"Wrote {what} to {path}" if what else f"Wrote {path}")


def describe(eraser: "Eraser") -> None:
    from efface.report.eraser import eraser_grids
    from efface.report.terminal import show_grids

    show_grids(eraser_grids(eraser))


def show_fit(eraser: "Eraser", audit: "Audit | None") -> None:
    """The verdict and the figures, as on the report's first screen. After anything but a pass, the ladder too."""
    from efface.report.document import verdict_title
    from efface.report.eraser import trade_off_grid
    from efface.report.headline import figures_of
    from efface.report.terminal import show_grids, show_headline

    if audit is None:
        describe(eraser)
        return
    title = verdict_title(audit.gate) if audit.gate else "The eraser has no target, and promises nothing."
    show_headline(title, figures_of(audit))
    if audit.gate is not None and audit.gate.passed:
        show_line(audit.gate.reason)
    elif audit.gate is not None and eraser.info.get("point") is not None:
        show_grids([trade_off_grid(eraser.info)])
    for warning in audit.warnings:
        if warning.code in ("merged_rows", "model_labelled", "redacted"):
            show_line(warning.message)


def load_to_use(path: StrPath) -> "Eraser":
    from efface.eraser import load

    eraser = load(path)
    if not eraser.finished:
        say(f"Note: {path} is unfinished: its fit was interrupted.")
    elif failure := eraser.record.failure:
        say(f"Note: the fit of {path} fell short. {failure}")
    return eraser


def save_eraser(eraser: "Eraser", path: StrPath, described: bool = True) -> None:
    """An unfinished eraser is saved beside a finished one, not over it."""
    path = locate(path)
    if not eraser.finished and _holds_finished_work(path):
        say(f"Note: {path} is kept as it was, since the new eraser is unfinished.")
        path = path.parent / f"{path.name.removesuffix(path.suffix)}.unfinished{path.suffix}"
    eraser.save(path)
    if described:
        describe(eraser)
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


def exit_with_verdict(gate: "Gate | None", consequence: str = "") -> None:
    if gate is not None:
        limit = f"--max-leakage {gate.threshold:g}{' --certified' if gate.certified else ''}"
        say(f"{VERDICTS[gate.verdict]} {limit}. {gate.reason} {consequence}".strip())
        raise typer.Exit(0 if gate.passed else 1)
