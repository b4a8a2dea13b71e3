"""One split of the user's data, on which `compare` fits and audits each method."""

import hashlib
import json
import time
import warnings
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from efface._data.dataset import Dataset, labelled, labelled_mask
from efface._data.reader import array_reader
from efface._data.split import Split
from efface._utils.atomic import write_bytes
from efface.auditing.adversaries.matching import without_noise
from efface.auditing.aligned import aligned, batch_columns
from efface.auditing.audit import rows_in_memory
from efface.auditing.compression import compression
from efface.auditing.duplicates import copy_sets
from efface.auditing.judge import Case, Judge
from efface.auditing.protocols import MAX_ROWS
from efface.auditing.rows import check_size, draw_sample
from efface.auditing.utility import TITLES, batch_utilities_for, measure_all, utilities_for
from efface.auditing.utility.search import SearchBenchmark, with_matches_grouped
from efface.auditing.verdict import decide
from efface.eraser import Eraser
from efface.errors import EffaceWarning, InputError, TargetNotMet
from efface.io.folders import Draft
from efface.methods.base import Estimator, for_fitting

TEST_FOLDS = 4  # one of them is scored
Run = dict[str, Any]


def split_rows(given: Dataset, test: Any, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
    """The labelled rows to fit on, and those to score. A drawn split keeps groups, copies and matches together."""
    data = labelled(given, combine=False)
    if test is None:
        is_test = (
            with_matches_grouped(for_fitting(data).linked_by(copy_sets(data))).folds(TEST_FOLDS, rng) == 0
        )
        train, held = data[~is_test], data[is_test]
    else:
        mask = np.asarray(test)
        if mask.shape != (len(given),) or mask.dtype != bool or mask.all() or not mask.any():
            raise InputError("test must have True or False for each row, and some of both.")
        mask = mask[labelled_mask(given)]
        train, held = data[~mask], data[mask]
    check_size(held)
    return train, held


class Trial:
    def __init__(
        self, train: Dataset, held: Dataset, name: str, quick: bool, seed: int, limit: float | None
    ) -> None:
        self._limit = limit
        self._train, self._held, self._name, self._quick, self._seed = train, held, name, quick, seed
        # Search is scored on all the held-out rows, since a sample of the documents would make it easier.
        self._benchmark = None if held.matches is None else SearchBenchmark(held, seed)
        self.rows = draw_sample(rows_in_memory(held), rows_in_memory(train), None, MAX_ROWS, seed).before
        self._judge = Judge(self.rows, name, seed)
        self._utilities = utilities_for(self._judge.apart(self.rows), seed)
        self._utilities |= batch_utilities_for(self._judge.apart(self.rows), seed)

    @cached_property
    def untouched(self) -> list[Case]:
        return self._judge.examine()

    @cached_property
    def headline(self) -> int:
        """The attribute whose leakage the table shows: the one that leaks most before erasure."""
        findings = [case.finding for case in self.untouched]
        return max(
            range(len(findings)), key=lambda number: (findings[number].required, findings[number].excess)
        )

    def search_control(self) -> float | None:
        if self._benchmark is None:
            return None
        centre = self._train.X.mean(0, dtype=np.float64).astype(np.float32)
        return self._benchmark.score_centred(array_reader(self._held.X), centre).map

    def remembered(self, estimator: Estimator | None, seed: int, draft: Draft | None) -> Run:
        if draft is None:
            return self.run(estimator, seed)
        settings = None if estimator is None else (estimator.method, estimator.get_params())
        path = draft.path / f"{hashlib.sha256(repr((settings, seed)).encode()).hexdigest()}.json"
        if not path.exists():
            write_bytes(path, json.dumps(self.run(estimator, seed)).encode())
        return dict(json.loads(path.read_text()))

    def run(self, estimator: Estimator | None, seed: int) -> Run:
        if estimator is None:
            return self._figures(self.rows, self.untouched, self._held.X, seed)
        started = time.perf_counter()
        eraser = self._fit(estimator, seed)
        fitted = time.perf_counter()
        columns = batch_columns(eraser, self._held.attribute, self._name)
        held = aligned(eraser, self._held.X, self._held.attribute, columns)
        record = {
            "fit_seconds": fitted - started,
            "rows_per_second": len(held) / (time.perf_counter() - fitted),
            "stopped": eraser.info["stopped"],
            "failure": eraser.info.get("failure"),
            "unchanged": bool(np.array_equal(held, self._held.X)),
        }
        if record["unchanged"]:
            return record | self._figures(self.rows, self.untouched, held, seed)
        erased = self.rows.each(lambda part: part.with_rows(aligned(eraser, part.X, part.attribute, columns)))
        return record | self._figures(
            erased, self._judge.examine(erased, eraser, without_noise(eraser)), held, seed
        )

    def _fit(self, estimator: Estimator, seed: int) -> Eraser:
        train = self._train
        settings = {"random_state": seed, "conditional": train.conditional, "verbose": False}
        estimator = clone(estimator)
        estimator.set_params(**{name: settings[name] for name in settings.keys() & estimator.get_params()})
        labels = {"sensitive_features": train.attribute, "groups": train.groups, "matches": train.matches}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", EffaceWarning)  # each run records why it stopped
            try:
                eraser = estimator.fit(train.X, train.task, **labels).eraser_
            except TargetNotMet as error:
                eraser = error.eraser
        if not eraser.finished:
            raise KeyboardInterrupt
        return eraser

    def _figures(self, erased: Split, found: list[Case], held: np.ndarray, seed: int) -> Run:
        case, kept = found[self.headline], measure_all(self._utilities, self._judge.apart(erased))
        reading, protocols = case.finding.after, case.attack.protocols
        scored = protocols.test.with_rows(erased.test.X[protocols.rows[: len(protocols.test)]])
        utility = dict.fromkeys(TITLES) | {name: each.score for name, each in kept.items()}
        if self._benchmark is not None:
            utility["search"] = self._benchmark.score(array_reader(held)).map
        return {
            "seed": seed,
            "verdict": None
            if self._limit is None
            else decide([each.finding for each in found], [], self._limit).verdict,
            "leakage": reading.leakage,
            "pooled": reading.pooled and reading.pooled.leakage,
            "excess": max(each.finding.excess for each in found),
            "adversary": reading.adversary,
            "linear_leakage": max(score.score for score in reading.scores if score.adversary == "linear"),
            "scores": {f"{score.protocol}_{score.adversary}": score.score for score in reading.scores},
            "attributes": {each.finding.name: each.finding.after.leakage for each in found},
            "compression": None if self._quick else compression(scored, seed),
            "gap": kept["task"].detail.gap if "task" in kept else None,
            **utility,
        }
