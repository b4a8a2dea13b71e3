"""What a word-vector report says."""

from typing import Any

from efface._utils.messages import some
from efface.report.document import MISSING, Document, Grid, Plot, Section, number, repeat_section
from efface.words.audit import WordAudit

TITLES = {
    "sembias": "SemBias",
    "sembias_subset": "SemBias subset",
    "bias_by_neighbours": "Professions",
    "clustering": "Clustering",
    "simlex999": "SimLex-999",
    "wordsim353": "WordSim-353",
    "analogies": "Analogies",
}
SEMBIAS = [
    ("definition", "definition (%) ↑", 1),
    ("stereotype", "stereotype (%) ↓", 1),
    ("none", "none (%) ↓", 1),
]
BIAS = {
    "weat": [("effect_size", "effect size ↓", 3), ("p_value", "p ↑", 5)],
    "sembias": SEMBIAS,
    "sembias_subset": SEMBIAS,
    "bias_by_neighbours": [
        ("direct_bias", "bias by projection ↓", 3),
        ("correlation", "bias by neighbours ↓", 3),
    ],
    "clustering": [("accuracy", "accuracy (%; chance is 50) ↓", 1)],
}
CORRELATIONS = [("pearson", "Pearson ↑", 3), ("spearman", "Spearman ↑", 3)]
MEANING = {
    "simlex999": CORRELATIONS,
    "wordsim353": CORRELATIONS,
    "analogies": [("accuracy", "accuracy (%) ↑", 1)],
}
LIMITS = (
    "Each test looks at a few words and one contrast between two groups. Good scores do not show that the bias "
    "is gone: words that leaned alike may still sit together, which the neighbour and clustering tests probe."
)
Sides = dict[str, dict[str, Any]]


def _title(test: str) -> str:
    return TITLES.get(test) or test.replace("weat:", "WEAT", 1)


def _figures(sides: Sides, kinds: dict[str, list[tuple[str, str, int]]], caption: str) -> list[Grid]:
    rows = [
        (f"{_title(test)}: {label}", *(number(side[test][key], digits) for side in sides.values()))
        for test in next(iter(sides.values()))
        for key, label, digits in kinds.get(test.partition(":")[0], ())
    ]
    return [Grid(caption, ("Test", *sides), rows)] if rows else []


def _verdict(audit: WordAudit) -> str:
    weats = [test for test in audit.after if test.startswith("weat:")]
    if not weats:
        return "No WEAT test could run."

    def found(side: dict[str, Any]) -> int:
        return sum(side[test]["p_value"] < 0.05 for test in weats)

    was = "" if audit.before is None else f" Before, {found(audit.before)} did."
    return f"{found(audit.after)} of {len(weats)} WEAT tests found an association (p < 0.05).{was}"


def _finding(audit: WordAudit) -> list[str]:
    def figure(test: str, key: str, digits: int, unit: str = "") -> str:
        was = "" if audit.before is None else f" (before: {audit.before[test][key]:.{digits}f}{unit})"
        return f"{audit.after[test][key]:.{digits}f}{unit}{was}"

    sentences = {
        "sembias": ("SemBias picked the stereotype in {} of its questions.", "stereotype", 1, "%"),
        "clustering": ("Clustering parted the most biased words with an accuracy of {}.", "accuracy", 1, "%"),
        "simlex999": ("Similarity agrees with people's scores on SimLex-999 at {}.", "pearson", 3, ""),
    }
    details = [
        text.format(figure(test, key, digits, unit))
        for test, (text, key, digits, unit) in sentences.items()
        if test in audit.after
    ]
    return [_verdict(audit), *details, f"There are {audit.words:,} words of width {audit.width}."]


def _plots(audit: WordAudit, sides: Sides) -> list[Plot]:
    shown, (first, second) = [], audit.pair
    if "bias_by_neighbours" in audit.after:
        tests = {name: side["bias_by_neighbours"] for name, side in sides.items()}
        scatter = {
            name: list(zip(test["projection"], test["neighbours"], strict=True))
            for name, test in tests.items()
        }
        labels = (f"Original lean to “{first}”", f"Neighbours that leaned to “{first}” (%)")
        groups = [0] * len(audit.after["bias_by_neighbours"]["words"])
        text = "Each profession's original bias by projection, against its bias by neighbours."
        shown.append(
            Plot(text, lambda plots: plots.maps("Professions", scatter, groups, [""], labels), wide=True)
        )
    if "clustering" in audit.after:
        clouds = {name: side["clustering"]["points"] for name, side in sides.items()}
        ends = sorted([0, 1] * (len(audit.after["clustering"]["points"]) // 2))
        names = [f"leaned to “{word}”" for word in (first, second)]
        text = "The most biased words on their first two principal components."
        shown.append(
            Plot(text, lambda plots: plots.maps("The most biased words", clouds, ends, names), wide=True)
        )
    return shown


def _coverage(audit: WordAudit) -> Section:
    covered = {test: result["coverage"] for test, result in audit.after.items() if test != "nearest"}
    rows = [
        (
            _title(test),
            "{used:,} of {total:,}".format(**c),
            some(c["missing"], 8) or MISSING,
            some(c["recased"], 4) or MISSING,
        )
        for test, c in covered.items()
    ]
    grids = [
        Grid(
            "",
            ("Test", "Items used", "Words lacking", "In another case"),
            rows,
            in_terminal=False,
            prose=True,
        )
    ]
    if audit.left_out:
        reasons = [(_title(test), reason) for test, reason in audit.left_out.items()]
        grids.append(Grid("Tests left out", ("Test", "Why"), reasons, prose=True))
    return Section("Coverage", "The JSON report lists every word.", grids)


def describe(audit: WordAudit) -> Document:
    sides = {"Score": audit.after} if audit.before is None else {"Before": audit.before, "After": audit.after}
    nearest = [
        (word, *(", ".join(side["nearest"][word]) for side in sides.values()))
        for word in audit.after["nearest"]
    ]
    columns = ("Word", "Nearest") if audit.before is None else ("Word", *sides)
    left_out = ", ".join(map(_title, audit.left_out))
    return Document(
        "Word vectors",
        _finding(audit),
        LIMITS,
        [
            Section("Bias", grids=_figures(sides, BIAS, "Tests of bias; arrows point to better")),
            Section("Do biased words still sit together?", plots=_plots(audit, sides)),
            Section("Meaning", grids=_figures(sides, MEANING, "Tests of meaning")),
            Section("Nearest neighbours", grids=[Grid("", columns, nearest, in_terminal=False, prose=True)]),
            _coverage(audit),
            repeat_section(audit.provenance),
        ],
        [f"These tests were left out: {left_out}. See Coverage."] * bool(left_out),
    )
