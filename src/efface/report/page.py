"""Reports as one HTML page that needs no network and runs no script."""

import base64
import html
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from efface.report import plots
from efface.report.document import Bar, Plot, document_of

LONG_TABLE = 12  # rows, beyond which a table is folded


def _picture(plot: Plot) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.as_svg(lambda: plot.draw(plots))).decode()


def render(result: Any) -> str:
    environment = Environment(
        loader=PackageLoader("efface.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"picture": _picture, "along": lambda value: f"{min(max(value, 0), 100):.1f}%"}
    environment.tests["bar"] = lambda cell: isinstance(cell, Bar)
    return environment.get_template("page.html").render(document=document_of(result), long_table=LONG_TABLE)


def render_frame(result: Any) -> str:
    """The page inside a frame, so that its styles and a notebook's leave each other alone."""
    style = "width: 100%; height: 44rem; border: 1px solid #d5dae0"
    return f'<iframe sandbox title="efface report" style="{style}" srcdoc="{html.escape(render(result))}"></iframe>'
