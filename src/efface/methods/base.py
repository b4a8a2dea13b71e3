"""What every estimator shares: the scikit-learn contract, checked input, and the eraser it yields."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from efface._data.alignment import aligned_columns
from efface._data.attributes import with_any_label
from efface._data.dataset import Dataset, column_names, labelled, labelled_mask, read_labelled
from efface._data.described import described_record, is_described
from efface._utils.checks import COUNT, SWITCH, Rule, check_settings, optional, seed_from
from efface._version import __version__
from efface.auditing.protocols import attribute_is_group
from efface.auditing.rows import choose_people, has_people
from efface.auditing.utility.search import sample_for_search
from efface.eraser import Eraser
from efface.eraser.eraser import run_steps
from efface.eraser.rows import check_finite, coordinate_order, in_given_order, unwrapped
from efface.eraser.sketch import Sketch
from efface.eraser.steps import Step
from efface.errors import InputError, warn
from efface.methods.kinds import merged_kinds
from efface.methods.labelling import with_model_labels

FLOATS = [np.float64, np.float32, np.float16]
COMMON_RULES = {"conditional": SWITCH, "combine": SWITCH, "max_rows": optional(COUNT)}
MIN_PEOPLE = 100  # in a sample; to keep that many, some of each one's rows are left out
CHECKED_ROWS = 256  # enough to see that an eraser gives every row the same output
COLLAPSED = 1e-9  # of the input's variance; what is left below this is rounding
CHANGES_NOTHING = "The eraser changes nothing."
ALL_ALIKE = "The eraser makes all rows alike."

# Appended to each estimator's own "Parameters", so that they are written once.
COMMON_PARAMETERS = {
    "max_rows": "int or None\n    Larger inputs are sampled, in proportion to their classes.",
    "conditional": "bool\n    Erase only what the task label `y` does not explain.",
    "combine": "bool\n    With several attribute columns, True erases their combination, and False each on its own.",
    "attribute_type": "str or None\n    'classes' or 'continuous'. By default, floats are continuous.",
    "device": "str or None\n    A torch device, such as 'cuda', on which to train the networks.",
    "verbose": "bool or None\n    Whether to show progress. None shows it on a terminal.",
    "random_state": "int, Generator or None\n    The same seed gives the same eraser.",
}


@dataclass
class Fit:
    """What a method found.

    Parameters
    ----------
    steps : sequence of Step
        The eraser.
    stopped : str
        Why the method went no further.
    history : list of dict
        What it measured on the way.
    finished : bool
        False if it was interrupted.
    points : sequence of sequences of Step
        Other erasers that it found, one for each entry of `history`.
    extra : dict
        More for the eraser's record. A "failure" entry says that the fit did not do what was asked.
    """

    steps: Sequence[Step]
    stopped: str
    history: list[dict[str, Any]] = field(default_factory=list)
    finished: bool = True
    points: Sequence[Sequence[Step]] = ()
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rows:
    """A fit's checked rows, some of which may lack a label, and what it records of them."""

    data: Dataset
    combine: bool
    columns: list[str]  # the names of the attribute's columns, if it has any
    counts: dict[str, int]
    seed: int
    rng: np.random.Generator

    @property
    def name(self) -> str:
        return " × ".join(self.columns) or "the attribute"

    @property
    def n_labelled(self) -> int:
        return self.counts["given"] - self.counts["unlabelled"]

    def for_training(self, part: Dataset) -> tuple[Dataset, dict[str, Any]]:
        """Those of these rows that have a label or can be given one, and a record of the labels that were given."""
        part, record = with_model_labels(for_fitting(part), self.rng)
        return usable_rows(part, self.combine, allow_lone=True)[0], record


class Estimator(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A method is a subclass with a `method` name, `rules` for its settings, and `_fit`."""

    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    method: ClassVar[str]
    rules: ClassVar[dict[str, Rule]] = {}
    conditional: bool
    combine: bool = True
    attribute_type: str | None
    random_state: Any
    _labels_record: Mapping[str, Any] = {}  # says where the labels came from, if they were not given

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__ and cls.__module__.startswith("efface."):
            taken = inspect.signature(cls).parameters
            own = inspect.cleandoc(cls.__doc__)
            missing = [name for name in COMMON_PARAMETERS if name in taken and f"\n{name} :" not in own]
            cls.__doc__ = "\n".join([own, *(f"{name} : {COMMON_PARAMETERS[name]}" for name in missing)])

    @property
    def audits(self) -> bool:
        """Whether `fit` ends in an audit, which is then `report_`."""
        return False

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        groups: Any = None,
        matches: Any = None,
        queries: Any = None,
    ) -> Self:
        """Learn to erase an attribute.

        Parameters
        ----------
        X : array of shape (n_samples, dimension)
            The vectors.
        y : array of shape (n_samples,), optional
            The task to keep. It is never erased.
        sensitive_features : array or data frame
            The attribute to erase, which is required: one column, or several. None and NaN are missing.
        groups : array of shape (n_samples,), optional
            A person or source for each row. A group's rows stay on one side of each split that the fit makes.
        matches : sequence, optional
            An id, a list of ids, or None for each row. Rows that share an id are relevant to each other in search.
        queries : boolean array of shape (n_samples,), optional
            Which rows are queries. The others are documents. By default every row is both.
        """
        given = self._read(X, y, sensitive_features, True, groups=groups, matches=matches, queries=queries)
        self._labels_record = described_record({}) if is_described(sensitive_features) else {}
        return self._fit_checked(given, column_names(sensitive_features, given))

    def _fit_checked(self, given: Dataset, columns: Sequence[str]) -> Self:
        """Fit rows that have been checked already. `columns` are the attribute's names."""
        for name in ("eraser_", "report_"):  # a fit that raises must not leave an earlier result behind
            self.__dict__.pop(name, None)
        self.n_features_in_, seed = given.X.shape[1], seed_from(self.random_state)
        rng, usable = np.random.default_rng(seed), self._usable_mask(given.labels_only())
        chosen = rows_to_fit(given.labels_only(), usable, getattr(self, "max_rows", None), rng)
        counts = {"given": len(given), "unlabelled": int((~usable).sum())}
        data = given if len(chosen) == len(given) else given[chosen]
        self._fit_rows(Rows(data, self.combine, list(columns), counts, seed, rng))
        return self

    def _usable_mask(self, labels: Dataset) -> np.ndarray:
        # Which rows have a label. Labels from which nothing can be learned are refused.
        return usable_rows(labels, self.combine)[1]

    def _fit_rows(self, rows: Rows) -> None:
        data, labelling = rows.for_training(rows.data)
        fit = self._fit_all(data, rows.rng)
        fit.extra |= labelling
        self._keep(self._eraser_of(fit, rows, data))

    def _eraser_of(self, fit: Fit, rows: Rows, used: Dataset, keeps_task: bool = False) -> Eraser:
        """If the method keeps a task, that says which rows must stay apart, and other clusters may merge."""
        if not fit.steps:
            fit.extra.setdefault("failure", f"{CHANGES_NOTHING} {fit.stopped}".strip())
        elif _collapses(fit.steps, used.X):
            fit.extra.setdefault("failure", f"{ALL_ALIKE} {fit.stopped}".strip())
        if fit.steps and not keeps_task and (merged := merged_kinds(fit.steps, used)):
            fit.extra["failure"] = f"{fit.extra.get('failure', '')} {merged}".strip()
        counts = rows.counts | {"used": len(used)}
        classes = class_names(used, self.combine)
        return self._recorded(fit, rows.columns, classes, counts, Sketch.of(used.X), rows.seed, used.X)

    def _fit_all(self, data: Dataset, rng: np.random.Generator) -> Fit:
        """Separate attributes are erased in turn: no later step can bring back what an earlier one removed."""
        if self.combine or not data.attribute.columns:
            return self._fit(data, rng)
        steps: list[Step] = []
        outcomes, history, failures, X = [], [], [], data.X
        for name, column in data.by_attribute().items():
            fit = self._fit(labelled(column.with_rows(X)), rng)
            steps += fit.steps
            outcomes.append(f"{name}: {fit.stopped}")
            history += [entry | {"attribute": name} for entry in fit.history]
            if not fit.steps or "failure" in fit.extra:
                failures.append(f"{name} was not erased. {fit.extra.get('failure', fit.stopped)}")
            if not fit.finished:
                break
            X = run_steps(fit.steps, X.astype(np.promote_types(X.dtype, np.float32), copy=False))
        extra = {"failure": " ".join(failures)} if failures else {}
        return Fit(steps, " ".join(outcomes), history, fit.finished, extra=extra)

    def _fit(self, data: Dataset, rng: np.random.Generator) -> Fit:
        raise NotImplementedError

    def transform(self, X: Any) -> np.ndarray:
        """Erase vectors. No labels are needed.

        Parameters
        ----------
        X : array of shape (n_samples, dimension)
            The vectors.
        """
        check_is_fitted(self, "eraser_")
        return in_given_order(X, self.eraser_(self._validated(X, reset=False)))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The input's names. A column of lists gives a name for each coordinate.

        Parameters
        ----------
        input_features : sequence of str, optional
            The input's names, if the estimator was not fitted on a data frame.
        """
        check_is_fitted(self, "eraser_")
        if input_features is not None and len(input_features) == 1 < self.n_features_in_:
            return np.array([f"{input_features[0]}_{n}" for n in range(self.n_features_in_)], object)
        return np.asarray(super().get_feature_names_out(input_features))

    def _validated(self, X: Any, reset: bool) -> np.ndarray:
        try:
            minimum = 2 if reset else 1
            checks = {"dtype": FLOATS, "ensure_all_finite": False, "ensure_min_samples": minimum}
            order = coordinate_order(X)  # scikit-learn must record the names in the order given
            rows = np.asarray(validate_data(self, X if order else unwrapped(X), reset=reset, **checks))
            return rows[:, order] if order else rows
        except ValueError as error:
            raise InputError(str(error)) from error

    def checked_settings(self) -> dict[str, Any]:
        """Return the settings, or raise `InputError` for one that cannot be used."""
        settings: dict[str, Any] = self.get_params(deep=False)
        check_settings(settings, COMMON_RULES | self.rules)
        return settings

    def _read(self, X: Any, y: Any, sensitive_features: Any, reset: bool, **more: Any) -> Dataset:
        """The one door for a fit's input. A data frame's index aligns the labels."""
        self.checked_settings()
        rows = self._validated(X, reset)
        check_finite(rows)
        labels = aligned_columns(X, {"sensitive_features": sensitive_features, "y": y, **more})
        return read_labelled(rows, **labels, conditional=self.conditional, attribute_type=self.attribute_type)

    def _recorded(
        self,
        fit: Fit,
        columns: Sequence[str],
        classes: Sequence[str],
        rows: dict[str, int],
        fitted: Sketch,
        seed: int | None,
        sample: np.ndarray | None,
    ) -> Eraser:
        """`sample` are the rows that `Eraser.check` will compare others with."""
        settings = self.checked_settings() | {"random_state": seed}
        settings.pop("verbose", None)
        info = {
            "method": self.method,
            "efface": __version__,
            "settings": {name: _plain(value) for name, value in settings.items()},
            "classes": list(classes),
            "rows": rows,
            "history": fit.history,
            "stopped": fit.stopped,
            "finished": fit.finished,
        }
        info |= (
            fit.extra | ({"attribute_columns": list(columns)} if columns else {}) | dict(self._labels_record)
        )
        eraser = Eraser(fit.steps, self.n_features_in_, info, points=fit.points, fitted=fitted.blurred())
        return eraser if sample is None else eraser.with_summary(sample)

    def _keep(self, eraser: Eraser) -> None:
        info = eraser.info
        self.eraser_, self.n_unlabelled_ = eraser, info["rows"]["unlabelled"]
        if not eraser.finished:
            warn(f"The eraser is unfinished. {info['stopped']}")
        elif "failure" in info:
            warn(info["failure"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags


def rows_to_fit(
    labels: Dataset, usable: np.ndarray, limit: int | None, rng: np.random.Generator
) -> np.ndarray:
    """At most `limit` row numbers. Labelled rows come first, and a person's rows or a query's matches come together."""
    if limit is None or len(labels) <= limit:
        return np.arange(len(labels))
    rows = np.flatnonzero(usable)
    if labels.matches is None and has_people(labels):
        rows = choose_people(labels, rows, limit, MIN_PEOPLE, rng)
    else:
        rows = sample_for_search(labels[rows].with_rows(rows[:, None]), limit, rng).X[:, 0]
    return np.union1d(rows, rng.permutation(np.flatnonzero(~usable))[: limit - len(rows)])


def for_fitting(data: Dataset) -> Dataset:
    """Where the attribute is the group, as a speaker is, a method's own splits must cut through the groups."""
    return replace(data, groups=None) if any(map(attribute_is_group, data.by_attribute().values())) else data


def to_erase(data: Dataset, combine: bool) -> dict[str, Dataset]:
    """What is to be erased, by name: the columns' combination, or each column."""
    return {"": data} if combine else data.by_attribute()


def usable_rows(given: Dataset, combine: bool, allow_lone: bool = False) -> tuple[Dataset, np.ndarray]:
    """The checked rows that have a label, and their mask. For separate attributes, one label is enough."""
    if combine or not given.attribute.columns:
        return labelled(given, allow_lone=allow_lone), labelled_mask(given)
    for column in given.labels_only().by_attribute().values():
        labelled(column, allow_lone=allow_lone)
    usable = with_any_label(given)
    return (given if usable.all() else given[usable]), usable


def class_names(data: Dataset, combine: bool) -> list[str]:
    if combine or not data.attribute.columns:
        return list(data.attribute.names)
    return separate_names({name: column.names for name, column in data.attribute.columns.items()})


def separate_names(classes: dict[str, Sequence[str]]) -> list[str]:
    return [f"{column}: {name}" for column, names in classes.items() for name in names or ["continuous"]]


def _collapses(steps: Sequence[Step], X: np.ndarray) -> bool:
    sample = X[:: max(1, len(X) // CHECKED_ROWS)].astype(np.float64)
    return bool(run_steps(steps, sample, np.float64).var(0).sum() < COLLAPSED * sample.var(0).sum())


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
