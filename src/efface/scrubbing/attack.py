"""Putting each layer and view before the judge."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np

from efface._utils.progress import progress_bar
from efface.auditing import judge
from efface.auditing.adversaries.matching import without_noise
from efface.auditing.judge import Finding, Judge
from efface.auditing.verdict import FAILED, decide
from efface.eraser import Eraser
from efface.methods.outcome import UNNAMED
from efface.scrubbing.result import OUTPUT, LayerFinding
from efface.scrubbing.states import INPUT, ORIGINAL, SCRUBBED, States

NEVER = 100.0  # no excess is above it, so the judge runs every stage, but only on the erased rows


@dataclass(frozen=True)
class _Target:
    """One view of one layer."""

    states: States
    layer: str
    view: str
    eraser: Eraser | None
    seed: int

    def _judge(self, side: str) -> Judge:
        # Equal tokens recur in new texts. Taken for copies, they would chain most texts into one group.
        no_copies = mock.patch.object(judge, "copy_sets", lambda rows: np.arange(len(rows)))
        with no_copies if self.view == "tokens" else nullcontext():
            return Judge(self.states.load(side, self.layer, self.view), UNNAMED, self.seed)

    def fast(self) -> list[LayerFinding]:
        return self._placed(self._judge(ORIGINAL).before(), self._judge(SCRUBBED).before(), complete=False)

    def whole(self, fast: list[LayerFinding]) -> list[LayerFinding]:
        """Adversaries that match rows or call the eraser get its input, which the scrubber's holder can compute."""
        scrubbed = self.states.load(SCRUBBED, self.layer, self.view)
        noiseless = self.eraser and without_noise(self.eraser)
        cases = self._judge(INPUT if self.eraser else ORIGINAL).examine(
            scrubbed, self.eraser, noiseless, stop_above=NEVER
        )
        return self._placed(fast, [case.finding for case in cases], complete=True)

    def _placed(
        self, first: Sequence[Finding], second: Sequence[Finding], complete: bool
    ) -> list[LayerFinding]:
        return [
            LayerFinding(
                **vars(replace(after, before=before.before)),
                layer=self.layer,
                view=self.view,
                complete=complete,
            )
            for before, after in zip(first, second, strict=True)
        ]


def attack_layers(
    states: States, erasers: Mapping[str, Eraser], limit: float, seed: int, verbose: bool | None
) -> list[LayerFinding]:
    """The fast adversaries attack everything. The others are left out only where the limit has already failed.

    They always attack each view's worst layer, so that the report shows how much more they read.
    """
    found: list[LayerFinding] = []
    layers = [*erasers, OUTPUT]
    with progress_bar("Attacking", 2 * len(states.views) * len(layers), verbose) as advance:
        for view in states.views:
            targets = [_Target(states, layer, view, erasers.get(layer), seed) for layer in layers]
            by_layer = []
            for target in targets:
                by_layer.append(target.fast())
                advance(note=target.layer)
            worst = max(by_layer, key=lambda findings: max(each.excess for each in findings))
            for target, fast in zip(targets, by_layer, strict=True):
                is_settled = fast is not worst and decide(fast, [], limit).verdict == FAILED
                found += fast if is_settled else target.whole(fast)
                advance(note=target.layer)
    return found
