"""One split of the user's data, on which `compare` fits and audits each method."""

import hashlib
import json
import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from efface._data.reader import Rows
from efface._utils.atomic import write_bytes
from efface.auditing import provenance
from efface.auditing.auditor import Auditor
from efface.auditing.comparison import Run
from efface.auditing.result import Audit
from efface.auditing.sampling import independent_units
from efface.auditing.settings import AuditSettings
from efface.auditing.utility import TITLES
from efface.eraser import Eraser
from efface.errors import EffaceWarning, InputError, TargetNotMet
from efface.io.folders import Draft
from efface.methods.base import Estimator
from efface.methods.fitting import FitInput

TEST_FOLDS = 4  # one of them is scored
MAX_COMPARED_ROWS = 100_000


class Trial:
    """`test` marks the rows to score. A split that is drawn keeps groups, duplicates and matches together."""

    def __init__(self, rows: Rows, test: Any, settings: AuditSettings) -> None:
        given = FitInput(rows, False, MAX_COMPARED_ROWS, settings.seed)
        data = rows.load(chosen := given.choose())
        if test is None:
            is_test = independent_units(data).folds(TEST_FOLDS, given.rng) == 0
        else:
            mask = np.asarray(test)
            if mask.shape != (len(rows.labels),) or mask.dtype != bool or mask.all() or not mask.any():
                raise InputError("test must have True or False for each row, and some of both.")
            is_test = mask[chosen]
        self.train, self._held, self._settings = data[~is_test], data[is_test], settings
        self.hashes = provenance.fingerprint(self.train)
        self.hashes["test"] = provenance.sha256(self._held.X, self._held.attribute.values)
        audited = rows.with_data(self._held)
        self._auditor = Auditor(audited, Rows.of(self.train), replace(settings, quick=True, verbose=False))
        self.untouched = self._auditor.run()

    def remembered(self, estimator: Estimator, seed: int, draft: Draft | None) -> Run:
        if draft is None:
            return self.run(estimator, seed)
        settings = estimator.method, estimator.get_params()
        path = draft.path / f"{hashlib.sha256(repr((settings, seed)).encode()).hexdigest()}.json"
        if not path.exists():
            write_bytes(path, json.dumps(self.run(estimator, seed)).encode())
        return dict(json.loads(path.read_text()))

    def run(self, estimator: Estimator, seed: int) -> Run:
        started = time.perf_counter()
        eraser = self._fit(estimator, seed)
        fitted = time.perf_counter()
        erased = eraser(self._held.X)
        record = {
            "fit_seconds": fitted - started,
            "rows_per_second": len(erased) / (time.perf_counter() - fitted),
            "stopped": eraser.record.stopped,
            "failure": eraser.record.failure,
            "merged_types": eraser.record.merged_types,
            "unchanged": bool(np.array_equal(erased, self._held.X)),
        }
        if record["unchanged"]:
            return record | self.figures(self.untouched, seed)
        return record | self.figures(self._auditor.run(eraser), seed, eraser)

    def _fit(self, estimator: Estimator, seed: int) -> Eraser:
        train, estimator = self.train, clone(estimator)
        settings: dict[str, Any] = {"random_state": seed, "conditional": train.conditional, "verbose": False}
        if self._settings.max_leakage is not None:
            settings["max_leakage"] = self._settings.max_leakage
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

    def figures(self, audit: Audit, seed: int, eraser: Eraser | None = None) -> Run:
        """Leakage is that of the attribute that leaks most before erasure."""
        table = next(each.after for each in audit.attributes if each.name == self.untouched.worst)
        return {
            "seed": seed,
            "verdict": audit.gate and audit.gate.verdict,
            "warnings": [vars(each) for each in audit.warnings],
            "leakage": table.leakage,
            "pooled": table.pooled and table.pooled.leakage,
            "unconditional": table.unconditional and table.unconditional.score,
            "excess": audit.excess,
            "adversary": table.adversary,
            "linear_leakage": max(score.score for score in table.scores if score.adversary == "linear"),
            "scores": {f"{score.protocol}_{score.adversary}": score.score for score in table.scores},
            "attributes": {each.name: each.after.leakage for each in audit.attributes},
            "compression": None
            if self._settings.quick
            else self._auditor.compression(self.untouched.worst, eraser, seed),
            "gap": audit.after.task and audit.after.task.gap,
            **dict.fromkeys(TITLES),
            **audit.after.utility,
        }
