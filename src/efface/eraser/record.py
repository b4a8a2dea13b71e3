"""What an eraser records of its fit. Exit codes, warnings and reports are decided by this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FitRecord:
    """A field is None if the fit did not record it.

    Parameters
    ----------
    stopped : str or None
        Why the fit went no further, and what it found and lost.
    failure : str or None
        How it fell short of what was asked.
    finished : bool
        False if it was interrupted.
    target, target_met : float and bool, or None
        Its `max_leakage`, and whether its own audit passed that.
    budget_met : bool or None
        Whether it kept as much as it was asked to.
    merged_types : str or None
        The part of `failure` which says that the eraser merges types of row.
    task_leakage : float or None
        The points that the task label alone gives away, if that is beyond the target.
    """

    stopped: str | None = None
    failure: str | None = None
    finished: bool = True
    target: float | None = None
    target_met: bool | None = None
    budget_met: bool | None = None
    merged_types: str | None = None
    task_leakage: float | None = None

    def to_info(self) -> dict[str, Any]:
        """Its entries in `Eraser.info`."""
        entries = {name: value for name, value in vars(self).items() if not name.startswith("target")}
        if self.target is not None:
            entries["target"] = {"max_leakage": self.target, "met": self.target_met}
        return {name: value for name, value in entries.items() if value is not None}

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> "FitRecord":
        target = info.get("target") or {}
        entries = {name: info[name] for name in cls.__dataclass_fields__ if name in info}
        entries.update(target=target.get("max_leakage"), target_met=target.get("met"))
        if is_picked(info) and info["point"] is not None and info.get("budget"):
            point = info["history"][info["point"]]
            limits = [(point.get(name), floor) for name, floor in info["budget"].items() if floor is not None]
            entries["budget_met"] = all(kept >= floor for kept, floor in limits if kept is not None)
        return cls(**entries)


def chained_infos(info: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """An eraser's `info`, and those of the erasers that it chains."""
    return [info, *(record for part in info.get("parts", ()) for record in chained_infos(part))]


def is_picked(info: Mapping[str, Any]) -> bool:
    """Whether the eraser was picked or cut after its fit, so that no audit saw it."""
    return "point" in info and "audit" not in info


def redacted_words(encoder: Mapping[str, Any] | None) -> list[str]:
    return list((encoder or {}).get("redacted") or ())
