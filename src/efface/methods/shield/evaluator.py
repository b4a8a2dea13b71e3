"""Measuring Shield's candidates on held-out rows, with the audit's adversaries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from efface._data.attributes import attributes_of
from efface._data.dataset import Dataset
from efface._data.split import Split
from efface._numerics.linear_models import MAX_HEAD_ROWS
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Dither, LeaveSubspace, Step
from efface.measures import adversaries
from efface.measures.adversaries import Adversary, AnyAdversary, Informed, Vote
from efface.measures.assessment import Attack, Reading
from efface.measures.attacker import Access
from efface.measures.kept import utilities_for
from efface.measures.kept.neighbours import Neighbours
from efface.methods.shield.candidates import ShieldConfig
from efface.methods.shield.subspace import Sketch

FOLDS = 2
MODEL_ROWS = 3_000  # fitted rows for the models of a usual trial; the votes use them all
RESOLUTION_ERRORS = 4.0  # about as many standard errors as an exposure needs to be significant
INTERVAL_ERRORS = 6.0  # about as many standard errors as a simultaneous interval is wide
WHOLE_ROWS = 1_500  # and on this many whole rows, when the sketch is checked
READABLE = 97.0  # a leakage that stronger adversaries could not raise by much
LINEAR: tuple[AnyAdversary, ...] = (Adversary("linear", adversaries.linear),)
WHITENED: tuple[AnyAdversary, ...] = (Adversary("whitened_linear", adversaries.linear, whitened=True),)
NETWORK: tuple[AnyAdversary, ...] = (Adversary("small_mlp", adversaries.small_mlp),)
TREES: tuple[AnyAdversary, ...] = (Adversary("boosted_trees", adversaries.trees),)
NON_LINEAR: tuple[AnyAdversary, ...] = (
    Adversary("rbf_svm", adversaries.rbf),
    Adversary("by_task_rbf", adversaries.rbf, by_task=True),
    Vote("nearest_1", 1),
    Vote("nearest_10", 10),
    Vote("nearest_40", 40),
    Vote("nearest_160", 160, continuous_only=True),
)
THOROUGH: tuple[AnyAdversary, ...] = (
    *LINEAR,
    *WHITENED,
    *NON_LINEAR,
    *NETWORK,
    Adversary("length", adversaries.trees, lengths=True),
    *TREES,
    Adversary("by_task_linear", adversaries.linear, by_task=True),
    Adversary("whitened_mlp", adversaries.small_mlp, whitened=True),
    Informed("informed_mlp"),
)
MAX_NETWORK_DIMENSION = 64  # in few dimensions a network is cheap, and finds what a wide kernel misses
SPARSE_SHARE = 0.05  # of values that repeat their column's median, as zeros do. Trees see such a value move.


@dataclass(frozen=True)
class Trial:
    """One candidate on one fold: a reading of each attribute, and what was kept."""

    readings: dict[str, Reading]
    kept: dict[str, float]
    thorough: bool
    whole: bool  # false if the adversaries saw only a sketch of the output


class MeanExposure(NamedTuple):
    """A class, range or task label, and its points over chance: as measured, and less an allowance for luck."""

    name: str
    measured: float
    discounted: float


@dataclass(frozen=True)
class Scores:
    """A candidate's figures in percent, averaged over the folds on which it was tried.

    `excess` is the points over chance of the worst attribute, class or task label, and `error` its standard
    error. `leakage`, `chance` and `adversary` are those of the worst attribute. `mean_excess` averages
    over the adversaries, so it tells candidates apart when the strongest adversary cannot.
    """

    attribute: str
    leakage: float
    chance: float
    adversary: str
    excess: float
    error: float
    mean_excess: float
    with_eraser: float | None
    thorough: bool
    whole: bool
    kept: dict[str, float]
    most_exposed: MeanExposure | None = None


class CandidateEvaluator:
    """Scores erasers that were fitted on `train`, on the rows of `held`.

    In many dimensions, a trial sees the rows through a `sketch`. An eraser that passes part of each row
    through could hide the attribute from the sketch, so it is tried on whole rows before it is trusted.
    """

    def __init__(
        self, train: Dataset, held: Dataset, config: ShieldConfig, sketch: Sketch | None, seed: int
    ) -> None:
        rng = np.random.default_rng(seed)
        train = train.sample(MAX_HEAD_ROWS, rng)
        for_models = np.isin(np.arange(len(train)), train.sample_rows(MODEL_ROWS, rng))
        self._n_model_rows = int(for_models.sum())
        self._sketch = sketch
        self._whole_rows = Split(_in_float32(held), _in_float32(train.sample(WHOLE_ROWS, rng)))
        rows = Split(held, train).each(_in_float32)
        rows = rows if sketch is None else rows.each(sketch)
        assert rows.train is not None
        self._rows = Split(rows.test, rows.train[np.argsort(~for_models, kind="stable")])
        self._seed, self._public_eraser = seed, config.public_eraser
        combination = " × ".join(held.attribute.columns)
        self._attributes = [
            each for each in attributes_of(held.attribute) if config.combine or each.name != combination
        ]
        self._sparse = sketch is None and np.mean(np.median(held.X, axis=0) == held.X) > SPARSE_SHARE
        self._latest: tuple[Sequence[Step], Split] = ([], self._rows)
        self.utilities = utilities_for(self._rows, seed)

    @property
    def uses_sketch(self) -> bool:
        return self._sketch is not None

    def _sketched(self, steps: Sequence[Step]) -> Sequence[Step]:
        return steps if self._sketch is None else self._sketch.steps(steps)

    def _erase(self, steps: Sequence[Step]) -> Split:
        """The latest result is kept, since a candidate's trial follows the check of its budget."""
        if steps is not self._latest[0]:
            self._latest = steps, _erased(self._rows, self._sketched(steps))
        return self._latest[1]

    def kept(self, steps: Sequence[Step], name: str) -> float:
        """One utility alone, which costs far less than a whole trial."""
        return self.utilities[name].measure(self._erase(steps)).score

    def trial(self, steps: Sequence[Step], thorough: bool = False, attack_noise: bool = False) -> Trial:
        """A `thorough` trial has more adversaries and labelled rows, attacks the noise, and trusts no sketch."""
        erased = self._erase(steps)
        kept = {name: utility.measure(erased).score for name, utility in self.utilities.items()}
        readings = self._attack(self._sketched(steps), erased, thorough, attack_noise or thorough)
        passes_rest = not steps or any(isinstance(step, LeaveSubspace) for step in steps)
        whole = self._sketch is None or not passes_rest
        trial = Trial(readings, kept, thorough, whole)
        return self.on_whole_rows(trial, steps) if thorough and not whole else trial

    def on_whole_rows(self, trial: Trial, steps: Sequence[Step]) -> Trial:
        """A trial of the sketch, with each reading replaced if whole rows give away more."""
        self._latest = [], self._rows  # this is the fit's peak of memory, so the latest result is freed
        erased, readings = _erased(self._whole_rows, steps), dict(trial.readings)
        neighbours = Neighbours(self._whole_rows, self._seed).measure(erased).score
        for attribute in self._attributes:
            attack = Attack(attribute, erased, self._seed, FOLDS, None, len(self._attributes))
            reading = attack.run(TREES)
            if reading.leakage < READABLE:  # no whitening, which costs the cube of the dimension
                reading = attack.run((*LINEAR, *NON_LINEAR, *NETWORK))
            if reading.excess > readings[attribute.name].excess:
                readings[attribute.name] = reading
        return replace(trial, readings=readings, kept=trial.kept | {"neighbours": neighbours}, whole=True)

    def _attack(
        self, steps: Sequence[Step], erased: Split, thorough: bool, attack_noise: bool
    ) -> dict[str, Reading]:
        assert erased.train is not None
        count = self._n_model_rows
        rows = erased if thorough else Split(erased.test, erased.train[:count], erased.train[count:] or None)
        quiet = [step for step in steps if not isinstance(step, Dither)]
        attack_noise = len(quiet) < len(steps) and (attack_noise or self._public_eraser)
        noiseless = partial(run_steps, quiet) if attack_noise else None
        access = Access(self._rows, partial(run_steps, steps), noiseless, self._public_eraser)
        readings = {}
        for attribute in self._attributes:
            attack = Attack(attribute, rows, self._seed, FOLDS, access, len(self._attributes))
            reading = None if steps else attack.run(LINEAR)
            if reading is None or reading.leakage < READABLE:
                reading = attack.run(THOROUGH if thorough else self._usual())
            readings[attribute.name] = reading
        return readings

    def _usual(self) -> tuple[AnyAdversary, ...]:
        narrow = self._rows.test.X.shape[1] <= MAX_NETWORK_DIMENSION
        return (*WHITENED, *NON_LINEAR, *(NETWORK if narrow else ()), *(TREES if self._sparse else ()))


def _erased(rows: Split, steps: Sequence[Step]) -> Split:
    return rows.each(lambda part: part.with_rows(run_steps(steps, part.X))) if steps else rows


def _in_float32(data: Dataset) -> Dataset:
    return data.with_rows(data.X.astype(np.float32, copy=False))


def average(trials: Sequence[Trial]) -> Scores:
    """Each adversary is averaged over the folds before the strongest is taken, so luck inflates it less."""
    names = [name for name in trials[0].kept if all(name in trial.kept for trial in trials)]
    kept = {name: float(np.mean([trial.kept[name] for trial in trials])) for name in names}
    each = [_attribute_scores(name, trials, kept) for name in trials[0].readings]
    worst = max(each, key=lambda scores: scores.excess)
    return replace(worst, mean_excess=float(np.mean([scores.mean_excess for scores in each])))


def _attribute_scores(name: str, trials: Sequence[Trial], kept: dict[str, float]) -> Scores:
    readings = [trial.readings[name] for trial in trials if name in trial.readings]
    scores: dict[tuple[str, str], list[float]] = {}
    for reading in readings:
        for score in reading.scores:
            scores.setdefault((score.adversary, score.protocol), []).append(score.score)
    means = {key: float(np.mean(values)) for key, values in scores.items()}
    (adversary, _), leakage = max(means.items(), key=lambda item: item[1])
    chance = float(np.mean([reading.chance for reading in readings]))
    by_adversary = [max(v for key, v in means.items() if key[0] == each) for each in dict(list(means))]
    error = (
        float(np.mean([np.ptp(each.interval) for each in readings]))
        / INTERVAL_ERRORS
        / math.sqrt(len(readings))
    )
    exposed = _most_exposed(readings)
    excess = max(leakage - chance, exposed.discounted if exposed else -math.inf)
    if chance:  # a score clearly below chance counts, since an adversary can predict the opposite
        excess = max(excess, chance - min(means.values()) - 2 * error)
    attacks = [reading.with_eraser.score for reading in readings if reading.with_eraser]
    with_eraser = float(np.mean(attacks)) if attacks else None
    return Scores(
        attribute=name,
        leakage=leakage,
        chance=chance,
        adversary=adversary,
        excess=excess,
        error=error,
        mean_excess=float(np.mean(by_adversary)) - chance,
        with_eraser=with_eraser,
        thorough=all(trial.thorough for trial in trials),
        whole=all(trial.whole for trial in trials),
        kept=kept,
        most_exposed=exposed,
    )


def _most_exposed(readings: Sequence[Reading]) -> MeanExposure | None:
    """The class or task label with the largest excess, less what luck adds to the largest of so many."""
    found: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for reading in readings:
        for exposure in reading.exposures:
            error = exposure.resolution / RESOLUTION_ERRORS
            found.setdefault((exposure.kind, exposure.name), []).append((exposure.excess, error))
    luck = 0.5 + math.sqrt(2 * math.log(max(len(found), 3)))
    exposed = []
    for (_, name), pairs in found.items():
        measured = float(np.mean([excess for excess, _ in pairs]))
        exposed.append(MeanExposure(name, measured, measured - luck * pairs[0][1] / math.sqrt(len(pairs))))
    return max(exposed, key=lambda each: each.discounted, default=None)
