"""The sections of an audit's report on what the adversaries read."""

from collections.abc import Iterator, Sequence

from efface.auditing.result import Audit
from efface.auditing.scores import AttributeAudit, CurvePoint, Score, ScoreTable
from efface.report.document import MISSING, Bar, Grid, Plot, Section, number
from efface.report.names import PROTOCOLS, title_of

SHOWN_EXPOSURES, SHOWN_ADVERSARIES = 8, 6
MIN_RISE = 0.5  # points, when the labelled rows are tripled
EXPOSURE_TITLES = {
    "class": "Class {}, against the rest",
    "classes": "The average class, against the rest",
    "range": "The {}, against the rest",
    "task_label": "Within task label {}",
    "unmerged": "The rows that were not merged with others",
    "fitted": "The rows that the eraser was fitted on",
}


def _tables(audit: Audit, attribute: AttributeAudit) -> dict[str, ScoreTable]:
    return (
        {"Before": attribute.before, "After": attribute.after} if audit.erased else {"Score": attribute.after}
    )


def attributes_section(audit: Audit) -> Section | None:
    if len(audit.attributes) < 2:
        return None
    rows = [
        (
            each.name,
            each.metric,
            f"{each.rows:,}",
            number(each.chance),
            *(number(table.leakage) for table in _tables(audit, each).values()),
            number(each.excess),
        )
        for each in audit.attributes
    ]
    columns = ("Attribute", "Metric", "Rows", "Chance", *_tables(audit, audit.attributes[0]), "Excess")
    text = (
        "Each is scored on its own, on the rows that have its label. The excess is the most points from chance, "
        f"overall or in a significantly exposed class or task label. The figures above are those of {audit.worst}."
    )
    return Section("Each attribute", text, [Grid("Leakage of each attribute (%)", columns, rows)])


def _score_grids(tables: dict[str, ScoreTable], caption: str) -> list[Grid]:
    """The strongest adversaries, each at its best, and then every score by protocol."""
    bars = [
        {
            (s.adversary, s.protocol): Bar(s.score, s.interval, table.chance, s.score == table.leakage)
            for s in table.scores
        }
        for table in tables.values()
    ]
    best = [{key[0]: side[key] for key in sorted(side, key=lambda key: side[key].value)} for side in bars]
    leaders = sorted(best[-1], key=lambda name: -best[-1][name].value)[:SHOWN_ADVERSARIES]
    # The strongest before erasure may not be among them.
    leaders += [name for name, bar in best[0].items() if bar.strongest and name not in leaders][:1]
    columns = ("Adversary", *tables)
    grids = [
        Grid(
            caption,
            columns,
            [(title_of(name), *(side.get(name, MISSING) for side in best)) for name in leaders],
        )
    ]
    for protocol, title in PROTOCOLS.items():
        keys = [key for key in bars[-1] if key[1] == protocol]
        if rows := [(title_of(key[0]), *(side.get(key, MISSING) for side in bars)) for key in keys]:
            grids.append(Grid(title, columns, rows, in_terminal=False, folded=True))
    return grids


def leakage_section(audit: Audit) -> Section:
    tables = _tables(audit, audit.worst_attribute)
    grids = _score_grids(tables, "The strongest adversaries, on single rows")
    if audit.after.compression is not None:
        sides = (audit.before, audit.after) if audit.erased else (audit.after,)
        row = ("MDL compression", *(number(side.compression, 2) for side in sides))
        grids.append(
            Grid(
                "How much the vectors shorten an encoding of the labels: 1 is no saving",
                ("", *tables),
                [row],
            )
        )
    text = (
        f"Each figure is {audit.metric} in percent. The dashed line is chance, the thin line is the interval, "
        "and the strongest score is in bold. The intervals allow for taking the best of all these adversaries."
    )
    if len(audit.before.scores) < len(audit.after.scores):
        text += (
            " The verdict does not rest on the original rows, so they got a lighter attack, and their figure may "
            f"be low. {MISSING} marks an adversary that was not run."
        )
    return Section(f"Leakage of {audit.worst}" if len(audit.attributes) > 1 else "Leakage", text, grids)


def pooling_section(audit: Audit) -> Section | None:
    """With groups, what a person's rows give away together. Without, what they might."""
    pooled = {
        name: each.pooled for name, each in _tables(audit, audit.worst_attribute).items() if each.pooled
    }
    if audit.after.pooled is not None:
        text = (
            f"Each of {list(pooled.values())[-1].rows:,} people counts once. Adversaries sum their scores over a "
            "person's rows, or are trained on people's mean rows. Where the attribute is the group, up to 30 of "
            "its rows stand for a person."
        )
        return Section(
            "Pooling a person's rows", text, _score_grids(pooled, "The strongest adversaries, on people")
        )
    if len(points := audit.pooling_curve) < 2:
        return None
    text = (
        "No groups were given, so the verdict is about single rows. This is what adversaries read when they sum their "
        "scores over random rows of one class. If a person has several rows, name them with groups (--group-column)."
    )
    return _curve_section("Pooling several rows", text, points, "Rows pooled", audit.chance)


def _curve_section(
    title: str, text: str, points: Sequence[CurvePoint], counted: str, chance: float
) -> Section:
    rows = [(f"{point.rows:,}", Bar(point.score, point.interval, chance)) for point in points]
    counts, scores, intervals = zip(*((p.rows, p.score, p.interval) for p in points), strict=True)
    summary = f"Leakage goes from {scores[0]:.1f} to {scores[-1]:.1f} as the {counted.lower()} grow."
    return Section(
        title,
        text,
        [Grid(f"Leakage by the {counted.lower()}", (counted, "Leakage"), rows, folded=True)],
        [Plot(summary, lambda plots: plots.band(counts, scores, intervals, chance, counted))],
    )


def subgroup_sentences(audit: Audit) -> Iterator[str]:
    for attribute in audit.attributes:
        what = attribute.name if attribute.classes else f"whether {attribute.name} is above its median"
        for subgroup in filter(None, (level.subgroup for level in attribute.after.levels)):
            sentence = (
                f"A subgroup is exposed: in {subgroup.rows:,} {'people' if subgroup.people else 'rows'} "
                f"({subgroup.share:.0f}%) that an adversary ({title_of(subgroup.adversary)}) picks out without "
                f"labels, it reads {what} at {subgroup.score:.1f}%, where chance is {subgroup.chance:.1f}%."
            )
            if subgroup.coordinate is not None:
                sentence += f" They stand out most in coordinate {subgroup.coordinate}."
            examples = "the people of rows" if subgroup.people else "rows"
            yield f"{sentence} They include {examples} {', '.join(map(str, subgroup.examples))} (counting from 0)."


def exposure_section(audit: Audit) -> Section | None:
    grids = [grid for each in audit.attributes for grid in _exposure_grids(audit, each)]
    if subgroups := [(sentence,) for sentence in subgroup_sentences(audit)]:
        grids.append(Grid("", ("Recognisable subgroups",), subgroups, in_terminal=False, prose=True))
    text = (
        "An average can hide rows that are fully exposed. Each figure here is that of the adversary that suits it "
        "best, chosen on other rows. The gate counts the significant ones, and any subgroup that is read at 90% "
        "or more. Unmerged rows may leak twice the limit."
    )
    return Section("Who is exposed", text, grids) if grids else None


def _exposure_grids(audit: Audit, attribute: AttributeAudit) -> list[Grid]:
    before = {(each.kind, each.name, each.people): each.score for each in attribute.before.entries}

    def row(score: Score) -> tuple[str, ...]:
        who = EXPOSURE_TITLES[score.kind].format(score.name)
        earlier = [number(before.get((score.kind, score.name, score.people)))] if audit.erased else []
        return (
            f"{who}, by person" if score.people else who,
            f"{score.rows:,}",
            number(score.chance),
            *earlier,
            number(score.score),
            number(score.resolution, 0),
            "yes" if score.significant else "no",
        )

    shown = [each for each in attribute.after.entries if each.kind in EXPOSURE_TITLES]
    shown = [each for each in shown if not each.people or each.significant or each.suspected]
    ranked = sorted(shown, key=lambda each: (not each.significant, -each.excess))
    columns = ("Who", "Rows", "Chance", *_tables(audit, attribute), "Resolution", "Significant")
    captions = (
        f"Exposure of {attribute.name}, worst first ({attribute.metric}, %)",
        f"More exposures of {attribute.name}",
    )
    parts = ranked[:SHOWN_EXPOSURES], ranked[SHOWN_EXPOSURES:]
    return [
        Grid(
            caption, columns, list(map(row, part)), in_terminal=part is parts[0], folded=part is not parts[0]
        )
        for caption, part in zip(captions, parts, strict=True)
        if part
    ]


def learning_section(audit: Audit) -> Section | None:
    points = audit.learning_curve
    if len(points) < 2:
        return None
    earlier, last = points[-2:]
    is_rising = last.interval[0] > audit.chance and last.score - earlier.score > MIN_RISE
    trend = (
        "It is still rising, so an adversary with more labelled rows would probably read more."
        if is_rising
        else "It shows no clear rise at the end, though more labelled rows may still read more."
    )
    text = f"The strongest adversary ({title_of(audit.after.adversary)}), trained on fewer rows. {trend}"
    return _curve_section(
        "Leakage against the number of labelled rows", text, points, "Labelled rows", audit.chance
    )
