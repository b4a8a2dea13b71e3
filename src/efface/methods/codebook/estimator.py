"""The Codebook estimator, and its choice of the number of codes."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from efface._data.dataset import Dataset, labelled_mask
from efface._utils.checks import COUNT, POSITIVE, Rule, optional
from efface.auditing.bound import Bound, compute_bound
from efface.auditing.settings import AuditSettings
from efface.auditing.splitting import for_fitting
from efface.eraser.eraser import run_steps
from efface.eraser.sketch import row_hashes
from efface.eraser.steps import Step
from efface.errors import InputError
from efface.methods.base import Estimator
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.fitting import Fit, FitInput, Trained, to_erase
from efface.methods.ladder import Rung, Validation, fit_ladder

DEFAULT_LEAKAGE = 7.0
AUDIT_SHARE = 0.4  # the audit's size, unless it is given, as a share of the given rows
MIN_ROWS = 10
MAX_CODES, MIN_ROWS_PER_CODE, SIZES_PER_DOUBLING = 1_024, 20, 2
TASK_SHARE = 0.96
DEVIATION = 0.28  # the standard deviation of a bound, as a share of its margin
RESERVE = 1.5  # standard deviations by which the expected bound stays under the limit
LARGE_AUDIT = 100  # times the expected size


@dataclass(frozen=True)
class Forecast:
    """Each attribute's bound on the validation rows, from which that of a larger audit follows."""

    bounds: list[Bound]
    n_fitted: int

    def excess(self, audit_rows: int) -> float:
        """The points by which an audit's bound will exceed chance, for the worst attribute."""
        forecasts = []
        for bound in self.bounds:
            # Cells are balanced on a finite sample, whose noise is real leakage on new rows. The held-out
            # rows raise that estimate only by what exceeds their own sampling error.
            seen = replace(bound, memorised=max(bound.memorised - DEVIATION * bound.margin, bound.chance))
            signal = max(seen.signal, bound.noise * math.sqrt(bound.rows / self.n_fitted))
            shrink = math.sqrt(bound.rows / audit_rows)
            excess = (
                math.hypot(signal, shrink * bound.noise) + (1 + RESERVE * DEVIATION) * shrink * bound.margin
            )
            forecasts.append(min(excess, 100 - bound.chance))
        return max(forecasts)

    def record(self, audit_rows: int, limit: float) -> dict[str, Any]:
        record: dict[str, Any] = {"audit_rows": audit_rows, "forecast": (excess := self.excess(audit_rows))}
        if excess > limit:
            larger = (audit_rows * factor for factor in range(2, LARGE_AUDIT + 1))
            enough = next((rows for rows in larger if self.excess(rows) <= limit), None)
            advice = f"audit about {enough:,} rows and set audit_rows" if enough else "fit on more rows"
            record["failure"] = (
                f"The bound from an audit of {audit_rows:,} rows would be about {excess:.1f} points above chance, "
                f"not {limit:g}: {advice}, or raise max_leakage."
            )
        return record


class Codebook(Estimator):
    """Map each row to one of a few vectors, into whose cells every class falls alike.

    Because its outputs repeat, an audit can bound what any adversary reads from them. It keeps coarse
    segments and a task, not search. The fit only forecasts that bound: the certificate comes from an audit
    of other rows. With a target it is fitted as `Shield` is, so it has `report_` and may raise `TargetNotMet`.

    Parameters
    ----------
    max_leakage : float or None
        Use as many codes as should keep an audit's bound within this many points of chance. It is 7 unless
        `n_codes` is given. A continuous attribute is cut into quartiles.
    n_codes : int or None
        The number of codes, in place of that choice. Cells of fewer than ten rows are dropped.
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

    @property
    def _target(self) -> float | None:
        return self.max_leakage or (None if self.n_codes else DEFAULT_LEAKAGE)

    @property
    def audits(self) -> bool:
        return self._target is not None

    def _fit(self, given: FitInput) -> Fit:
        given.check_labels()
        if (count := int(given.has_label.sum())) < MIN_ROWS:
            # scikit-learn's checks look for "n_samples =" in this message.
            raise InputError(f"Codebook needs at least {MIN_ROWS} labelled rows, but n_samples = {count}.")
        if self.n_codes and self.n_codes > len(given.has_label):
            raise InputError(
                f"n_codes is {self.n_codes}, but there are only {len(given.has_label)} rows to train on."
            )
        if self.audits:
            ladder = partial(self._ladder, self.audit_rows or math.ceil(AUDIT_SHARE * count))
            return fit_ladder(
                given, ladder, AuditSettings(max_leakage=self._target, verbose=self.verbose), {}
            )
        assert self.n_codes is not None
        data = given.for_training(given.load())
        steps = CodeBuilder(data.with_binned_conditions(), self.combine, TASK_SHARE, given.rng).steps(
            self.n_codes
        )
        stopped, trained = f"It has {_count(steps)} codes, and no target.", Trained.of(data, self.combine)
        return Fit(steps, stopped, extra={"codes": _count(steps)}, trained=trained)

    def _ladder(
        self, audit_rows: int, train: Dataset, validation: Validation | None, rng: np.random.Generator
    ) -> Iterator[Rung]:
        """From the most codes whose forecast meets the target, which bisection finds, down to two."""
        builder = CodeBuilder(train, self.combine, TASK_SHARE, rng)
        sizes = [self.n_codes] if self.n_codes else _sizes(len(train))
        if validation is None:
            yield _rung(builder.steps(sizes[0]))
            return

        @cache
        def rung(size: int) -> Rung:
            steps = builder.steps(size)
            forecast = Forecast(self._bounds(steps, validation.rows), len(train))
            return _rung(steps, **forecast.record(audit_rows, validation.limit))

        n_meeting = bisect_left(sizes, True, key=lambda size: rung(size).failure is not None)
        yield from map(rung, sizes[: max(n_meeting, 1)][::-1])

    def _bounds(self, steps: Sequence[Step], held: Dataset) -> list[Bound]:
        codes = row_hashes(run_steps(steps, held.X.astype(np.float32, copy=False)))
        bounds = []
        for column in to_erase(for_fitting(held).labels_only(), self.combine).values():
            known = labelled_mask(column)
            labels = column.with_attribute(column.attribute.as_classes())[known]
            bounds.append(compute_bound(codes[known], labels, labels.group_ids))
        return bounds


def _count(steps: Sequence[Step]) -> int:
    return len(steps[-1].arrays()["codebook"])


def _rung(steps: list[Step], failure: str | None = None, **record: Any) -> Rung:
    return Rung(f"{_count(steps)} codes", steps, "balanced", record | {"codes": _count(steps)}, failure)


def _sizes(n_rows: int) -> list[int]:
    most = np.clip(n_rows // MIN_ROWS_PER_CODE, 2, MAX_CODES)
    exponents = np.arange(SIZES_PER_DOUBLING, SIZES_PER_DOUBLING * math.log2(most) + 1e-9)
    return sorted({round(2 ** (exponent / SIZES_PER_DOUBLING)) for exponent in exponents})
