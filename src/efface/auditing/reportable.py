"""What every result can do: become a dictionary, a report or terminal text."""

from dataclasses import asdict
from typing import Any, ClassVar

from efface._utils.atomic import StrPath

SCHEMA_VERSION = 1


class Result:
    """A dataclass that can be saved as a report."""

    kind: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """The content of the JSON report."""
        return {"kind": self.kind, "schema_version": SCHEMA_VERSION, **asdict(self)}  # type: ignore[call-overload]

    def save(self, path: StrPath) -> None:
        """Write the report.

        Parameters
        ----------
        path : str or path
            A name that ends in `.html` for a page, or in `.json`.
        """
        from efface.report import save

        save(self, path)

    def __str__(self) -> str:
        from efface.report.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from efface.report.page import render_frame

        return render_frame(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
