"""What every result can do: become a dictionary, a report or terminal text."""

from dataclasses import asdict
from typing import Any, ClassVar

from efface._utils.atomic import StrPath

SCHEMA_VERSION = 1


class Result:
    """A dataclass that can be saved as a report."""

    kind: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "schema_version": SCHEMA_VERSION, **asdict(self)}  # type: ignore[call-overload]

    def save(self, path: StrPath) -> None:
        """Write an `.html` page or `.json`."""
        from efface.report import save

        save(self, path)

    def __str__(self) -> str:
        from efface.report.terminal import as_text

        return as_text(self)
