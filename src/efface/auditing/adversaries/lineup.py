"""Every attack that an audit runs, from the cheapest to the costliest."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from efface.auditing.adversaries.features import View
from efface.auditing.adversaries.models import Predict, linear, lookup, mlp, rbf, small_mlp, trees


@dataclass(frozen=True)
class ModelAdversary:
    """A model of one view of the rows, which with `unit` are first scaled to unit length.

    With `by_task`, one is trained for each task label, and only in a conditional audit. With `once`, it is
    cross-validated only if there are no fitted rows to train it on.
    """

    name: str
    predict: Predict
    view: View = "rotated"
    unit: bool = False
    by_task: bool = False
    once: bool = False


@dataclass(frozen=True)
class Vote:
    """A vote of the `k` nearest labelled rows, by cosine."""

    name: str
    k: int
    unit: bool = False
    continuous_only: bool = False


@dataclass(frozen=True)
class Match:
    """A vote of all the labelled rows, each by how similar its template is. `matching.py` has the kinds."""

    name: str
    templates: Literal["erased", "reference", "pairs", "copies", "denoised"]


@dataclass(frozen=True)
class Inversion:
    """Trees on how plausible each class's guess of the original row is; see `inversion.py`."""

    name: str


@dataclass(frozen=True)
class Informed:
    """A network that is trained on synthetic rows, which it erases itself; see `informed.py`."""

    name: str


@dataclass(frozen=True)
class Quadratic:
    """A model of the differences between the classes' means and covariances, trained on all the labelled rows."""

    name: str


@dataclass(frozen=True)
class GridOffset:
    """Trees on where erased rows lie between the points of the original rows' grid; see `grid_offset.py`."""

    name: str


Adversary = ModelAdversary | Vote | Match | Inversion | Informed | Quadratic | GridOffset
_few_trees = partial(trees, rounds=6, rate=0.5)
_noisy_mlp = partial(small_mlp, noise=0.5)
LINEAR, RBF, SMALL_MLP = (
    ModelAdversary("linear", linear),
    ModelAdversary("rbf_svm", rbf),
    ModelAdversary("small_mlp", small_mlp),
)
TREES, NEIGHBOURS = ModelAdversary("boosted_trees", trees, "standardised"), Vote("nearest_neighbours", 40)

QUADRATIC = Quadratic("quadratic")
# A search for an eraser stops at the first stage that rules one out. No pass rests on fewer than all of them.
STAGES: tuple[tuple[Adversary, ...], ...] = (
    (
        LINEAR,
        Vote("nearest_1", 1),
        Vote("nearest_10", 10),
        NEIGHBOURS,
        Vote("nearest_160", 160, continuous_only=True),
        ModelAdversary("lookup", lookup, "codes"),
    ),
    (
        RBF,
        QUADRATIC,
        ModelAdversary("length", _few_trees, "lengths"),
        ModelAdversary("by_task_linear", linear, by_task=True),
        ModelAdversary("by_task_rbf", rbf, by_task=True),
        ModelAdversary("by_task_lookup", lookup, "codes", by_task=True),
    ),
    (
        Match("soft_vote", "erased"),
        Match("reference_match", "reference"),
        Match("pairs_match", "pairs"),
        Inversion("inversion"),
        GridOffset("grid_offset"),
    ),
    (
        SMALL_MLP,
        ModelAdversary("mlp", mlp, once=True),
        TREES,
        ModelAdversary("precision", _few_trees, "precision"),
        ModelAdversary("whitened_linear", linear, "whitened"),
        ModelAdversary("whitened_mlp", _noisy_mlp, "whitened"),
        ModelAdversary("whitened_length", _few_trees, "whitened_lengths"),
        ModelAdversary("unit_linear", linear, unit=True),
        ModelAdversary("unit_whitened_linear", linear, "whitened", unit=True),
        ModelAdversary("unit_rbf", rbf, unit=True),
        ModelAdversary("unit_mlp", _noisy_mlp, unit=True),
        Vote("unit_nearest_1", 1, unit=True),
        Vote("unit_nearest_10", 10, unit=True),
        Vote("unit_nearest_40", 40, unit=True),
        Match("copies_match", "copies"),
        Match("denoised_vote", "denoised"),
        Informed("informed_mlp"),
    ),
)
ADVERSARIES = tuple(adversary for stage in STAGES for adversary in stage)
FAST_ADVERSARIES = STAGES[0] + STAGES[1]
LIGHT_ADVERSARIES = (LINEAR, RBF, NEIGHBOURS, SMALL_MLP)  # for curves and notes, which give no verdict
MEAN_ROW_ADVERSARIES = (
    *("linear", "whitened_linear", "rbf_svm", "small_mlp", "nearest_1", "nearest_10"),
    *("reference_match", "pairs_match"),
)
