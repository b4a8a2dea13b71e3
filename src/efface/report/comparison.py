"""What a comparison's report says."""

from dataclasses import replace

from efface.auditing.comparison import Comparison, MethodSummary
from efface.auditing.utility import BATCH_TITLES, TITLES
from efface.report.audit import LIMITS
from efface.report.document import Document, Grid, Plot, Section, number, repeat_section
from efface.report.names import glossary

COLUMNS = {
    "gap": "TPR gap ↓",
    "leakage": "Leakage ↓",
    "pooled": "Pooled ↓",
    "unconditional": "Unconditional",
    "excess": "Excess ↓",
    "linear_leakage": "Linear ↓",
    "compression": "Compression ↓",
    **{name: f"{name.capitalize()} ↑" for name in TITLES},
}
TIME_COLUMNS = ("Method", "Fit (s)", "Rows applied a second")


def _cell(summary: MethodSummary, figure: str, digits: int = 1) -> str:
    mean, deviation = number(summary.mean[figure], digits), summary.deviation[figure]
    return mean if deviation is None else f"{mean} ± {number(deviation, digits)}"


def _batches(comparison: Comparison) -> Section:
    methods = comparison.methods
    names = [name for name in BATCH_TITLES if methods[0].mean.get(name) is not None]
    rows = [(each.method, *(_cell(each, name) for name in names)) for each in methods]
    caption = "The recommendation is for hiding the attribute. If it is a batch, choose by these figures (%)."
    grid = Grid(caption, ("Method", *(f"{BATCH_TITLES[name]} ↑" for name in names)), rows)
    return Section("Removing a batch", grids=[grid] if "mixing" in names else [])


def describe(comparison: Comparison) -> Document:
    methods = comparison.methods
    columns = {
        figure: title
        for figure, title in COLUMNS.items()
        if any(s.mean.get(figure) is not None for s in methods)
    }
    results = [
        (s.method, *(_cell(s, figure, 2 if figure == "compression" else 1) for figure in columns))
        for s in methods
    ]
    if comparison.max_leakage is not None:
        columns["verdict"] = f"Verdict at {comparison.max_leakage:g}"
        verdicts = (", ".join(dict.fromkeys(run["verdict"] for run in each.runs)) for each in methods)
        results = [(*row, verdict) for row, verdict in zip(results, verdicts, strict=True)]
    times = [(s.method, _cell(s, "fit_seconds"), f"{s.mean['rows_per_second']:,.0f}") for s in methods[1:]]

    def plot(figure: str, title: str) -> Plot:
        marks = {summary.method: (summary.mean[figure], summary.mean["leakage"]) for summary in methods}
        return Plot(
            f"Leakage against {title.lower()} for each method; the table has the figures.",
            lambda plots: plots.trade_off(marks, comparison.recommended, title, comparison.chance),
        )

    text = (
        f"Leakage is the strongest adversary's {comparison.metric}; chance is {comparison.chance:.1f}%. "
        f"Methods were fitted on {comparison.rows['fitted']:,} rows and scored on {comparison.rows['scored']:,} others."
    )
    text += (
        " The excess is the most points from chance of any attribute, or of any significantly exposed class "
        "or task label."
    )
    if comparison.conditional:
        text += " Leakage and verdicts are conditional on the task. Unconditional includes what the task explains."
    if "pooled" in columns:
        text += " Pooled is the strongest attack on all of a person's rows."
    if comparison.search_control is not None:
        text += (
            " Search is mean average precision. Centring alone, which erases nothing, gives "
            f"{number(comparison.search_control)}%."
        )
    n_seeds = len(comparison.provenance["seeds"])
    caption = "One seed" if n_seeds == 1 else f"Mean ± standard deviation over {n_seeds} seeds"
    caption += " (%, except for compression)" if "compression" in columns else " (%)"
    verdict = (
        f"Recommended: {comparison.recommended}." if comparison.recommended else "No method is recommended."
    )
    document = Document(
        f"Erasers of {comparison.attribute}, compared",
        [verdict, comparison.reason],
        LIMITS,
        [
            Section("Results", text, [Grid(caption, ("Method", *columns.values()), results)]),
            Section(
                "Leakage against what was kept",
                "Lower and further right is better. The star is the recommendation.",
                plots=[plot(figure, title) for figure, title in TITLES.items() if figure in columns],
            ),
            _batches(comparison),
            Section("Time", grids=[Grid("On the machine that ran this", TIME_COLUMNS, times)]),
            repeat_section(comparison.provenance),
        ],
        [f"{method} was left out: {reason}" for method, reason in comparison.skipped.items()]
        + comparison.warnings,
    )
    return replace(document, sections=[*document.sections, glossary(document.text())])
