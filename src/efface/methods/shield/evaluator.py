"""Measuring Shield's candidates on held-out rows, with the audit's adversaries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from efface._data.attributes import attributes_of
from efface._data.dataset import Dataset
from efface._data.split import Split
from efface._numerics.linear_models import MAX_HEAD_ROWS
from efface.eraser.eraser import run_steps
from efface.eraser.steps import Dither, Step
from efface.measures import adversaries
from efface.measures.adversaries import Adversary, AnyAdversary, Informed, Vote
from efface.measures.assessment import Attack, Reading
from efface.measures.attacker import Access
from efface.measures.kept import utilities_for

FOLDS = 2
MODEL_ROWS = 3_000  # the models train on this many fitted rows; the votes use them all
RESOLUTION_ERRORS = 4.0  # about as many standard errors as an exposure needs to be significant
INTERVAL_ERRORS = 6.0  # about as many standard errors as a simultaneous interval is wide
READABLE = 97.0  # a leakage that stronger adversaries could not raise by much
LINEAR: tuple[AnyAdversary, ...] = (Adversary("linear", adversaries.linear),)
USUAL: tuple[AnyAdversary, ...] = (
    Adversary("rbf_svm", adversaries.rbf),
    Adversary("by_task_rbf", adversaries.rbf, by_task=True),
    Vote("nearest_1", 1),
    Vote("nearest_10", 10),
    Vote("nearest_40", 40),
    Vote("nearest_160", 160, continuous_only=True),
    Adversary("whitened_linear", adversaries.linear, whitened=True),
)
THOROUGH: tuple[AnyAdversary, ...] = (
    *LINEAR,
    *USUAL,
    Adversary("length", adversaries.trees, lengths=True),
    Adversary("boosted_trees", adversaries.trees),
    Adversary("by_task_linear", adversaries.linear, by_task=True),
    Adversary("small_mlp", adversaries.small_mlp),
    Adversary("whitened_mlp", adversaries.small_mlp, whitened=True),
    Informed("informed_mlp", rows=12_000, steps=200),
)
NETWORK: tuple[AnyAdversary, ...] = (Adversary("small_mlp", adversaries.small_mlp),)
MAX_NETWORK_DIMENSION = 64  # in few dimensions a network is cheap, and finds what a wide kernel misses


@dataclass(frozen=True)
class Trial:
    """One candidate on one fold: a reading of each attribute, and what was kept."""

    readings: dict[str, Reading]
    kept: dict[str, float]
    thorough: bool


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
    kept: dict[str, float]


class CandidateEvaluator:
    """Scores erasers that were fitted on `train`, on the rows of `held`."""

    def __init__(self, train: Dataset, held: Dataset, combine: bool, public_eraser: bool, seed: int) -> None:
        rng = np.random.default_rng(seed)
        train = train.sample(MAX_HEAD_ROWS, rng)
        self._rows = Split(held, train).each(
            lambda part: part.with_rows(part.X.astype(np.float32, copy=False))
        )
        self._seed, self._public_eraser = seed, public_eraser
        columns = " × ".join(held.attribute.columns)
        self._attributes = [each for each in attributes_of(held.attribute) if combine or each.name != columns]
        self.utilities = utilities_for(self._rows, seed)
        self._for_models = np.isin(np.arange(len(train)), train.sample_rows(MODEL_ROWS, rng))

    def _erased(self, steps: Sequence[Step]) -> Split:
        return self._rows.each(lambda part: part.with_rows(run_steps(steps, part.X))) if steps else self._rows

    def kept(self, steps: Sequence[Step], name: str) -> float:
        """One utility alone, which costs far less than a whole trial."""
        return self.utilities[name].measure(self._erased(steps)).score

    def trial(self, steps: Sequence[Step], thorough: bool) -> Trial:
        erased = self._erased(steps)
        kept = {name: utility.measure(erased).score for name, utility in self.utilities.items()}
        assert erased.train is not None
        rows = Split(erased.test, erased.train[self._for_models], erased.train[~self._for_models] or None)
        del erased
        quiet = [step for step in steps if not isinstance(step, Dither)]
        # The attack on the noise is slow, so it waits for a thorough trial unless the target counts it.
        attack_noise = len(quiet) < len(steps) and (thorough or self._public_eraser)
        noiseless = partial(run_steps, quiet) if attack_noise else None
        access = Access(self._rows, partial(run_steps, steps), noiseless, self._public_eraser)
        usual = USUAL + NETWORK * (rows.test.X.shape[1] <= MAX_NETWORK_DIMENSION)
        readings = {}
        for attribute in self._attributes:
            attack = Attack(attribute, rows, self._seed, FOLDS, access, len(self._attributes))
            reading = None if steps else attack.run(LINEAR)
            if reading is None or reading.leakage < READABLE:
                reading = attack.run(THOROUGH if thorough else usual)
            readings[attribute.name] = reading
        return Trial(readings, kept, thorough)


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
    excess = max(leakage - chance, _exposed(readings))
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
        kept=kept,
    )


def _exposed(readings: Sequence[Reading]) -> float:
    """The largest excess of one class or task label, less what luck adds to the largest of so many."""
    found: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for reading in readings:
        for exposure in reading.exposures:
            error = exposure.resolution / RESOLUTION_ERRORS
            found.setdefault((exposure.kind, exposure.name), []).append((exposure.excess, error))
    luck = math.sqrt(2 * math.log(max(len(found), 3)))
    excesses = [
        np.mean([excess for excess, _ in pairs]) - luck * pairs[0][1] / math.sqrt(len(pairs))
        for pairs in found.values()
    ]
    return float(max(excesses, default=-math.inf))
