"""What a report says about batches: an alignment's figures, the mixing of an audit's classes, and the maps."""

from collections.abc import Iterator

from efface.auditing.alignment import AlignmentReport, Cluster
from efface.auditing.maps import Map
from efface.auditing.result import Audit
from efface.auditing.utility import BATCH_TITLES
from efface.report.document import MISSING, Document, Figures, Grid, Plot, Section, number

LIMITS = (
    "Well-mixed batches can often still be told apart, so alignment hides nothing. It also removes real "
    "differences that go with the batch: do not test for differences between batches on aligned vectors."
)
TERMS = (
    "Each class is taken as a batch, and each task label as a type of row. Higher is better, and distances are "
    "Euclidean. Of several attributes, the lowest score is shown."
)
VERSIONS = {"before": "Before", "after": "After", "predicted": "After, batches predicted"}
SHOWN_CLUSTERS, SHOWN_ROWS = 12, 5


def describe(report: AlignmentReport) -> Document:
    before, after = report.scores["before"], report.scores["after"]
    figures: Figures = {
        BATCH_TITLES[name]: (f"{number(before[name])}%", f"{number(after[name])}%") for name in after
    }
    first, *notes = report.summary()
    if predicted := report.scores.get("predicted"):
        notes.append(f"With predicted batches, rows keep {number(predicted['local'])}% of those neighbours.")
    if "purity" not in after:
        notes.append(
            "Without each row's type (--task), no figure shows whether types were merged, and batches that hold "
            "different types should not reach a mixing of 100%."
        )
    return Document(
        f"Alignment of {report.attribute}", [first], LIMITS, list(sections(report)), (), figures, None, notes
    )


def sections(report: AlignmentReport) -> Iterator[Section]:
    versions = [VERSIONS[each] for each in report.scores]
    rows = [
        (BATCH_TITLES[name], *(number(each[name]) for each in report.scores.values()))
        for name in report.scores["after"]
    ]
    grids = [Grid("All rows (%)", ("", *versions), rows, in_terminal="predicted" in report.scores)]
    measures = list(report.scores["after"])
    for version, title in VERSIONS.items():
        if (scores := report.by_type.get(version)) and scores["local"]:
            rows = [
                (each, *(number(scores[name].get(each)) for name in measures)) for each in scores["local"]
            ]
            is_main = version == "after"
            columns = "Type", *map(str.capitalize, measures)
            grids.append(Grid(f"By type (%): {title.lower()}", columns, rows, is_main, folded=not is_main))
    yield Section("Batches", TERMS, grids)
    text = "Found without labels. Rows are numbered from 0, and the JSON report lists them all."
    grids = [
        Grid(title, ("Batches", "Rows", "Radii moved", "Commonest type", "For example"), rows)
        for title, clusters in (("Stayed apart", report.apart), ("Moved far onto others", report.moved))
        if (rows := list(map(_cluster_row, clusters[:SHOWN_CLUSTERS])))
    ]
    if report.unmatched:
        rows = [(f"{len(report.unmatched):,}", _examples(report.unmatched))]
        grids.append(Grid("Like nothing in the reference", ("Rows", "For example"), rows))
    if grids:
        yield Section("Clusters", text, grids)


def _cluster_row(cluster: Cluster) -> tuple[str, ...]:
    size, commonest = f"{len(cluster.rows):,}", cluster.commonest_type or MISSING
    return ", ".join(cluster.batches), size, number(cluster.distance), commonest, _examples(cluster.rows)


def _examples(rows: list[int]) -> str:
    return ", ".join(map(str, rows[:SHOWN_ROWS]))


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
