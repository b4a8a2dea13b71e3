"""The work of an audit: every measure, before and after erasure, gathered in one result."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from efface._data.dataset import labelled_mask
from efface._data.reader import Reader, array_reader, mapped_reader
from efface._data.split import Split, Transform
from efface._numerics.backend import backend_for
from efface._numerics.neighbours import unit_rows
from efface._utils.checks import COUNT, NOT_NEGATIVE, check_settings, optional
from efface._utils.progress import progress_bar
from efface.auditing import provenance
from efface.auditing import warnings as cautions
from efface.auditing.adversaries.matching import without_noise
from efface.auditing.aligned import batch_columns, with_aligned
from efface.auditing.certificate import Certificate, certify
from efface.auditing.compression import compression
from efface.auditing.fit_record import eraser_record, fit_outcome
from efface.auditing.judge import Case, Finding, Judge
from efface.auditing.maps import draw_batch_maps, draw_maps
from efface.auditing.pooling import Means, bag_keys
from efface.auditing.protocols import MAX_ROWS
from efface.auditing.reading import Reading
from efface.auditing.result import Audit, Kept, Side
from efface.auditing.rounds import curve_over_rounds
from efface.auditing.rows import Rows, complete_rows, draw_sample, mostly_unlabelled, with_unlabelled_class
from efface.auditing.unlabelled import compare_unlabelled
from efface.auditing.utility import Measurement, batch_utilities_for, measure_all, utilities_for
from efface.auditing.utility.head import FrozenHead, as_head
from efface.auditing.utility.movement import movement
from efface.auditing.utility.neighbours import Neighbours
from efface.auditing.utility.retained import RetainedVariance
from efface.auditing.utility.search import SearchResult
from efface.auditing.utility.search_audit import SearchAudit
from efface.auditing.verdict import AuditWarning, rows_needed
from efface.eraser import Eraser
from efface.errors import InputError

TRIAL_ROWS = 7
WHOLE_BEFORE = ("neighbours", "retained", "local")


@dataclass(frozen=True)
class Settings:
    """The arguments of `audit` that are not data."""

    name: str
    seed: int = 0
    normalize: bool = False
    quick: bool = False
    max_rows: int | None = MAX_ROWS
    max_leakage: float | None = None
    certified: bool = False
    head: Any = None
    device: str | None = None
    verbose: bool | None = None
    described: bool = False  # whether the labels are model-labelled

    def __post_init__(self) -> None:
        check_settings(vars(self), {"max_rows": optional(COUNT), "max_leakage": optional(NOT_NEGATIVE)})
        if self.certified and self.max_leakage is None:
            raise InputError(
                "certified (--certified) needs the limit to certify: max_leakage (--max-leakage)."
            )


class Auditor:
    """Audits the `audited` rows. They are erased by `transform`, or come with their erased version, or neither.

    `queries` are vectors that search the rows, and are not erased.
    """

    def __init__(
        self,
        audited: Rows,
        fitted: Rows | None,
        transform: Transform | None,
        settings: Settings,
        queries: np.ndarray | None = None,
    ) -> None:
        if transform is not None and audited.erased is not None:
            raise InputError("Give either an eraser or the erased rows, not both.")
        self._transform, self._settings = transform, settings
        self._eraser = transform if isinstance(transform, Eraser) else None
        self._aligned = False
        if self._eraser is not None and batch_columns(self._eraser, audited.labels.attribute, settings.name):
            # The adversaries that call the aligner still do so without labels.
            audited, self._aligned, transform = with_aligned(audited, self._eraser, settings.name), True, None
            fitted = fitted and with_aligned(fitted, self._eraser, settings.name)
        self._audited, self._fitted = audited, fitted
        # Built first, so that matches which cannot be scored are refused before the slow work.
        self._search = SearchAudit(audited, queries, settings.seed)
        self._sample = draw_sample(audited, fitted, transform, settings.max_rows, settings.seed)
        self._before = self._sample.before
        self._after = self._sample.after.mapped(unit_rows) if settings.normalize else self._sample.after
        self._head = None if settings.head is None else as_head(settings.head)
        if self._head is not None:  # a head that does not fit the rows is refused before the slow work
            FrozenHead(self._head, self._before).measure(self._before)
        backend = backend_for(settings.device)
        binned = self._before.each(lambda part: part.with_binned_conditions(audited.labels.task))
        self._judge = Judge(binned, settings.name, settings.seed, backend, settings.max_rows)
        self._cautions = list(
            cautions.about_rows(self._sample, self._eraser, self._judge.n_copies, self._aligned)
        )
        self._cautions += cautions.about_labels(self._eraser, settings.described)

    def run(self) -> Audit:
        settings = self._settings
        with progress_bar("Audit", 8, settings.verbose) as advance:
            cases = [replace(case, finding=self._completed(case)) for case in self._examine()]
            worst = max(cases, key=_severity)
            advance(6)
            audit = self._gather([case.finding for case in cases], worst)
            advance()
            if not settings.quick:
                audit = self._with_extras(audit, worst)
            advance()
        if settings.max_leakage is None:
            return audit
        return replace(audit, gate=audit.verdict(settings.max_leakage, settings.certified))

    def _examine(self) -> list[Case]:
        transform, noiseless = self._transform, self._eraser and without_noise(self._eraser)
        if not self._takes_new_rows:
            message = "The eraser failed on new rows, so the adversaries that call it were left out."
            self._cautions.append(AuditWarning("eraser_not_callable", message))
            transform = None
        erased = None if self._after is self._before else self._after
        served, quiet = (each and self._as_served(each) for each in (transform, noiseless))
        return self._judge.examine(erased, served, quiet, self._means())

    def _means(self) -> Means | None:
        """The scored people's mean rows, if the sample left out some of their rows."""
        labels, scored = self._audited.labels.with_binned_conditions(), self._sample.scored
        if labels.groups is None:
            return None
        keys = bag_keys(labels)
        rows = np.flatnonzero(np.isin(keys, keys[scored]) & (labels.conditions >= 0))
        return Means.of(self._served_reader()(rows), keys[rows]) if len(rows) > len(scored) else None

    def _completed(self, case: Case) -> Finding:
        """With what takes all the audited rows, and with the caller's numbers for the rows that it names."""
        finding, audited, seed = case.finding, self._audited, self._settings.seed
        numbers = self._sample.scored[case.attack.protocols.rows[: finding.rows]]
        numbers = numbers if audited.numbers is None else audited.numbers[numbers]
        finding = replace(
            finding, before=_numbered(finding.before, numbers), after=_numbered(finding.after, numbers)
        )
        if not finding.required:
            return finding
        labels = replace(case.attribute.of(audited.labels), matches=None)
        certificate = certify(
            replace(labels, groups=None) if case.attack.protocols.within_groups else labels,
            audited.original,
            self._erased_reader(),
            fitted_sketch=None if self._eraser is None else self._eraser.fitted_sketch,
            fitted_X=self._before.train.X if self._before.train else None,
            seed=seed,
        ).checked_against(score.interval[0] for score in finding.after.scores)
        # A row that is only a query need not have the attribute.
        matches, read = audited.labels.matches, self._served_reader()
        rows = np.flatnonzero(labelled_mask(labels) | (matches is None or matches.is_document))
        unlabelled = compare_unlabelled(labels[rows], lambda some: read(rows[some]), seed)
        return replace(finding, certificate=certificate, unlabelled=unlabelled)

    def _as_served(self, transform: Transform) -> Transform:
        return (lambda X: unit_rows(np.asarray(transform(X)))) if self._settings.normalize else transform

    @cached_property
    def _takes_new_rows(self) -> bool:
        """A caller's function may work on the audited rows alone, as one that looks up stored results does."""
        if self._eraser is not None or self._transform is None:
            return True
        X = self._before.test.X
        try:
            return len(self._transform((X[:TRIAL_ROWS] + X[-TRIAL_ROWS:]) / 2)) == TRIAL_ROWS
        except (ValueError, LookupError, RuntimeError):
            return False

    def _served_reader(self) -> Reader:
        reader = self._erased_reader()
        return mapped_reader(reader, unit_rows) if self._settings.normalize else reader

    def _erased_reader(self) -> Reader:
        audited = self._audited
        if self._transform is None or audited.erased is not None:
            return audited.erased or audited.original
        if self._takes_new_rows:
            return mapped_reader(audited.original, self._transform)
        if len(self._sample.after.test) < len(audited.labels):
            raise InputError("The eraser must work on any rows. If it cannot, pass its result as erased.")
        return array_reader(self._sample.after.test.X)

    def _kept_of_all_rows(self) -> dict[str, Measurement]:
        """Neighbours and variance need no labels, and a few labelled rows would measure them badly."""
        sides, settings = (self._audited, self._fitted), self._settings
        if not self._takes_new_rows or not any(each and mostly_unlabelled(each.labels) for each in sides):
            return {}
        audited, fitted = (
            each and replace(each, labels=with_unlabelled_class(each.labels)) for each in sides
        )
        assert audited is not None
        transform = None if audited.erased else self._transform
        sample = draw_sample(audited, fitted, transform, settings.max_rows, settings.seed)
        before, after = complete_rows(sample.before), complete_rows(sample.after)
        if settings.normalize:
            before, after = before.mapped(unit_rows), after.mapped(unit_rows)
        return {
            each.name: each(before, settings.seed).measure(after) for each in (Neighbours, RetainedVariance)
        }

    def _gather(self, results: list[Finding], case: Case) -> Audit:
        worst = case.finding
        settings, changed = self._settings, self._after is not self._before
        before, after = (complete_rows(self._judge.apart(side)) for side in (self._before, self._after))
        # Rows that are served at unit length are compared with the original ones at unit length.
        baseline = before.mapped(unit_rows) if settings.normalize else before
        utilities = utilities_for(baseline, settings.seed, self._head)
        utilities |= batch_utilities_for(baseline, settings.seed)
        kept_after = measure_all(utilities, after) | self._kept_of_all_rows() if changed else None
        kept_before = {
            name: Measurement(100.0) if name in WHOLE_BEFORE else each.measure(baseline)
            for name, each in utilities.items()
            if name != "search"
        }
        search_before, search_after, control = self._search.scores(
            before,
            after,
            self._erased_reader() if changed else None,
            (self._before.train or self._before.test).X,
        )
        first = _side(worst.before, kept_before, search_before, None if changed else worst.certificate)
        second = (
            first if kept_after is None else _side(worst.after, kept_after, search_after, worst.certificate)
        )
        fit, erased = fit_outcome(self._eraser), self._sample.after is not self._before
        given = self._transform is None and self._audited.erased is not None
        found = [
            *cautions.about_output(self._after.test.X, second.utility if changed else None, given),
            *cautions.about_merged_rows(self._before.test, self._after.test.X),
            *cautions.about_attributes(results, erased, settings.certified),
            *self._cautions,
            *cautions.about_fit(self._eraser, fit),
            *cautions.about_search(search_before, search_after),
            *(cautions.about_alignment(first.utility, second.utility) if self._aligned else ()),
        ]
        return Audit(
            attribute=settings.name,
            classes=worst.classes,
            metric=worst.metric,
            conditional=bool(before.test.conditional),
            chance=worst.chance,
            resolution=worst.after.resolution,
            conclusive=all(
                rows_needed(each, r) is None for each in results for r in each.readings if r.required
            ),
            erased=changed,
            rows=self._sample.counts | {"duplicates": self._judge.n_copies},
            before=first,
            after=second,
            kept=_kept(baseline, after, utilities.get("task"), kept_before, kept_after)
            if kept_after
            else None,
            warnings=found,
            curve=[],
            maps=[],
            eraser=eraser_record(self._eraser),
            provenance=self._provenance(),
            worst=worst.name,
            attributes=results,
            pooling_curve=case.attack.pooling_curve(),
            search_control=control,
            fit=fit,
            aligned=self._aligned,
        )

    def _with_extras(self, audit: Audit, case: Case) -> Audit:
        seed, protocols = self._settings.seed, case.attack.protocols
        rows = protocols.rows[: len(protocols.test)]
        before, after = (protocols.test.with_rows(side.test.X[rows]) for side in (self._before, self._after))
        second = replace(audit.after, compression=compression(after, seed, light=True))
        first = (
            replace(audit.before, compression=compression(before, seed, light=True))
            if audit.erased
            else second
        )
        eraser, normalize = self._eraser, self._settings.normalize
        return replace(
            audit,
            before=first,
            after=second,
            learning_curve=case.attack.learning_curve(case.finding.after),
            curve=[] if eraser is None else curve_over_rounds(before, eraser, normalize, seed),
            maps=(draw_batch_maps if self._aligned else draw_maps)(
                before, after if audit.erased else before, seed
            ),
        )

    def _provenance(self) -> dict[str, Any]:
        settings = self._settings
        hashes = provenance.fingerprint(self._before.test) | {"erased": provenance.sha256(self._after.test.X)}
        if self._eraser is not None:
            hashes["eraser"] = hashlib.sha256(self._eraser.to_bytes()).hexdigest()
        record: dict[str, Any] = {"date": provenance.now(), "command": None, "files": []}
        record |= provenance.provenance(settings.seed, hashes)
        return record | {
            "normalized": settings.normalize,
            "max_rows": settings.max_rows,
        }


def _severity(case: Case) -> tuple[bool, float]:
    """A second reading of the labels leads the report only if it found something, before erasure or after."""
    finding = case.finding
    is_telling = finding.after.found or (finding.required and finding.before.found)
    return case.attribute.as_given or is_telling, finding.excess


def _numbered(reading: Reading, numbers: np.ndarray) -> Reading:
    reading = replace(reading, pooled=reading.pooled and _numbered(reading.pooled, numbers))
    if (subgroup := reading.subgroup) is None:
        return reading
    return replace(reading, subgroup=replace(subgroup, examples=sorted(numbers[subgroup.examples].tolist())))


def _side(
    reading: Reading, kept: dict[str, Measurement], search: SearchResult, certificate: Certificate | None
) -> Side:
    utility = {name: each.score for name, each in kept.items()}
    if search.map is not None:
        utility["search"] = search.map
    return Side(
        leakage=reading.leakage,
        interval=reading.interval,
        adversary=reading.adversary,
        protocol=reading.protocol,
        found=reading.found,
        scores=reading.scores,
        compression=None,
        task=kept["task"].detail if "task" in kept else None,
        utility=utility,
        search=search,
        bound=None if certificate is None else certificate.bound,
        certificate=certificate,
        with_eraser=reading.with_eraser,
        pooled=reading.pooled.leakage if reading.pooled else None,
        mixing=utility.get("mixing"),
    )


def _kept(
    before: Split, after: Split, task: Any, first: dict[str, Measurement], second: dict[str, Measurement]
) -> Kept:
    same_space = before.test.X.shape == after.test.X.shape
    frozen = (
        second["head"].detail if "head" in second else task.frozen(after) if same_space and task else None
    )
    return Kept(
        neighbours=second["neighbours"].score,
        retained=second["retained"].score,
        movement=movement(before.test.X, after.test.X) if same_space else None,
        frozen_task=frozen,
        head_before=first["head"].detail if "head" in first else None,
    )
