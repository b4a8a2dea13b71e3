"""The audit's whole attack on some rows: every attribute, every adversary, and the excess that the gate judges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from efface._data.attributes import Attribute, attributes_of
from efface._data.dataset import Dataset
from efface._data.split import Split, Transform
from efface.measures.adversaries import ADVERSARIES, DENOISED_ADVERSARIES, AnyAdversary
from efface.measures.attacker import FOLDS, MAX_SEEN_ROWS, Access, Attacker, Outputs
from efface.measures.exposure import Exposure, find_exposures
from efface.measures.leakage import Score, below_chance, resolution, score_outputs, selection_parts, strongest
from efface.measures.subgroups import Subgroup, find_subgroup

LEARNING_SHARES = (1 / 27, 1 / 9, 1 / 3)
MIN_LEARNING_ROWS = 20


@dataclass(frozen=True)
class Reading:
    """What the adversaries read of one attribute, in percent. `leakage` is the strongest one's score."""

    leakage: float
    interval: tuple[float, float]
    adversary: str
    protocol: str
    chance: float
    resolution: float
    excess: float  # the points over chance that the gate judges: the headline's, or any significant figure's
    found: bool  # whether anything is significantly above chance, or below it
    scores: list[Score]
    exposures: list[Exposure]
    subgroup: Subgroup | None
    with_eraser: Score | None = None  # the attack on the eraser's noise, if it adds any


@dataclass(frozen=True)
class LearningPoint:
    """The strongest adversary's score when it is trained on this many labelled rows."""

    rows: int
    score: float
    interval: tuple[float, float]


class Attack:
    """The adversaries that have been trained so far on one attribute. `run` adds more."""

    def __init__(
        self,
        attribute: Attribute,
        rows: Split,
        seed: int,
        folds: int = FOLDS,
        access: Access | None = None,
        n_attributes: int = 1,
        max_seen: int = MAX_SEEN_ROWS,
    ) -> None:
        if access is not None:
            access = replace(access, original=attribute.select(access.original))
        self._attacker = Attacker(attribute.select(rows), seed, folds, access, max_seen)
        self._seed, self._n_attributes, self._required = seed, n_attributes, attribute.required
        self._adversaries: dict[str, AnyAdversary] = {}
        self._outputs: Outputs = {}
        denoised = self._attacker.outputs(DENOISED_ADVERSARIES)
        self._with_eraser = strongest(score_outputs(self.data, denoised, seed)) if denoised else None
        if access is not None and access.public:
            self._adversaries |= {adversary.name: adversary for adversary in DENOISED_ADVERSARIES}
            self._outputs |= denoised

    @property
    def data(self) -> Dataset:
        """The test rows that have this attribute."""
        return self._attacker.rows.test

    def run(self, adversaries: Sequence[AnyAdversary]) -> Reading:
        self._adversaries |= {adversary.name: adversary for adversary in adversaries}
        self._outputs |= self._attacker.outputs(adversaries)
        data, outputs = self.data, self._outputs
        scores = score_outputs(data, outputs, self._seed)
        exposures = find_exposures(data, outputs, selection_parts(data, self._seed), self._n_attributes)
        best = strongest(scores)
        # A score clearly below chance counts, since an adversary can predict the opposite.
        clear = [data.chance - score.score for score in below_chance(scores, data.chance)]
        clear += [score.score - data.chance for score in scores if score.interval[0] > data.chance]
        clear += [exposure.excess for exposure in exposures if exposure.significant]
        return Reading(
            leakage=best.score,
            interval=best.interval,
            adversary=best.adversary,
            protocol=best.protocol,
            chance=data.chance,
            resolution=resolution(data, len(scores)),
            excess=max([best.score - data.chance if self._required else 0.0, *clear]),
            found=bool(clear),
            scores=scores,
            exposures=exposures,
            subgroup=find_subgroup(data, outputs, self._n_attributes),
            with_eraser=self._with_eraser,
        )

    def learning_curve(self, reading: Reading) -> list[LearningPoint]:
        """The strongest adversary again, trained on fewer of its rows."""
        adversary, key = self._adversaries[reading.adversary], (reading.adversary, reading.protocol)
        total, points = self._attacker.labelled_rows(adversary, reading.protocol), []
        for share in (*LEARNING_SHARES, 1):
            if share * total < MIN_LEARNING_ROWS:
                continue
            outputs = self._outputs if share == 1 else self._attacker.outputs([adversary], key[1], share)
            if key in outputs:
                (score,) = score_outputs(self.data, {key: outputs[key]}, self._seed)
                points.append(LearningPoint(round(share * total), score.score, score.interval))
        return points


@dataclass(frozen=True)
class Assessment:
    """A `Reading` for each attribute, by name."""

    readings: dict[str, Reading]

    @property
    def worst(self) -> Reading:
        return max(self.readings.values(), key=lambda reading: reading.excess)

    @property
    def excess(self) -> float:
        """The least `max_leakage` at which these rows pass the gate, if there are enough of them."""
        return self.worst.excess


def assess(
    erased: Split,
    seed: int,
    adversaries: Sequence[AnyAdversary] = ADVERSARIES,
    *,
    original: Split | None = None,
    transform: Transform | None = None,
    noiseless: Transform | None = None,
    public_eraser: bool = False,
    folds: int = FOLDS,
    name: str = "the attribute",
) -> Assessment:
    """Attack every attribute of some erased rows, as the audit does.

    Parameters
    ----------
    erased : Split
        The erased test rows, and if there are any, the erased rows that the eraser was fitted on.
    seed : int
        The same seed gives the same result.
    adversaries : sequence
        Any of `ADVERSARIES`. `FAST_ADVERSARIES` cost far less than all of them.
    original : Split, optional
        The same rows before erasure. With `transform`, they let an adversary call the eraser.
    transform : callable, optional
        The eraser.
    noiseless : callable, optional
        The eraser without its noise. With `original`, it gives each reading's `with_eraser`.
    public_eraser : bool
        Count `with_eraser` in the leakage and the excess.
    folds : int
        The folds of cross-validation within the test rows.
    name : str
        What to call an attribute of one column.
    """
    access = None if original is None else Access(original, transform, noiseless, public_eraser)
    attributes = attributes_of(erased.test.attribute, name)
    return Assessment(
        {
            attribute.name: Attack(attribute, erased, seed, folds, access, len(attributes)).run(adversaries)
            for attribute in attributes
        }
    )
