"""What an audit's report says."""

from typing import Any

from efface.evaluation.result import Audit, Side
from efface.measures.fairness import HeadResult
from efface.report.document import MISSING, Bar, Document, Grid, Plot, Section, number, repeat_section
from efface.report.eraser import trade_off_grid

NAMES = {
    "linear": "Linear",
    "rbf_svm": "RBF kernel",
    "nearest_1": "Nearest neighbour",
    "nearest_10": "10 nearest neighbours",
    "nearest_neighbours": "40 nearest neighbours",
    "nearest_160": "160 nearest neighbours",
    "length": "Vector length",
    "by_task_linear": "Linear, per task label",
    "by_task_rbf": "RBF kernel, per task label",
    "informed_mlp": "MLP that calls the eraser",
    "boosted_trees": "Boosted trees",
    "mlp": "Two-layer MLP",
    "whitened_linear": "Whitened linear",
    "whitened_mlp": "Whitened MLP",
}
PROTOCOLS = {
    "fresh": "Trained on unseen rows",
    "seen": "Trained on the rows the eraser was fitted on, as in the papers",
    "pooled": "Given all the labelled rows",
}
LIMITS = (
    "These figures say what these adversaries found in these rows. A stronger adversary, or one with more "
    "labelled rows, may find more. They do not show that the attribute is gone, that anyone's privacy is "
    "safe, or that a system built on these vectors is fair."
)


def describe(audit: Audit) -> Document:
    sections = [_leakage(audit), _kept(audit), _gaps(audit), _rounds(audit), _trade_off(audit), _maps(audit)]
    eraser = {} if audit.eraser is None else {"eraser": _eraser_line(audit.eraser)}
    figures = {"Leakage before": f"{audit.before.leakage:.1f}%"} if audit.erased else {}
    figures["Leakage after" if audit.erased else "Leakage"] = f"{audit.after.leakage:.1f}%"
    figures["Chance"] = f"{audit.chance:.1f}%"
    if audit.kept:
        figures["Neighbours kept"] = f"{audit.kept.neighbours:.1f}%"
    return Document(
        f"Audit of {audit.attribute}",
        _finding(audit),
        LIMITS,
        [*filter(None, sections), repeat_section(audit.provenance, **eraser)],
        [caution.message for caution in audit.warnings],
        figures,
    )


def _eraser_line(info: dict[str, Any]) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in info.get("settings", {}).items())
    return f"{info['method']} ({settings})" if settings else str(info["method"])


def _finding(audit: Audit) -> list[str]:
    after, rows = audit.after, audit.rows
    subject = audit.attribute + (", beyond what the task label explains," if audit.conditional else "")
    if after.found:
        verdict = f"These adversaries {'still ' * audit.erased}found {subject} in the vectors."
    elif audit.conclusive:
        verdict = f"These adversaries did not find {subject} clearly above chance."
    else:
        verdict = f"There are too few rows to tell whether {subject} can be read."
    if audit.excess > after.leakage - audit.chance and not after.found:
        verdict = f"These adversaries scored below chance on {audit.attribute}, which is leakage too."
    detail = (
        f"The strongest ({NAMES[after.adversary]}) scored {after.leakage:.1f}% {audit.metric} "
        f"(95% interval {after.interval[0]:.1f} to {after.interval[1]:.1f}), where chance is {audit.chance:.1f}%."
    )
    if audit.erased:
        detail += f" Before erasure the strongest scored {audit.before.leakage:.1f}%."
    labelled = rows["given"] - rows["unlabelled"]
    counts = f"{rows['scored']:,} rows were scored"
    counts += f", a sample of the {labelled:,} labelled ones." if rows["scored"] < labelled else "."
    if rows["unlabelled"]:
        counts += f" {rows['unlabelled']:,} with no label were left out."
    return [verdict, detail, counts]


def _sides(audit: Audit) -> dict[str, Side]:
    return {"Before": audit.before, "After": audit.after} if audit.erased else {"Score": audit.before}


def _leakage(audit: Audit) -> Section:
    sides, grids = _sides(audit), []
    for protocol, caption in PROTOCOLS.items():
        columns = [
            [
                Bar(s.score, s.interval, audit.chance, s.score == side.leakage)
                for s in side.scores
                if s.protocol == protocol
            ]
            for side in sides.values()
        ]
        names = [NAMES[score.adversary] for score in audit.before.scores if score.protocol == protocol]
        if names:
            grids.append(Grid(caption, ("Adversary", *sides), list(zip(names, *columns, strict=True))))
    if audit.before.compression is not None:
        row = ("MDL compression", *(number(side.compression, 2) for side in sides.values()))
        grids.append(
            Grid("How cheaply the labels can be sent, given the rows: 1 is no saving", ("", *sides), [row])
        )
    text = (
        f"Each figure is {audit.metric} in percent. The dashed line is chance, the thin line is the interval, "
        "and the strongest score is in bold. The intervals allow for taking the best of all these adversaries."
    )
    return Section("Leakage", text, grids)


def _heads(audit: Audit) -> dict[str, HeadResult]:
    heads = {"Before" if audit.erased else "Score": audit.before.task}
    if audit.kept:
        heads |= {"After, new head": audit.after.task, "After, old head": audit.kept.frozen_task}
    return {name: head for name, head in heads.items() if head is not None}


def _kept(audit: Audit) -> Section | None:
    grids, text = [], ""
    if heads := _heads(audit):
        labelled = any(head.labels for head in heads.values())
        measures = {
            "Task accuracy": "accuracy",
            "TPR gap (RMS)": "gap",
            "Demographic parity difference": "parity",
        }
        rows = [
            (name, *(number(getattr(head, key)) for head in heads.values()))
            for name, key in (measures if labelled else {"Task R²": "accuracy"}).items()
        ]
        grids.append(Grid("The task, by a linear head (%)", ("", *heads), rows))
        text = "The new head was trained on erased rows, and the old one before erasure." * audit.erased
    if audit.kept:
        rows = [("Ten nearest neighbours kept (%)", number(audit.kept.neighbours))]
        if moved := audit.kept.movement:
            rows += [
                ("Median move (% of the rows' spread)", number(moved["median"])),
                ("95th percentile of moves (%)", number(moved["p95"])),
                ("Mean cosine with the original", number(moved["cosine"], 3)),
            ]
        grids.append(Grid("The rows", ("", "After"), rows))
    return Section("What was kept" if audit.erased else "The task", text, grids) if grids else None


def _gaps(audit: Audit) -> Section | None:
    heads = _heads(audit)
    if not heads or not (labels := next(iter(heads.values())).labels):
        return None

    def gap(head: HeadResult, index: int) -> str:
        label = head.labels[index]
        if label.gap_interval is None:
            return MISSING
        return f"{number(label.gap)} ({label.gap_interval[0]:.0f}–{label.gap_interval[1]:.0f})"

    gaps = [
        (label.label, *(gap(head, index) for head in heads.values())) for index, label in enumerate(labels)
    ]
    rates = [
        (
            f"{label.label}: {group}",
            f"{count:,}",
            *(number(head.labels[index].rates[group]) for head in heads.values()),
        )
        for index, label in enumerate(labels)
        for group, count in label.rows.items()
    ]
    return Section(
        "The gap for each task label",
        f"The gap is the widest difference between groups' true-positive rates. {MISSING} marks a cell with no rows.",
        [
            Grid("Gap in points, with its 95% interval", ("Label", *heads), gaps, in_terminal=False),
            Grid("True-positive rate (%)", ("Label: group", "Rows", *heads), rates, in_terminal=False),
        ],
    )


def _rounds(audit: Audit) -> Section | None:
    if not audit.curve:
        return None
    rounds = [point.rounds for point in audit.curve]

    def plot(title: str, key: str) -> Plot:
        values = [getattr(point, key) for point in audit.curve]
        chance = audit.chance if key == "leakage" else None
        summary = f"{title} goes from {values[0]:.1f} to {values[-1]:.1f} over {rounds[-1]} rounds."
        return Plot(summary, lambda plots: plots.curve(rounds, values, title, chance))

    titles = {
        "leakage": "Leakage",
        "neighbours": "Neighbours kept",
        "accuracy": "Task score",
        "gap": "TPR gap",
    }
    text = (
        "The eraser cut to its first rounds; any other stages stay in. Lighter adversaries on fewer rows score "
        "this curve, so read its shape rather than its level."
    )
    shown = [
        plot(title, key)
        for key, title in titles.items()
        if all(getattr(p, key) is not None for p in audit.curve)
    ]
    return Section("Round by round", text, plots=shown)


def _trade_off(audit: Audit) -> Section | None:
    info = audit.eraser or {}
    if info.get("point") is None:
        return None
    points, chosen = info["history"], info["point"]

    def plot(key: str, title: str) -> Plot:
        marks = {str(point["point"]): (point[key], point["leakage"]) for point in points}
        return Plot(
            f"Leakage against {title.lower()} for each point; the table has the figures.",
            lambda plots: plots.trade_off(marks, str(chosen), title, info["chance"], info["budget"][key]),
        )

    text = (
        "The eraser's own measurements while it was fitted, by lighter adversaries on rows that it held out. "
        "The star is the point audited here. To use another without refitting: efface pick ERASER --point N -o NEW."
    )
    shown = [plot("neighbours", "Neighbours kept")]
    if points[0]["task"] is not None:
        shown.append(plot("task", "Task score"))
    return Section("The trade-off", text, [trade_off_grid(info, in_terminal=False)], shown)


def _maps(audit: Audit) -> Section | None:
    def plot(drawn: Any) -> Plot:
        rows = "All rows" if drawn.label is None else f"Task label: {drawn.label}"
        panels = {"Before": drawn.before, "After": drawn.after} if audit.erased else {"": drawn.before}
        return Plot(
            f"t-SNE map. {rows}.",
            lambda plots: plots.maps(rows, panels, drawn.groups, drawn.names),
            wide=True,
        )

    text = "t-SNE of a sample. Groups that look mixed here may still be told apart: trust the adversaries."
    if audit.conditional:
        text += " Over all rows, groups stay apart as far as the task explains; look within each label."
    return Section("Maps", text, plots=[plot(drawn) for drawn in audit.maps]) if audit.maps else None
