"""What an eraser file says of itself."""

from collections import Counter
from typing import Any

from efface.eraser import Eraser
from efface.report.document import Grid, number


def trade_off_grid(info: dict[str, Any], in_terminal: bool = True) -> Grid:
    columns = {"Leakage": "leakage", "Neighbours": "neighbours"}
    if info["history"][0]["task"] is not None:
        columns["Task"] = "task"
    rows = [
        (
            f"{point['point']}{' ★' * (point['point'] == info['point'])}",
            *(number(point[key]) for key in columns.values()),
            "untouched" if point["axes"] is None else f"{point['axes']} / {point['level']}",
        )
        for point in info["history"]
    ]
    caption = "Points on the trade-off (%), on the fit's held-out rows"
    return Grid(caption, ("Point", *columns, "Axes / level"), rows, in_terminal)


def eraser_grids(eraser: Eraser) -> list[Grid]:
    info, kinds = eraser.info, Counter(step.kind.replace("_", " ") for step in eraser.steps)
    rows = [
        ("method", eraser.method),
        ("width", str(eraser.width)),
        ("steps", ", ".join(f"{count} × {kind}" for kind, count in kinds.items()) or "none"),
        ("rounds", str(eraser.rounds)),
        ("state", "finished" if eraser.finished else "unfinished"),
    ]
    if "classes" in info:
        rows.append(("attribute", ", ".join(info["classes"]) or "a quantity"))
    if "rows" in info:
        rows.append(
            ("rows", "{used:,} used of {given:,}; {unlabelled:,} had no label".format(**info["rows"]))
        )
    if "stopped" in info:
        rows.append(("outcome", info["stopped"]))
    if eraser.settings:
        rows.append(("settings", ", ".join(f"{name}={value}" for name, value in eraser.settings.items())))
    summary = Grid("", ("Eraser", ""), rows, prose=True)
    return [summary] if info.get("point") is None else [summary, trade_off_grid(info)]
