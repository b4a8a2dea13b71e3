"""What every estimator shares: the scikit-learn contract, checked input, and the eraser it yields."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from efface._data.alignment import aligned_columns
from efface._data.dataset import read_labelled
from efface._data.reader import Rows, named_rows
from efface._utils.checks import COUNT, SWITCH, Rule, check_settings, optional, seed_from
from efface._utils.threads import reproducible
from efface._version import __version__
from efface.auditing.verdict import FAILED
from efface.eraser import Eraser
from efface.eraser.grid import jitter_for, with_jitter
from efface.eraser.inputs import check_finite, coordinate_order, in_given_order, unwrapped
from efface.errors import FitShortfall, InputError, TargetNotMet, warn
from efface.methods import outcome
from efface.methods.fitting import Fit, FitInput

FLOATS = [np.float64, np.float32, np.float16]
COMMON_RULES = {"conditional": SWITCH, "combine": SWITCH, "max_rows": optional(COUNT)}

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


class Estimator(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A method is a subclass with a `method` name, `rules` for its settings, and `_fit`."""

    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    method: ClassVar[str]
    rules: ClassVar[dict[str, Rule]] = {}
    conditional: bool
    combine: bool = True
    attribute_type: str | None
    random_state: Any
    max_rows: int | None = 100_000

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__ and cls.__module__.startswith("efface."):
            taken = {*inspect.signature(cls).parameters, *inspect.get_annotations(cls)}  # of a dataclass too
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
        for name in ("eraser_", "report_"):  # a fit that raises must not leave an earlier result behind
            self.__dict__.pop(name, None)
        self.checked_settings()
        rows = X
        if not isinstance(rows, Rows):  # the command gives a file's rows, with their labels
            rows = self._read(X, y, sensitive_features, True, groups=groups, matches=matches, queries=queries)
        self.n_features_in_ = rows.dimension
        given = FitInput(rows, self.combine, self.max_rows, seed_from(self.random_state))
        with reproducible():
            fit = self._fit(given)
            counts = {
                "given": len(rows.labels),
                "unlabelled": int((~given.has_label).sum()),
                **rows.unmatched,
            }
            about = {
                "model_labelled": given.model_labelled,
                "attribute_columns": list(rows.columns),
                **rows.origin,
            }
            self._conclude(fit, counts, {key: value for key, value in about.items() if value}, given.seed)
        return self

    def _fit(self, given: FitInput) -> Fit:
        """The one hook that a method overrides. For a simple method, see `each_attribute`."""
        raise NotImplementedError

    def _conclude(self, fit: Fit, counts: dict[str, int], about: Mapping[str, Any], seed: int | None) -> None:
        """Build the eraser, audit it if the method reserved rows, attach the record, and keep it or raise."""
        trained = fit.trained
        assert trained is not None
        jitter = jitter_for(trained.X) if fit.hides else None
        steps, *points = (with_jitter(each, jitter) for each in (fit.steps, *fit.points))
        settings = self.checked_settings() | {"random_state": seed}
        info = {
            "method": self.method,
            "efface": __version__,
            "settings": {name: _plain(value) for name, value in settings.items() if name != "verbose"},
            "classes": trained.classes,
            "rows": counts | {"used": trained.count},
            "history": fit.history,
            **about,
            **fit.extra,
        }
        eraser = Eraser(steps, self.n_features_in_, info, points=points, fitted=trained.sketch.blurred())
        report = fit.audit(eraser) if fit.audit is not None and fit.finished else None
        is_unmet = report is not None and report.gate is not None and not report.gate.passed
        if report and is_unmet and fit.fallback and (safer := fit.fallback(report)):
            self._conclude(safer, counts, about, seed)
            return
        record = outcome.record_of(fit, report)
        eraser = eraser.with_summary(trained.X).with_info(**record.to_info(), **outcome.figures_of(report))
        report = report and report.with_record_of(eraser)
        if report and report.gate and report.gate.verdict == FAILED:
            raise TargetNotMet(str(record.failure), eraser, report)
        self.eraser_, self.n_unlabelled_ = eraser, counts["unlabelled"]
        if self.audits:
            self.report_: Any = report
        if not record.finished:
            warn(f"The eraser is unfinished. {record.stopped}")
        elif record.failure is not None:
            warn(record.failure, FitShortfall)
        elif not fit.stopped and fit.target is None and (report is None or report.after.found):
            warn(str(record.stopped))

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

    def _read(self, X: Any, y: Any, sensitive_features: Any, reset: bool, **more: Any) -> Rows:
        """Check the caller's arrays. A data frame's index aligns the labels."""
        rows = self._validated(X, reset)
        check_finite(rows)
        labels = aligned_columns(X, {"sensitive_features": sensitive_features, "y": y, **more})
        given = read_labelled(
            rows, **labels, conditional=self.conditional, attribute_type=self.attribute_type
        )
        return named_rows(given, sensitive_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
