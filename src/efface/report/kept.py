"""The sections of an audit's report on what erasure kept, and on how the task treats each group."""

from efface.auditing.result import Audit
from efface.auditing.utility.fairness import HeadResult
from efface.report.document import MISSING, Grid, Section, number


def _heads(audit: Audit) -> dict[str, HeadResult]:
    heads = {"Before" if audit.erased else "Score": audit.before.task}
    if (kept := audit.kept) is not None:
        heads["After, new head"] = audit.after.task
        frozen = {"Your head, before": kept.head_before, "Your head, after": kept.frozen_task}
        heads |= frozen if kept.head_before else {"After, old head": kept.frozen_task}
    return {name: head for name, head in heads.items() if head is not None}


def kept_section(audit: Audit) -> Section | None:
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
        grids.append(Grid("The task (%)", ("", *heads), rows))
        if audit.erased:
            text = "The new head is linear, and was trained on erased rows. The other was not retrained."
    if audit.kept:
        rows = [
            ("Variance retained (%)", number(audit.kept.retained)),
            (
                f"Ten nearest neighbours kept, among {audit.kept.neighbours_among:,} rows (%)",
                number(audit.kept.neighbours),
            ),
        ]
        if moved := audit.kept.movement:
            rows += [
                ("Median move (% of the rows' spread)", number(moved["median"])),
                ("95th percentile of moves (%)", number(moved["p95"])),
                ("Mean cosine with the original", number(moved["cosine"], 3)),
            ]
        grids.append(Grid("The rows", ("", "After"), rows))
        if shares := [(name, number(share)) for name, share in audit.kept.merged.items()]:
            caption = "Rows that were coded, and are now identical to others"
            grids.append(Grid(caption, ("Where", "Share (%)"), shares, in_terminal=False))
    return Section("What was kept" if audit.erased else "The task", text, grids) if grids else None


def gaps_section(audit: Audit) -> Section | None:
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

    def by_group(caption: str, key: str, counted: bool = False) -> Grid:
        rows = [
            (
                f"{label.label}: {group}",
                *([f"{count:,}"] if counted else []),
                *(number(getattr(head.labels[index], key)[group]) for head in heads.values()),
            )
            for index, label in enumerate(labels)
            for group, count in label.rows.items()
        ]
        return Grid(
            caption,
            ("Label: group", *(["Rows"] if counted else []), *heads),
            rows,
            in_terminal=False,
            folded=True,
        )

    return Section(
        "The task for each group",
        "The gap is the widest difference between groups' true-positive rates, and its interval allows for "
        f"picking the widest. Rows are those of the group that have the label. {MISSING} marks a cell with none.",
        [
            Grid("TPR gap in points, with its 95% interval", ("Label", *heads), gaps, in_terminal=False),
            by_group("True-positive rate (%)", "rates", counted=True),
            by_group("Selection rate (%)", "selection_rates"),
            by_group("Impact ratio (%)", "impact_ratios"),
        ],
    )
