"""Signs that an audit's figures do not mean what they seem to."""

from collections.abc import Iterator, Sequence

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import is_ordered
from efface._data.reader import Rows, Split
from efface._utils.messages import some
from efface.auditing.result import Kept
from efface.auditing.scores import AttributeAudit
from efface.auditing.thresholds import MAX_FITTED_SHARE, MAX_IDENTICAL_SHARE, MAX_RESOLUTION
from efface.auditing.utility.measures import N_NEIGHBOURS
from efface.auditing.verdict import AuditWarning, rows_needed, too_few_rows, unproved_levels
from efface.eraser import Eraser
from efface.eraser.fitted_rows import row_hashes
from efface.eraser.record import redacted_words

NOTED_FITTED_SHARE, NOTED_DUPLICATE_SHARE, NOTED_MERGED_SHARE = 0.05, 0.01, 0.005
ROUNDING, JITTER = 1e-6, 1e-2  # spreads of the rows, relative to the length of their mean
MAX_SEARCH_LOSS, MAX_TYPE_LOSS = 2.0, 5.0
ABOUT_MODEL_LABELS = (
    "A verdict on those labels is about those labels: the true attribute may be easier to read."
)


def about_scores(
    attributes: Sequence[AttributeAudit], limit: float | None, erased: bool, by_position: bool
) -> Iterator[AuditWarning]:
    """`by_position` says that the labels come from another file, which may be in another order."""
    levels = [(each, level) for each in attributes for level in unproved_levels(each, limit or 0)]
    if thin := [pair for pair in levels if rows_needed(*pair) is not None]:
        yield AuditWarning("too_few_rows", too_few_rows(*thin[0]))
    could_pass = any(
        each.after.resolution <= MAX_RESOLUTION or (each.certificate and each.certificate.bound)
        for each in attributes
        if each.required
    )
    if could_pass and not any(each.was_readable for each in attributes):
        message = (
            "Nothing was readable before erasure, so this audit says nothing of the eraser. That usually means "
            "that the labels belong to other rows."
            if erased
            else "Nothing was readable in these vectors. Unless they are already erased, that usually means that "
            "the labels belong to other rows."
        )
        remedy = "Check their order, or match them by an id column (--id-column) or a pandas index."
        yield AuditWarning("nothing_readable", f"{message} {remedy}", blocks=erased or by_position)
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


def about_fitted_rows(
    rows: Split, eraser: Eraser | None, erased: bool, aligned: bool
) -> Iterator[AuditWarning]:
    share = 0.0 if eraser is None else eraser.share_fitted(rows.test.X)
    if rows.train is not None:
        share = max(share, float(np.isin(row_hashes(rows.test.X), row_hashes(rows.train.X)).mean()))
    if share > NOTED_FITTED_SHARE:
        consequence = (
            "These figures hold for them. New rows will mix less, and may leak more."
            if aligned
            else "Erasers overfit such rows, so these figures can hide much. Audit rows that it never saw."
        )
        yield AuditWarning(
            "fitted_rows",
            f"About {share:.0%} of the audited rows, or copies of them, were used to fit the eraser. {consequence}",
            blocks=erased and share > MAX_FITTED_SHARE,
        )


def about_duplicates(n_duplicates: int, n_scored: int) -> Iterator[AuditWarning]:
    if n_duplicates > NOTED_DUPLICATE_SHARE * n_scored:
        yield AuditWarning(
            "duplicates",
            f"{n_duplicates:,} of the {n_scored:,} scored rows have duplicates or near-duplicates, which were kept "
            "on one side of each split. If other rows share a person or source too, name it with groups "
            "(--group-column).",
        )


def about_absent_classes(known: Dataset, scored: Dataset) -> Iterator[AuditWarning]:
    """`known` are other rows that will be erased. A class that only they have was not judged."""
    for own, audited in zip(known.by_attribute().values(), scored.by_attribute().values(), strict=True):
        if own.n_classes and audited.n_classes and not is_ordered(own.attribute):
            present, judged = (each.attribute[each.is_labelled].compacted().names for each in (own, audited))
            if absent := sorted(set(present) - set(judged)):
                message = (
                    f"There are too few rows to tell whether these classes are exposed, since no scored row has "
                    f"them: {some(absent, 5)}. Add rows of them, or merge them."
                )
                yield AuditWarning("too_few_rows", message, blocks=True)


def about_output(X: np.ndarray, kept: Kept | None, given: bool) -> Iterator[AuditWarning]:
    """`X` are the erased rows, and `kept` what they keep. `given` says that the caller supplied the rows."""
    unrelated = False
    if kept is not None:
        by_luck = 100 * N_NEIGHBOURS / kept.neighbours_among
        unrelated = kept.retained < 1 and kept.neighbours < 1.3 * by_luck + 0.1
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


def about_merged_rows(share: float, by_class: dict[str, float]) -> Iterator[AuditWarning]:
    """Averages hide that some rows lost everything, and whose they are. A codebook merges all rows by design."""
    if NOTED_MERGED_SHARE < share < MAX_IDENTICAL_SHARE:
        message = f"{share:.0%} of the erased rows are identical to others, although their originals differ."
        if by_class:
            worst = max(by_class, key=by_class.__getitem__)
            message += f" The share is highest where {worst}: {by_class[worst]:.0f}%."
        yield AuditWarning("merged_rows", f"{message} Nothing downstream can tell those rows apart.")


def about_eraser(eraser: Eraser | None, audited: Rows) -> Iterator[AuditWarning]:
    if "described" in audited.origin or (eraser is not None and "described" in eraser.info):
        subject = (
            "The audited labels are"
            if "described" in audited.origin
            else "The labels of the eraser's fit were"
        )
        yield AuditWarning(
            "model_labelled", f"{subject} model-labelled, from descriptions. {ABOUT_MODEL_LABELS}"
        )
    if eraser is None:
        return
    if redacted_words(audited.origin.get("encoder")):
        message = (
            "These figures leave out what redaction cost. For that, audit the vectors of the whole texts, and give "
            "the erased ones as --erased."
        )
        yield AuditWarning("redacted", message)
    if not eraser.finished:
        yield AuditWarning("unfinished", "The eraser's fit was interrupted before it finished.")
    if eraser.record.failure is not None:
        yield AuditWarning("fit_fell_short", f"The fit did not do what was asked. {eraser.record.failure}")
    elif eraser.record.budget_met is False:
        yield AuditWarning("fit_fell_short", "The eraser keeps less than the budget of its fit asked for.")


def about_alignment(before: dict[str, float], after: dict[str, float]) -> Iterator[AuditWarning]:
    for name in ("purity", "transfer"):
        if name in after and before[name] - after[name] > MAX_TYPE_LOSS:
            yield AuditWarning(
                "kinds_merged",
                f"Alignment merged rows of different types: {name} fell from {before[name]:.1f}% to "
                f"{after[name]:.1f}%. Fit with the types of some rows (--task), or with a higher smoothness.",
            )
            return


def about_search(before: dict[str, float], after: dict[str, float]) -> Iterator[AuditWarning]:
    if "search" in after and before["search"] - after["search"] > MAX_SEARCH_LOSS:
        yield AuditWarning(
            "search_fell",
            f"Search got worse: mean average precision fell from {before['search']:.1f}% to {after['search']:.1f}%. "
            "Fit with matches (--match-column), so that the eraser keeps it.",
        )
