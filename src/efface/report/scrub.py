"""What the report on a scrubbed model says."""

from functools import partial
from typing import Any

from efface._utils.messages import in_points
from efface.auditing.reading import Reading
from efface.report.document import Bar, Document, Grid, Plot, Section, Verdict, number, repeat_section
from efface.report.names import glossary, title_of
from efface.scrubbing.result import VIEWS, Cost, LayerFinding, ScrubAudit

VARIANTS = {"original": "Original", "scrubbed": "Scrubbed", "control": "Control (random subspaces)"}
LIMITS = (
    "These figures say what these adversaries found in the labelled tokens of the scrubbed layers and the "
    "output. Stronger adversaries or more texts may read more, other layers may hold the attribute, and the "
    "model may compute it inside a block. Nothing here shows that what the model writes is free of it."
)


def _strongest(audit: ScrubAudit) -> tuple[LayerFinding, Reading]:
    """The attack that scored furthest above chance, and where. One that may have few rows counts by its interval."""
    attacks = [(each, reading) for each in audit.readings for reading in each.readings]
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
    if any(reading.found for each in audit.readings for reading in each.readings):
        return "These adversaries still found the attribute in the scrubbed model."
    if any(caution.blocks for caution in audit.warnings):
        return "This audit cannot be trusted: see the warnings."
    if audit.verdict(100).code == "too_few_rows":
        return "There are too few texts to tell whether the attribute can be read."
    return "These adversaries did not find the attribute clearly above chance."


def _attack_sentence(finding: LayerFinding, reading: Reading) -> str:
    pooled = "" if reading is finding.after else ", pooled over each text"
    return (
        f"The strongest ({title_of(reading.adversary)}) read {finding.name} at {number(reading.leakage)}% "
        f"{finding.metric} (95% interval {number(reading.interval[0])} to {number(reading.interval[1])}) from "
        f"{finding.place}{pooled}, where chance is {reading.chance:.1f}%."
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
        f"This is {audit.model} with {audit.method} in {layers} layer{'s' * (layers > 1)}, on {audit.texts:,} "
        f"texts. {scored:,} of their {audit.tokens:,} labelled tokens were scored.",
    ]


def _leakage(reading: Reading | None) -> str:
    return number(None if reading is None else reading.leakage)


def _figures(audit: ScrubAudit, finding: LayerFinding, reading: Reading) -> dict[str, str]:
    before = finding.before if reading is finding.after else finding.before.pooled
    is_bound = not all(each.complete for each in audit.readings)
    figures = {
        "Leakage" + ", at least" * is_bound: f"{_leakage(before)} → {number(reading.leakage)}%",
        "Chance": f"{number(reading.chance)}%",
    }
    if loss := audit.cost.loss:
        figures["Loss"] = f"{loss['original']:.2f} → {loss['scrubbed']:.2f}"
        figures["Loss of the control"] = f"{loss['control']:.2f}"
    else:
        figures["Change of the final states"] = f"{number(audit.cost.change['scrubbed'])}%"
    return figures


def _linear(reading: Reading) -> float:
    return max(score.score for score in reading.scores if score.adversary == "linear")


def _draw(findings: list[LayerFinding], plots: Any) -> Any:
    figure, metric = plots.Figure((5.6, 3.1), layout="constrained"), findings[0].metric
    axes = figure.add_subplot(
        xlabel="Scrubbed layer, in order", ylabel=f"{metric[0].upper()}{metric[1:]} (%)"
    )
    lines = {
        "Strongest, before": [each.before.leakage for each in findings],
        "Strongest, after": [each.after.leakage for each in findings],
        "Linear, after": [_linear(each.after) for each in findings],
    }
    for index, (label, scores) in enumerate(lines.items()):
        axes.plot(scores, label=label, color=plots.COLOURS[index], marker=plots.SHAPES[index], markersize=4)
    axes.axhline(findings[0].chance, color="0.35", linestyle="--", linewidth=1, label="Chance")
    axes.set_ylim(min(axes.get_ylim()[0], 0), 103)
    ticks = range(0, len(findings) - 1, 1 + len(findings) // 14)
    axes.set_xticks([*ticks, len(findings) - 1], [*map(str, ticks), "output"])
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _view_section(findings: list[LayerFinding]) -> Section:
    first = findings[0]
    columns: dict[str, list[str | Bar]] = {
        "Layer": [each.layer for each in findings],
        "Before": [number(each.before.leakage) for each in findings],
        "After": [Bar(each.after.leakage, each.after.interval, each.chance) for each in findings],
        "By": [title_of(each.after.adversary) for each in findings],
        "Linear": [number(_linear(each.after)) for each in findings],
        "Adversaries run": ["all" if each.complete else "fast: a lower bound" for each in findings],
    }
    text = (
        "Before is the original model, by the fast adversaries. All other figures are of the scrubbed model."
    )
    pooled = first.after.pooled
    if pooled and any(
        each.after.pooled.required or each.after.pooled.found for each in findings if each.after.pooled
    ):
        columns["Pooled"] = [_leakage(each.after.pooled) for each in findings]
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
    plot = Plot(f"Each layer's {first.metric}, before and after.", partial(_draw, findings), wide=True)
    return Section(caption, text, [grid], [plot])


def _adversaries_section(finding: LayerFinding, reading: Reading) -> Section:
    scores = sorted(reading.scores, key=lambda score: -score.score)
    rows: list[list[str | Bar]] = [
        [title_of(each.adversary), Bar(each.score, each.interval, reading.chance)] for each in scores
    ]
    grid = Grid("", ("Adversary", "Score (%)"), rows, in_terminal=False)
    return Section(f"Each adversary, on {finding.place}", grids=[grid], folded=True)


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
    finding, reading = _strongest(audit)
    tables: dict[tuple[str, str], list[LayerFinding]] = {}
    for each in audit.readings:
        tables.setdefault((each.view, each.name), []).append(each)
    sections = [
        *map(_view_section, tables.values()),
        _cost_section(audit.cost),
        _adversaries_section(finding, reading),
        repeat_section(audit.provenance),
        glossary("adversary leakage chance " + finding.metric, (score.adversary for score in reading.scores)),
    ]
    verdict = None
    if (gate := audit.gate) is not None:
        title = f"Gate {gate.verdict}. The limit for leakage is {in_points(gate.threshold)} from chance."
        verdict = Verdict(gate.verdict, title, gate.reason)
    return Document(
        "Scrubbed model",
        [_headline(audit), _attack_sentence(finding, reading), _cost_sentence(audit.cost)],
        LIMITS,
        sections,
        [caution.message for caution in audit.warnings],
        _figures(audit, finding, reading),
        verdict,
        _notes(audit),
    )
