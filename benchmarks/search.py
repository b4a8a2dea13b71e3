"""What erasers do to search among summaries of court cases: python -m benchmarks.search"""

import warnings

import efface
from benchmarks.sets import cases
from benchmarks.tools import markdown


def main() -> None:
    warnings.simplefilter("ignore", efface.EffaceWarning)
    data = cases()
    assert data.matches is not None
    train, test = ~data.is_test, data.is_test
    for_search = efface.Shield(goal="search", random_state=0)
    fits = {
        "LEACE": (efface.LEACE(), None),
        "`Shield(max_leakage=None)`": (efface.Shield(max_leakage=None, random_state=0), None),
        '`Shield(goal="search")`': (for_search, None),
        '`Shield(goal="search")`, with matches': (for_search, data.matches[train]),
    }
    lines = {}
    for name, (estimator, matches) in fits.items():
        eraser = estimator.fit(**data.arguments(train), matches=matches).eraser_
        report = efface.audit(**data.arguments(test), matches=data.matches[test], eraser=eraser, quick=True)
        sides = {
            "Untouched": (report.before.search, f"{report.before.leakage:.1f}"),
            "Only centred": (report.search_control, ""),
            name: (report.after.search, f"{report.after.leakage:.1f}"),
        }
        for title, (search, leakage) in sides.items():
            assert search is not None
            lines[title] = (title, f"{search.map:.1f}", f"{search.own:.1f}", leakage)
    print(markdown(("Eraser", "MAP", "Results from the query's source", "Leakage"), lines.values()))


if __name__ == "__main__":
    main()
