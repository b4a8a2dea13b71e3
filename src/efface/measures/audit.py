"""The audit: every measure, before and after erasure, in one result."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from efface.dataset import Dataset, labelled, labelled_mask, read_rows
from efface.eraser import Eraser, load
from efface.eraser.errors import InputError, warn
from efface.eraser.rows import as_matrix
from efface.eraser.sketch import row_hashes
from efface.eraser.threads import side_by_side
from efface.labels import Labels
from efface.measures import provenance
from efface.measures.adversaries import ADVERSARIES, LIGHT_ADVERSARIES
from efface.measures.compression import compression
from efface.measures.fairness import HeadResult, judge_head
from efface.measures.leakage import FOLDS, attack, resolution, strongest
from efface.measures.maps import draw_maps
from efface.measures.result import Audit, Caution, CurvePoint, Kept, Side, below_chance
from efface.measures.utility import Neighbourhoods, TaskHead, has_task, movement, unit_rows
from efface.methods.base import COUNT, check_settings, optional, seed_from
from efface.progress import progress_bar

MAX_ROWS = 7_500
MIN_ROWS = 12
MAX_RESOLUTION = 10.0  # points; rows that cannot show this much leakage are too few to tell
CURVE_ROWS, CURVE_SHARES = 2_400, (0, 0.03, 0.1, 0.25, 0.5, 1)
Transform = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Rows:
    """The audited rows, and those that the eraser was fitted on if they were given."""

    audited: Dataset
    fitted: Dataset | None

    def mapped(self, transform: Transform) -> "Rows":
        fitted = None if self.fitted is None else _transformed(self.fitted, transform(self.fitted.X.copy()))
        return Rows(_transformed(self.audited, transform(self.audited.X.copy())), fitted)


def audit(
    X: Any,
    *,
    sensitive_features: Any,
    y: Any = None,
    eraser: Any = None,
    erased: Any = None,
    conditional: bool = False,
    attribute_type: str | None = None,
    groups: Any = None,
    fit_X: Any = None,
    fit_sensitive_features: Any = None,
    fit_y: Any = None,
    fit_erased: Any = None,
    normalize: bool = False,
    quick: bool = False,
    max_rows: int | None = MAX_ROWS,
    name: str | None = None,
    verbose: bool | None = None,
    random_state: Any = 0,
) -> Audit:
    """Measure how much of an attribute adversaries can read from rows that the eraser never saw.

    Parameters
    ----------
    eraser : an `Eraser`, its file, a fitted transformer, or any function of a matrix.
    erased : the rows after erasure, in place of an eraser. With neither, X is audited as it is.
    conditional : count only what the task label `y` does not explain.
    groups : a person or source for each row. A group's rows stay on one side of every split.
    fit_X, fit_sensitive_features, fit_y, fit_erased : the rows that the eraser was fitted on.
        With them, each adversary is also trained the papers' way.
    normalize : scale the erased rows to unit length, to score them as a cosine index serves them.
    quick : leave out compression, the curve over rounds and the t-SNE maps. Leakage is the same.
    max_rows : larger inputs are sampled.
    name : what the report calls the attribute.
    """
    check_settings({"max_rows": max_rows}, {"max_rows": optional(COUNT)})
    seed, transform = seed_from(random_state), _as_transform(eraser, erased)
    rng, options = np.random.default_rng(seed), {"conditional": conditional, "attribute_type": attribute_type}
    given = read_rows(X, sensitive_features, y, groups=groups, **options)
    audited, audited_after, usable = _choose(given, erased, max_rows, rng)
    check_size(audited)
    fitted = fitted_after = None
    if fit_X is not None:
        if (erased is None) != (fit_erased is None):
            raise InputError("Give fit_erased together with erased: the fitted rows after erasure.")
        options["attribute_type"] = "classes" if audited.n_classes else "quantity"
        given_fit = read_rows(fit_X, fit_sensitive_features, fit_y, **options)
        fitted, fitted_after, _ = _choose(given_fit, fit_erased, max_rows, rng, like=audited)

    before = Rows(audited, fitted)
    after = Rows(audited_after, fitted_after) if erased is not None else before
    if transform is not None:
        after = before.mapped(transform)
    if normalize:
        after = after.mapped(unit_rows)
    stored = transform if isinstance(transform, Eraser) else None

    with progress_bar("Audit", 4, verbose) as advance:
        first = measure_side(before, seed, quick)
        advance()
        second = first if after is before else measure_side(after, seed, quick)
        advance()
        curve = [] if quick or stored is None else _curve(audited, stored, normalize, seed)
        advance()
        maps = [] if quick else draw_maps(before.audited, after.audited, seed)
        kept = None if after is before else measure_kept(before, after, seed)
        advance()

    least = resolution(audited, len(second.scores))
    rows = {"given": len(given), "unlabelled": len(given) - usable, "scored": len(audited)}
    rows["fitted"] = 0 if fitted is None else len(fitted)
    cautions = _cautions(before, second, stored, least)
    for caution in cautions:
        warn(caution.message)
    hashes = provenance.fingerprint(audited) | {"erased": provenance.sha256(after.audited.X)}
    if stored is not None:
        hashes["eraser"] = hashlib.sha256(stored.to_bytes()).hexdigest()
    return Audit(
        attribute=name or str(getattr(sensitive_features, "name", None) or "the attribute"),
        classes=list(audited.attribute.names),
        metric="balanced accuracy" if audited.n_classes else "R²",
        conditional=bool(conditional),
        chance=audited.chance,
        resolution=least,
        conclusive=least <= MAX_RESOLUTION,
        erased=after is not before,
        rows=rows,
        before=first,
        after=second,
        kept=kept,
        warnings=cautions,
        curve=curve,
        maps=maps,
        eraser=None if stored is None else stored.info | {"method": stored.method, "rounds": stored.rounds},
        provenance=provenance.provenance(seed, hashes) | {"normalized": normalize, "max_rows": max_rows},
    )


def _as_transform(eraser: Any, erased: Any) -> Transform | None:
    if eraser is not None and erased is not None:
        raise InputError("Give either an eraser or the erased rows, not both.")
    if isinstance(eraser, str | os.PathLike):
        return load(eraser)
    transform = getattr(eraser, "eraser_", None) or getattr(eraser, "transform", eraser)
    if transform is not None and not callable(transform):
        raise InputError("eraser must be an Eraser, its file, a fitted transformer or a function.")
    return transform


def _transformed(data: Dataset, erased: Any) -> Dataset:
    erased = as_matrix(erased, "The erased vectors")
    if len(erased) != len(data):
        raise InputError(f"There are {len(data)} vectors but {len(erased)} erased ones. They must match.")
    return data.with_rows(erased)


def _choose(
    given: Dataset, erased: Any, limit: int | None, rng: np.random.Generator, like: Dataset | None = None
) -> tuple[Dataset, Dataset, int]:
    """The sample to score, before and after erasure, and the number of rows that it was drawn from."""
    after = given if erased is None else _transformed(given, erased)
    if like is not None:
        given = _numbered_like(given, like)
    usable = np.flatnonzero(labelled_mask(given))
    data = labelled(given) if like is None else given[usable]
    if not len(data):
        raise InputError("None of the fitted rows has a class that the audited rows have.")
    rows = data.sample_rows(limit, rng)
    return data[rows], data[rows].with_rows(after.X[usable[rows]]), len(usable)


def _numbered_like(fitted: Dataset, audited: Dataset) -> Dataset:
    """Give the fitted rows' classes the audited rows' numbers. Any others count as unlabelled."""
    if fitted.X.shape[1] != audited.X.shape[1]:
        raise InputError(f"fit_X has width {fitted.X.shape[1]}, but X has width {audited.X.shape[1]}.")

    def renumbered(labels: Labels, model: Labels) -> Labels:
        if model.is_quantity:
            return labels
        number = {name: index for index, name in enumerate(model.names)}
        labels = labels.as_classes()
        return Labels(
            np.array([number.get(name, -1) for name in labels.names] + [-1])[labels.values], model.names
        )

    task = None if fitted.task is None or audited.task is None else renumbered(fitted.task, audited.task)
    return replace(fitted, attribute=renumbered(fitted.attribute, audited.attribute), task=task)


def check_size(audited: Dataset) -> None:
    if len(audited) < MIN_ROWS:
        raise InputError(f"An audit needs at least {MIN_ROWS} labelled rows, and there are {len(audited)}.")
    if (count := len(np.unique(audited.group_ids))) < FOLDS:
        raise InputError(
            f"An audit needs at least {FOLDS} groups to split the rows by, and there are {count}."
        )


def measure_side(rows: Rows, seed: int, quick: bool) -> Side:
    scores = attack(rows.audited, rows.fitted, ADVERSARIES, seed)
    best = strongest(scores)
    return Side(
        leakage=best.score,
        interval=best.interval,
        adversary=best.adversary,
        protocol=best.protocol,
        found=any(score.interval[0] > rows.audited.chance for score in scores),
        scores=scores,
        compression=None if quick else compression(rows.audited, seed),
        task=_head_result(rows, rows.audited, seed),
    )


def measure_kept(before: Rows, after: Rows, seed: int) -> Kept:
    old, new = before.audited.X, after.audited.X
    if old.shape != new.shape:
        return Kept(Neighbourhoods(old).kept(new), None, None)
    return Kept(Neighbourhoods(old).kept(new), movement(old, new), _head_result(before, after.audited, seed))


def _head_result(source: Rows, target: Dataset, seed: int) -> HeadResult | None:
    """Train on the source's fitted rows, or else across its folds, and predict for the target's rows."""
    fold = target.folds(FOLDS, np.random.default_rng(seed))
    parts = [(source.audited[fold != part], fold == part) for part in np.unique(fold)]
    if source.fitted is not None and has_task(source.fitted):
        parts = [(source.fitted, np.ones(len(target), bool))]
    if not has_task(target) or not all(has_task(known) for known, _ in parts):
        return None
    predictions = np.zeros(len(target))
    guesses = side_by_side(lambda part: TaskHead(part[0]).predict(target.X[part[1]]), parts)
    for (_, rows), guessed in zip(parts, guesses, strict=True):
        predictions[rows] = guessed
    return judge_head(target, predictions)


def _curve(audited: Dataset, eraser: Eraser, normalize: bool, seed: int) -> list[CurvePoint]:
    if eraser.rounds < 2:
        return []
    data = audited.sample(CURVE_ROWS, np.random.default_rng(seed))
    neighbourhoods, points = Neighbourhoods(data.X), []
    for rounds in sorted({round(share * eraser.rounds) for share in CURVE_SHARES}):
        rows = eraser.first(rounds)(data.X)
        erased = data.with_rows(unit_rows(rows) if normalize else rows)
        leakage = strongest(attack(erased, None, LIGHT_ADVERSARIES, seed)).score
        head = _head_result(Rows(erased, None), erased, seed)
        task = (head.accuracy, head.gap) if head else (None, None)
        points.append(CurvePoint(rounds, leakage, neighbourhoods.kept(erased.X), *task))
    return points


def _cautions(before: Rows, after: Side, eraser: Eraser | None, least: float) -> list[Caution]:
    audited, found = before.audited, {}
    share = 0.0 if eraser is None else eraser.share_fitted(audited.X)
    if before.fitted is not None:
        share = max(share, float(np.isin(row_hashes(audited.X), row_hashes(before.fitted.X)).mean()))
    if share > 0.05:  # real data repeats a few rows
        found["fitted_rows"] = (
            f"About {share:.0%} of the audited rows were used to fit the eraser. Erasers overfit such rows, "
            "so these figures can hide much. Audit rows that it never saw."
        )
    if least > MAX_RESOLUTION:
        found["too_few_rows"] = (
            f"There are too few rows to tell: leakage of up to {least:.0f} points could pass unnoticed. "
            "Audit more rows, above all of the rarest class."
        )
    if low := below_chance(after, audited.chance):
        worst = min(low, key=lambda score: score.score)
        found["below_chance"] = (
            f"An adversary ({worst.adversary}) scored {worst.score:.1f}%, clearly below chance. That is "
            "leakage too: rows lie beside rows of another class, as those that an eraser was fitted on do."
        )
    if eraser is not None and not eraser.finished:
        found["unfinished"] = "The eraser's fit was interrupted before it finished."
    return [Caution(code, message) for code, message in found.items()]
