"""What the report on a scrubbed model says."""

from functools import partial
from typing import Any

from efface.report.document import Bar, Document, Grid, Plot, Section, number, repeat_section
from efface.text.scrubbing.result import Cost, Reading, Score, ScrubAudit

PROBES = {"linear": "Linear", "nonlinear": "MLP"}
VIEWS = {
    "tokens": "token states",
    "mean": "mean-pooled states",
    "first token": "first-token states",
    "last token": "last-token states",
}
VARIANTS = {"original": "Original", "scrubbed": "Scrubbed", "control": "Control (random subspaces)"}
LIMITS = (
    "These probes read one vector at a time, in the scrubbed layers alone. Stronger probes, more texts or "
    "several tokens together may read more, and the model may still compute the attribute inside a block. "
    "Nothing here shows that what the model writes is free of it."
)


def _metric(audit: ScrubAudit) -> str:
    return "balanced accuracy" if audit.classes else "R²"


def _strongest(audit: ScrubAudit, side: str, probe: str) -> tuple[float, Reading]:
    """The score that is furthest above chance, and where it was found."""

    def score(reading: Reading) -> float:
        return float(getattr(getattr(reading, side), probe).value)

    reading = max(audit.readings, key=lambda reading: score(reading) - reading.chance)
    return score(reading), reading


def _cost_sentence(cost: Cost) -> str:
    if cost.objective is None:
        return (
            "The model's loss was not measured: that needs a language-modelling head, and tokens to predict. "
            f"Its final states changed by {cost.change['scrubbed']:.1f}% of their variance, and by "
            f"{cost.change['control']:.1f}% with random subspaces removed instead."
        )
    return (
        f"The model's loss went from {cost.loss['original']:.2f} to {cost.loss['scrubbed']:.2f} nats. With random "
        f"subspaces removed instead, it is {cost.loss['control']:.2f}."
    )


def _finding(audit: ScrubAudit) -> list[str]:
    after = {probe: _strongest(audit, "after", probe) for probe in PROBES}
    before = {probe: _strongest(audit, "before", probe)[0] for probe in PROBES}
    probe = max(after, key=lambda probe: after[probe][0] - after[probe][1].chance)
    score, reading = after[probe]
    layers = len(audit.cost.ranks)
    return [
        f"After scrubbing, the strongest probe scored {score:.1f}% {_metric(audit)}, where chance is "
        f"{reading.chance:.1f}%.",
        f"That was {'a linear probe' if probe == 'linear' else 'an MLP'} on the {VIEWS[reading.view]} of "
        f"{reading.layer}.",
        f"The best linear probe went from {before['linear']:.1f}% to {after['linear'][0]:.1f}%, and the best MLP "
        f"from {before['nonlinear']:.1f}% to {after['nonlinear'][0]:.1f}%.",
        _cost_sentence(audit.cost),
        f"This is {audit.model} with {audit.method} in {layers} layer{'s' * (layers > 1)}, on {audit.texts:,} texts.",
    ]


def _draw(readings: list[Reading], metric: str, plots: Any) -> Any:
    figure = plots.Figure((5.6, 3.1), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Scrubbed layer, in order", ylabel=f"{metric[0].upper()}{metric[1:]} (%)"
    )
    for index, (probe, title) in enumerate(PROBES.items()):
        colour = plots.COLOURS[index]
        for side, line, fill in (("before", ":", "white"), ("after", "-", colour)):
            scores = [getattr(getattr(reading, side), probe).value for reading in readings]
            style = {
                "color": colour,
                "marker": plots.SHAPES[index],
                "markerfacecolor": fill,
                "linestyle": line,
            }
            axes.plot(scores, label=f"{title}, {side}", markersize=4, **style)
    axes.axhline(readings[0].chance, color="0.35", linestyle="--", linewidth=1, label="chance")
    axes.set_ylim(min(axes.get_ylim()[0], 0), 103)
    axes.set_xticks(range(0, len(readings), 1 + len(readings) // 13))
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _view_section(audit: ScrubAudit, view: str) -> Section:
    readings = [reading for reading in audit.readings if reading.view == view]
    chance, metric = readings[0].chance, _metric(audit)

    def bar(score: Score) -> Bar:
        return Bar(score.value, score.interval, chance)

    rows: list[list[str | Bar]] = [
        [
            r.layer,
            number(r.before.linear.value),
            bar(r.after.linear),
            number(r.before.nonlinear.value),
            bar(r.after.nonlinear),
        ]
        for r in readings
    ]
    columns = ("Layer", "Linear, before", "Linear, after", "MLP, before", "MLP, after")
    grids = [Grid(f"Probes on {VIEWS[view]}: {metric} (%; chance is {chance:.1f})", columns, rows)]
    if audit.classes:
        caption = (
            f"Plain accuracy of a ridge classifier (%; the majority class is {number(readings[0].majority)})"
        )
        plain = [(r.layer, number(r.before.ridge_accuracy), number(r.after.ridge_accuracy)) for r in readings]
        grids.append(Grid(caption, ("Layer", "Before", "After"), plain, in_terminal=False))
    return Section(
        f"What probes read from {VIEWS[view]}",
        "Probes were trained on two thirds of the test texts, and scored on the rest. Intervals are 95%.",
        grids,
        [Plot(f"Each layer's {metric}, before and after.", partial(_draw, readings, metric), wide=True)],
    )


def _cost_section(cost: Cost) -> Section:
    ranks = sorted(set(cost.ranks.values()))
    rank = str(ranks[0]) if len(ranks) == 1 else f"{ranks[0]} to {ranks[-1]}"
    reason = "as the scrubber does" if cost.same_rank else "the attribute's, since this eraser has no rank"
    rows = [
        (title, number(cost.loss.get(variant), 2), number(cost.change.get(variant, 0)))
        for variant, title in VARIANTS.items()
    ]
    loss = f"Loss on the {cost.objective} (nats)" if cost.objective else "Loss (nats)"
    return Section(
        "What it cost the model",
        f"In each layer the control removes a random subspace of rank {rank}, {reason}. Loss beyond the "
        "control's comes from which directions were removed, and not from how many.",
        [Grid("", ("Model", loss, "Change of the final states (% of their variance)"), rows)],
    )


def describe(audit: ScrubAudit) -> Document:
    figures = {
        f"Best {name} (%)": f"{_strongest(audit, 'before', probe)[0]:.1f} → {_strongest(audit, 'after', probe)[0]:.1f}"
        for probe, name in (("linear", "linear probe"), ("nonlinear", "MLP"))
    }
    if loss := audit.cost.loss:
        figures["Loss"] = f"{loss['original']:.2f} → {loss['scrubbed']:.2f}"
        figures["Loss of the control"] = f"{loss['control']:.2f}"
    views = dict.fromkeys(reading.view for reading in audit.readings)
    sections = [_view_section(audit, view) for view in views]
    sections += [_cost_section(audit.cost), repeat_section(audit.provenance)]
    return Document("Scrubbed model", _finding(audit), LIMITS, sections, audit.warnings, figures)
