"""Whether rows are like those that an eraser was fitted on. It needs no labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from efface.eraser import fitted_rows as stats
from efface.eraser.fitted_rows import Erase, Summary
from efface.eraser.grid import jitter_for
from efface.eraser.record import redacted_words
from efface.eraser.steps import Jitter, Quantize, Step

EVIDENCE = 6.5  # chance alone passes a test of a share at most once in exp(EVIDENCE), or 665, tries
FEW_ROWS = 50
# A difference counts only beyond these sizes. New topics from the same source stay within them.
MAX_AXIS_SHIFT = 1.0  # standard deviations, along one principal axis
MAX_RESIDUAL_SHIFT = 0.33  # standard deviations, averaged over the other directions
MAX_VARIANCE_RATIO = 2.0
MAX_RESIDUAL_RATIO = 1.5
MAX_OUTLIER_SHARE = 0.3
OTHER_ENCODER_VARIANCE = 0.3  # other texts keep more of the variance along the principal axes than this
MIN_TIE_RATE = 2.5e-3  # between bfloat16's 0.001 and int8's 0.009
MAX_STEP_RATIO = 3  # to the fitted grid's step; the jitter is then still over one step wide


@dataclass(frozen=True)
class Check:
    """What `Eraser.check` found. It is true if it found nothing.

    Parameters
    ----------
    problems : dict of str to str
        A sentence for each type found: "encoder", "normalised", "scale", "quantised", "erased" or "drift".
    n_rows : int
        The number of rows that were compared.
    """

    problems: dict[str, str]
    n_rows: int

    @property
    def ok(self) -> bool:
        """Whether no difference was found."""
        return not self.problems

    @property
    def reasons(self) -> list[str]:
        """Why it is not ok."""
        return list(self.problems.values())

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.problems:
            return " ".join(["The rows are unlike those that the eraser was fitted on.", *self.reasons])
        caveat = " So few rows show only gross differences." if self.n_rows < FEW_ROWS else ""
        return f"No difference from the fitted rows was found in {self.n_rows:,} rows.{caveat}"


def other_dimension(found: int, fitted: int) -> Check:
    return Check({"encoder": f"They have dimension {found}, not {fitted}, so they are another encoder's."}, 0)


def compare_encoders(fitted: Mapping[str, Any] | None, given: Mapping[str, Any] | None) -> dict[str, str]:
    """Compare what both records state, and the redacted words even if `given` has no record.

    A model's name counts without its owner or folder.
    """

    def spelling(key: str, value: Any) -> Any:
        return str(value).rstrip("/").rpartition("/")[2].casefold() if key == "model" else value or None

    fitted, given = fitted or {}, given or {}
    for key in ("model", "pooling", "prompt", "route"):
        if key in fitted and key in given and spelling(key, fitted[key]) != spelling(key, given[key]):
            return {"encoder": f"They were encoded with the {key} {given[key]!r}, not {fitted[key]!r}."}
    needed, removed = (set(redacted_words(record)) for record in (fitted, given))
    if needed and not removed:
        return {
            "encoder": f"The eraser needs {len(needed):,} words removed from each text, and nothing records that "
            "they were. Encode with --redact, to Parquet or Arrow. In Python, state it with "
            'check(X, encoder={"redacted": redactor.words_}).'
        }
    if fitted and needed != removed:
        return {
            "encoder": f"Their texts were redacted with a list of {len(removed):,} words, which is not the "
            f"eraser's list of {len(needed):,}."
        }
    return {}


def find_problems(summary: Summary, rows: np.ndarray, erase: Erase) -> dict[str, str]:
    """Compare a sample with the summary. A cause hides the other differences that it explains."""
    if _is_more_common(stats.holds_integers(rows), summary.integer_share, 0.1, summary):
        return {"quantised": "They are integers, and the fitted rows were not. Erase before you quantise."}
    problems = _quantised(summary, rows)
    if rescaled := _rescaled(summary, rows):
        # Their directions may still show another encoder.
        lengths = np.sqrt(stats.squared_lengths(rows))
        restored = rows * (summary.lengths[1] / (np.median(lengths) or 1))
        moved = _moved(summary, restored)
        return problems | rescaled | (moved if "encoder" in moved else {})
    moved = _moved(summary, rows)
    if "encoder" not in moved:
        problems |= _erased(summary, rows, erase, has_drifted=bool(moved))
    if "erased" not in problems:
        problems |= moved
    is_not_unit = ~stats.has_unit_length(rows)
    if not problems and _is_more_common(is_not_unit, 1 - summary.unit_share, 0.5, summary):
        problems["scale"] = "The fitted rows had unit length, and these do not. Normalise them first."
    return problems


def find_grid(steps: Sequence[Step], rows: np.ndarray) -> dict[str, str]:
    """An erased row's offset from its grid shows what was removed, unless it is jittered or replaced by a code."""
    if len(rows) < stats.MIN_ROWS or any(type(step) is Quantize for step in steps):
        return {}
    needed, widths = jitter_for(rows), sum(step.widths for step in steps if isinstance(step, Jitter))
    if needed is None or np.mean(needed.widths > MAX_STEP_RATIO * widths) <= 0.5:
        return {}
    return {
        "quantised": "They are rounded, as in float16 or a CSV of few decimals, and the eraser does not hide a "
        "grid so coarse. Erase before you round, or fit again on rows that are rounded like these."
    }


def _is_more_common(found: np.ndarray, usual: Any, margin: float, summary: Summary) -> bool:
    """Whether a share is above the fitted one by the margin, and by more than chance (Chernoff's bound)."""
    share, n_fitted = float(found.mean()), float(summary.n_rows)
    usual = (float(usual) * n_fitted + 1) / (n_fitted + 2)
    if share < usual + margin:
        return False
    divergence = share * np.log(share / usual) + (1 - share) * np.log(max(1 - share, 1e-12) / (1 - usual))
    # The fitted share is an estimate too, which limits what any number of new rows can show.
    return bool(min(len(found), n_fitted) * divergence > EVIDENCE)


def _quantised(summary: Summary, rows: np.ndarray) -> dict[str, str]:
    n_ties, n_pairs = stats.count_ties(rows)
    is_coarse = n_ties > 20 + n_pairs * (MIN_TIE_RATE + 3 * summary.tie_rates)
    if is_coarse.any():
        levels = np.min(n_pairs[is_coarse] / n_ties[is_coarse])
        return {"quantised": f"They look quantised: their numbers take in effect {levels:.0f} values."}
    return {}


def _rescaled(summary: Summary, rows: np.ndarray) -> dict[str, str]:
    low, median, high = summary.lengths
    if _is_more_common(stats.has_unit_length(rows), summary.unit_share, 0.1, summary):
        return {
            "normalised": f"They are normalised to unit length, and the fitted rows were not (their median "
            f"length was {median:.3g}). Erase before you normalise."
        }
    lengths = np.sqrt(stats.squared_lengths(rows))
    is_outside = (lengths < 0.8 * low) | (lengths > 1.25 * high)
    if _is_more_common(is_outside, 2 * stats.TAIL, MAX_OUTLIER_SHARE, summary):
        return {
            "scale": f"They are scaled differently: {is_outside.mean():.0%} have a length far from the fitted "
            f"rows' {low:.3g} to {high:.3g}."
        }
    return {}


def _moved(summary: Summary, rows: np.ndarray) -> dict[str, str]:
    """Compare the mean and the spread, along the principal axes and away from them."""
    scores, residuals = stats.project(summary.standardised(rows), summary.axes)
    distances = stats.squared_lengths(residuals)
    noise = np.sqrt(1 / len(rows) + 1 / summary.n_rows)  # the standard error of a standardised mean
    floor = 0.01 * summary.axis_variances.mean() + 1e-12  # for rows that fill few directions

    axis_shift = np.max(abs(scores.mean(0)) / np.sqrt(summary.axis_variances + floor))
    residual_shift = np.sqrt(np.sum(residuals.mean(0) ** 2) / (summary.residual_mean + floor))
    variance = 1.0
    if len(rows) > 1:
        variance = (scores.var(0, ddof=1).sum() + floor) / (summary.axis_variances.sum() + floor)
    residual = (np.median(distances) + floor) / (summary.residuals[1] + floor)
    is_outlier = distances > summary.residuals[2] + floor

    signs = []
    if axis_shift > MAX_AXIS_SHIFT + 4 * noise:
        signs.append(f"their mean has moved {axis_shift:.1f} standard deviations along a principal axis")
    elif residual_shift > np.hypot(MAX_RESIDUAL_SHIFT, 3 * noise):
        signs.append(f"their mean has moved {residual_shift:.2f} standard deviations in a typical direction")
    if abs(np.log(variance)) > np.log(MAX_VARIANCE_RATIO) + 4 * noise and len(rows) >= 10:
        signs.append(f"their variance along the principal axes is {variance:.2f} times the fitted rows'")
    if _is_more_common(is_outlier, stats.TAIL, MAX_OUTLIER_SHARE, summary):
        signs.append(
            f"{is_outlier.mean():.0%} of them lie farther from those axes than 99% of the fitted rows"
        )
    elif abs(np.log(residual)) > np.log(MAX_RESIDUAL_RATIO) + 3 * noise:
        signs.append(f"their variance away from the principal axes is {residual:.2f} times the fitted rows'")
    if not signs:
        return {}
    if variance < OTHER_ENCODER_VARIANCE and residual > 1:
        return {"encoder": f"They look like another encoder's: {'; '.join(signs)}."}
    return {"drift": f"They have drifted, or come from another encoder: {'; '.join(signs)}."}


def _erased(summary: Summary, rows: np.ndarray, erase: Erase, has_drifted: bool) -> dict[str, str]:
    """Erased rows move less when erased again, and lack the spread that erasure removes."""
    moves = np.sqrt(stats.squared_lengths(rows - erase(rows)))
    # A linear eraser does not move them at all, which shows even a small share of them.
    for limit, margin in ((0.1 * summary.small_move, 0.1), (summary.small_move, 0.8 if has_drifted else 0.5)):
        if _is_more_common(moves < limit, stats.TAIL, margin, summary):
            share = np.mean(moves < limit)
            return {"erased": f"They look erased already: the eraser hardly moves {share:.0%} of them."}
    centre, before, after = summary.erased_scores
    if has_drifted or after >= 0.7 * before:
        return {}
    spread = np.mean((summary.standardised(rows) @ summary.erased_axis - centre) ** 2) / before
    expected = after / before
    evidence = min(len(rows), int(summary.n_rows)) / 2 * (spread - 1 - np.log(spread + 1e-6))
    if spread < min(np.sqrt(expected), 1.5 * expected) + 0.02 and evidence > 2 * EVIDENCE:
        return {
            "erased": f"They look erased already: along the main erased direction they have {spread:.0%} of "
            "the fitted rows' variance."
        }
    return {}
