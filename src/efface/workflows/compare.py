"""Several methods, over several seeds, on one split of the user's data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from efface._data.alignment import aligned_rows
from efface._data.dataset import read_rows
from efface._utils.atomic import StrPath
from efface._utils.checks import NOT_NEGATIVE, check_settings, optional, seed_from
from efface._utils.messages import in_points
from efface._utils.progress import progress_bar
from efface._version import __version__
from efface.auditing import provenance
from efface.auditing.audit import attribute_name
from efface.auditing.comparison import Comparison, MethodSummary
from efface.auditing.utility import BATCH_TITLES, TITLES, floor_for
from efface.auditing.verdict import MAX_RESOLUTION, PASSED
from efface.errors import InputError, MissingExtra, warn
from efface.io.folders import Draft
from efface.methods.base import Estimator
from efface.methods.kinds import MERGES_KINDS
from efface.methods.registry import COMPARED_METHODS, build
from efface.workflows.trial import Run, Trial, split_rows

UNTOUCHED = "untouched"
TIE = 1.0
# A recommended method keeps this share of the first of these utilities that applies.
MIN_SHARES = {"task": 0.97, "search": 0.97, "neighbours": 0.5}
FIGURES = (
    "leakage",
    "pooled",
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
    seed = seed_from(random_state)
    seeds = [seed_from(each) for each in (range(seed, seed + seeds) if isinstance(seeds, int) else seeds)]
    estimators = (
        dict(methods) if isinstance(methods, Mapping) else {each: build(each, {}) for each in methods}
    )
    check_settings({"max_leakage": max_leakage}, {"max_leakage": optional(NOT_NEGATIVE)})
    for label, method in estimators.items():
        if max_leakage is not None and "max_leakage" in method.get_params():
            estimators[label] = clone(method).set_params(max_leakage=max_leakage)
    if not seeds or not estimators:
        raise InputError("A comparison needs at least one method and one seed.")
    options = {"conditional": conditional, "attribute_type": attribute_type}
    given = read_rows(X, sensitive_features, y, groups=groups, matches=matches, queries=queries, **options)
    name = name or attribute_name(sensitive_features, given)
    train, held = split_rows(given, aligned_rows(X, test, "test"), np.random.default_rng(seed))
    trial = Trial(train, held, name, quick, seed, max_leakage)
    hashes = provenance.fingerprint(train) | {"test": provenance.sha256(held.X, held.attribute.values)}
    job = {"data": hashes, "options": [conditional, quick, seed, max_leakage, __version__]}
    draft = None if resume is None else Draft(Path(resume), job)

    runs: dict[str, list[Run]] = {}
    skipped: dict[str, str] = {}
    with progress_bar("Comparing", 1 + len(estimators) * len(seeds), verbose) as advance:
        for label, estimator in {UNTOUCHED: None, **estimators}.items():
            try:
                for each in seeds[:1] if estimator is None else seeds:
                    advance(0, note=f"{label}, seed {each}")
                    runs.setdefault(label, []).append(trial.remembered(estimator, each, draft))
                    advance()
            except (InputError, MissingExtra) as error:
                if estimator is None:
                    raise
                runs.pop(label)
                skipped[label] = str(error)
                warn(f"{label} was left out: {error}")
    if draft is not None:
        draft.discard()

    summaries = [_summarise(label, results) for label, results in runs.items()]
    recommended, reason = recommend(summaries, max_leakage)
    untouched = trial.untouched[trial.headline].finding
    if untouched.after.resolution > MAX_RESOLUTION:
        reason += f" With only {len(held)} test rows, the differences may be noise."
    notes = [note for label, results in runs.items() for note in _notes(label, results)]
    if not any(case.finding.after.found for case in trial.untouched):
        notes.append(
            "Nothing was readable before erasure, so this comparison says nothing of the methods. With enough "
            "rows, that usually means that the labels belong to other rows."
        )
    for note in notes:
        warn(note)
    return Comparison(
        attribute=name if len(trial.untouched) == 1 else untouched.name,
        metric=untouched.metric,
        conditional=bool(conditional),
        chance=untouched.chance,
        rows={"fitted": len(train), "scored": len(trial.rows.test)},
        methods=summaries,
        skipped=skipped,
        recommended=recommended,
        reason=reason,
        provenance={"date": provenance.now()} | provenance.provenance(seed, hashes) | {"seeds": seeds},
        search_control=trial.search_control(),
        warnings=notes,
        max_leakage=max_leakage,
    )


def _notes(method: str, runs: list[Run]) -> list[str]:
    if failure := next((run["failure"] for run in runs if MERGES_KINDS in (run.get("failure") or "")), None):
        return [f"{method}: {failure[failure.index(MERGES_KINDS) :]}"]
    unchanged = sum(bool(run.get("unchanged")) for run in runs)
    return [f"{method} left the vectors unchanged in {unchanged} of {len(runs)} runs."] if unchanged else []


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
