"""What an eraser file says of itself."""

from collections import Counter
from typing import Any

from efface.auditing.warnings import ABOUT_MODEL_LABELS
from efface.eraser import Eraser
from efface.report.document import Grid, number

COLUMNS = {
    "leakage": "Leakage",
    "excess": "Excess",
    "retained": "Variance",
    "neighbours": "Neighbours",
    "task": "Task",
    "search": "Search",
}


def _name(point: dict[str, Any]) -> str:
    """Files of formats 1 to 3 describe a point by its settings."""
    settings = ("kind", "axes", "level", "signal_to_noise", "suppressed")
    return point.get("name") or _pairs({key: point[key] for key in settings if point.get(key)})


def trade_off_grid(info: dict[str, Any], in_terminal: bool = True) -> Grid:
    points = info["history"]
    keys = [key for key in COLUMNS if any(point.get(key) is not None for point in points)]

    def cell(point: dict[str, Any], key: str) -> str:
        is_lower_bound = key in ("leakage", "excess") and point.get("at_least")
        return f"at least {number(point[key])}" if is_lower_bound else number(point.get(key))

    rows = [
        (f"{at} ★" if at == info["point"] else str(at), *(cell(point, key) for key in keys), _name(point))
        for at, point in enumerate(points)
    ]
    caption = (
        "The erasers that were tried, on the fit's validation rows (%). The excess is in points over chance."
    )
    return Grid(caption, ("Point", *(COLUMNS[key] for key in keys), "Eraser"), rows, in_terminal)


def eraser_grids(eraser: Eraser) -> list[Grid]:
    info, kinds = eraser.info, Counter(step.kind.replace("_", " ") for step in eraser.steps)
    state = "unfinished" if not eraser.finished else "fell short" if eraser.record.failure else "finished"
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
    if isinstance(encoder := info.get("encoder"), dict):
        words = encoder.get("redacted")
        encoder = _pairs(encoder | {"redacted": f"{len(words):,} words"} if words else encoder)
    if encoder:
        rows.append(("encoder", encoder))
    if note := model_labels_sentence(info):
        rows.append(("labels", note))
    outcome = [eraser.record.failure or "", eraser.record.stopped or ""]
    if any(outcome):
        rows.append(("outcome", outcome[0] if outcome[1] in outcome[0] else " ".join(outcome).strip()))
    if eraser.settings:
        rows.append(("settings", _pairs(eraser.settings)))
    summary = Grid("", ("Eraser", ""), rows, prose=True)
    return [summary] if info.get("point") is None else [summary, trade_off_grid(info)]


def _pairs(entries: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in entries.items())


def model_labels_sentence(info: dict[str, Any]) -> str:
    """Which of the fit's labels a model gave, if any."""
    if (described := info.get("described")) is not None:
        texts = "; ".join(
            f"{name}: {' | '.join(each)}" for name, each in described.get("descriptions", {}).items()
        )
        source = f", by {described['model']} ({texts})" if texts else ""
        return f"The labels are model-labelled, from descriptions{source}. {ABOUT_MODEL_LABELS}"
    return " ".join(
        f"{each['rows']:,} rows of {name} were model-labelled from {each['from_labels']:,} true labels, by a "
        f"classifier that cross-validates at {each['accuracy']:.0f}%."
        for name, each in info.get("model_labelled", {}).items()
    )
