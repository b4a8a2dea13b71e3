"""Measuring every utility of an audit's rows, before and after any erasure."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from efface._data.dataset import Dataset
from efface._data.reader import Reader, Rows, Split
from efface._numerics.classifiers import MAX_HEAD_ROWS
from efface._utils.linalg import unit_rows
from efface.auditing.erasure import Erasure
from efface.auditing.result import Kept
from efface.auditing.sampling import (
    AuditSample,
    complete_rows,
    draw_sample,
    has_matches,
    mostly_unlabelled,
    with_unlabelled_class,
)
from efface.auditing.scorer import Scorer
from efface.auditing.settings import AuditSettings
from efface.auditing.utility import BATCH_UTILITIES, UTILITIES, Measurement, Utility
from efface.auditing.utility.head import FrozenHead, as_head
from efface.auditing.utility.measures import Task, movement
from efface.auditing.utility.search import SearchAudit, SearchResult

MIN_CLASS_ROWS = 20  # for a class's share of merged rows to be given


class UtilityMeter:
    """Matches or a head that cannot be scored are refused here, before the slow work.

    A fit's own audit measures only what a budget can rest on: no batch measures, and no search without matches.
    """

    def __init__(
        self,
        audited: Rows,
        fitted: Rows | None,
        sample: AuditSample,
        scorer: Scorer,
        settings: AuditSettings,
        queries: np.ndarray | None,
    ) -> None:
        self._audited, self._sample, self._scorer, self._settings = audited, sample, scorer, settings
        self._in_fit, seed = settings.population is not None, settings.seed
        # The vectors' own measures need no labels, and a few labelled rows would measure them badly.
        self._whole = sample
        if any(each and mostly_unlabelled(each.labels) for each in (audited, fitted)):
            everyone = [
                each and each.with_labels(with_unlabelled_class(each.labels)) for each in (audited, fitted)
            ]
            self._whole = draw_sample(everyone[0] or audited, everyone[1], settings.max_rows, seed)
        self._baseline = baseline = self._original(sample)
        whole = baseline if self._whole is sample else self._original(self._whole)
        kinds = UTILITIES if self._in_fit else UTILITIES + BATCH_UTILITIES
        self._utilities: dict[str, Utility] = {
            each.name: each(whole if each.of_vectors else baseline, seed)
            for each in kinds
            if each.applies(baseline)
        }
        if settings.head is not None:
            self._utilities["head"] = FrozenHead(as_head(settings.head), baseline)
        is_searched = not self._in_fit or has_matches(audited.labels)
        self._search = SearchAudit(audited, queries, seed) if is_searched else None

    def _prepared(self, sample: AuditSample, rows: Split) -> Split:
        rows = complete_rows(self._scorer.apart(rows) if sample is self._sample else rows)
        if self._in_fit and rows.train is not None:
            return replace(
                rows, train=rows.train.sample(MAX_HEAD_ROWS, np.random.default_rng(self._settings.seed))
            )
        return rows

    def _original(self, sample: AuditSample) -> Split:
        """Rows that are served at unit length are compared with the original ones at unit length."""
        rows = self._prepared(sample, sample.before)
        return rows.mapped(unit_rows) if self._settings.normalize else rows

    @cached_property
    def before(self) -> dict[str, Measurement]:
        measured = {
            name: Measurement(100.0) if each.of_vectors else each.measure(self._baseline)
            for name, each in self._utilities.items()
        }
        return measured | self._searched(self._baseline, self._audited.original)

    @cached_property
    def search_control(self) -> SearchResult | None:
        return (
            self._search.control(self._prepared(self._sample, self._sample.before)) if self._search else None
        )

    def measure(self, erasure: Erasure, only: str = "") -> dict[str, Measurement]:
        rows = self._prepared(self._sample, erasure.of(self._sample))
        whole = rows if self._whole is self._sample else self._prepared(self._whole, erasure.of(self._whole))
        measured = {
            name: each.measure(whole if each.of_vectors else rows)
            for name, each in self._utilities.items()
            if only in ("", name)
        }
        return measured | (self._searched(rows, erasure.reader) if only in ("", "search") else {})

    def _searched(self, rows: Split, read: Reader) -> dict[str, Measurement]:
        """Without matches there is no score, but the detail still shows a bias towards the query's class."""
        if self._search is None:
            return {}
        result = self._search.score(rows, read)
        return {"search": Measurement(math.nan if result.map is None else result.map, result)}

    def summary(self, erasure: Erasure, measured: dict[str, Measurement], merged: np.ndarray) -> Kept:
        """`merged` marks the scored rows that became identical to others."""
        before, after = self._baseline, self._prepared(self._sample, erasure.of(self._sample))
        same_space, task = before.test.X.shape == after.test.X.shape, self._utilities.get("task")
        frozen = measured["head"].detail if "head" in measured else None
        if frozen is None and same_space and isinstance(task, Task):
            frozen = task.frozen(after)
        return Kept(
            neighbours=measured["neighbours"].score,
            neighbours_among=measured["neighbours"].detail,
            retained=measured["retained"].score,
            merged=_by_class(self._sample.before.test, self._audited.name, merged) if merged.any() else {},
            movement=movement(before.test.X, after.test.X) if same_space else None,
            frozen_task=frozen,
            head_before=self.before["head"].detail if "head" in measured else None,
        )


def _by_class(data: Dataset, attribute: str, marked: np.ndarray) -> dict[str, float]:
    shares = {}
    for column, each in data.by_attribute().items():
        labels = each.attribute.as_classes()
        for number, name in enumerate(labels.names):
            if (members := labels.values == number).sum() >= MIN_CLASS_ROWS:
                shares[f"{column or attribute} is {name!r}"] = 100 * float(marked[members].mean())
    return shares
