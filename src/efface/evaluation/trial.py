"""One split of the user's data, on which `compare` fits and audits each method."""

import hashlib
import json
import time
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from efface._data.attributes import Attribute, attributes_of
from efface._data.dataset import Dataset, labelled, labelled_mask
from efface._data.reader import array_reader
from efface._data.split import Split
from efface._utils.atomic import write_bytes
from efface.eraser import Eraser
from efface.errors import EffaceWarning, InputError
from efface.evaluation.rows import EXTRA_ROWS_FACTOR, MAX_ROWS, check_size, kept_apart, matches_as_groups
from efface.io.folders import Draft
from efface.measures.assessment import Assessment, assess
from efface.measures.compression import compression
from efface.measures.denoised import without_noise
from efface.measures.duplicates import with_copies_grouped
from efface.measures.kept import TITLES, measure_all, utilities_for
from efface.measures.kept.search import SearchBenchmark, with_matches_grouped
from efface.methods.base import Estimator

TEST_SHARE = 0.25
Run = dict[str, Any]


def split_rows(given: Dataset, test: Any, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
    """The labelled rows to fit on, and those to score. A drawn split keeps groups, copies and matches together."""
    data = labelled(given, combine=False)
    if test is None:
        train, held = with_matches_grouped(with_copies_grouped(data)).split(TEST_SHARE, rng)
    else:
        mask = np.asarray(test)
        if mask.shape != (len(given),) or mask.dtype != bool or mask.all() or not mask.any():
            raise InputError("test must have True or False for each row, and some of both.")
        mask = mask[labelled_mask(given)]
        train, held = data[~mask], data[mask]
    check_size(held)
    return train, held


class Trial:
    def __init__(self, train: Dataset, held: Dataset, name: str, quick: bool, seed: int) -> None:
        self._train, self._held, self._name, self._quick, self._seed = train, held, name, quick, seed
        # Search is scored on all the held-out rows, since a sample of the documents would make it easier.
        self._benchmark = None if held.matches is None else SearchBenchmark(held, seed)
        rng, test, fitted = np.random.default_rng(seed), matches_as_groups(held), replace(train, matches=None)
        rows = Split(test.sample(MAX_ROWS, rng), fitted.sample(EXTRA_ROWS_FACTOR * MAX_ROWS, rng))
        (self.rows,), _ = kept_apart([rows])
        self._utilities = utilities_for(self.rows, seed)

    @cached_property
    def untouched(self) -> Assessment:
        return assess(self.rows, self._seed, name=self._name)

    @cached_property
    def headline(self) -> Attribute:
        """The attribute whose leakage the table shows: the one that leaks most before erasure."""
        required = [each for each in attributes_of(self.rows.test.attribute, self._name) if each.required]
        return max(required, key=lambda each: self.untouched.readings[each.name].excess)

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
        held = eraser(self._held.X)
        record = {
            "fit_seconds": fitted - started,
            "rows_per_second": len(held) / (time.perf_counter() - fitted),
            "stopped": eraser.info["stopped"],
            "unchanged": bool(np.array_equal(held, self._held.X)),
        }
        if record["unchanged"]:
            return record | self._figures(self.rows, self.untouched, held, seed)
        erased = self.rows.mapped(eraser)
        access = {"original": self.rows, "transform": eraser, "noiseless": without_noise(eraser)}
        return record | self._figures(erased, assess(erased, seed, name=self._name, **access), held, seed)  # type: ignore[arg-type]

    def _fit(self, estimator: Estimator, seed: int) -> Eraser:
        train = self._train
        estimator = clone(estimator).set_params(random_state=seed, conditional=train.conditional)
        if "verbose" in estimator.get_params():
            estimator.set_params(verbose=False)
        # A subclass that was written before `fit` took these may not accept them.
        extras = {
            name: value for name in ("groups", "matches") if (value := getattr(train, name)) is not None
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", EffaceWarning)  # each run records why it stopped
            eraser = estimator.fit(train.X, train.task, sensitive_features=train.attribute, **extras).eraser_
        if not eraser.finished:
            raise KeyboardInterrupt
        return eraser

    def _figures(self, erased: Split, found: Assessment, held: np.ndarray, seed: int) -> Run:
        reading, kept = found.readings[self.headline.name], measure_all(self._utilities, erased)
        utility = dict.fromkeys(TITLES) | {name: each.score for name, each in kept.items()}
        if self._benchmark is not None:
            utility["search"] = self._benchmark.score(array_reader(held)).map
        return {
            "seed": seed,
            "leakage": reading.leakage,
            "excess": found.excess,
            "with_eraser": reading.with_eraser and reading.with_eraser.score,
            "adversary": reading.adversary,
            "linear_leakage": max(score.score for score in reading.scores if score.adversary == "linear"),
            "scores": {f"{score.protocol}_{score.adversary}": score.score for score in reading.scores},
            "attributes": {name: each.leakage for name, each in found.readings.items()},
            "compression": None if self._quick else compression(self.headline.select(erased).test, seed),
            "gap": kept["task"].detail.gap if "task" in kept else None,
            **utility,
        }
