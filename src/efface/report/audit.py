"""What an audit's report says."""

from collections.abc import Iterator
from dataclasses import replace

from efface._utils.messages import in_points
from efface.auditing.result import Audit
from efface.auditing.utility import TITLES
from efface.auditing.verdict import describe as describe_score
from efface.report import alignment, leakage
from efface.report.alignment import batch_section, maps_section
from efface.report.bound import bound_section, bound_sentence
from efface.report.document import (
    Document,
    Grid,
    Plot,
    Section,
    number,
    repeat_section,
    rounded_up,
)
from efface.report.eraser import model_labels_sentence, trade_off_grid
from efface.report.headline import figures_of, is_vacuous
from efface.report.kept import gaps_section, kept_section
from efface.report.names import glossary, title_of
from efface.report.search import search_section, search_sentence, skew_sentence

_NO_PROOF = (
    "They do not show that the attribute is gone, that anyone's privacy is safe, or that a system built on "
    "these vectors is fair."
)
LIMITS = (
    "These figures say what these adversaries found in these rows. A stronger adversary, or one with more "
    f"labelled rows, may find more. {_NO_PROOF}"
)
BOUNDED_LIMITS = (
    "These figures hold for rows like these. A stronger adversary may find more than these did, up to the "
    f"bound. {_NO_PROOF}"
)
LEFT_OUT = {
    "unlabelled": "with no label were left out",
    "vectors_without_erased": "had no erased row and were left out",
    "labels_without_vectors": "rows of labels matched no vector",
    "erased_without_vectors": "erased rows matched no vector",
}
YES_OR_NO = {True: "yes", False: "no", None: "none was recorded"}


def describe(audit: Audit) -> Document:
    if audit.alignment is not None:
        return _as_alignment(audit, alignment.describe(audit.alignment))
    certificate = None if is_vacuous(audit) else audit.after.certificate
    sections = [
        leakage.attributes_section(audit),
        leakage.leakage_section(audit),
        leakage.pooling_section(audit),
        None if certificate is None else bound_section(certificate, audit.after.leakage, audit.conditional),
        leakage.exposure_section(audit),
        leakage.learning_section(audit),
        kept_section(audit),
        _trade_off(audit),
        _search(audit),
        gaps_section(audit),
        _rounds(audit),
        batch_section(audit),
        maps_section(audit),
        _fit(audit),
        repeat_section(audit.provenance),
    ]
    document = Document(
        f"Audit of {audit.attribute}",
        list(_finding(audit)),
        LIMITS if audit.after.bound is None or certificate is None else BOUNDED_LIMITS,
        list(filter(None, sections)),
        [warning.message for warning in audit.warnings],
        figures_of(audit),
        audit.gate,
        list(_notes(audit)),
    )
    terms = glossary(document.text(), (score.adversary for score in audit.after.scores))
    return replace(document, sections=[*document.sections, terms])


def _as_alignment(audit: Audit, document: Document) -> Document:
    """Leakage gets two sentences, and no table."""
    finding = list(document.finding)
    if any(warning.code == "kinds_merged" for warning in audit.warnings):
        finding.insert(0, "Alignment merged rows of different types: see the warnings.")
    more = maps_section(audit), _fit(audit), repeat_section(audit.provenance)
    return replace(
        document,
        finding=finding,
        sections=[*document.sections, *filter(None, more)],
        warnings=[warning.message for warning in audit.warnings],
        gate=audit.gate,
        notes=[*document.notes, *list(_finding(audit))[:2], *_rows_notes(audit)],
    )


def _headline(audit: Audit) -> str:
    subject = audit.worst + (", beyond what the task label explains," if audit.conditional else "")
    after = audit.after
    if audit.worst_attribute.after.below_chance and after.interval[0] <= audit.chance:
        return f"These adversaries scored below chance on {audit.worst}, which is leakage too."
    if any(level.found for each in audit.attributes for level in each.after.levels):
        subject = subject if after.found else audit.attribute
        return f"These adversaries {'still found' if audit.erased else 'found'} {subject} in the vectors."
    if any(warning.blocks for warning in audit.warnings):
        return "This audit cannot be trusted: see the warnings."
    if not audit.conclusive and after.bound is not None and audit.gate is not None and audit.gate.passed:
        return f"No adversary can read {subject} above {rounded_up(after.bound)}%, on rows like these."
    if not audit.conclusive:
        return f"There are too few rows to tell whether {audit.attribute} can be read."
    subject = subject.replace(audit.worst, audit.attribute, 1)
    if any(warning.code == "nothing_readable" for warning in audit.warnings):
        return f"These adversaries did not find {subject} clearly above chance. Check that the labels match the rows."
    return f"These adversaries did not find {subject} clearly above chance."


def _finding(audit: Audit) -> Iterator[str]:
    after = audit.after
    yield _headline(audit)
    yield (
        f"The strongest ({title_of(after.adversary)}) scored {number(after.leakage)}% {audit.metric} "
        f"(95% interval {number(after.interval[0])} to {number(after.interval[1])}), "
        f"where chance is {audit.chance:.1f}%."
    )
    if audit.erased:
        yield f"Before erasure the strongest scored {number(audit.before.leakage)}%."
    if after.pooled is not None:
        yield f"From all of a person's rows, the strongest attack read {number(after.pooled)}%."


def _notes(audit: Audit) -> Iterator[str]:
    after = audit.after
    exposed = [found for each in audit.attributes for found in each.after.exposures if found.significant]
    exposed = [found for found in exposed if found.excess > after.leakage - audit.chance]
    if exposed:
        yield f"Most exposed: {describe_score(max(exposed, key=lambda found: found.excess))}."
    yield from leakage.subgroup_sentences(audit)
    if after.certificate is not None and not is_vacuous(audit):
        yield from filter(
            None, [bound_sentence(after.certificate, asked=bool(audit.gate and audit.gate.certified))]
        )
    if audit.before.search is not None and audit.search_control is not None:
        sides = audit.before.search, audit.search_control, after.search if audit.erased else None
        yield from filter(None, [search_sentence(*sides), skew_sentence(sides[0], sides[2])])
    yield from _rows_notes(audit)


def _rows_notes(audit: Audit) -> Iterator[str]:
    rows = audit.rows
    labelled = rows["given"] - rows["unlabelled"]
    sample = f", a sample of the {labelled:,} labelled ones" if rows["scored"] < labelled else ""
    yield f"{rows['scored']:,} rows were scored{sample}."
    yield from (f"{rows[key]:,} {text}." for key, text in LEFT_OUT.items() if rows.get(key))


def _search(audit: Audit) -> Section | None:
    if audit.before.search is None or audit.search_control is None:
        return None
    return search_section(
        audit.before.search, audit.search_control, audit.after.search if audit.erased else None
    )


def _fit(audit: Audit) -> Section | None:
    if audit.eraser is None or (fit := audit.fit) is None:
        return None
    settings = ", ".join(f"{name}={value}" for name, value in audit.eraser.get("settings", {}).items())
    rows = [
        ("method", str(audit.eraser["method"])),
        ("budget met, for what it keeps", YES_OR_NO[fit.budget_met]),
    ]
    if fit.target is not None:
        rows.append((f"target of {in_points(fit.target)} met in its own audit", YES_OR_NO[fit.target_met]))
    texts = ("outcome", fit.stopped), ("labels", model_labels_sentence(audit.eraser)), ("settings", settings)
    rows += [(name, text) for name, text in texts if text]
    grid = Grid("", ("What", "Value"), rows, in_terminal=False, prose=True)
    return Section("The eraser's fit", grids=[grid], folded=True)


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
    return Section("Round by round", text, plots=shown, folded=True)


def _trade_off(audit: Audit) -> Section | None:
    info = audit.eraser or {}
    if info.get("point") is None:
        return None
    points, chosen = info["history"], info["point"]

    target = audit.fit and audit.fit.target
    limit = None if target is None else info["chance"] + target

    def plot(key: str, title: str) -> Plot:
        marks = {str(point["point"]): (point[key], point["leakage"]) for point in points}
        budget = info["budget"].get(key)
        return Plot(
            f"Leakage against {title.lower()} for each point; the table has the figures.",
            lambda plots: plots.trade_off(marks, str(chosen), title, info["chance"], budget, limit),
        )

    text = (
        "What the fit measured on its validation rows. Lower and further right is better. The star is the point "
        "audited here. To use another without refitting: efface pick ERASER --point N -o NEW."
    )
    titles = {"retained": TITLES["retained"]} | TITLES
    shown = [plot(key, title) for key, title in titles.items() if all(p.get(key) is not None for p in points)]
    return Section("The trade-off", text, [trade_off_grid(info, in_terminal=False)], shown)
