"""How many codes the rows allow: for their real leakage to stay within a limit, or for an audit to prove that."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.stats import norm

from efface._data.dataset import Dataset
from efface.auditing.certificate import Bound, compute_bound
from efface.auditing.sampling import for_fitting
from efface.auditing.thresholds import DEFAULT_LIMIT
from efface.eraser.fitted_rows import row_hashes
from efface.eraser.steps import Step, run_steps
from efface.methods.codebook.builder import CodeBuilder
from efface.methods.fitting import to_erase
from efface.methods.ladder import LadderInput, Rung

MIN_ROWS_PER_CODE, SIZES_PER_DOUBLING = 25, 2
MAX_CODES = 4_096  # the time to fit grows with the codes times the rows
DEVIATION = 0.28  # the standard deviation of a bound, as a share of its margin
RESERVE = 1.5  # standard deviations by which the expected bound stays under the limit


def codes_leaking(points: float, train: Dataset) -> int:
    """The number of codes that leaks about this many points on new rows.

    A cell is balanced on a sample. An adversary picks its commonest class, and gains the largest of the classes'
    sampling errors. One who pools a person's rows gains as if the sample were of people.
    """
    labels = replace(train.labels_only(), conditional=False)[train.attribute.known]
    n_classes = max(labels.n_classes, 2)
    largest = float(norm.ppf((n_classes - 0.375) / (n_classes + 0.25)))  # Blom's approximation
    rarity = np.mean(labels.weights**2) if len(labels) else 1  # a rare class is balanced on fewer rows
    per_code = (100 * largest / max(points, 1)) ** 2 * rarity / n_classes
    count = min(len(np.unique(train.person_ids)) / per_code, len(train) / MIN_ROWS_PER_CODE)
    return int(np.clip(count, 2, MAX_CODES))


@dataclass(frozen=True)
class Forecast:
    """Each attribute's bound on some rows, from which that of another audit follows."""

    bounds: list[Bound]
    n_fitted: int

    @classmethod
    def of(cls, steps: Sequence[Step], training: LadderInput, combine: bool) -> "Forecast":
        """From the validation rows or, if there are none, from the fitted ones."""
        rows = training.labelled if training.validation is None else for_fitting(training.validation.rows)
        codes, bounds = row_hashes(run_steps(steps, rows.X.astype(np.float32, copy=False))), []
        for column in to_erase(rows.labels_only(), combine).values():
            labels = column.with_classes().labelled_rows()
            bounds.append(compute_bound(codes[column.is_labelled], labels, labels.group_ids))
        return cls(bounds, len(training.labelled))

    def excess(self, audit_rows: int) -> float:
        """The points by which an audit's bound will exceed chance, for the worst attribute."""
        forecasts = []
        for bound in self.bounds:
            # Cells are balanced on a finite sample, whose noise is real leakage on new rows. The counted
            # rows raise that estimate only by what exceeds their own sampling error.
            seen = replace(bound, memorised=max(bound.memorised - DEVIATION * bound.margin, bound.chance))
            signal = max(seen.signal, bound.noise * math.sqrt(bound.rows / self.n_fitted))
            shrink = math.sqrt(bound.rows / max(audit_rows, 1))
            margin = (1 + RESERVE * DEVIATION) * shrink * bound.margin
            forecasts.append(min(math.hypot(signal, shrink * bound.noise) + margin, 100 - bound.chance))
        return max(forecasts)


def provable_sizes(forecast: Callable[[int], float], limit: float, n_rows: int) -> list[int]:
    """From the most codes whose forecast meets the limit, which bisection finds, down to two."""
    most = np.clip(n_rows // MIN_ROWS_PER_CODE, 2, MAX_CODES)
    exponents = np.arange(SIZES_PER_DOUBLING, SIZES_PER_DOUBLING * math.log2(most) + 1e-9)
    sizes = sorted({round(2 ** (exponent / SIZES_PER_DOUBLING)) for exponent in exponents})
    n_meeting = bisect_left(sizes, True, key=lambda size: forecast(size) > limit)
    return sizes[: max(n_meeting, 1)][::-1]


def codes_for_few_rows(builder: CodeBuilder, training: LadderInput, combine: bool, limit: float) -> Rung:
    """The most codes that the reserved rows can certify.

    Codes that stay within the default limit are kept even without a certificate, since a larger audit may pass them.
    """
    steps = cache(builder.steps)

    def forecast(size: int) -> float:
        return Forecast.of(steps(size), training, combine).excess(training.n_reserved)

    proved = provable_sizes(forecast, limit, len(training.labelled))[0]
    return codes_rung(steps(max(proved, codes_leaking(min(limit, DEFAULT_LIMIT), training.labelled))))


def codes_rung(steps: Sequence[Step]) -> Rung:
    count = len(steps[-1].arrays()["codebook"])
    return Rung(f"{count} codes", steps, {"codes": count})
