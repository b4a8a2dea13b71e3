"""The audit: every measure, before and after erasure, in one result."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from efface._data.dataset import Dataset, labelled, labelled_mask, read_rows
from efface._data.labels import Labels
from efface._data.split import Split, Transform, with_erased
from efface._numerics.neighbours import unit_rows
from efface._utils.checks import COUNT, check_settings, optional, seed_from
from efface._utils.progress import progress_bar
from efface.eraser import Eraser, load
from efface.eraser.sketch import row_hashes
from efface.errors import InputError, warn
from efface.evaluation.result import Audit, Caution, CurvePoint, Kept, Side, below_chance
from efface.measures import provenance
from efface.measures.adversaries import ADVERSARIES, LIGHT_ADVERSARIES
from efface.measures.compression import compression
from efface.measures.kept import Measurement, Utility, measure_all, utilities_for
from efface.measures.kept.task import Task
from efface.measures.leakage import FOLDS, attack, resolution, strongest
from efface.measures.maps import draw_maps
from efface.measures.movement import movement

MAX_ROWS = 7_500
MIN_ROWS = 12
MAX_RESOLUTION = 10.0  # points; rows that cannot show this much leakage are too few to tell
CURVE_ROWS, CURVE_SHARES = 2_400, (0, 0.03, 0.1, 0.25, 0.5, 1)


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

    before = Split(audited, fitted)
    after = Split(audited_after, fitted_after) if erased is not None else before
    if transform is not None:
        after = before.mapped(transform)
    if normalize:
        after = after.mapped(unit_rows)
    stored = transform if isinstance(transform, Eraser) else None

    with progress_bar("Audit", 4, verbose) as advance:
        utilities = utilities_for(before, seed)
        first = measure_side(before, measure_all(utilities, before), seed, quick)
        advance()
        second = first if after is before else measure_side(after, measure_all(utilities, after), seed, quick)
        advance()
        curve = [] if quick or stored is None else _curve(audited, stored, normalize, seed)
        advance()
        maps = [] if quick else draw_maps(before.test, after.test, seed)
        kept = None if after is before else _kept(before, after, second, utilities.get("task"))
        advance()

    least = resolution(audited, len(second.scores))
    rows = {"given": len(given), "unlabelled": len(given) - usable, "scored": len(audited)}
    rows["fitted"] = 0 if fitted is None else len(fitted)
    cautions = _cautions(before, second, stored, least)
    for caution in cautions:
        warn(caution.message)
    hashes = provenance.fingerprint(audited) | {"erased": provenance.sha256(after.test.X)}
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


def _choose(
    given: Dataset, erased: Any, limit: int | None, rng: np.random.Generator, like: Dataset | None = None
) -> tuple[Dataset, Dataset, int]:
    """The sample to score, before and after erasure, and the number of rows that it was drawn from."""
    after = given if erased is None else with_erased(given, erased)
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
        if model.is_continuous:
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


def measure_side(rows: Split, kept: Mapping[str, Measurement], seed: int, quick: bool) -> Side:
    scores = attack(rows.test, rows.train, ADVERSARIES, seed)
    best = strongest(scores)
    return Side(
        leakage=best.score,
        interval=best.interval,
        adversary=best.adversary,
        protocol=best.protocol,
        found=any(score.interval[0] > rows.test.chance for score in scores),
        scores=scores,
        compression=None if quick else compression(rows.test, seed),
        task=kept["task"].detail if "task" in kept else None,
        utility={name: measured.score for name, measured in kept.items()},
    )


def _kept(before: Split, after: Split, side: Side, task: Utility | None) -> Kept:
    same_space = before.test.X.shape == after.test.X.shape
    return Kept(
        neighbours=side.utility["neighbours"],
        retained=side.utility["retained"],
        movement=movement(before.test.X, after.test.X) if same_space else None,
        frozen_task=task.frozen(after) if same_space and isinstance(task, Task) else None,
    )


def _curve(audited: Dataset, eraser: Eraser, normalize: bool, seed: int) -> list[CurvePoint]:
    if eraser.rounds < 2:
        return []
    original = Split(audited.sample(CURVE_ROWS, np.random.default_rng(seed)))
    utilities, points = utilities_for(original, seed), []
    for rounds in sorted({round(share * eraser.rounds) for share in CURVE_SHARES}):
        erased = original.mapped(eraser.first(rounds))
        erased = erased.mapped(unit_rows) if normalize else erased
        leakage = strongest(attack(erased.test, None, LIGHT_ADVERSARIES, seed)).score
        head = utilities["task"].measure(erased).detail if "task" in utilities else None
        task = (head.accuracy, head.gap) if head else (None, None)
        points.append(CurvePoint(rounds, leakage, utilities["neighbours"].measure(erased).score, *task))
    return points


def _cautions(before: Split, after: Side, eraser: Eraser | None, least: float) -> list[Caution]:
    audited, found = before.test, {}
    share = 0.0 if eraser is None else eraser.share_fitted(audited.X)
    if before.train is not None:
        share = max(share, float(np.isin(row_hashes(audited.X), row_hashes(before.train.X)).mean()))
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
