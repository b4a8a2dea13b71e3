"""What a report says about the bound on every adversary."""

from dataclasses import replace

from efface.auditing.certificate import Certificate
from efface.report.document import Grid, Section, number, rounded_up

UNREMARKABLE = ("continuous", "outputs_differ")  # most audits have no bound, for one of these reasons


def bound_sentence(certificate: Certificate, asked: bool = False) -> str | None:
    """None if nobody would expect a bound. If one was `asked` for, its absence always needs a reason."""
    if certificate.bound is not None:
        return (
            f"With {certificate.confidence:.0f}% confidence, no adversary that sees one erased row can score "
            f"above {rounded_up(certificate.bound)}% on rows like these."
        )
    if certificate.withheld in UNREMARKABLE and not asked:
        return None
    return f"No upper bound is given. {certificate.reason}"


def bound_section(certificate: Certificate, found: float, conditional: bool) -> Section | None:
    """Set what the strongest adversary `found` beside what none can exceed."""
    if certificate.bound is None:
        return None
    sides = [
        ("Chance", number(certificate.chance)),
        ("Found by the strongest adversary tried", number(found)),
        ("No adversary can exceed", rounded_up(certificate.bound)),
    ]
    terms = [
        ("Score of an adversary that memorised these rows", number(certificate.memorised)),
        ("Allowance for sampling error", number(certificate.margin)),
    ]
    if certificate.fitted_allowance:
        terms.append(("Allowance for rows that were also fitted on", number(certificate.fitted_allowance)))
    forecasts = [(f"{each.rows:,}", number(each.bound)) for each in certificate.forecasts]
    grids = [
        Grid("What was found, and what cannot be exceeded", ("", "Balanced accuracy (%)"), sides),
        Grid("The bound is the sum of", ("", "Points"), terms, in_terminal=False),
        Grid("More rows would tighten it (an estimate)", ("Audited rows", "Bound (%)"), forecasts),
    ]
    if certificate.by_class:
        classes = [(name, rounded_up(value)) for name, value in certificate.by_class.items()]
        caption = "Each class against the rest, where chance is 50%. Each bound holds on its own"
        grids.append(Grid(caption, ("Class", "Bound (%)"), classes, in_terminal=False))
    assumptions = _assumptions(certificate, conditional)
    grids.append(Grid("What the bound assumes", ("About", "Assumption"), assumptions, prose=True))
    text = (
        f"The {certificate.rows:,} labelled rows have {certificate.outputs:,} different erased vectors, and all "
        "of them were counted. An adversary can only guess one class for each vector, so counting bounds every "
        f"adversary, with {certificate.confidence:.0f}% confidence."
    )
    if found > certificate.bound:
        text += " The score that was found lies above the bound, by less than its own sampling error."
    grids[1:] = [replace(grid, folded=True) for grid in grids[1:]]
    return Section("A bound on every adversary", text, grids)


def _assumptions(certificate: Certificate, conditional: bool) -> list[tuple[str, str]]:
    if certificate.groups == certificate.rows:
        rows = "They are independent. If several come from one person or source, name the groups."
    else:
        rows = (
            f"They form {certificate.groups:,} independent groups. The rows of a group, and copies of one row, "
            "count as one observation."
        )
    eraser = "It was chosen without these rows. "
    if certificate.fitted_checked:
        eraser += "They were checked against the rows that it was fitted on, or its sketch of them."
    else:
        eraser += "That could not be checked, since the rows that it was fitted on are unknown."
    knows = "one erased row and its task label" if conditional else "one erased row"
    return [
        ("The rows", rows),
        ("The eraser", eraser),
        ("The adversary", f"It sees {knows}. Several rows of one person, or other data, can tell it more."),
        ("The data", "New rows come from the same distribution as these."),
        ("The audit", "It is run once. Trying several erasers on the same rows weakens the confidence."),
    ]
