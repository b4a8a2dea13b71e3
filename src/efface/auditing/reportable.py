"""What every result can do: become a dictionary, a report or terminal text."""

from dataclasses import fields, is_dataclass
from typing import Any, ClassVar

from efface._utils.paths import StrPath

SCHEMA_VERSION = 1


class Result:
    """A dataclass that can be saved as a report."""

    kind: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """The content of the JSON report."""
        return {"kind": self.kind, "schema_version": SCHEMA_VERSION, **_plain(self)}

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


def _plain(value: Any) -> Any:
    """Like `dataclasses.asdict`, but a class may name its `json_keys`."""
    if is_dataclass(value):
        keys = getattr(value, "json_keys", None) or [field.name for field in fields(value)]
        return {key: _plain(getattr(value, key)) for key in keys}
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return type(value)(map(_plain, value)) if isinstance(value, list | tuple) else value
