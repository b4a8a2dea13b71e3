"""What a word-vector report says."""

from typing import Any

from efface._utils.messages import some
from efface.report.document import MISSING, Document, Grid, Plot, Section, number, repeat_section
from efface.words.audit import WordAudit

TITLES = {
    "sembias": "SemBias",
    "sembias_subset": "SemBias subset",
    "group_distances": "Stereotypes",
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
    "group_distances": [
        ("cosine_range", "range of cosines with the words of a set ↓", 3),
        ("mac", "mean average cosine distance (MAC) → 1", 3),
    ],
    "bias_by_neighbours": [
        ("direct_bias", "bias by projection ↓", 3),
        ("correlation", "bias by neighbours ↓", 3),
    ],
    "clustering": [("accuracy", "accuracy (%; chance is {chance}) ↓", 1)],
}
CORRELATIONS = [("pearson", "Pearson ↑", 3), ("spearman", "Spearman ↑", 3)]
MEANING = {
    "simlex999": CORRELATIONS,
    "wordsim353": CORRELATIONS,
    "analogies": [("accuracy", "accuracy (%) ↑", 1)],
}
GROUPS = {"group_distances": [("within_set", "Mean", 3), ("within_set_max", "Largest", 3)]}
EXPLANATION = (
    "A set has one word for each group. The range is how far a stereotype word's cosines with the words of one "
    "set lie apart: at 0 it is equally near every group. MAC (Manzini et al. 2019) is the mean cosine distance "
    "between the stereotypes and the sets' words. It can near 1 while the groups are still treated differently."
)
LIMITS = (
    "Each test looks at a few words and a few groups. Good scores do not show that the bias is gone: words that "
    "had the same bias may still lie together, which the neighbour and clustering tests measure."
)
USED = "{used:,} of {total:,}"
Sides = dict[str, dict[str, Any]]


def _title(test: str) -> str:
    return TITLES.get(test) or test.replace("weat:", "WEAT", 1)


def _chance(audit: WordAudit) -> str:
    return f"{100 / len(audit.pair):.3g}"


def _figures(
    audit: WordAudit, sides: Sides, kinds: dict[str, list[tuple[str, str, int]]], caption: str
) -> list[Grid]:
    rows = []
    for test in audit.after:
        for key, label, digits in kinds.get(test.partition(":")[0], ()):
            name = label if kinds is GROUPS else f"{_title(test)}: {label.format(chance=_chance(audit))}"
            rows.append((name, *(number(side[test][key], digits) for side in sides.values())))
    return [Grid(caption, ("Test", *sides), rows)] if rows else []


def _verdict(audit: WordAudit) -> list[str]:
    weats = [test for test in audit.after if test.startswith("weat:")]
    if not weats:
        return ["No WEAT test could run."] if any(test.startswith("weat:") for test in audit.left_out) else []

    def found(side: dict[str, Any]) -> int:
        return sum(side[test]["p_value"] < 0.05 for test in weats)

    before = "" if audit.before is None else f" Before, {found(audit.before)} did."
    return [f"{found(audit.after)} of {len(weats)} WEAT tests found an association (p < 0.05).{before}"]


def _finding(audit: WordAudit) -> list[str]:
    def figure(test: str, key: str, digits: int, unit: str = "") -> str:
        before = "" if audit.before is None else f" (before: {audit.before[test][key]:.{digits}f}{unit})"
        return f"{audit.after[test][key]:.{digits}f}{unit}{before}"

    # The bias that is left comes first: without WEATs, it is the headline.
    sentences = [
        (
            "clustering",
            "accuracy",
            1,
            "%",
            "Clustering separates the most biased words at {}; chance is {chance}%.",
        ),
        ("sembias", "stereotype", 1, "%", "SemBias picked the stereotype in {} of its questions."),
        (
            "group_distances",
            "cosine_range",
            3,
            "",
            "A stereotype's cosines with a set's words range over {}.",
        ),
        ("group_distances", "within_set", 2, "", "Two words of one set have a mean cosine of {}."),
        ("simlex999", "pearson", 3, "", "Similarity agrees with people's scores on SimLex-999 at {}."),
    ]
    details = [
        text.format(figure(test, key, digits, unit), chance=_chance(audit))
        for test, key, digits, unit, text in sentences
        if test in audit.after
    ]
    size = f"There are {audit.words:,} words of dimension {audit.width}. The groups are {some(list(audit.pair), 8)}."
    return [*_verdict(audit), *details, size]


def _plots(audit: WordAudit, sides: Sides) -> list[Plot]:
    shown, first = [], audit.pair[0]
    if "bias_by_neighbours" in audit.after:
        tests = {name: side["bias_by_neighbours"] for name, side in sides.items()}
        scatter = {
            name: list(zip(test["projection"], test["neighbours"], strict=True))
            for name, test in tests.items()
        }
        labels = (f"Original bias towards “{first}”", f"Neighbours biased to “{first}” (%)")
        groups = [0] * len(audit.after["bias_by_neighbours"]["words"])
        text = "Each profession's original bias by projection, against its bias by neighbours."
        shown.append(
            Plot(text, lambda plots: plots.maps("Professions", scatter, groups, [""], labels), wide=True)
        )
    if "clustering" in audit.after:
        clouds = {name: side["clustering"]["points"] for name, side in sides.items()}
        per_group = len(audit.after["clustering"]["points"]) // len(audit.pair)
        ends = [group for group in range(len(audit.pair)) for _ in range(per_group)]
        names = [f"near “{word}”" for word in audit.pair]
        text = "The most biased words on their first two principal components."
        shown.append(
            Plot(text, lambda plots: plots.maps("The most biased words", clouds, ends, names), wide=True)
        )
    return shown


def _coverage(audit: WordAudit) -> Section:
    rows = []
    for test, result in audit.after.items():
        if test == "nearest":
            continue
        coverage = result["coverage"]
        missing, recased = some(coverage["missing"], 8), some(coverage["recased"], 4)
        title = "Sets of group words" if test == "group_distances" else _title(test)
        rows.append((title, USED.format(**coverage), missing or MISSING, recased or MISSING))
        if test == "group_distances":  # published stereotypes include slurs, so they are only counted
            rows.append(
                (_title(test), USED.format(**result["stereotype_coverage"]), "not shown", "not shown")
            )
    grids = [
        Grid(
            "",
            ("Test", "Items used", "Missing words", "In another case"),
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
            Section(
                "Bias",
                EXPLANATION * ("group_distances" in audit.after),
                _figures(audit, sides, BIAS, "Tests of bias; arrows point to better"),
            ),
            Section("Do biased words still lie together?", plots=_plots(audit, sides)),
            Section(
                "Meaning",
                grids=_figures(audit, sides, MEANING, "Tests of meaning")
                + _figures(
                    audit, sides, GROUPS, "Cosine of two words of one set; at 1, the groups have merged"
                ),
            ),
            Section("Nearest neighbours", grids=[Grid("", columns, nearest, in_terminal=False, prose=True)]),
            _coverage(audit),
            repeat_section(audit.provenance),
        ],
        [f"These tests were left out: {left_out}. See Coverage."] * bool(left_out),
    )
