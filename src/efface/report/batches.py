"""What an audit of leakage says about the mixing of its classes, and the maps."""

from efface.auditing.maps import Map
from efface.auditing.result import Audit
from efface.auditing.utility import BATCH_TITLES
from efface.report.alignment import TERMS
from efface.report.document import Grid, Plot, Section, number


def batch_section(audit: Audit) -> Section | None:
    """For an audit of leakage. Another tool's output may be an alignment, so the terminal shows it too."""
    sides = {"Before": audit.before, "After": audit.after} if audit.erased else {"Score": audit.after}
    rows = [
        (title, *(number(side.utility[name]) for side in sides.values()))
        for name, title in BATCH_TITLES.items()
        if name in audit.after.utility and (audit.erased or name != "local")
    ]
    is_shown = audit.aligned or (audit.erased and audit.eraser is None)
    grid = Grid("Batches (%). For more, use --batches", ("", *sides), rows, in_terminal=is_shown)
    return Section("Batches", TERMS, [grid], folded=not audit.aligned) if rows else None


def maps_section(audit: Audit) -> Section | None:
    def plot(drawn: Map, title: str, groups: list[int], names: list[str]) -> Plot:
        panels = {"Before": drawn.before, "After": drawn.after} if audit.erased else {"": drawn.before}
        return Plot(f"t-SNE map. {title}.", lambda plots: plots.maps(title, panels, groups, names), wide=True)

    shown = []
    for drawn in audit.maps:
        title = "All rows" if drawn.label is None else f"Task label: {drawn.label}"
        shown.append(plot(drawn, "By batch" if audit.alignment else title, drawn.groups, drawn.names))
        if drawn.kind_names:
            shown.append(plot(drawn, "By type", drawn.kinds, drawn.kind_names))
    text = "t-SNE of a sample. Groups that look mixed here may still be told apart: trust the adversaries."
    if audit.alignment:
        text = "t-SNE of a sample. After alignment the batches should overlap, and the types should not."
    elif audit.conditional:
        text += " Over all rows, groups stay apart as far as the task explains; look within each label."
    return Section("Maps", text, plots=shown) if shown else None
