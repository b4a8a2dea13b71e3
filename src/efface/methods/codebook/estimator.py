"""The Codebook estimator."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

from efface._utils.checks import COUNT, POSITIVE, Rule, optional
from efface.auditing.settings import AuditSettings
from efface.errors import InputError
from efface.methods.base import Estimator
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.codebook.sizes import Forecast, codes_for_few_rows, codes_rung, provable_sizes
from efface.methods.fitting import Fit, FitInput, Trained
from efface.methods.ladder import LadderInput, Rung, fit_ladder

DEFAULT_LEAKAGE = 7.0
AUDIT_SHARE = 0.4  # the audit's size, unless it is given, as a share of the given rows
MIN_LABELLED_ROWS = 10
TASK_SHARE = 0.96
LARGE_AUDIT = 100  # times the expected size


@dataclass(kw_only=True, eq=False, repr=False)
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

    max_leakage: float | None = None
    n_codes: int | None = None
    audit_rows: int | None = None
    max_rows: int | None = 100_000
    conditional: bool = False
    combine: bool = True
    attribute_type: str | None = None
    verbose: bool | None = None
    random_state: Any = None

    @property
    def _target(self) -> float | None:
        return self.max_leakage or (None if self.n_codes else DEFAULT_LEAKAGE)

    @property
    def audits(self) -> bool:
        return self._target is not None

    def _fit(self, given: FitInput) -> Fit:
        given.check_labels(MIN_LABELLED_ROWS)
        if self.n_codes and self.n_codes > len(given.has_label):
            raise InputError(
                f"n_codes is {self.n_codes}, but there are only {len(given.has_label)} rows to train on."
            )
        if (target := self._target) is not None:
            audit_rows = self.audit_rows or math.ceil(AUDIT_SHARE * given.has_label.sum())
            settings = AuditSettings(max_leakage=target, verbose=self.verbose)
            return fit_ladder(
                given, lambda rows: (iter(()), self._rungs(rows, target, audit_rows)), settings, {}
            )
        assert self.n_codes is not None
        data = given.for_training(given.load())
        builder = CodeBuilder.of(data.with_binned_conditions(), self.combine, TASK_SHARE, given.rng)
        rung = codes_rung(builder.steps(self.n_codes))
        stopped = f"It has {rung.name}, and no target."
        return Fit(rung.steps, stopped, extra=rung.record, trained=Trained.of(data, self.combine))

    def _rungs(self, training: LadderInput, target: float, audit_rows: int) -> Iterator[Rung]:
        builder = CodeBuilder.of(training.rows, self.combine, TASK_SHARE, training.rng)
        if training.validation is None and not self.n_codes:
            yield codes_for_few_rows(builder, training, self.combine, target)
            return

        @cache
        def rung(size: int) -> Rung:
            steps = builder.steps(size)
            return _with_forecast(
                codes_rung(steps), Forecast.of(steps, training, self.combine), audit_rows, target
            )

        if self.n_codes:
            yield rung(self.n_codes)
        else:
            sizes = provable_sizes(lambda size: rung(size).record["forecast"], target, len(training.labelled))
            yield from map(rung, sizes)


def _with_forecast(rung: Rung, forecast: Forecast, audit_rows: int, limit: float) -> Rung:
    excess, failure = forecast.excess(audit_rows), None
    if excess > limit:
        larger = (audit_rows * factor for factor in range(2, LARGE_AUDIT + 1))
        enough = next((rows for rows in larger if forecast.excess(rows) <= limit), None)
        advice = f"audit about {enough:,} rows and set audit_rows" if enough else "fit on more rows"
        failure = (
            f"The bound from an audit of {audit_rows:,} rows would be about {excess:.1f} points above chance, "
            f"not {limit:g}: {advice}, or raise max_leakage."
        )
    return replace(rung, record=rung.record | {"audit_rows": audit_rows, "forecast": excess}, failure=failure)
