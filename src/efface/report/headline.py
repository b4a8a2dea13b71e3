"""An audit's first screen, on the page and in the terminal: the verdict, and the figures before and after."""

from efface.auditing.result import Audit
from efface.auditing.utility import TITLES
from efface.report.document import Figures, number, rounded_up


def is_vacuous(audit: Audit) -> bool:
    """A bound of 100% is worth showing only to one who asked for it."""
    return audit.after.bound == 100 and not (audit.gate and audit.gate.certified)


def figures_of(audit: Audit) -> Figures:
    """The strongest attacks, beside all that the erasure cost."""
    before, after, worst = audit.before, audit.after, audit.worst_attribute

    def change(first: float | None, second: float, digits: int = 1, unit: str = "%") -> str | tuple[str, str]:
        shown = number(second, digits) + unit
        return (number(first, digits) + unit, shown) if audit.erased and first is not None else shown

    figures = {
        "Leakage, given the task" if audit.conditional else "Leakage": change(before.leakage, after.leakage)
    }
    if (plain := worst.after.unconditional) and (was := worst.before.unconditional):
        figures["Unconditional, at least"] = change(was.score, plain.score)
    if after.pooled is not None:
        figures["Pooled by person"] = change(before.pooled, after.pooled)
    if (unmerged := worst.after.unmerged) is not None:
        figures["In the unmerged rows alone"] = f"{number(unmerged.score)}%"
    if (fitted := worst.after.fitted) is not None and fitted.significant:
        figures["In the fitted rows"] = f"{number(fitted.score)}%"
    if after.bound is not None and not is_vacuous(audit):
        figures["No adversary can exceed"] = f"{rounded_up(after.bound)}%"
    figures["Chance"] = f"{number(audit.chance)}%"
    if before.search and after.search and after.search.skew is not None:
        title = f"MaxSkew (random: {number(after.search.skew_floor, 2)})"
        figures[title] = change(before.search.skew, after.search.skew, 2, "")
    if audit.kept is not None:
        titles = TITLES | {"neighbours": f"Neighbours kept, among {audit.kept.neighbours_among:,} rows"}
        for name in (name for name in titles if name in after.utility):
            was_score = None if name in ("neighbours", "retained") else before.utility[name]
            figures[titles[name]] = change(was_score, after.utility[name])
    return figures
