"""Signs that an audit's figures do not mean what they seem to."""

from collections.abc import Iterator, Sequence

import numpy as np

from efface._data.dataset import Dataset
from efface.auditing.fit_record import ABOUT_MODEL_LABELS, FitOutcome
from efface.auditing.judge import Finding
from efface.auditing.rows import AuditSample
from efface.auditing.utility.neighbours import N_NEIGHBOURS
from efface.auditing.utility.search import SearchResult
from efface.auditing.verdict import MAX_RESOLUTION, AuditWarning, rows_needed, too_few_rows
from efface.eraser import Eraser
from efface.eraser.sketch import row_hashes

NOTED_FITTED_SHARE, BLOCKING_FITTED_SHARE = 0.05, 0.1  # real data repeats a few rows
NOTED_DUPLICATE_SHARE, NOTED_MERGED_SHARE = 0.01, 0.005
MIN_CLASS_ROWS = 20
MAX_IDENTICAL_SHARE = 0.9
ROUNDING, JITTER = 1e-6, 1e-2  # spreads of the rows, relative to the length of their mean
MAX_SEARCH_LOSS, MAX_KIND_LOSS = 2.0, 5.0


def about_attributes(attributes: Sequence[Finding], erased: bool, certified: bool) -> Iterator[AuditWarning]:
    thin = [
        (each, reading)
        for each in attributes
        for reading in each.readings[bool(certified and each.certificate and each.certificate.bound) :]
        if reading.required and rows_needed(each, reading) is not None
    ]  # a bound has its own margin
    if thin:
        yield AuditWarning("too_few_rows", too_few_rows(*thin[0]))
    enough = any(each.after.resolution <= MAX_RESOLUTION for each in attributes if each.required)
    if enough and not any(r.found for each in attributes for r in (each.before, each.before.pooled) if r):
        message = (
            "Nothing was readable before erasure, so this audit says nothing of the eraser. That usually means "
            "that the labels belong to other rows."
            if erased
            else "Nothing was readable in these vectors. Unless they are already erased, that usually means that "
            "the labels belong to other rows."
        )
        remedy = "Check their order, or match them by an id column (--id-column) or a pandas index."
        yield AuditWarning("nothing_readable", f"{message} {remedy}", blocks=erased)
    if low := [score for each in attributes for score in each.after.below_chance]:
        worst = min(low, key=lambda score: score.score)
        cause = "as those that an eraser was fitted on do"
        if any(each.before.below_chance for each in attributes):
            cause = "as pairs such as translations do. If so, name the pairs with groups (--group-column)"
        yield AuditWarning(
            "below_chance",
            f"An adversary ({worst.adversary}) scored {worst.score:.1f}%, clearly below chance. That is leakage "
            f"too: rows lie beside rows of another class, {cause}.",
        )


def about_rows(
    sample: AuditSample, eraser: Eraser | None, copies: int, aligned: bool
) -> Iterator[AuditWarning]:
    test = sample.before.test
    share = max(sample.fitted_share, 0.0 if eraser is None else eraser.share_fitted(test.X))
    if share > NOTED_FITTED_SHARE:
        consequence = (
            "These figures hold for them. New rows will mix less, and may leak more."
            if aligned
            else "Erasers overfit such rows, so these figures can hide much. Audit rows that it never saw."
        )
        yield AuditWarning(
            "fitted_rows",
            f"About {share:.0%} of the audited rows, or copies of them, were used to fit the eraser. {consequence}",
            blocks=share > BLOCKING_FITTED_SHARE and sample.after is not sample.before,
        )
    if copies > NOTED_DUPLICATE_SHARE * len(test):
        yield AuditWarning(
            "duplicates",
            f"{copies:,} of the {len(test):,} scored rows have duplicates or near-duplicates, which were kept on "
            "one side of each split. If other rows share a person or source too, name it with groups "
            "(--group-column).",
        )


def about_output(X: np.ndarray, kept: dict[str, float] | None, given: bool) -> Iterator[AuditWarning]:
    """`X` are the erased rows, and `kept` their utilities. `given` says that the caller supplied the rows."""
    unrelated = False
    if kept is not None:
        by_luck = 100 * N_NEIGHBOURS / len(X)
        unrelated = kept["retained"] < 1 and kept["neighbours"] < 1.3 * by_luck + 0.1
    identical = np.unique(row_hashes(X), return_counts=True)[1].max() / len(X)
    spread, length = np.linalg.norm(X.std(0, dtype=np.float64)), np.linalg.norm(X.mean(0, dtype=np.float64))
    if identical >= MAX_IDENTICAL_SHARE or spread <= (JITTER if unrelated else ROUNDING) * length:
        message = (
            "The audited rows are all alike, or nearly all. They hide the attribute only because they carry "
            "nothing. Check the step that wrote them."
        )
        yield AuditWarning("constant_rows", message, blocks=True)
    elif unrelated:
        message = "The erased rows keep nothing measurable of the original ones."
        if given:
            message += (
                " That usually means that they are in another order. Match them by an id column (--id-column) "
                "or a pandas index."
            )
        yield AuditWarning("unrelated_rows", message, blocks=given)


def about_merged_rows(original: Dataset, erased: np.ndarray) -> Iterator[AuditWarning]:
    """Averages hide that some rows lost everything, and whose they are. A codebook merges all rows by design."""
    pairs, pair = np.unique(np.c_[row_hashes(erased), row_hashes(original.X)], axis=0, return_inverse=True)
    _, output, n_inputs = np.unique(pairs[:, 0], return_inverse=True, return_counts=True)
    merged = n_inputs[output[pair]] > 1
    if not NOTED_MERGED_SHARE < merged.mean() < MAX_IDENTICAL_SHARE:
        return
    shares = {}
    for column, each in original.by_attribute().items():
        labels = each.attribute.as_classes()
        for number, name in enumerate(labels.names):
            if (members := labels.values == number).sum() >= MIN_CLASS_ROWS:
                shares[f"{column or 'the attribute'} is {name!r}"] = merged[members].mean()
    message = (
        f"{merged.mean():.0%} of the erased rows are identical to others, although their originals differ."
    )
    if shares:
        worst = max(shares, key=shares.__getitem__)
        message += f" The share is highest where {worst}: {shares[worst]:.0%}."
    yield AuditWarning("merged_rows", f"{message} Nothing downstream can tell those rows apart.")


def about_fit(eraser: Eraser | None, fit: FitOutcome | None) -> Iterator[AuditWarning]:
    if eraser is not None and not eraser.finished:
        yield AuditWarning("unfinished", "The eraser's fit was interrupted before it finished.")
    if fit is not None and fit.failure is not None:
        yield AuditWarning("fit_fell_short", f"The fit did not do what was asked. {fit.failure}")
    elif fit is not None and fit.budget_met is False:
        yield AuditWarning("fit_fell_short", "The eraser keeps less than the budget of its fit asked for.")


def about_labels(eraser: Eraser | None, described: bool) -> Iterator[AuditWarning]:
    """`described` says that the audited labels themselves are model-labelled."""
    if described or (eraser is not None and "described" in eraser.info):
        subject = "The audited labels are" if described else "The labels of the eraser's fit were"
        yield AuditWarning(
            "model_labelled", f"{subject} model-labelled, from descriptions. {ABOUT_MODEL_LABELS}"
        )


def about_alignment(before: dict[str, float], after: dict[str, float]) -> Iterator[AuditWarning]:
    for name in ("purity", "transfer"):
        if name in after and before[name] - after[name] > MAX_KIND_LOSS:
            yield AuditWarning(
                "kinds_merged",
                f"Alignment merged rows of different kinds: {name} fell from {before[name]:.1f}% to "
                f"{after[name]:.1f}%. Fit with the kinds of some rows (--task), or with a higher smoothness.",
            )
            return


def about_search(before: SearchResult, after: SearchResult) -> Iterator[AuditWarning]:
    if before.map is not None and after.map is not None and before.map - after.map > MAX_SEARCH_LOSS:
        yield AuditWarning(
            "search_fell",
            f"Search got worse: mean average precision fell from {before.map:.1f}% to {after.map:.1f}%. "
            "Fit with matches (--match-column), so that the eraser keeps it.",
        )
