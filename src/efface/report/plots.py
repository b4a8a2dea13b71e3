"""Figures, small enough to read on a phone. Groups differ in shape as well as in colour."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
SHAPES = "o^sDvPX*<>"
MAX_LEGEND = 20
MIN_SPAN = 5.0  # points on a curve's axis, so that noise does not look like a trend
STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "efface",
    "text.parse_math": False,
    "text.usetex": False,
}


def as_svg(draw: Callable[[], Figure]) -> bytes:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|constrained_layout")
        draw().savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return stream.getvalue()


def _short(text: str) -> str:
    text = "".join(c if c.isprintable() else "?" for c in text)
    return text if len(text) <= 32 else text[:31] + "…"


def _panel(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((3.9, 2.9), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def _chance_line(axes: Axes, chance: float | None) -> None:
    if chance is not None:
        axes.axhline(chance, color="0.35", linestyle="--", linewidth=1)
        axes.annotate("chance", (0.01, chance), xycoords=("axes fraction", "data"), va="bottom", color="0.35")


def curve(rounds: Sequence[int], values: Sequence[float], title: str, chance: float | None) -> Figure:
    figure, axes = _panel("Rounds", f"{title} (%)")
    axes.plot(rounds, values, marker="o", color=COLOURS[0])
    _chance_line(axes, chance)
    low, high = axes.get_ylim()
    room = max(MIN_SPAN - (high - low), 0) / 2
    axes.set_ylim(low - room, high + room)
    return figure


def band(
    rows: Sequence[int],
    scores: Sequence[float],
    intervals: Sequence[Sequence[float]],
    chance: float,
    counted: str,
) -> Figure:
    figure, axes = _panel(counted, "Leakage (%)")
    low, high = np.transpose(intervals)
    axes.fill_between(rows, low, high, color=COLOURS[0], alpha=0.15, linewidth=0)
    axes.plot(rows, scores, marker="o", color=COLOURS[0])
    axes.set_xscale("log")
    axes.set_xticks(rows, [f"{count:,}" for count in rows])
    axes.minorticks_off()
    axes.margins(x=0.2)
    _chance_line(axes, chance)
    return figure


def trade_off(
    marks: Mapping[str, tuple[float, float]],
    chosen: str | None,
    kept: str,
    chance: float,
    budget: float | None = None,
    limit: float | None = None,
) -> Figure:
    figure, axes = _panel(f"{kept} (%)", "Leakage (%)")
    _chance_line(axes, chance)
    if limit is not None:
        axes.axhspan(chance, limit, color=COLOURS[2], alpha=0.12, linewidth=0)
        axes.annotate(
            "target", (0.99, limit), xycoords=("axes fraction", "data"), ha="right", color=COLOURS[2]
        )
    if budget is not None:
        axes.axvline(budget, color="0.35", linestyle=":", linewidth=1)
        axes.annotate(" budget", (budget, 1), xycoords=("data", "axes fraction"), va="top", color="0.35")
    for name, (x, y) in marks.items():
        star = name == chosen
        axes.scatter(
            x,
            y,
            s=150 if star else 28,
            color=COLOURS[5 if star else 0],
            marker="*" if star else "o",
            zorder=3 + star,
        )
    axes.margins(0.14)
    _label_apart(figure, axes, dict(sorted(marks.items(), key=lambda mark: -mark[1][0])))
    return figure


def _label_apart(figure: Figure, axes: Axes, marks: Mapping[str, tuple[float, float]]) -> None:
    """Give each label in turn the nearest free place, on its right if it can, with a thread to its mark."""
    figure.draw_without_rendering()
    centres = axes.transData.transform(list(marks.values()))
    taken = [Bbox.from_bounds(x - 4, y - 4, 8, 8) for x, y in centres]
    places = [(side, rise) for rise in (0, 11, -11, 22, -22, 33, -33, -44) for side in (1, -1)]
    for name, point in marks.items():
        for side, rise in places:
            thread = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "shrinkA": 0} if rise else None
            where = {"textcoords": "offset points", "ha": "left" if side > 0 else "right", "va": "center"}
            label = axes.annotate(_short(name), point, (9 * side, rise), arrowprops=thread, **where)  # type: ignore[arg-type]
            label.get_window_extent()  # places the text
            box = Text.get_window_extent(label)  # without its thread
            inside = axes.bbox.x0 <= box.x0 and box.x1 <= figure.bbox.x1
            if (inside and not box.count_overlaps(taken)) or (side, rise) == places[-1]:
                taken.append(box.padded(2))
                label.set_in_layout(False)
                break
            label.remove()


def maps(
    title: str,
    panels: Mapping[str, Sequence[Sequence[float]]],
    groups: Sequence[int],
    names: Sequence[str],
    axis_labels: tuple[str, str] | None = None,
) -> Figure:
    """Scatter plots side by side. With `axis_labels` they share real axes; without, they have none."""
    legend_rows = -(-min(len(names), MAX_LEGEND) // 4)
    figure = Figure((5.6, 2.9 + 0.2 * legend_rows), layout="constrained")
    figure.suptitle(_short(title), fontsize=10, fontweight="bold")
    shared = axis_labels is not None
    row = figure.subplots(1, len(panels), squeeze=False, sharex=shared, sharey=shared)[0]
    for axes, (name, points) in zip(row, panels.items(), strict=True):
        handles = [
            axes.scatter(
                *np.reshape(points, (-1, 2))[np.equal(groups, group)].T,
                s=9,
                color=COLOURS[group % len(COLOURS)],
                marker=SHAPES[group % len(SHAPES)],
                alpha=0.75,
                linewidths=0,
            )
            for group in range(len(names))
        ]
        axes.set_title(name)
        if axis_labels is None:
            axes.set_axis_off()
        else:
            axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
            axes.label_outer()
    labels = [f" {_short(name)}" for name in names[:MAX_LEGEND]]  # a leading _ would hide the entry
    if len(names) > 1:
        legend = figure.legend(
            handles[:MAX_LEGEND], labels, loc="outside lower center", ncols=4, frameon=False, markerscale=2
        )
        if len(names) > MAX_LEGEND:
            legend.set_title(f"The first {MAX_LEGEND} of {len(names):,}")
    return figure
