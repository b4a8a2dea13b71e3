"""What scrubbing costs a model: its loss, and the change to its final states."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from efface.eraser import Eraser
from efface.errors import InputError
from efface.integrations.huggingface import torch
from efface.integrations.torch import map_output
from efface.scrubbing.control import random_control, rank_of
from efface.scrubbing.corpus import TokenBatch
from efface.scrubbing.file import ScrubberContents
from efface.scrubbing.layers import Backbone, Hooks, model_inputs
from efface.scrubbing.result import OUTPUT, Cost
from efface.scrubbing.states import INPUT, SCRUBBED

MASKED_SHARE = 0.15


def _objective(model: Any, causal: bool, mask_id: int | None) -> str | None:
    if model.get_output_embeddings() is None:
        return None
    if causal:
        return "next token"
    return None if mask_id is None else "masked token"


class CostMeter:
    """Runs each batch through the original, the scrubbed and the control model, and sums what changes."""

    def __init__(
        self, backbone: Backbone, contents: ScrubberContents, causal: bool, mask_id: int | None, seed: int
    ) -> None:
        self.backbone, self.mask_id = backbone, mask_id
        self.objective = _objective(backbone.model, causal, mask_id)
        self.rng = np.random.default_rng(seed)
        control = random_control(contents, seed)
        self.ranks = {layer: rank_of(eraser) or 0 for layer, eraser in control.items()}
        self.same_rank = all(rank_of(eraser) is not None for eraser in contents.erasers.values())
        self.variants: dict[str, Mapping[str, Eraser]] = {
            "original": {},
            "scrubbed": contents.erasers,
            "control": control,
        }
        self._loss: dict[str, float] = dict.fromkeys(self.variants, 0.0)
        self._change: dict[str, float] = {"scrubbed": 0.0, "control": 0.0}
        self._counts: Counter[str] = Counter()
        self._state_sum: Any = 0.0
        self._state_squares = 0.0

    def run(self, batch: TokenBatch, record: Callable[[str, str, Any], None]) -> None:
        """`record(side, layer, states)` is shown the states of the batch as it is, with nothing masked."""
        masked = ~batch.special & (self.rng.random(batch.ids.shape) < MASKED_SHARE)

        def observe(side: str) -> Hooks:
            return self.backbone.observe({layer: partial(record, side, layer) for layer in self.ranks})

        final = {}
        for variant, erasers in self.variants.items():
            inputs = observe(INPUT) if variant == SCRUBBED else Hooks()  # hooked ahead of the erasers
            with inputs, self.backbone.erase(erasers):
                with Hooks() if variant == "control" else observe(variant):
                    states = self._final_states(variant, batch)
                inputs.remove()
                if variant != "control":
                    record(variant, OUTPUT, states)
                final[variant] = states.cpu()[torch.tensor(batch.mask)].double()
                if self.objective == "masked token" and masked.any():
                    self._add_masked_loss(variant, batch, masked)
        self._counts.update(
            {"tokens": batch.mask.sum(), "next token": batch.mask[:, 1:].sum(), "masked token": masked.sum()}
        )
        self._state_sum += final["original"].sum(0)
        self._state_squares += float(final["original"].square().sum())
        for variant in self._change:
            self._change[variant] += float((final[variant] - final["original"]).square().sum())

    def _final_states(self, variant: str, batch: TokenBatch) -> Any:
        """The same pass gives a decoder's loss."""
        if self.objective != "next token":
            return self.backbone.run(batch)[0]
        final = []

        def keep(states: Any) -> Any:
            final.append(states)
            return states

        # Some heads call the decoder directly, and not the base model around it.
        with map_output(getattr(self.backbone.module, "decoder", self.backbone.module), keep):
            logits = self.backbone.model(**model_inputs(self.backbone.model, batch))[0]
        self._add_loss(variant, logits[:, :-1], batch.ids[:, 1:], batch.mask[:, 1:])
        return final[0]

    def _add_masked_loss(self, variant: str, batch: TokenBatch, masked: np.ndarray) -> None:
        inputs = model_inputs(self.backbone.model, batch)
        inputs["input_ids"][torch.tensor(masked)] = self.mask_id
        self._add_loss(variant, self.backbone.model(**inputs)[0], batch.ids, masked)

    def _add_loss(self, variant: str, logits: Any, ids: np.ndarray, scored: np.ndarray) -> None:
        targets = torch.tensor(ids[scored], device=logits.device)
        scored_logits = logits[torch.tensor(scored)].float()
        self._loss[variant] += float(
            torch.nn.functional.cross_entropy(scored_logits, targets, reduction="sum")
        )

    def cost(self) -> Cost:
        scatter = self._state_squares - float(self._state_sum.square().sum()) / self._counts["tokens"]
        change = {variant: float(100 * total / (scatter or 1)) for variant, total in self._change.items()}
        scored = self._counts[self.objective or ""]
        loss = {variant: float(total / scored) for variant, total in self._loss.items()} if scored else {}
        if not np.isfinite([*change.values(), *loss.values()]).all():
            raise InputError("The model returned NaN or infinity. Try it in float32 or bfloat16.")
        return Cost(self.objective if scored else None, loss, change, self.ranks, self.same_rank)
