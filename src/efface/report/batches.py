"""What a report says about the mixing of batches, and the maps."""

from collections.abc import Iterator

from efface.auditing.maps import Map
from efface.auditing.result import Audit
from efface.auditing.utility import BATCH_TITLES
from efface.report.document import Grid, Plot, Section, number

ALIGNER_LIMITS = (
    "Well-mixed batches can often still be told apart, so alignment hides nothing. It also removes real "
    "differences that go with the batch: do not test for differences between batches on aligned vectors."
)


def batch_figures(audit: Audit) -> dict[str, str]:
    before, after = audit.before.utility, audit.after.utility
    return {
        title: f"{number(before[name])} → " * (name != "local") + f"{number(after[name])}%"
        for name, title in BATCH_TITLES.items()
        if name in after
    }


def batch_finding(audit: Audit) -> Iterator[str]:
    before, after = audit.before.utility, audit.after.utility
    if any(caution.code == "kinds_merged" for caution in audit.warnings):
        yield "Alignment merged rows of different kinds: see the warnings."
    if "mixing" in after:
        yield f"Mixing of {audit.attribute} went from {number(before['mixing'])}% to {number(after['mixing'])}%."
    else:
        yield "No kind of row is in several batches with enough rows, so mixing was not measured."
    yield f"Each row kept {number(after['local'])}% of its nearest neighbours within its batch."
    if "purity" not in after:
        yield (
            "Without each row's kind (--task), this audit cannot tell whether kinds were merged, and batches that "
            "hold different kinds should not reach 100%."
        )


def batch_section(audit: Audit) -> Section | None:
    sides = {"Before": audit.before, "After": audit.after} if audit.erased else {"Score": audit.after}
    rows = [
        (title, *(number(side.utility[name]) for side in sides.values()))
        for name, title in BATCH_TITLES.items()
        if name in audit.after.utility and (audit.erased or name != "local")
    ]
    text = (
        "Each class is taken as a batch, and each task label as a kind of row. Higher is better, and distances "
        "are Euclidean."
    )
    text += " Of several attributes, the lowest score is shown." * (len(audit.attributes) > 1)
    grid = Grid("Batches (%)", ("", *sides), rows, in_terminal=audit.aligned)
    return Section("Batches", text, [grid], folded=not audit.aligned) if rows else None


def maps_section(audit: Audit) -> Section | None:
    def plot(drawn: Map, title: str, groups: list[int], names: list[str]) -> Plot:
        panels = {"Before": drawn.before, "After": drawn.after} if audit.erased else {"": drawn.before}
        return Plot(f"t-SNE map. {title}.", lambda plots: plots.maps(title, panels, groups, names), wide=True)

    shown = []
    for drawn in audit.maps:
        title = "All rows" if drawn.label is None else f"Task label: {drawn.label}"
        shown.append(plot(drawn, "By batch" if audit.aligned else title, drawn.groups, drawn.names))
        if audit.aligned and drawn.kind_names:
            shown.append(plot(drawn, "By kind", drawn.kinds, drawn.kind_names))
    if audit.aligned:
        text = "t-SNE of a sample. After alignment the batches should overlap, and the kinds should not."
    else:
        text = (
            "t-SNE of a sample. Groups that look mixed here may still be told apart: trust the adversaries."
        )
        text += " Over all rows, groups stay apart as far as the task explains; look within each label." * (
            audit.conditional
        )
    return Section("Maps", text, plots=shown) if shown else None
