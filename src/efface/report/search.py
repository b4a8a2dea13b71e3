"""What a report says about search."""

from efface._numerics.ranking import CUTOFF
from efface.auditing.utility.search import SearchResult
from efface.report.document import Grid, Section, number

QUALITY = {"map": "Mean average precision", "ndcg": f"nDCG@{CUTOFF}", "recall": f"Recall@{CUTOFF}"}
OWN_CLASS = {
    "own": f"First {CUTOFF} results in the query's class",
    "even": "The same, if the class played no part",
}


def search_sentence(before: SearchResult, centred: SearchResult, after: SearchResult | None) -> str | None:
    """None without matches."""
    if before.map is None:
        return None
    if after is None:
        return f"Search has a mean average precision of {number(before.map)}%."
    return (
        f"In search, mean average precision went from {number(before.map)}% to {number(after.map)}%. "
        f"Centring alone, which erases nothing, gives {number(centred.map)}%."
    )


def skew_sentence(before: SearchResult, after: SearchResult | None) -> str | None:
    if before.skew is None:
        return None
    change = "is" if after is None else f"went from {number(before.skew, 2)} to"
    return (
        f"In the queries' first {before.skew_depth} results, MaxSkew {change} {number((after or before).skew, 2)}. "
        f"Random rankings give {number(before.skew_floor, 2)}."
    )


def search_section(before: SearchResult, centred: SearchResult, after: SearchResult | None) -> Section:
    """Search before and after erasure, with the control between them: the original vectors less their mean."""
    sides = {"As given" if after is None else "Before": before, "Only centred": centred}
    if after is not None:
        sides["After"] = after
    judged = before.map is not None
    measures = (QUALITY if judged else {}) | (OWN_CLASS if before.own is not None else {})
    overall = [
        (title, *(number(getattr(side, key)) for side in sides.values())) for key, title in measures.items()
    ]
    grids = [Grid("Search by cosine similarity (%)", ("", *sides), overall)] if overall else []
    if before.skew is not None:
        skews = (f"MaxSkew@{before.skew_depth}", *(number(side.skew, 2) for side in sides.values()))
        columns = ("", *sides, "Random rankings")
        grids.insert(
            0, Grid("Skew of the queries' results", columns, [(*skews, number(before.skew_floor, 2))])
        )
    for key in (key for key in measures if key != "even"):
        rows = [
            (name, f"{scores.queries:,}", *(number(getattr(s.by_class[name], key)) for s in sides.values()))
            for name, scores in before.by_class.items()
        ]
        caption = f"{measures[key]} (%), by the query's class"
        grids.append(Grid(caption, ("Class", "Queries", *sides), rows, in_terminal=key == "map", folded=True))
    text = (
        f"Each of {before.queries:,} queries ranked {before.documents:,} documents. Subtracting the mean vector "
        "often improves search and erases nothing, so credit erasure only with its gain over that control."
    )
    if before.skew is not None:
        text += " MaxSkew is of the given queries, which are erased only if they are among the rows."
    if not judged:
        text += " To measure the quality of the results too, give matches (--match-column)."
    return Section("Search", text, grids)
