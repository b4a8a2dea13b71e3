"""What an audit repeats from the eraser's own record of its fit."""

from dataclasses import dataclass
from typing import Any

from efface.eraser import Eraser

ABOUT_MODEL_LABELS = (
    "A verdict on those labels is about those labels: the true attribute may be easier to read."
)


@dataclass(frozen=True)
class FitOutcome:
    """What the eraser's own record says. A field is None if the fit did not record it."""

    budget_met: bool | None
    target: float | None  # the fit's own `max_leakage`
    target_met: bool | None
    stopped: str | None
    failure: str | None


def eraser_record(eraser: Eraser | None) -> dict[str, Any] | None:
    return None if eraser is None else eraser.info | {"method": eraser.method, "rounds": eraser.rounds}


def fit_outcome(eraser: Eraser | None) -> FitOutcome | None:
    if eraser is None:
        return None
    info = eraser.info
    budget_met, target = info.get("budget_met"), info.get("target") or {}
    if info.get("point") is not None and info.get("budget"):  # the point may have been picked after the fit
        point = info["history"][info["point"]]
        limits = [(point.get(name), floor) for name, floor in info["budget"].items() if floor is not None]
        budget_met = (
            all(kept >= floor for kept, floor in limits if kept is not None) if limits else budget_met
        )
    return FitOutcome(
        budget_met, target.get("max_leakage"), target.get("met"), info.get("stopped"), info.get("failure")
    )
