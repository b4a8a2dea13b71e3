"""What the report on a scrubbed model says."""

from functools import partial
from typing import Any

from efface.auditing.scores import ScoreTable
from efface.report.document import (
    Bar,
    Document,
    Figures,
    Grid,
    Plot,
    Section,
    number,
    repeat_section,
)
from efface.report.names import glossary, title_of
from efface.scrubbing.result import VIEWS, Cost, LayerFinding, ScrubAudit

VARIANTS = {"original": "Original", "scrubbed": "Scrubbed", "control": "Control (random subspaces)"}
LIMITS = (
    "These figures say what these adversaries found in the labelled tokens of the scrubbed layers and the "
    "output. Stronger adversaries or more texts may read more, other layers may hold the attribute, and the "
    "model may compute it inside a block. Nothing here shows that what the model writes is free of it."
)


def _strongest(audit: ScrubAudit) -> tuple[LayerFinding, ScoreTable]:
    """The attack that scored furthest above chance, and where. One that may have few rows counts by its interval."""
    attacks = [(each, table) for each in audit.readings for table in each.after.levels]
    leads = [(r.leakage if r.required else r.interval[0]) - r.chance for _, r in attacks]
    return attacks[leads.index(max(leads))]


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


def _headline(audit: ScrubAudit) -> str:
    if any(table.found for each in audit.readings for table in each.after.levels):
        return "These adversaries still found the attribute in the scrubbed model."
    if any(warning.blocks for warning in audit.warnings):
        return "This audit cannot be trusted: see the warnings."
    if audit.verdict(100).code == "too_few_rows":
        return "There are too few texts to tell whether the attribute can be read."
    return "These adversaries did not find the attribute clearly above chance."


def _attack_sentence(layer: LayerFinding, table: ScoreTable) -> str:
    pooled = "" if not table.people else ", pooled over each text"
    return (
        f"The strongest ({title_of(table.adversary)}) read {layer.name} at {number(table.leakage)}% "
        f"{layer.metric} (95% interval {number(table.interval[0])} to {number(table.interval[1])}) from "
        f"{layer.place}{pooled}, where chance is {table.chance:.1f}%."
    )


def _notes(audit: ScrubAudit) -> list[str]:
    complete = {(each.layer, each.view): each.complete for each in audit.readings}
    effort = "All the adversaries ran on every scrubbed layer and the output, in each view."
    if not all(complete.values()):
        effort = (
            f"The leakage is a lower bound. All the adversaries ran on {sum(complete.values())} of the "
            f"{len(complete)} layers and views. The others already leaked significantly, and got only the fast "
            "adversaries."
        )
    layers, scored = len(audit.cost.ranks), max(each.rows for each in audit.readings if each.view == "tokens")
    return [
        effort,
        f"This is {audit.model} with {audit.method} in {layers} {'layers' if layers > 1 else 'layer'}, on "
        f"{audit.texts:,} texts. {scored:,} of their {audit.tokens:,} labelled tokens were scored.",
    ]


def _leakage(table: ScoreTable | None) -> str:
    return number(None if table is None else table.leakage)


def _figures(audit: ScrubAudit, layer: LayerFinding, table: ScoreTable) -> Figures:
    before = layer.before if not table.people else layer.before.pooled
    is_bound = not all(each.complete for each in audit.readings)
    figures: Figures = {
        "Leakage, at least" if is_bound else "Leakage": (f"{_leakage(before)}%", f"{number(table.leakage)}%"),
        "Chance": f"{number(table.chance)}%",
    }
    if loss := audit.cost.loss:
        figures["Loss"] = f"{loss['original']:.2f}", f"{loss['scrubbed']:.2f}"
        figures["Loss of the control"] = f"{loss['control']:.2f}"
    else:
        figures["Change of the final states"] = f"{number(audit.cost.change['scrubbed'])}%"
    return figures


def _linear(table: ScoreTable) -> float:
    return max(score.score for score in table.scores if score.adversary == "linear")


def _draw(layers: list[LayerFinding], plots: Any) -> Any:
    figure, metric = plots.Figure((5.6, 3.1), layout="constrained"), layers[0].metric
    axes = figure.add_subplot(
        xlabel="Scrubbed layer, in order", ylabel=f"{metric[0].upper()}{metric[1:]} (%)"
    )
    lines = {
        "Strongest, before": [each.before.leakage for each in layers],
        "Strongest, after": [each.after.leakage for each in layers],
        "Linear, after": [_linear(each.after) for each in layers],
    }
    for index, (label, scores) in enumerate(lines.items()):
        axes.plot(scores, label=label, color=plots.COLOURS[index], marker=plots.SHAPES[index], markersize=4)
    axes.axhline(layers[0].chance, color="0.35", linestyle="--", linewidth=1, label="Chance")
    axes.set_ylim(min(axes.get_ylim()[0], 0), 103)
    ticks = range(0, len(layers) - 1, 1 + len(layers) // 14)
    axes.set_xticks([*ticks, len(layers) - 1], [*map(str, ticks), "output"])
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _view_section(layers: list[LayerFinding]) -> Section:
    first = layers[0]
    columns: dict[str, list[str | Bar]] = {
        "Layer": [each.layer for each in layers],
        "Before": [number(each.before.leakage) for each in layers],
        "After": [Bar(each.after.leakage, each.after.interval, each.chance) for each in layers],
        "By": [title_of(each.after.adversary) for each in layers],
        "Linear": [number(_linear(each.after)) for each in layers],
        "Adversaries run": ["all" if each.complete else "fast: a lower bound" for each in layers],
    }
    text = (
        "Before is the original model, by the fast adversaries. All other figures are of the scrubbed model."
    )
    pooled = first.after.pooled
    if pooled and any(
        each.after.pooled.required or each.after.pooled.found for each in layers if each.after.pooled
    ):
        columns["Pooled"] = [_leakage(each.after.pooled) for each in layers]
        text += (
            f" Pooled is the strongest attack on a text's tokens together, in the {pooled.rows:,} texts whose "
            f"tokens share a label, where chance is {pooled.chance:.1f}%."
        )
    caption = f"{first.name[0].upper()}{first.name[1:]} in {VIEWS[first.view]}"
    grid = Grid(
        f"{caption}: {first.metric} (%; chance is {first.chance:.1f})",
        list(columns),
        list(zip(*columns.values(), strict=True)),
    )
    plot = Plot(f"Each layer's {first.metric}, before and after.", partial(_draw, layers), wide=True)
    return Section(caption, text, [grid], [plot])


def _adversaries_section(layer: LayerFinding, table: ScoreTable) -> Section:
    scores = sorted(table.scores, key=lambda score: -score.score)
    rows: list[list[str | Bar]] = [
        [title_of(each.adversary), Bar(each.score, each.interval, table.chance)] for each in scores
    ]
    grid = Grid("", ("Adversary", "Score (%)"), rows, in_terminal=False)
    return Section(f"Each adversary, on {layer.place}", grids=[grid], folded=True)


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
    layer, table = _strongest(audit)
    tables: dict[tuple[str, str], list[LayerFinding]] = {}
    for each in audit.readings:
        tables.setdefault((each.view, each.name), []).append(each)
    sections = [
        *map(_view_section, tables.values()),
        _cost_section(audit.cost),
        _adversaries_section(layer, table),
        repeat_section(audit.provenance),
        glossary("adversary leakage chance " + layer.metric, (score.adversary for score in table.scores)),
    ]
    return Document(
        "Scrubbed model",
        [_headline(audit), _attack_sentence(layer, table), _cost_sentence(audit.cost)],
        LIMITS,
        sections,
        [warning.message for warning in audit.warnings],
        _figures(audit, layer, table),
        audit.gate,
        _notes(audit),
    )
