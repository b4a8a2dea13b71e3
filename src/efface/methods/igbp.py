"""Iterative gradient-based projection (Iskander, Radinsky and Belinkov 2023)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from efface._data.dataset import Dataset
from efface._numerics.classifiers import MAX_HEAD_ROWS, TaskHead, has_task, task_directions
from efface._numerics.moments import Normalizer
from efface._numerics.networks import Probe, Schedule, backend_for
from efface._utils import checks
from efface._utils.messages import in_points
from efface._utils.progress import progress_bar
from efface._utils.threads import single_threaded
from efface.eraser.ops import Array
from efface.eraser.steps import Step, run_steps
from efface.errors import warn
from efface.methods.base import Estimator
from efface.methods.fitting import Fit, each_attribute
from efface.methods.rounds import Round, RoundConfig, train_rounds

CHECK_EVERY = 10  # rounds between the costlier checks
PATIENCE = 2  # checks of the task that may fail in a row: one alone is often noise
NOISE_ROWS = 5  # held-out rows that a refitted head can lose by luck alone
MIN_HELD_ROWS = 50
MAX_HELD_ROWS = 5_000
CONFIRMING = Schedule(steps=300, rate=3e-3, anneal=True)


def _is_layer_sizes(hidden: Any) -> bool:
    is_count = checks.COUNT[0]
    return isinstance(hidden, tuple | list) and all(is_count(width) or width == "input" for width in hidden)


@dataclass(kw_only=True, eq=False, repr=False)
class IGBP(Estimator):
    """Each round trains a probe f of the attribute and moves every row to x − f(x) ∇f / ‖∇f‖².

    Parameters
    ----------
    hidden : tuple
        The sizes of the probe's hidden layers. "input" stands for the vectors' dimension, and `()` is a linear probe.
    rounds : int
        The most rounds to run.
    steps : int
        Batches of training in each round.
    epochs : int or None
        Passes over the rows in each round, in place of `steps`.
    batch_size : int
        Rows in a batch.
    learning_rate : float
        AdamW's learning rate.
    weight_decay : float
        AdamW's weight decay.
    restart_every : int
        Rounds after which the probe is initialised again. In between it goes on learning.
    loss : str
        "projective", or "cross_entropy" for the paper's equation 1.
    step_size : float
        λ in equation 1.
    stop_margin : float or None
        Stop once probes score within this many points of chance on held-out rows. None never does.
    min_task : float or None
        With `y`, the share of the task's accuracy to keep on held-out rows. None sets no budget.
    spare_task : bool
        When conditional, never move rows along what a balanced head of the task reads.
    held_out : float
        The share of rows set aside for the two stopping rules.
    """

    method = "igbp"
    rules: ClassVar = {
        "hidden": (_is_layer_sizes, "a tuple of layer sizes, such as (128,) or ()"),
        "rounds": checks.COUNT,
        "steps": checks.COUNT,
        "epochs": checks.optional(checks.COUNT),
        "batch_size": checks.COUNT,
        "learning_rate": checks.POSITIVE,
        "weight_decay": checks.NOT_NEGATIVE,
        "restart_every": checks.COUNT,
        "loss": checks.one_of("projective", "cross_entropy"),
        "step_size": checks.POSITIVE,
        "stop_margin": checks.optional(checks.NOT_NEGATIVE),
        "min_task": checks.optional(checks.SHARE),
        "spare_task": checks.SWITCH,
        "held_out": checks.HELD_SHARE,
    }

    hidden: Sequence[int | str] = (128,)
    rounds: int = 120
    steps: int = 30
    epochs: int | None = None
    batch_size: int = 256
    learning_rate: float = 2e-3
    weight_decay: float = 0.01
    restart_every: int = 10
    loss: str = "projective"
    step_size: float = 1.0
    stop_margin: float | None = 2.0
    min_task: float | None = 0.98
    spare_task: bool = True
    held_out: float = 0.1
    max_rows: int | None = 100_000
    conditional: bool = False
    combine: bool = True
    attribute_type: str | None = None
    device: str | None = None
    verbose: bool | None = None
    random_state: Any = None

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """Appendix D.1: a new probe as wide as the input each round, at a learning rate of 2e-4.

        Parameters
        ----------
        **changes
            Any of the class's settings, in place of the paper's.
        """
        settings: dict[str, Any] = {
            "hidden": ("input",),
            "learning_rate": 2e-4,
            "epochs": 10,
            "restart_every": 1,
            "spare_task": False,
        }
        return cls(**settings | changes)

    @each_attribute
    def _fit(self, data: Dataset, rng: np.random.Generator) -> Fit:
        backend, normalizer = backend_for(self.device), Normalizer.of(data.X)
        train, held = self._hold_out(data, rng)
        if self.spare_task and data.conditional:
            normalizer = normalizer.freeze_directions(task_directions(train, normalizer.varying, 1.0, rng))
        rule = held and _ProbeRule(held, backend.put(normalizer.transform(held.X)), self.stop_margin)
        budget = _TaskBudget.if_any(train, held, self.min_task, rng)
        fit = Fit([], f"It ran all {self.rounds} rounds.")
        steps: list[Step] = []
        rounds = itertools.islice(
            train_rounds(train, normalizer, self._round_config(train), backend, rng), self.rounds
        )
        try:
            with progress_bar("IGBP", self.rounds, self.verbose) as advance:
                for number, latest in enumerate(rounds, 1):
                    entry: dict[str, Any] = {"round": number}
                    at_chance = rule and rule.at_chance(latest, entry, rng)
                    fit.history.append(entry)
                    steps.append(latest.step)
                    advance(note=f"probe {entry['probe']:.1f}%" if entry.get("probe") else "")
                    if at_chance:
                        assert self.stop_margin is not None
                        fit.stopped = f"A new probe scored within {in_points(self.stop_margin)} of chance."
                        break
                    if budget and number % CHECK_EVERY == 0 and budget.spent(steps, entry):
                        break
                if budget and (kept := budget.last_affordable(steps)) < len(steps):
                    del steps[kept:]
                    fit.stopped = budget.explain(kept)
        except KeyboardInterrupt:
            if not steps:
                raise
            fit.finished, fit.stopped = False, f"It was interrupted after {len(steps)} rounds."
        fit.steps, fit.history = steps, fit.history[: len(steps)]
        fit.extra = {"chance": (held or train).chance}
        return fit

    def _hold_out(self, data: Dataset, rng: np.random.Generator) -> tuple[Dataset, Dataset | None]:
        if self.stop_margin is None and (self.min_task is None or not has_task(data)):
            return data, None
        if len(data) * self.held_out < MIN_HELD_ROWS:
            warn(f"{len(data)} rows are too few to hold some out, so IGBP's stopping rules are off.")
            return data, None
        return data.split(min(self.held_out, MAX_HELD_ROWS / len(data)), rng)

    def _round_config(self, train: Dataset) -> RoundConfig:
        hidden = [train.X.shape[1] if width == "input" else int(width) for width in self.hidden]
        steps = self.epochs * math.ceil(len(train) / self.batch_size) if self.epochs else self.steps
        schedule = Schedule(steps, self.learning_rate, self.batch_size, self.weight_decay)
        return RoundConfig(
            hidden, schedule, self.restart_every, None if self.loss == "projective" else self.step_size
        )


class _ProbeRule:
    """The first stopping rule: a probe does no better than chance on held-out rows."""

    def __init__(self, held: Dataset, rows: Array, margin: float | None) -> None:
        self.held, self.rows = held, rows
        self.limit = -math.inf if margin is None else held.chance + margin

    def at_chance(self, latest: Round, entry: dict[str, Any], rng: np.random.Generator) -> bool:
        entry["probe"] = round(self.held.score(latest.probe.predict(self.rows)), 2)
        self.rows = latest.probe.backend.run([latest.normalized_step], self.rows)
        if entry["probe"] > self.limit or entry["round"] % CHECK_EVERY:
            return False
        # A barely trained probe scores chance too, so a wider one, trained longer, must agree.
        stronger = Probe(self.rows.shape[1], [256], latest.probe.examples, rng).train(latest.rows, CONFIRMING)
        entry["stronger_probe"] = round(self.held.score(stronger.predict(self.rows)), 2)
        return bool(entry["stronger_probe"] <= self.limit)


class _TaskBudget:
    """The second stopping rule: a refitted task head keeps its accuracy on held-out rows."""

    def __init__(self, train: Dataset, held: Dataset, share: float) -> None:
        self.train, self.held, self.share = train, held, share
        self.rows = np.concatenate([train.X, held.X]).astype(np.float32)  # after the affordable rounds
        self.original = self._accuracy(self.rows)
        self.affordable = self.failures = 0
        asked, noise = (1 - share) * abs(self.original), 100 * NOISE_ROWS / len(held)
        self.least = self.original - max(asked, noise)
        if noise > asked:
            warn(
                f"{len(held)} held-out rows cannot show a loss of under {noise:.1f} points on the task, "
                "so min_task allows that much. Check the task with an audit."
            )

    @classmethod
    def if_any(
        cls, train: Dataset, held: Dataset | None, share: float | None, rng: np.random.Generator
    ) -> "_TaskBudget | None":
        if held is None or share is None or not (has_task(train) and has_task(held)):
            return None
        return cls(train.sample(MAX_HEAD_ROWS, rng), held, share)

    def _accuracy(self, rows: np.ndarray) -> float:
        with single_threaded():
            head = TaskHead(self.train.with_rows(rows[: len(self.train)]))
            return head.score(self.held.with_rows(rows[len(self.train) :]))

    def _affords(self, steps: Sequence[Step]) -> bool:
        rows = run_steps(steps[self.affordable :], self.rows)
        self.latest = self._accuracy(rows)
        if self.latest < self.least:
            return False
        self.rows, self.affordable = rows, len(steps)
        return True

    def spent(self, steps: Sequence[Step], entry: dict[str, Any]) -> bool:
        self.failures = 0 if self._affords(steps) else self.failures + 1
        entry["task"] = round(self.latest, 2)
        return self.failures >= PATIENCE

    def last_affordable(self, steps: Sequence[Step]) -> int:
        """Look between the last check that passed and the next."""
        for count in range(min(len(steps), self.affordable + CHECK_EVERY), self.affordable, -1):
            if self._affords(steps[:count]):
                break
        return self.affordable

    def explain(self, kept: int) -> str:
        remedy = "lower min_task" if self.train.conditional else "lower min_task or erase conditionally"
        return (
            f"After round {kept}, the task's held-out score fell under {self.share:g} of its original "
            f"{self.original:.1f}%. To go further, {remedy}."
        )
