"""What a method's `_fit` is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

import numpy as np

from efface._data.dataset import Dataset, checked_labelled
from efface._data.reader import Rows
from efface.auditing.result import Audit
from efface.auditing.sampling import choose_rows, for_fitting
from efface.eraser import Eraser
from efface.eraser.fitted_rows import Sketch
from efface.eraser.steps import Step, run_steps
from efface.errors import InputError
from efface.methods.labelling import with_model_labels

MIN_UNLABELLED_ROWS = 7_500  # loaded beyond `max_rows`, so that the audit can compare them with the others


@dataclass(frozen=True)
class Trained:
    """The rows that an eraser learnt from: their number, classes and sketch, and the vectors of some or all.

    Given `labelled` rows, the fit checks on them that the eraser does not merge types of row.
    """

    count: int
    classes: list[str]
    sketch: Sketch
    X: np.ndarray
    labelled: Dataset | None = None

    @classmethod
    def of(cls, data: Dataset, combine: bool, check_types: bool = True) -> "Trained":
        classes = class_names({name: each.attribute.names for name, each in to_erase(data, combine).items()})
        return cls(len(data), classes, Sketch.of(data.X), data.X, data if check_types else None)


@dataclass
class Fit:
    """What a method found."""

    steps: Sequence[Step]
    stopped: str  # why it went no further; if it is empty, the audit's figures take its place
    history: list[dict[str, Any]] = field(default_factory=list)  # what it measured on the way
    finished: bool = True  # false if it was interrupted
    points: Sequence[Sequence[Step]] = ()  # other erasers, one for each entry of `history`
    extra: dict[str, Any] = field(default_factory=dict)  # for the eraser's `info`; nothing is decided by it
    failure: str | None = None  # how it fell short of what was asked
    trained: Trained | None = None  # `each_attribute` fills it in
    hides: bool = True  # if it aims to hide the attribute, quantised rows are first taken off their grid
    audit: Callable[[Eraser], Audit] | None = None  # of the finished eraser, on rows that it reserved
    fallback: Callable[[Audit], "Fit | None"] | None = None  # a safer fit, after an audit that did not pass
    target: float | None = None  # the most leakage that the audit may show
    shares: Mapping[str, float] = field(default_factory=dict)  # the least to keep of each utility
    task_leakage: float | None = None  # what the task label alone gives away, if that is beyond the target


class FitInput:
    """A fit's rows, of which some may lack a label. No vector is read until a method asks for it."""

    def __init__(self, rows: Rows, combine: bool, max_rows: int | None, seed: int) -> None:
        self.rows, self.combine, self.max_rows = rows, combine, max_rows
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.model_labelled: dict[str, Any] = {}

    @cached_property
    def has_label(self) -> np.ndarray:
        """For separate attributes, one label is enough."""
        return self.rows.labels.is_labelled if self.combine else self.rows.labels.has_any_label

    def check_labels(self, min_rows: int = 0) -> None:
        """Refuse labels from which nothing can be learned."""
        for each in to_erase(self.rows.labels, self.combine).values():
            checked_labelled(each)
        if (count := int(self.has_label.sum())) < min_rows:
            # scikit-learn's checks look for "n_samples =" in this message.
            raise InputError(f"This method needs at least {min_rows} labelled rows, but n_samples = {count}.")

    def choose(self) -> np.ndarray:
        """The numbers of at most `max_rows` labelled rows, and of unlabelled ones in the room that is left."""
        self.check_labels()
        chosen = choose_rows(self.rows.labels, np.flatnonzero(self.has_label), self.max_rows, self.rng)
        others = np.flatnonzero(~self.has_label)
        room = max((self.max_rows or len(self.has_label)) - len(chosen), MIN_UNLABELLED_ROWS)
        if len(others) > room:
            others = self.rng.permutation(others)[:room]
        return np.union1d(chosen, others)

    def load(self) -> Dataset:
        """The chosen rows with their vectors."""
        return self.rows.load(self.choose())

    def with_model_labels(self, data: Dataset) -> Dataset:
        """The same rows, labelled by a classifier where that is reliable. The eraser's record says so."""
        if not all(each.attribute.known.all() for each in data.by_attribute().values()):
            data, self.model_labelled = with_model_labels(data, self.rng)
        return data

    def for_training(self, data: Dataset) -> Dataset:
        """Those of these rows that have a label, or can be given one."""
        data = self.with_model_labels(for_fitting(data))
        if self.combine or not data.attribute.columns:
            return checked_labelled(data, allow_lone=True)
        return data.where(data.has_any_label)


def each_attribute(
    fit_one: Callable[[Any, Dataset, np.random.Generator], Fit],
) -> Callable[[Any, FitInput], Fit]:
    """Makes a `_fit` of a method for one attribute, all of whose rows have a label.

    Separate attributes are erased in turn: no later step can bring back what an earlier one removed.
    """

    @wraps(fit_one)
    def fit_all(estimator: Any, given: FitInput) -> Fit:
        data = given.for_training(given.load())
        if given.combine or not data.attribute.columns:
            fit = fit_one(estimator, data, given.rng)
        else:
            fit = _in_turn(lambda column: fit_one(estimator, column, given.rng), data)
        fit.trained = Trained.of(data, given.combine)
        return fit

    return fit_all


def _in_turn(fit_one: Callable[[Dataset], Fit], data: Dataset) -> Fit:
    steps: list[Step] = []
    outcomes, history, failures, X = [], [], [], data.X
    for name, column in data.by_attribute().items():
        fit = fit_one(checked_labelled(column.with_rows(X)))
        steps += fit.steps
        outcomes.append(f"{name}: {fit.stopped}")
        history += [entry | {"attribute": name} for entry in fit.history]
        if not fit.steps or fit.failure:
            failures.append(f"{name} was not erased. {fit.failure or fit.stopped}")
        if not fit.finished:
            break
        X = run_steps(fit.steps, X.astype(np.promote_types(X.dtype, np.float32), copy=False))
    return Fit(steps, " ".join(outcomes), history, fit.finished, failure=" ".join(failures) or None)


def to_erase(data: Dataset, combine: bool) -> dict[str, Dataset]:
    """What is to be erased, by name: the columns' combination, or each column."""
    return {"": data} if combine else data.by_attribute()


def class_names(classes: Mapping[str, Sequence[str]]) -> list[str]:
    """For the record: the classes of one attribute, or those of several with their columns' names."""
    if len(classes) == 1:
        return list(*classes.values())
    return [f"{column}: {name}" for column, names in classes.items() for name in names or ["continuous"]]
