"""From the adversaries' outputs to figures."""

from dataclasses import dataclass

import numpy as np

from efface._data.dataset import Dataset
from efface.auditing.adversaries.lineup import NEED_ERASER
from efface.auditing.adversaries.outputs import Outputs
from efface.auditing.exposure import Exposure, find_exposures
from efface.auditing.intervals import Score, effective_size, noise_level, resolution, score_outputs, strongest
from efface.auditing.protocols import SEEN
from efface.auditing.subgroups import Subgroup, find_subgroup


@dataclass(frozen=True)
class Reading:
    """What the adversaries read of one attribute, in percent. `leakage` is the strongest one's score.

    Unless it is `required`, only significant figures count in the `excess`, and few rows do not stop a pass.
    """

    leakage: float
    interval: tuple[float, float]
    adversary: str
    protocol: str
    chance: float
    rows: int
    required: bool
    resolution: float
    noise: float  # about the most points over chance that pure noise would score
    excess: float  # the headline's points over chance, or any significant class's or task label's
    found: bool  # whether anything is significantly above chance, or below it
    scores: list[Score]
    below_chance: list[Score]  # those that are significantly so; an adversary can predict the opposite
    exposures: list[Exposure]
    subgroup: Subgroup | None
    with_eraser: Score | None = None  # the strongest of the attacks that call the eraser
    recurring: Score | None = None  # the strongest adversary, if it may also look a row up among its copies
    pooled: "Reading | None" = None  # the same figures from all of a person's rows; its `rows` are people


def read(
    data: Dataset,
    outputs: Outputs,
    parts: np.ndarray,
    n_attributes: int,
    required: bool,
    is_coarse: bool,
) -> Reading:
    """Score the outputs for these rows. `parts` divide them, for choices. The tests allow for `n_attributes`.

    Cross-validation leans against each row a little. With `is_coarse` rows, which are people or a few
    repeated values, that alone can give a score far below chance.
    """
    scores = score_outputs(data, outputs, parts)
    exposures = find_exposures(data, outputs, parts, n_attributes)
    subgroup, best = find_subgroup(data, outputs, n_attributes), strongest(scores)
    # A negative R² is only a poor fit.
    low = [each for each in scores if data.n_classes and each.interval[1] < data.chance]
    low = [each for each in low if each.protocol == SEEN or not is_coarse]
    clear = [data.chance - score.score for score in low]
    clear += [score.score - data.chance for score in scores if score.interval[0] > data.chance]
    clear += [exposure.excess for exposure in exposures if exposure.significant]
    size = effective_size(data, outputs)
    informed = [score for score in scores if score.adversary in NEED_ERASER]
    return Reading(
        leakage=best.score,
        interval=best.interval,
        adversary=best.adversary,
        protocol=best.protocol,
        chance=data.chance,
        rows=len(data),
        required=required,
        resolution=resolution(data, size, len(scores)),
        noise=noise_level(data, size),
        excess=max([best.score - data.chance if required else 0.0, *clear]),
        found=bool(clear or subgroup),
        scores=scores,
        below_chance=low,
        exposures=exposures,
        subgroup=subgroup,
        with_eraser=strongest(informed) if informed else None,
    )
