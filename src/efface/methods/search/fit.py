"""Shield for search: the eraser that ranks best. Hiding the attribute is not its aim."""

from collections import ChainMap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from efface._data.dataset import Dataset
from efface._data.reader import array_reader
from efface._numerics.moments import Normalizer
from efface.auditing.adversaries.lineup import LIGHT_ADVERSARIES
from efface.auditing.sampling import has_matches, sample_of, with_matches_grouped
from efface.auditing.scorer import quick_scores
from efface.auditing.utility.search import SearchBenchmark
from efface.eraser.steps import Step, run_steps
from efface.methods.fitting import Fit, to_erase
from efface.methods.search.maps import (
    align_classes,
    as_step,
    keep_constant,
    learn_from_matches,
    shrink_class_means,
    whiten_match_differences,
    whiten_neighbour_differences,
)

FOLDS = 3
MAX_ROWS, MAX_HELD_ROWS, MAX_ATTACKED_ROWS = 30_000, 4_000, 1_500
MIN_JUDGED_GROUPS = 15  # with fewer, held-out rows cannot choose among the candidates
MIN_GAIN = 0.2  # points of mean average precision that are worth a stronger eraser
STRENGTHS = (0.5, 1.0, 1.5)
UNTOUCHED, CENTRED, WITHOUT_MATCHES = "untouched", "centred", "class means and neighbours"


@dataclass(frozen=True)
class SearchValidation:
    """Each candidate's average precision on every held-out query, and the group of each query."""

    precision: dict[str, np.ndarray]
    groups: np.ndarray

    def score(self, name: str) -> float:
        return 100 * float(self.precision[name].mean())

    def beats(self, name: str, other: str) -> bool:
        """Whether the gain exceeds its standard error. The queries of one group count as one."""
        gains = self.precision[name] - self.precision[other]
        error = np.linalg.norm(np.bincount(self.groups, gains - gains.mean())) / len(gains)
        return bool(gains.mean() > max(error, MIN_GAIN / 100))

    def choose(self) -> str:
        """The first candidate that the best does not clearly beat. They come mildest first."""
        best = max(self.precision, key=self.score)
        return next(name for name in self.precision if not self.beats(best, name))


def fit_for_search(data: Dataset, rng: np.random.Generator, combine: bool = True) -> Fit:
    """Fit the eraser that gives the best cosine search. Some rows may lack the attribute.

    With matches, cross-validation chooses among candidates that include changing nothing. Without them,
    the eraser is a mild one that needs no choice.
    """
    data = with_matches_grouped(sample_of(data, MAX_ROWS, rng))
    data = data.as_float32()
    varying = Normalizer.of(data.X).varying
    fold = data.folds(FOLDS, rng)
    splits = [(data[fold != number], data[fold == number]) for number in np.unique(fold)]
    splits = [(train, held) for train, held in splits if _can_fit(train, combine)]
    validate = bool(splits) and all(has_matches(train) and has_matches(held) for train, held in splits)
    if validate and data.matches is not None:
        validate = len(np.unique(data.group_ids[data.matches.relevant_counts() > 0])) >= MIN_JUDGED_GROUPS

    fitted = [_candidates(train, combine, validate, rng) for train, _ in splits[: FOLDS if validate else 1]]
    record: dict[str, Any] = {"chosen": WITHOUT_MATCHES, "map": None}
    if validate:
        validation = _validate(fitted, [held for _, held in splits], rng)
        scores = {name: validation.score(name) for name in validation.precision}
        record = {"chosen": validation.choose(), "map": scores}
    chosen = record["chosen"]
    record["leakage"] = _leakage(fitted[0][chosen], splits[0][1], combine, rng) if splits else []
    # Aligning classes is not always on offer, so the chosen candidate may exist only for the folds.
    refitted = ChainMap(_candidates(data, combine, validate, rng), *fitted)
    steps = [keep_constant(step, varying) for step in refitted[chosen]]
    return Fit(steps, _outcome(record, has_matches(data)), extra={"search": record}, hides=False)


def _can_fit(data: Dataset, combine: bool) -> bool:
    return all(each.is_labelled.any() for each in to_erase(data, combine).values())


def _candidates(data: Dataset, combine: bool, learn: bool, rng: np.random.Generator) -> dict[str, list[Step]]:
    centre, class_means = shrink_class_means(to_erase(data, combine).values())
    X = class_means(data.X - centre.astype(np.float32))
    classes = data.attribute.as_classes().values
    candidates: dict[str, list[Step]] = {
        UNTOUCHED: [],
        CENTRED: [as_step(centre, [])],
        WITHOUT_MATCHES: [as_step(centre, [class_means, whiten_neighbour_differences(X, classes, rng)])],
    }
    if not learn or data.matches is None:
        return candidates
    learned = learn_from_matches(X, data.matches, rng)
    metrics = {f"contrastive at strength {each:g}": [learned.power(each)] for each in STRENGTHS}
    metrics["whitened and contrastive"] = [whiten_match_differences(X, data.matches, rng), learned.power(0.5)]
    for name, metric in metrics.items():
        candidates[name] = [as_step(centre, [class_means, *metric])]
    if aligned := align_classes(data.X, classes, as_step(centre, [class_means])):
        for name, metric in metrics.items():
            candidates[f"aligned classes, {name}"] = [aligned, as_step(0 * centre, metric)]
    return candidates


def _validate(
    fitted: list[dict[str, list[Step]]], held_rows: list[Dataset], rng: np.random.Generator
) -> SearchValidation:
    shared = [name for name in fitted[0] if all(name in candidates for candidates in fitted)]
    precision: dict[str, list[np.ndarray]] = {name: [] for name in shared}
    groups: list[np.ndarray] = []
    for number, (candidates, held) in enumerate(zip(fitted, held_rows, strict=True)):
        held = sample_of(held, MAX_HELD_ROWS, rng)
        benchmark = SearchBenchmark(held)
        groups.append(held.group_ids[benchmark.queries] * FOLDS + number)
        for name in shared:
            erased = array_reader(run_steps(candidates[name], held.X))
            precision[name].append(benchmark.rank(erased).average_precision())
    return SearchValidation(
        {name: np.concatenate(parts) for name, parts in precision.items()}, np.concatenate(groups)
    )


def _leakage(
    steps: list[Step], held: Dataset, combine: bool, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """What the light adversaries read of each attribute, from rows that these steps were not fitted on."""
    found = []
    for name, rows in to_erase(held, combine).items():
        rows = rows.labelled_rows().sample(MAX_ATTACKED_ROWS, rng)
        if len(np.unique(rows.group_ids)) < 2 * FOLDS or len(np.unique(rows.attribute.values)) < 2:
            continue
        rows = replace(rows, X=run_steps(steps, rows.X), attribute=rows.attribute.compacted())
        best = quick_scores(rows, LIGHT_ADVERSARIES, int(rng.integers(2**31)))
        found.append({"attribute": name, "score": best.leakage, "chance": rows.chance})
    return found


def _outcome(record: dict[str, Any], has_judgements: bool) -> str:
    scores, chosen = record["map"], record["chosen"]
    if scores is None and has_judgements:
        sentences = ["There were too few separate matches to learn from, so search was not measured."]
    elif scores is None:
        sentences = ["Without matches, the effect on search was not measured."]
    elif chosen == UNTOUCHED:
        sentences = [
            f"Nothing clearly beat the original vectors' held-out search ({scores[chosen]:.1f}% MAP)."
        ]
    else:
        sentences = [
            f"On held-out rows, mean average precision went from {scores[UNTOUCHED]:.1f}% to {scores[chosen]:.1f}% "
            f"(centring alone: {scores[CENTRED]:.1f}%)."
        ]
    sentences += [
        f"Light adversaries score {each['score']:.1f}% on {each['attribute'] or 'the attribute'}, where chance is "
        f"{each['chance']:.1f}%."
        for each in record["leakage"]
    ]
    return " ".join([*sentences, "This eraser is for search, and does not aim to hide the attribute."])
