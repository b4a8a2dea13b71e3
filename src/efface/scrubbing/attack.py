"""Attacking each layer and view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from efface._utils.progress import progress_bar
from efface.auditing.adversaries.lineup import FAST_ADVERSARIES
from efface.auditing.erasure import without_noise
from efface.auditing.scorer import Scorer
from efface.auditing.scores import AttributeAudit
from efface.auditing.verdict import FAILED, decide
from efface.eraser import Eraser
from efface.scrubbing.result import OUTPUT, LayerFinding
from efface.scrubbing.states import INPUT, ORIGINAL, SCRUBBED, States

NEVER = 100.0  # no excess is above it, so every stage runs, but only on the erased rows


@dataclass(frozen=True)
class _Target:
    """One view of one layer."""

    states: States
    layer: str
    view: str
    eraser: Eraser | None
    seed: int

    def _scorer(self, side: str) -> Scorer:
        # Equal tokens recur in new texts. Taken for duplicates, they would chain most texts into one group.
        states = self.states.load(side, self.layer, self.view)
        return Scorer(states, "the attribute", self.seed, link_duplicates=self.view != "tokens")

    def fast(self) -> list[LayerFinding]:
        return self._placed(*(self._scorer(side).before(FAST_ADVERSARIES) for side in (ORIGINAL, SCRUBBED)))

    def whole(self, fast: list[LayerFinding]) -> list[LayerFinding]:
        """Adversaries that match rows or call the eraser get its input, which the scrubber's holder can compute."""
        scrubbed = self.states.load(SCRUBBED, self.layer, self.view)
        noiseless = self.eraser and without_noise(self.eraser)
        scorer = self._scorer(INPUT if self.eraser else ORIGINAL)
        return self._placed(fast, scorer.score(scrubbed, self.eraser, noiseless, stop_above=NEVER).attributes)

    def _placed(
        self, first: Sequence[AttributeAudit], second: Sequence[AttributeAudit]
    ) -> list[LayerFinding]:
        return [
            LayerFinding(**vars(replace(after, before=before.before)), layer=self.layer, view=self.view)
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
            worst = max(by_layer, key=lambda results: max(each.excess for each in results))
            for target, fast in zip(targets, by_layer, strict=True):
                is_settled = fast is not worst and decide(fast, [], limit).verdict == FAILED
                found += fast if is_settled else target.whole(fast)
                advance(note=target.layer)
    return found
