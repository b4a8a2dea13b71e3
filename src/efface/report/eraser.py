"""What an eraser file says of itself."""

from collections import Counter
from typing import Any

from efface.eraser import Eraser
from efface.report.document import Grid, number

COLUMNS = {
    "leakage": "Leakage",
    "excess": "Worst excess",
    "with_eraser": "With the eraser",
    "retained": "Variance",
    "neighbours": "Neighbours",
    "task": "Task",
    "search": "Search",
}


def _candidate(point: dict[str, Any]) -> str:
    """Files of the first release have no `kind`."""
    mark = "" if point.get("whole", True) else " †"
    if point.get("kind") == "linear":
        return f"LEACE{mark}"
    if point["axes"] is None:
        return f"untouched{mark}"
    ratio = point.get("signal_to_noise")
    parts = [f"{point['axes']} axes" if ratio is None else f"noise, SNR {ratio:.2g}"]
    if point["level"]:
        parts.append(f"level {point['level']}")
    if point.get("suppressed"):
        parts.append(f"{point['suppressed']:.0%} of rows suppressed")
    if point.get("drops_rest"):
        parts.append("the rest dropped")
    return ", ".join(parts) + mark


def trade_off_grid(info: dict[str, Any], in_terminal: bool = True) -> Grid:
    points = info["history"]
    keys = [key for key in COLUMNS if any(point.get(key) is not None for point in points)]
    rows = [
        (
            f"{point['point']}{' ★' * (point['point'] == info['point'])}",
            *(number(point.get(key)) for key in keys),
            _candidate(point),
        )
        for point in points
    ]
    caption = "Points on the trade-off (%), on the fit's held-out rows."
    if "excess" in keys:
        caption += (
            " Worst excess is the points over chance of the most exposed attribute, class or task label."
        )
    if not all(point.get("whole", True) for point in points):
        caption += " † Measured on a random projection of the rows. Whole rows may leak more."
    return Grid(caption, ("Point", *(COLUMNS[key] for key in keys), "Eraser"), rows, in_terminal)


def eraser_grids(eraser: Eraser) -> list[Grid]:
    info, kinds = eraser.info, Counter(step.kind.replace("_", " ") for step in eraser.steps)
    state = "unfinished" if not eraser.finished else "failed" if "failure" in info else "finished"
    rows = [
        ("method", eraser.method),
        ("dimension", str(eraser.width)),
        ("steps", ", ".join(f"{count} × {kind}" for kind, count in kinds.items()) or "none"),
        ("rounds", str(eraser.rounds)),
        ("state", state),
    ]
    if "classes" in info:
        rows.append(("attribute", ", ".join(info["classes"]) or "continuous"))
    if "rows" in info:
        rows.append(
            ("rows", "{used:,} used of {given:,}; {unlabelled:,} had no label".format(**info["rows"]))
        )
    if "encoder" in info:
        rows.append(
            ("encoder", _pairs(info["encoder"]) if isinstance(info["encoder"], dict) else info["encoder"])
        )
    if outcome := info.get("failure") or info.get("stopped"):
        rows.append(("outcome", outcome))
    if eraser.settings:
        rows.append(("settings", _pairs(eraser.settings)))
    summary = Grid("", ("Eraser", ""), rows, prose=True)
    return [summary] if info.get("point") is None else [summary, trade_off_grid(info)]


def _pairs(entries: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in entries.items())
