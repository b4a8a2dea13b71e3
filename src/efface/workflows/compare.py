"""Several methods, over several seeds, on one split of the user's data."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from efface._data.alignment import aligned_rows
from efface._data.dataset import read_rows
from efface._data.reader import Rows, named_rows
from efface._utils.checks import seed_from
from efface._utils.messages import in_points
from efface._utils.paths import StrPath
from efface._utils.progress import progress_bar
from efface._version import __version__
from efface.auditing import provenance
from efface.auditing.comparison import Comparison, MethodSummary, Run
from efface.auditing.settings import AuditSettings
from efface.auditing.utility import BATCH_TITLES, TITLES, floor_for
from efface.auditing.verdict import PASSED
from efface.errors import InputError, MissingExtra, warn
from efface.io.folders import Draft
from efface.methods.base import Estimator
from efface.methods.registry import COMPARED_METHODS, build
from efface.workflows.trial import Trial

UNTOUCHED = "untouched"
TIE = 1.0
# A recommended method keeps this share of the first of these utilities that applies.
MIN_SHARES = {"task": 0.97, "search": 0.97, "neighbours": 0.5}
FIGURES = (
    "leakage",
    "pooled",
    "unconditional",
    "excess",
    "linear_leakage",
    "compression",
    "gap",
    *TITLES,
    *BATCH_TITLES,
    "fit_seconds",
    "rows_per_second",
)


def compare(
    X: Any,
    *,
    sensitive_features: Any,
    y: Any = None,
    methods: Sequence[str] | Mapping[str, Estimator] = tuple(COMPARED_METHODS),
    seeds: int | Sequence[int] = 3,
    max_leakage: float | None = None,
    conditional: bool = False,
    attribute_type: str | None = None,
    test: Any = None,
    groups: Any = None,
    matches: Any = None,
    queries: Any = None,
    quick: bool = False,
    resume: StrPath | None = None,
    name: str | None = None,
    verbose: bool | None = None,
    random_state: Any = 0,
) -> Comparison:
    """Fit each method with each seed, and audit it on the same held-out rows.

    Parameters
    ----------
    X : array or data frame of shape (n_samples, dimension)
        The vectors. With a pandas index, other pandas arguments are matched to it.
    sensitive_features : array or data frame
        The attribute: one column, or several. Leakage is that of the column that leaks most before erasure.
    y : array of shape (n_samples,), optional
        The task that erasure should keep.
    methods : sequence of str, or mapping of str to estimator
        Names of methods, or your own names for estimators with their settings.
    seeds : int or sequence of int
        The seeds, or how many to count up from `random_state`.
    max_leakage : float, optional
        The target of each method that takes one, in place of its own. Each run then has the gate's verdict too.
    conditional : bool
        Erase and count only what the task label `y` does not explain.
    attribute_type : {"classes", "continuous"}, optional
        By default floats are continuous, and other labels are classes.
    test : boolean array of shape (n_samples,), optional
        The rows to score on. By default a quarter are drawn.
    groups : array of shape (n_samples,), optional
        A person or source for each row. A group's rows stay on one side of every split.
    matches : sequence, optional
        An id, a list of ids, or None for each row. Rows that share an id are relevant to each other in search.
    queries : boolean array of shape (n_samples,), optional
        Which rows are queries. The others are documents. By default every row is both.
    quick : bool
        Leave out compression.
    resume : path, optional
        Finished runs are kept beside this path until the end, so that a new call can continue from them.
    name : str, optional
        What the report calls the attribute.
    verbose : bool, optional
        Whether to show a progress bar. By default it shows on a terminal.
    random_state : int, Generator or None
        The seed of the split, and the first of `seeds`.

    Returns
    -------
    Comparison
        Each method's figures, and a recommendation.
    """
    options = {"conditional": conditional, "attribute_type": attribute_type}
    given = read_rows(X, sensitive_features, y, groups=groups, matches=matches, queries=queries, **options)
    rows, is_test = named_rows(given, sensitive_features, name), aligned_rows(X, test, "test")
    settings = AuditSettings(seed_from(random_state), quick=quick, max_leakage=max_leakage, verbose=verbose)
    return compare_rows(rows, is_test, methods, seeds, settings, resume)


def compare_rows(
    rows: Rows,
    test: Any,
    methods: Sequence[str] | Mapping[str, Estimator],
    seeds: int | Sequence[int],
    settings: AuditSettings,
    resume: StrPath | None,
) -> Comparison:
    seed, limit = settings.seed, settings.max_leakage
    seeds = [seed_from(each) for each in (range(seed, seed + seeds) if isinstance(seeds, int) else seeds)]
    estimators = (
        dict(methods) if isinstance(methods, Mapping) else {each: build(each, {}) for each in methods}
    )
    if not seeds or not estimators:
        raise InputError("A comparison needs at least one method and one seed.")
    trial = Trial(rows, test, settings)
    job = {
        "data": trial.hashes,
        "options": [rows.labels.conditional, settings.quick, seed, limit, __version__],
    }
    draft = None if resume is None else Draft(Path(resume), job)
    untouched = trial.untouched
    runs: dict[str, list[Run]] = {UNTOUCHED: [trial.figures(untouched, seed)]}
    skipped: dict[str, str] = {}
    with progress_bar("Comparing", len(estimators) * len(seeds), settings.verbose) as advance:
        for label, estimator in estimators.items():
            try:
                for each in seeds:
                    advance(0, note=f"{label}, seed {each}")
                    runs.setdefault(label, []).append(trial.remembered(estimator, each, draft))
                    advance()
            except (InputError, MissingExtra) as error:
                runs.pop(label)
                skipped[label] = str(error)
                warn(f"{label} was left out: {error}")
    if draft is not None:
        draft.discard()
    summaries = [_summarise(label, results) for label, results in runs.items()]
    recommended, reason = recommend(summaries, limit)
    notes = list(dict.fromkeys(note for label, results in runs.items() for note in _notes(label, results)))
    if not any(each.was_readable for each in untouched.attributes):
        recommended, reason = (
            None,
            "Nothing was readable before erasure, so this says nothing of the methods.",
        )
    elif not untouched.conclusive:
        reason += f" With only {untouched.rows['scored']} test rows, the differences may be noise."
    for note in notes:
        warn(note)
    return Comparison(
        attribute=untouched.worst,
        metric=untouched.metric,
        conditional=untouched.conditional,
        chance=untouched.chance,
        rows={"fitted": len(trial.train), "scored": untouched.rows["scored"], **rows.unmatched},
        methods=summaries,
        skipped=skipped,
        recommended=recommended,
        reason=reason,
        provenance={"date": provenance.now()} | provenance.provenance(seed, trial.hashes) | {"seeds": seeds},
        search_control=untouched.search_control.map if untouched.search_control else None,
        warnings=notes,
        max_leakage=limit,
    )


def _notes(method: str, runs: list[Run]) -> Iterator[str]:
    """The audits' warnings that block a pass, and what a fit did wrong that no figure shows."""
    for run in runs:
        yield from (each["message"] for each in run["warnings"] if each["blocks"])
        if run.get("merged_types"):
            yield f"{method}: {run['merged_types']}"
    if unchanged := sum(bool(run.get("unchanged")) for run in runs):
        yield f"{method} left the vectors unchanged in {unchanged} of {len(runs)} runs."


def _summarise(method: str, runs: list[Run]) -> MethodSummary:
    columns = {figure: [run[figure] for run in runs if run.get(figure) is not None] for figure in FIGURES}
    mean = {figure: float(np.mean(values)) if values else None for figure, values in columns.items()}
    deviation = {figure: float(np.std(v, ddof=1)) if len(v) > 1 else None for figure, v in columns.items()}
    return MethodSummary(method, mean, deviation, runs)


def recommend(summaries: list[MethodSummary], max_leakage: float | None = None) -> tuple[str | None, str]:
    """The least leakage among methods that keep enough; in a tie, the fastest to apply.

    Leakage is the excess that the gate judges, so that one exposed class or attribute counts.
    With a target, it is the method that retains most of those that passed in every run.
    """
    if max_leakage is not None:
        passed = [each for each in summaries[1:] if all(run["verdict"] == PASSED for run in each.runs)]
        subject = f"passed the limit of {in_points(max_leakage)} in every run"
        if not passed:
            return None, f"No method {subject}."
        most = max(passed, key=lambda each: each.mean["retained"] or 0)
        return (
            most.method,
            f"Of the methods that {subject}, {most.method} retained most: {most.mean['retained']:.0f}%.",
        )
    (_, untouched), *others = ((s.method, {k: v or 0.0 for k, v in s.mean.items()}) for s in summaries)
    kept = next(name for name in MIN_SHARES if summaries[0].mean.get(name) is not None)
    floor = floor_for(MIN_SHARES[kept], untouched[kept])
    enough = f"at least {MIN_SHARES[kept]:.0%} of the untouched rows' figure for {TITLES[kept].lower()}"
    useful = {
        name: mean
        for name, mean in others
        if mean[kept] >= floor and mean["excess"] < untouched["excess"] - TIE
    }
    if not useful:
        return None, f"No method both lowered the leakage by more than a point and kept {enough}."
    least = min(mean["excess"] for mean in useful.values())
    tied = [name for name, mean in useful.items() if mean["excess"] <= least + TIE]
    best = max(tied, key=lambda name: useful[name]["rows_per_second"])
    merit = (
        "left the least"
        if len(tied) == 1
        else f"is the fastest to apply of {len(tied)} that tied for the least"
    )
    return best, (
        f"Of the methods that kept {enough}, {best} {merit} leakage: {useful[best]['leakage']:.1f}%, "
        f"down from {untouched['leakage']:.1f}%."
    )
