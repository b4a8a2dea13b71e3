"""Several methods, over several seeds, on one split of the user's data."""

import hashlib
import json
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone

from efface._data.dataset import Dataset, labelled, labelled_mask, read_rows
from efface._data.split import Split
from efface._utils.atomic import StrPath, write_bytes
from efface._utils.checks import seed_from
from efface._utils.progress import progress_bar
from efface.errors import EffaceWarning, InputError, MissingExtra, warn
from efface.evaluation.audit import MAX_RESOLUTION, MAX_ROWS, check_size, measure_side
from efface.io.folders import Draft
from efface.measures import provenance
from efface.measures.kept import TITLES, floor_for, measure_all, utilities_for
from efface.measures.leakage import resolution
from efface.measures.result import Result
from efface.methods.base import Estimator
from efface.methods.registry import METHODS, build

UNTOUCHED = "untouched"
TEST_SHARE = 0.25
TIE = 1.0
# A recommended method keeps this share of the first of these utilities that applies.
MIN_SHARES = {"task": 0.97, "neighbours": 0.5}
FIGURES = (
    "leakage",
    "linear_leakage",
    "compression",
    "gap",
    *TITLES,
    "fit_seconds",
    "rows_per_second",
)
Run = dict[str, Any]


@dataclass(frozen=True)
class Summary:
    """A method's figures over its seeds. Those that do not apply are None."""

    method: str
    mean: dict[str, float | None]
    deviation: dict[str, float | None]
    runs: list[Run]


@dataclass(frozen=True)
class Comparison(Result):
    kind: ClassVar[str] = "comparison"
    attribute: str
    metric: str
    conditional: bool
    chance: float
    rows: dict[str, int]
    methods: list[Summary]  # the untouched rows come first
    skipped: dict[str, str]
    recommended: str | None
    reason: str
    provenance: dict[str, Any]


def compare(
    X: Any,
    *,
    sensitive_features: Any,
    y: Any = None,
    methods: Sequence[str] | Mapping[str, Estimator] = tuple(METHODS),
    seeds: int | Sequence[int] = 3,
    conditional: bool = False,
    attribute_type: str | None = None,
    test: Any = None,
    groups: Any = None,
    quick: bool = False,
    resume: StrPath | None = None,
    name: str | None = None,
    verbose: bool | None = None,
    random_state: Any = 0,
) -> Comparison:
    """Fit each method with each seed, and audit it on the same held-out rows.

    Parameters
    ----------
    methods : names, or your own names mapped to estimators with their settings.
    seeds : the seeds, or how many to count up from `random_state`.
    test : a mask of the rows to score on. Without it, a quarter are drawn.
    quick : leave out compression.
    resume : a path beside which finished runs are kept until the end, so that a new call goes on from them.
    """
    seed = seed_from(random_state)
    seeds = [seed_from(each) for each in (range(seed, seed + seeds) if isinstance(seeds, int) else seeds)]
    estimators = (
        dict(methods) if isinstance(methods, Mapping) else {each: build(each, {}) for each in methods}
    )
    if not seeds or not estimators:
        raise InputError("A comparison needs at least one method and one seed.")
    given = read_rows(
        X, sensitive_features, y, conditional=conditional, attribute_type=attribute_type, groups=groups
    )
    train, held = _split(given, test, np.random.default_rng(seed))
    trial = _Trial(train, held, quick, seed)
    hashes = provenance.fingerprint(train) | {"test": provenance.sha256(held.X, held.attribute.values)}
    job = {"data": hashes, "options": [conditional, quick, seed]}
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
                runs.pop(label)
                skipped[label] = str(error)
                warn(f"{label} was left out: {error}")
    if draft is not None:
        draft.discard()

    summaries = [_summarise(label, results) for label, results in runs.items()]
    recommended, reason = recommend(summaries)
    if resolution(held, 14) > MAX_RESOLUTION:
        reason += f" With only {len(held)} test rows, the differences may be noise."
    return Comparison(
        attribute=name or str(getattr(sensitive_features, "name", None) or "the attribute"),
        metric="balanced accuracy" if held.n_classes else "R²",
        conditional=bool(conditional),
        chance=held.chance,
        rows={"fitted": len(train), "scored": len(held)},
        methods=summaries,
        skipped=skipped,
        recommended=recommended,
        reason=reason,
        provenance=provenance.provenance(seed, hashes) | {"seeds": seeds},
    )


def _split(given: Dataset, test: Any, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
    data = labelled(given)
    if test is None:
        train, held = data.split(TEST_SHARE, rng)
    else:
        mask = np.asarray(test)
        if mask.shape != (len(given),) or mask.dtype != bool or mask.all() or not mask.any():
            raise InputError("test must have True or False for each row, and some of both.")
        mask = mask[labelled_mask(given)]
        train, held = data[~mask], data[mask]
    check_size(held)
    return train, held.sample(MAX_ROWS, rng)


class _Trial:
    def __init__(self, train: Dataset, held: Dataset, quick: bool, seed: int) -> None:
        self.train, self.quick = train, quick
        self.rows = Split(held, train.sample(MAX_ROWS, np.random.default_rng(seed)))
        self.utilities = utilities_for(self.rows, seed)

    def remembered(self, estimator: Estimator | None, seed: int, draft: Draft | None) -> Run:
        if draft is None:
            return self.run(estimator, seed)
        settings = None if estimator is None else (estimator.method, estimator.get_params())
        path = draft.path / f"{hashlib.sha256(repr((settings, seed)).encode()).hexdigest()}.json"
        if not path.exists():
            write_bytes(path, json.dumps(self.run(estimator, seed)).encode())
        return dict(json.loads(path.read_text()))

    def run(self, estimator: Estimator | None, seed: int) -> Run:
        after, times = (self.rows, {}) if estimator is None else self._erase(estimator, seed)
        side = measure_side(after, measure_all(self.utilities, after), seed, self.quick)
        return times | {
            "seed": seed,
            "leakage": side.leakage,
            "adversary": side.adversary,
            "linear_leakage": max(score.score for score in side.scores if score.adversary == "linear"),
            "scores": {f"{score.protocol}_{score.adversary}": score.score for score in side.scores},
            "compression": side.compression,
            "gap": side.task and side.task.gap,
            **dict.fromkeys(TITLES) | side.utility,
        }

    def _erase(self, estimator: Estimator, seed: int) -> tuple[Split, Run]:
        estimator = clone(estimator).set_params(random_state=seed, conditional=self.train.conditional)
        if "verbose" in estimator.get_params():
            estimator.set_params(verbose=False)
        started = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", EffaceWarning)  # each run keeps why it stopped
            eraser = estimator.fit(
                self.train.X, self.train.task, sensitive_features=self.train.attribute
            ).eraser_
        if not eraser.finished:
            raise KeyboardInterrupt
        fitted = time.perf_counter()
        eraser(self.rows.test.X)
        speed = len(self.rows.test) / (time.perf_counter() - fitted)
        times = {"fit_seconds": fitted - started, "rows_per_second": speed, "stopped": eraser.info["stopped"]}
        return self.rows.mapped(eraser), times


def _summarise(method: str, runs: list[Run]) -> Summary:
    columns = {figure: [run[figure] for run in runs if run.get(figure) is not None] for figure in FIGURES}
    mean = {figure: float(np.mean(values)) if values else None for figure, values in columns.items()}
    deviation = {figure: float(np.std(v, ddof=1)) if len(v) > 1 else None for figure, v in columns.items()}
    return Summary(method, mean, deviation, runs)


def recommend(summaries: list[Summary]) -> tuple[str | None, str]:
    """The least leakage among methods that keep enough; in a tie, the fastest to apply."""
    (_, untouched), *others = ((s.method, {k: v or 0.0 for k, v in s.mean.items()}) for s in summaries)
    kept = next(name for name in MIN_SHARES if summaries[0].mean.get(name) is not None)
    floor = floor_for(MIN_SHARES[kept], untouched[kept])
    enough = f"at least {MIN_SHARES[kept]:.0%} of the untouched rows' figure for {TITLES[kept].lower()}"
    useful = {
        name: mean
        for name, mean in others
        if mean[kept] >= floor and mean["leakage"] < untouched["leakage"] - TIE
    }
    if not useful:
        return None, f"No method both lowered the leakage by more than a point and kept {enough}."
    least = min(mean["leakage"] for mean in useful.values())
    tied = [name for name, mean in useful.items() if mean["leakage"] <= least + TIE]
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
