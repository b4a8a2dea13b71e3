"""The Codebook estimator, and its choice of the number of codes."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._utils.checks import COUNT, POSITIVE, Rule, optional
from efface._utils.progress import progress_bar
from efface.eraser.steps import Quantize, Step
from efface.errors import InputError
from efface.measures.bound import Bound, compute_bound
from efface.methods.base import Estimator, Fit, attributes_of
from efface.methods.codebook.cells import SETTLING, SHAPING, Cells, balance, cell_means, initial_cells
from efface.methods.codebook.features import Features, fit_features

DEFAULT_LEAKAGE = 7.0
HELD_FOLDS = 3  # one of them is held out
AUDIT_SHARE = 0.4  # the audit's size, unless it is given, as a share of the fitted rows
MIN_GROUPS = 10
MAX_CODES, MIN_ROWS_PER_CODE, SIZES_PER_DOUBLING = 1_024, 20, 4
DEVIATION = 0.28  # the standard deviation of a bound, as a share of its margin
RESERVE = 1.5  # standard deviations by which the expected bound stays under the limit
LARGE_AUDIT = 100  # times the expected size


@dataclass(frozen=True)
class Trial:
    """Cells that were fitted on the training rows, with each attribute's bound on the held-out rows."""

    cells: Cells
    bounds: list[Bound]
    n_held: int
    n_fitted: int

    def excess(self, audit_rows: int) -> float:
        """Forecast the points by which an audit's bound will exceed chance, for the worst attribute."""
        forecasts = []
        for bound in self.bounds:
            # Cells are balanced on a finite sample, whose noise is real leakage on new rows. The held-out
            # rows raise that estimate only by what exceeds their own sampling error.
            seen = replace(bound, memorised=max(bound.memorised - DEVIATION * bound.margin, bound.chance))
            signal = max(seen.signal, bound.noise * math.sqrt(self.n_held / self.n_fitted))
            shrink = math.sqrt(self.n_held / audit_rows)
            excess = (
                math.hypot(signal, shrink * bound.noise) + (1 + RESERVE * DEVIATION) * shrink * bound.margin
            )
            forecasts.append(min(excess, 100 - bound.chance))
        return max(forecasts)


class Codebook(Estimator):
    """Map each row to one of a few vectors, into whose cells every class falls alike.

    Because its outputs repeat, an audit can bound what any adversary reads from them. It keeps coarse
    segments and a task, not search. The fit only forecasts that bound: the certificate comes from an audit
    of other rows.

    Parameters
    ----------
    max_leakage : float or None
        Use as many codes as should keep an audit's bound within this many points of chance. It is 7 unless
        `n_codes` is given. A continuous attribute is cut into quartiles.
    n_codes : int or None
        The number of codes, in place of that choice. Cells that end up empty are dropped.
    audit_rows : int or None
        How many rows the audit will have. More rows allow more codes. By default, 40% as many as are fitted.
    """

    method = "codebook"
    rules: ClassVar[dict[str, Rule]] = {
        "max_leakage": optional(POSITIVE),
        "n_codes": optional((lambda value: COUNT[0](value) and value > 1, "an integer above 1")),
        "audit_rows": optional(COUNT),
    }

    def __init__(
        self,
        *,
        max_leakage: float | None = None,
        n_codes: int | None = None,
        audit_rows: int | None = None,
        max_rows: int | None = 100_000,
        conditional: bool = False,
        combine: bool = True,
        attribute_type: str | None = None,
        verbose: bool | None = None,
        random_state: Any = None,
    ) -> None:
        self.max_leakage = max_leakage
        self.n_codes = n_codes
        self.audit_rows = audit_rows
        self.max_rows = max_rows
        self.conditional = conditional
        self.combine = combine
        self.attribute_type = attribute_type
        self.verbose = verbose
        self.random_state = random_state

    def _fit_all(self, data: Dataset, unlabelled: Dataset, rng: np.random.Generator) -> Fit:
        data = data.with_rows(data.X.astype(np.float32, copy=False)).with_binned_conditions()
        columns = list(attributes_of(data, self.combine).values())
        attributes = [replace(each, attribute=each.attribute.as_classes()) for each in columns]
        is_train = self._split(attributes, rng)
        features = fit_features(attributes, is_train, rng)
        limit = self.max_leakage or (None if self.n_codes else DEFAULT_LEAKAGE)
        audit_rows = self.audit_rows or math.ceil(AUDIT_SHARE * len(data))

        # Bisect for the most codes that meet the limit. If none does, the search ends at the fewest.
        sizes = [self.n_codes] if self.n_codes else _sizes(int(is_train.sum()))
        trials: dict[int, Trial] = {}
        low, high = 0, len(sizes) - 1
        with progress_bar("Codebook", len(sizes).bit_length() + 1, self.verbose) as advance:
            while low <= high:
                middle = (low + high) // 2
                trials[sizes[middle]] = trial = _try(sizes[middle], features, attributes, is_train, rng)
                if limit is None or trial.excess(audit_rows) <= limit:
                    low = middle + 1
                else:
                    high = middle - 1
                advance()
            trial = (
                trials[sizes[high]] if high >= 0 else min(trials.values(), key=lambda t: t.excess(audit_rows))
            )
            cells = balance(trial.cells, features, np.arange(len(data)), attributes, SETTLING[1:])
            quantize = _quantizer(cells, features, data.X)

        steps: list[Step] = [*features.steps, quantize]
        history = [{"codes": size, "forecast": trials[size].excess(audit_rows)} for size in sorted(trials)]
        stopped, extra = _outcome(trial, len(quantize.codebook), audit_rows, limit)
        if any(each.attribute.is_continuous for each in columns):
            stopped += " That is for the attribute's quartiles: audit those to get a bound."
        return Fit(steps, stopped, history, extra=extra)

    def _split(self, attributes: list[Dataset], rng: np.random.Generator) -> np.ndarray:
        """Return a mask of the training rows."""
        data = attributes[0]
        if (n_groups := len(np.unique(data.group_ids))) < MIN_GROUPS:
            # scikit-learn's checks look for "n_samples =" in this message.
            unit, found = ("labelled rows", "n_samples = ") if data.groups is None else ("groups", "")
            raise InputError(f"Codebook needs at least {MIN_GROUPS} {unit}, but there are {found}{n_groups}.")
        is_train = data.folds(HELD_FOLDS, rng) > 0
        for each in attributes:
            for side in (is_train, ~is_train):
                if len(np.unique(each.attribute.values[side & labelled_mask(each)])) < 2:
                    raise InputError(
                        "Codebook needs more rows or groups of each class, so that it can hold some out."
                    )
        if self.n_codes and self.n_codes > is_train.sum():
            raise InputError(
                f"n_codes is {self.n_codes}, but there are only {is_train.sum()} rows to train on."
            )
        return np.asarray(is_train)


def _sizes(n_rows: int) -> list[int]:
    most = np.clip(n_rows // MIN_ROWS_PER_CODE, 2, MAX_CODES)
    exponents = np.arange(SIZES_PER_DOUBLING, SIZES_PER_DOUBLING * math.log2(most) + 1e-9)
    return sorted({round(2 ** (exponent / SIZES_PER_DOUBLING)) for exponent in exponents})


def _try(
    n_codes: int,
    features: Features,
    attributes: list[Dataset],
    is_train: np.ndarray,
    rng: np.random.Generator,
) -> Trial:
    train = np.flatnonzero(is_train)
    cells = balance(
        initial_cells(features, train, n_codes, rng), features, train, attributes, SHAPING + SETTLING
    )
    bounds = []
    for data in attributes:
        rows = np.flatnonzero(~is_train & labelled_mask(data))
        held = data[rows]
        bounds.append(compute_bound(cells.best(features, rows)[:, 0], held, held.group_ids))
    return Trial(cells, bounds, len(is_train) - len(train), len(is_train))


def _quantizer(cells: Cells, features: Features, X: np.ndarray) -> Quantize:
    """Each cell's output is the mean of its rows."""
    used, codes = np.unique(cells.best(features, np.arange(len(X)))[:, 0], return_inverse=True)
    weight, bias = cells.layer(features)
    return Quantize((weight[:, used], bias[used]), cell_means(X, codes, np.zeros((len(used), 1))))


def _outcome(trial: Trial, n_codes: int, audit_rows: int, limit: float | None) -> tuple[str, dict[str, Any]]:
    excess = trial.excess(audit_rows)
    stopped = (
        f"With {n_codes} codes, an audit of {audit_rows:,} other rows should bound every adversary within about "
        f"{excess:.1f} points of chance. This is a forecast, and only that audit can certify it."
    )
    extra: dict[str, Any] = {"codes": n_codes, "audit_rows": audit_rows, "forecast": excess}
    if limit is None:
        return stopped, extra
    extra["target"] = {"max_leakage": limit, "met": excess <= limit}
    if excess > limit:
        larger = (audit_rows * factor for factor in range(2, LARGE_AUDIT + 1))
        enough = next((rows for rows in larger if trial.excess(rows) <= limit), None)
        advice = f"audit about {enough:,} rows and set audit_rows" if enough else "fit on more rows"
        extra["failure"] = (
            f"The bound from an audit of {audit_rows:,} rows would be about {excess:.1f} points above chance, not "
            f"{limit:g}: {advice}, or raise max_leakage."
        )
    return stopped, extra
