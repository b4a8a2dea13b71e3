"""Every attack that an audit runs, from the cheapest to the costliest, and the running of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from efface._utils.threads import parallel_map
from efface.auditing.adversaries.evidence import Evidence, Work
from efface.auditing.adversaries.models import (
    ModelWork,
    linear,
    lookup,
    mlp,
    quadratic_work,
    rbf,
    small_mlp,
    trees,
)
from efface.auditing.adversaries.targets import Key, Outputs, best_on_other_parts, n_outputs
from efface.auditing.adversaries.votes import Vote, matching_work, vote_outputs, voters
from efface.auditing.adversaries.white_box import grid_offset_work, informed_work, inversion_work
from efface.auditing.protocols import FRESH, POOLED, SEEN, Protocols


@dataclass(frozen=True)
class Learner:
    """An adversary that is trained. `prepare` gives None if the evidence lacks what it needs.

    `training` is "each" of the first two protocols, or "fresh", or the protocols' "first_choice" or "widest".
    """

    name: str
    prepare: Callable[[Protocols, Evidence], Work | None]
    training: Literal["each", "fresh", "first_choice", "widest"] = "each"

    def protocols_in(self, protocols: Protocols) -> list[str]:
        if self.training == "each":
            return [FRESH, SEEN]
        if self.training == "fresh":
            return [FRESH]
        return [protocols.widest if self.training == "widest" else protocols.first_choice]


Adversary = Learner | Vote
_few_trees = partial(trees, rounds=6, rate=0.5)
_noisy_mlp = partial(small_mlp, noise=0.5)
LINEAR, RBF = Learner("linear", ModelWork(linear)), Learner("rbf_svm", ModelWork(rbf))
SMALL_MLP = Learner("small_mlp", ModelWork(small_mlp))
TREES = Learner("boosted_trees", ModelWork(trees, "standardised"))
NEIGHBOURS = Vote("nearest_neighbours", 40)

# A search for an eraser stops at the first stage that rules one out. No pass rests on fewer than all of them.
STAGES: tuple[tuple[Adversary, ...], ...] = (
    (
        LINEAR,
        Vote("nearest_1", 1),
        Vote("nearest_10", 10),
        NEIGHBOURS,
        Vote("nearest_160", 160, continuous_only=True),
        Learner("lookup", ModelWork(lookup, "codes")),
    ),
    (
        RBF,
        Learner("quadratic", quadratic_work, "widest"),
        Learner("length", ModelWork(_few_trees, "lengths")),
        Learner("by_task_linear", ModelWork(linear, by_task=True)),
        Learner("by_task_rbf", ModelWork(rbf, by_task=True)),
        Learner("by_task_lookup", ModelWork(lookup, "codes", by_task=True)),
    ),
    (
        Learner("soft_vote", partial(matching_work, "erased"), "widest"),
        Learner("reference_match", partial(matching_work, "reference"), "widest"),
        Learner("pairs_match", partial(matching_work, "pairs"), "widest"),
        Learner("inversion", inversion_work, "fresh"),
        Learner("grid_offset", grid_offset_work, "fresh"),
    ),
    (
        SMALL_MLP,
        Learner("mlp", ModelWork(mlp), "first_choice"),
        TREES,
        Learner("precision", ModelWork(_few_trees, "precision")),
        Learner("whitened_linear", ModelWork(linear, "whitened")),
        Learner("whitened_mlp", ModelWork(_noisy_mlp, "whitened")),
        Learner("whitened_length", ModelWork(_few_trees, "whitened_lengths")),
        Learner("unit_linear", ModelWork(linear, unit=True)),
        Learner("unit_whitened_linear", ModelWork(linear, "whitened", unit=True)),
        Learner("unit_rbf", ModelWork(rbf, unit=True)),
        Learner("unit_mlp", ModelWork(_noisy_mlp, unit=True)),
        Vote("unit_nearest_1", 1, unit=True),
        Vote("unit_nearest_10", 10, unit=True),
        Vote("unit_nearest_40", 40, unit=True),
        Learner("copies_match", partial(matching_work, "copies"), "widest"),
        Learner("denoised_vote", partial(matching_work, "denoised"), "widest"),
        Learner("informed_mlp", informed_work, "first_choice"),
    ),
)
ADVERSARIES = tuple(adversary for stage in STAGES for adversary in stage)
FAST_ADVERSARIES = STAGES[0] + STAGES[1]
LIGHT_ADVERSARIES = (LINEAR, RBF, NEIGHBOURS, SMALL_MLP)  # for curves and notes, which give no verdict
MEAN_ROW_ADVERSARIES = (
    *("linear", "whitened_linear", "rbf_svm", "small_mlp", "nearest_1", "nearest_10"),
    *("reference_match", "pairs_match"),
)
MEAN_ROW = "mean_row_"  # starts the name of an adversary that is given each person's mean row


def outputs_of(
    adversaries: Sequence[Adversary], protocols: Protocols, evidence: Evidence, only: str = ""
) -> Outputs:
    """Each adversary's output for the test rows, under each of its protocols or `only` one."""
    test, jobs = protocols.test, list[tuple[Key, Work, np.ndarray, np.ndarray]]()
    for each in reversed(adversaries):  # the costliest start first, so that no core waits at the end
        if isinstance(each, Learner) and (work := each.prepare(protocols, evidence)):
            names = [name for name in each.protocols_in(protocols) if only in ("", name)]
            jobs += [((each.name, name), work, *split) for name in names for split in protocols.splits(name)]

    def run(job: tuple[Key, Work, np.ndarray, np.ndarray]) -> np.ndarray:
        key, work, train, scored = job
        if not protocols.can_learn(train):
            return np.zeros((len(scored), n_outputs(test)))
        return work(train, scored, np.random.default_rng([protocols.seed, scored[0], *"".join(key).encode()]))

    # An adversary may give a stack of outputs, from which one is then chosen.
    stacks: Outputs = {}
    for (key, _, _, scored), output in zip(jobs, parallel_map(run, jobs, eager=True), strict=True):
        placed = np.zeros((len(output) if output.ndim > 2 else 1, len(test), n_outputs(test)))
        placed[:, scored] = output
        stacks[key] = placed + stacks.get(key, 0)
    found = {key: best_on_other_parts(test, stack, protocols.parts) for key, stack in stacks.items()}
    found |= vote_outputs([each for each in adversaries if isinstance(each, Vote)], protocols, evidence)

    tie_breaks = 1e-9 * np.random.default_rng(protocols.seed).random((len(test), n_outputs(test)))
    keys = [(each.name, protocol) for each in adversaries for protocol in (FRESH, SEEN, POOLED)]
    return {key: found[key] + tie_breaks for key in keys if key in found and only in ("", key[1])}


def labelled_rows(adversary: Adversary, protocols: Protocols, protocol: str) -> int:
    """How many labelled rows this adversary is trained on."""
    if isinstance(adversary, Vote):
        return sum(len(rows) for name, rows in voters(protocols).items() if protocol in (name, POOLED))
    return len(protocols.splits(protocol)[0][0])
