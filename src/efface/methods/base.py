"""What every estimator shares: the scikit-learn contract, checked input, and the eraser it yields."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from efface._data.dataset import Dataset, labelled, read_rows
from efface._utils.checks import COUNT, SWITCH, Rule, check_settings, optional, seed_from
from efface._version import __version__
from efface.eraser import Eraser, sketch
from efface.eraser.steps import Step
from efface.errors import InputError, warn

FLOATS = [np.float64, np.float32, np.float16]


@dataclass
class Fit:
    """What a method found. `stopped` says why it went no further."""

    steps: Sequence[Step]
    stopped: str
    history: list[dict[str, Any]] = field(default_factory=list)
    finished: bool = True
    points: Sequence[Sequence[Step]] = ()
    extra: dict[str, Any] = field(default_factory=dict)


class Estimator(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A method is a subclass with a `method` name, `rules` for its settings, and `_fit`."""

    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    method: ClassVar[str]
    rules: ClassVar[dict[str, Rule]] = {}
    conditional: bool
    attribute_type: str | None
    random_state: Any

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
        data = labelled(given)
        seed = seed_from(self.random_state)
        rng = np.random.default_rng(seed)
        used = data.sample(getattr(self, "max_rows", None), rng)
        rows = {"given": len(given), "unlabelled": len(given) - len(data), "used": len(used)}
        fit = self._fit(used, rng)
        self._finish(fit, used.attribute.names, rows, sketch.of(used.X), seed)
        return self

    def _fit(self, data: Dataset, rng: np.random.Generator) -> Fit:
        raise NotImplementedError

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "eraser_")
        return self.eraser_(self._validated(X, reset=False))

    def _validated(self, X: Any, reset: bool) -> np.ndarray:
        try:
            minimum = 2 if reset else 1
            checks = {"dtype": FLOATS, "ensure_all_finite": False, "ensure_min_samples": minimum}
            return np.asarray(validate_data(self, X, reset=reset, **checks))
        except ValueError as error:
            raise InputError(str(error)) from error

    def checked_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.get_params()
        check_settings(settings, {"conditional": SWITCH, "max_rows": optional(COUNT)} | self.rules)
        return settings

    def _read(self, X: Any, y: Any, sensitive_features: Any, reset: bool, **more: Any) -> Dataset:
        self.checked_settings()
        rows = self._validated(X, reset)
        options = {"conditional": self.conditional, "attribute_type": self.attribute_type}
        # A data frame goes on as it is, so that labels can be aligned with its index.
        return read_rows(X if hasattr(X, "iloc") else rows, sensitive_features, y, **options, **more)

    def _finish(
        self, fit: Fit, classes: Sequence[str], rows: dict[str, int], fitted: np.ndarray, seed: int | None
    ) -> None:
        settings = self.get_params() | {"random_state": seed}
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
        self.eraser_ = Eraser(
            fit.steps, self.n_features_in_, info | fit.extra, points=fit.points, fitted=fitted
        )
        self.n_unlabelled_ = rows["unlabelled"]
        if not fit.finished:
            warn(f"The eraser is unfinished. {fit.stopped}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An estimator that an earlier release stored gets the defaults of the settings added since."""
        parameters = inspect.signature(type(self)).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        super().__setstate__(defaults | state)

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
