"""Leakage against what is kept, as the limit loosens: python -m benchmarks.trade_off [--set age --limits 1 2 5]

Each point is a default fit with another limit, and has the figures of its own audit on reserved rows.
"""

import argparse
import warnings
from pathlib import Path

from matplotlib.figure import Figure

import efface
from benchmarks.headline import fit
from benchmarks.sets import SETS, BenchmarkSet
from benchmarks.tools import markdown

PICTURE = Path(__file__).parent.parent / "docs" / "trade-off.png"
COLUMNS = ("Limit", "Eraser", "Verdict", "Points over chance", "Variance kept", "Neighbours kept")
CURVES = {"Variance kept": "#1f6fb2", "Neighbours kept": "#c8641e"}


def rung_name(eraser: efface.Eraser) -> str:
    info = eraser.info
    return f"{info['codes']} codes" if "codes" in info else str(eraser.history[info["point"]]["name"])


def point(data: BenchmarkSet, limit: float, seed: int) -> dict[str, object]:
    eraser = fit(data, efface.Shield(max_leakage=limit, conditional=data.conditional, random_state=seed))
    audit = eraser.info["audit"]
    figures = audit["leakage"] - audit["chance"], audit["kept"]["retained"], audit["kept"]["neighbours"]
    values = (f"{limit:g}", rung_name(eraser), audit["verdict"], *(round(each, 1) for each in figures))
    return dict(zip(COLUMNS, values, strict=True))


def draw(data: BenchmarkSet, points: list[dict[str, object]], path: Path) -> None:
    figure = Figure((6.4, 3.8), layout="constrained")
    axes, leakage = figure.subplots(), [each["Points over chance"] for each in points]
    for title, colour in CURVES.items():
        axes.plot(leakage, [each[title] for each in points], "o-", color=colour, label=title)
    limits: dict[tuple[object, object], list[str]] = {}  # several limits may give one eraser
    for each in points:
        label = each["Limit"] if each["Verdict"] == "passed" else f"{each['Limit']} ({each['Verdict']})"
        limits.setdefault((each["Points over chance"], each["Variance kept"]), []).append(str(label))
    for place, labels in limits.items():
        axes.annotate(f"limit {', '.join(labels)}", place, (0, 8), textcoords="offset points", ha="center")
    unit = "R², %" if data.is_continuous else "points over chance"
    axes.set(
        title=data.title, xlabel=f"Leakage to the strongest adversary ({unit})", ylabel="%", ylim=(0, 105)
    )
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--set", choices=SETS, default="age")
    parser.add_argument("--limits", type=float, nargs="+", default=[1, 2, 3, 5])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", type=Path, default=PICTURE)
    options = parser.parse_args()
    warnings.simplefilter("ignore", efface.EffaceWarning)
    data = SETS[options.set]()
    points = [point(data, limit, options.seed) for limit in sorted(options.limits)]
    print(markdown(COLUMNS, [list(each.values()) for each in points]), end="")
    draw(data, points, options.output)


if __name__ == "__main__":
    main()
