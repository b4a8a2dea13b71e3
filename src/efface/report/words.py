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
# The summary's sentences. The bias that is left comes first, since without WEATs it is the headline.
SENTENCES = (
    ("clustering", "accuracy", "{:.1f}%", "The most biased words cluster at {}; chance is {chance}%."),
    ("sembias", "stereotype", "{:.1f}%", "SemBias picked the stereotype in {} of its questions."),
    ("group_distances", "cosine_range", "{:.3f}", "A stereotype's cosines with a set's words range over {}."),
    ("group_distances", "within_set", "{:.2f}", "Two words of one set have a mean cosine of {}."),
    ("simlex999", "pearson", "{:.3f}", "Similarity agrees with people's scores on SimLex-999 at {}."),
)
USED = "{used:,} of {total:,}"
Sides = dict[str, dict[str, Any]]  # the scores before, if there are any, and after
Shown = dict[str, list[tuple[str, str, int]]]  # for each test: its scores' keys, labels and digits


def _title(test: str) -> str:
    return TITLES.get(test) or test.replace("weat:", "WEAT", 1)


def _chance(audit: WordAudit) -> str:
    return f"{100 / len(audit.pair):.3g}"


def _scores(audit: WordAudit, sides: Sides, shown: Shown, caption: str) -> list[Grid]:
    rows = []
    for test in audit.after:
        for key, label, digits in shown.get(test.partition(":")[0], ()):
            name = label if shown is GROUPS else f"{_title(test)}: {label.format(chance=_chance(audit))}"
            rows.append((name, *(number(side[test][key], digits) for side in sides.values())))
    return [Grid(caption, ("Test", *sides), rows)] if rows else []


def _summary(audit: WordAudit, sides: Sides) -> list[str]:
    sentences = []
    if weats := [test for test in audit.after if test.startswith("weat:")]:
        *before, after = (sum(side[test]["p_value"] < 0.05 for test in weats) for side in sides.values())
        found = f"{after} of {len(weats)} WEAT tests found an association (p < 0.05)."
        sentences.append(f"{found} Before, {before[0]} did." if before else found)
    elif any(test.startswith("weat:") for test in audit.left_out):
        sentences.append("No WEAT test could run.")
    for test, key, style, text in SENTENCES:
        if test in audit.after:
            *earlier, score = (style.format(side[test][key]) for side in sides.values())
            sentences.append(
                text.format(f"{score} (before: {earlier[0]})" if earlier else score, chance=_chance(audit))
            )
    size = f"There are {audit.words:,} words of dimension {audit.width}."
    return [*sentences, f"{size} The groups are {some(list(audit.pair), 8)}."]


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
    columns = ("Test", "Items used", "Missing words", "In another case")
    grids = [Grid("", columns, rows, in_terminal=False, prose=True)]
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
    bias = _scores(audit, sides, BIAS, "Tests of bias; arrows point to better")
    meaning = _scores(audit, sides, MEANING, "Tests of meaning")
    meaning += _scores(audit, sides, GROUPS, "Cosine of two words of one set; at 1, the groups have merged")
    sections = [
        Section("Bias", EXPLANATION if "group_distances" in audit.after else "", bias),
        Section("Do biased words still lie together?", plots=_plots(audit, sides)),
        Section("Meaning", grids=meaning),
        Section("Nearest neighbours", grids=[Grid("", columns, nearest, in_terminal=False, prose=True)]),
        _coverage(audit),
        repeat_section(audit.provenance),
    ]
    left_out = ", ".join(map(_title, audit.left_out))
    warnings = [f"These tests were left out: {left_out}. See Coverage."] if left_out else []
    return Document("Word vectors", _summary(audit, sides), LIMITS, sections, warnings)
