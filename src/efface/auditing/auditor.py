"""The work of an audit: every measure, before and after erasure, gathered in one result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from efface._data.dataset import Dataset
from efface._data.labels import Attribute
from efface._data.reader import Rows, Transform
from efface._numerics.networks import backend_for
from efface._utils.checks import COUNT, NOT_NEGATIVE, check_settings, optional
from efface._utils.progress import progress_bar
from efface.auditing import provenance, warnings
from efface.auditing.adversaries.lineup import LINEAR, STAGES, Adversary
from efface.auditing.alignment import alignment_report
from efface.auditing.certificate import certify
from efface.auditing.compression import compression
from efface.auditing.erasure import Erasure
from efface.auditing.maps import draw_batch_maps, draw_maps
from efface.auditing.protocols import Means, bag_keys
from efface.auditing.result import Audit, Side
from efface.auditing.rounds import curve_over_rounds
from efface.auditing.sampling import draw_sample
from efface.auditing.scorer import Attack, Scorer, quick_scores
from efface.auditing.scores import UNCONDITIONAL, AttributeAudit, Score, ScoreTable
from efface.auditing.settings import AuditSettings
from efface.auditing.unscored import compare_unlabelled, score_fitted_rows
from efface.auditing.utility.batches import Local
from efface.auditing.utility.meter import UtilityMeter
from efface.auditing.verdict import AuditWarning, rows_needed
from efface.errors import InputError


class Auditor:
    """Is built once from some rows, and audits any number of erasers on them.

    `fitted` are the rows that the erasers were fitted on. `queries` search the rows, and are not erased.
    """

    def __init__(
        self, audited: Rows, fitted: Rows | None, settings: AuditSettings, queries: np.ndarray | None = None
    ) -> None:
        check_settings(vars(settings), {"max_rows": optional(COUNT), "max_leakage": optional(NOT_NEGATIVE)})
        if settings.certified and settings.max_leakage is None:
            raise InputError(
                "certified (--certified) needs the limit to certify: max_leakage (--max-leakage)."
            )
        self._audited, self._fitted, self._settings = audited, fitted, settings
        self._sample = draw_sample(audited, fitted, settings.max_rows, settings.seed)
        binned = self._sample.before.each(lambda part: part.with_binned_conditions(audited.labels.task))
        backend = backend_for(settings.device)
        self.scorer = Scorer(binned, audited.name, settings.seed, backend, settings.max_rows)
        self._meter = UtilityMeter(audited, fitted, self._sample, self.scorer, settings, queries)

    def _erasure(self, transform: Transform | None) -> Erasure:
        return Erasure(self._audited, self._fitted, self._sample, transform, self._settings.normalize)

    @cached_property
    def untouched(self) -> dict[str, float]:
        """Each utility of the original rows."""
        return {name: each.score for name, each in self._meter.before.items() if not math.isnan(each.score)}

    def kept(self, transform: Transform, only: str) -> float:
        """One utility after erasure, without the attack."""
        return self._meter.measure(self._erasure(transform), only)[only].score

    def compression(self, attribute: str, transform: Transform | None, seed: int) -> float:
        """MDL compression by the IGBP paper's own probe, which is too slow for every audit."""
        X = self._erasure(transform).of(self._sample).test.X
        return compression(self.scorer.protocols[attribute].test_with(X), seed)

    def run(self, transform: Transform | None = None, stop_above: float = math.inf) -> Audit:
        """Audit an eraser or, without one, the rows as they were given.

        Once a significant excess is over `stop_above`, the costlier adversaries are left out.
        """
        settings, erasure = self._settings, self._erasure(transform)
        with progress_bar("Audit", 8, settings.verbose) as advance:
            erased = erasure.of(self._sample) if erasure.changes else None
            scoring = self.scorer.score(erased, *erasure.for_adversaries(), self._means(erasure), stop_above)
            parts = list(zip(self.scorer.attributes, scoring.attributes, scoring.attacks, strict=True))
            attributes = [self._completed(*part, erasure) for part in parts]
            worst = max(range(len(parts)), key=lambda at: _severity(parts[at][0], attributes[at]))
            advance(6)
            audit = self._gathered(attributes, attributes[worst], scoring.merged, erasure)
            if stop_above == math.inf:
                audit = self._with_extras(audit, scoring.attacks[worst], erasure)
            advance(2)
        if settings.max_leakage is None:
            return audit
        return replace(audit, gate=audit.verdict(settings.max_leakage, settings.certified))

    def _means(self, erasure: Erasure) -> Means | None:
        """The scored people's mean rows, if the sample left out some of their rows."""
        labels, scored = self._audited.labels.with_binned_conditions(), self._sample.scored
        if labels.groups is None:
            return None
        keys = bag_keys(labels)
        rows = np.flatnonzero(np.isin(keys, keys[scored]) & (labels.conditions >= 0))
        return Means.of(erasure.served(erasure.reader)(rows), keys[rows]) if len(rows) > len(scored) else None

    def _completed(
        self, attribute: Attribute, result: AttributeAudit, attack: Attack, erasure: Erasure
    ) -> AttributeAudit:
        """With all that the attack on the sample does not show: the certificate, and the rows outside the sample."""
        audited, settings, seed = self._audited, self._settings, self._settings.seed
        numbers = audited.numbers_of(self._sample.scored[attack.protocols.rows[: result.rows]])
        before, after = _numbered(result.before, numbers), _numbered(result.after, numbers)
        if not (result.required and result.complete):
            return replace(result, before=before, after=after)
        original, erased = self._sample.before, erasure.of(self._sample)
        if audited.labels.conditional:
            before += _unconditional(attack.protocols.test_with(original.test.X), [LINEAR], seed)
            after += _unconditional(attack.protocols.test_with(erased.test.X), STAGES[0], seed)
        if erased.train is not None and (erasure.is_given or settings.population is not None):
            after += score_fitted_rows(erased.train.read_as(attribute), seed)
        labels = audited.labels.read_as(attribute)
        unlabelled = compare_unlabelled(attribute, audited, self._fitted, erasure, settings)
        certificate = certify(
            replace(labels, matches=None, groups=None if attack.protocols.within_groups else labels.groups),
            audited.original,
            erasure.reader,
            fitted_sketch=erasure.eraser.fitted_sketch if erasure.eraser else None,
            fitted_X=original.train.X if original.train else None,
            seed=seed,
        ).checked_against(score.interval[0] for score in after.scores)
        return replace(result, before=before, after=after, certificate=certificate, unlabelled=unlabelled)

    def _gathered(
        self, attributes: list[AttributeAudit], worst: AttributeAudit, merged: np.ndarray, erasure: Erasure
    ) -> Audit:
        labels, sample, meter = self._audited.labels, self._sample, self._meter
        measured = meter.measure(erasure) if erasure.changes else meter.before
        after = Side.of(worst.after, measured, worst.certificate)
        before = Side.of(worst.before, meter.before, None) if erasure.changes else after
        kept = meter.summary(erasure, measured, merged) if erasure.changes else None
        found = [
            *warnings.about_output(erasure.of(sample).test.X, kept, erasure.is_given),
            *warnings.about_merged_rows(float(merged.mean()), kept.merged if kept else {}),
            *self._warnings(attributes, erasure),
            *warnings.about_search(before.utility, after.utility),
            *(warnings.about_alignment(before.utility, after.utility) if self._aligns(erasure) else ()),
        ]
        counts = {
            "given": len(labels),
            "unlabelled": sample.n_unlabelled,
            "scored": len(sample.scored),
            "fitted": len(sample.fitted),
            "spare": len(sample.unused),
            "duplicates": self.scorer.n_duplicates,
        }
        return Audit(
            attribute=self._audited.name,
            classes=worst.classes,
            metric=worst.metric,
            conditional=bool(labels.conditional),
            chance=worst.chance,
            resolution=worst.after.resolution,
            conclusive=all(
                rows_needed(each, level) is None for each in attributes for level in each.after.levels
            ),
            erased=erasure.changes,
            rows=counts | dict(self._audited.unmatched),
            before=before,
            after=after,
            kept=kept,
            warnings=found,
            worst=worst.name,
            attributes=attributes,
            search_control=meter.search_control,
            aligned=erasure.is_aligned,
        )

    def _warnings(self, attributes: list[AttributeAudit], erasure: Erasure) -> Iterator[AuditWarning]:
        audited, rows, settings = self._audited, self._sample.before, self._settings
        yield from warnings.about_scores(
            attributes, settings.max_leakage, erasure.erases, audited.by_position
        )
        yield from warnings.about_fitted_rows(rows, erasure.eraser, erasure.erases, erasure.is_aligned)
        yield from warnings.about_duplicates(self.scorer.n_duplicates, len(rows.test))
        if (known := settings.population or (self._fitted.labels if self._fitted else None)) is not None:
            yield from warnings.about_absent_classes(known, rows.test)
        yield from warnings.about_eraser(erasure.eraser, audited)
        if not erasure.takes_new_rows:
            message = "The eraser failed on new rows, so the adversaries that call it were left out."
            yield AuditWarning("eraser_not_callable", message)

    def _aligns(self, erasure: Erasure) -> bool:
        """Whether the aim was to remove a batch effect. Of another tool's output, only the name can show it."""
        is_batch = erasure.is_given and "batch" in self._audited.name.lower()
        is_meant = erasure.is_aligned or is_batch or bool(self._settings.batches)
        return is_meant and Local.applies(self._sample.before)

    def _with_extras(self, audit: Audit, attack: Attack, erasure: Erasure) -> Audit:
        """What no verdict rests on: the provenance, the curves, compression and the maps."""
        settings, protocols, seed = self._settings, attack.protocols, self._settings.seed
        sides = self._sample.before.test, erasure.of(self._sample).test
        record: dict[str, Any] = {"date": provenance.now(), "command": None, "files": []}
        hashes = provenance.fingerprint(sides[0]) | {"erased": provenance.sha256(sides[1].X)}
        options = {"normalized": settings.normalize, "max_rows": settings.max_rows}
        audit = replace(
            audit,
            provenance=record | provenance.provenance(seed, hashes) | options,
            pooling_curve=attack.pooling_curve(),
        )
        eraser = erasure.eraser
        audit = audit if eraser is None else audit.with_record_of(eraser)
        is_wanted = settings.max_leakage is None if settings.batches is None else settings.batches
        if is_wanted and self._aligns(erasure):
            versions = {"after": sides[1].X}
            if eraser is not None and erasure.is_aligned:
                versions["predicted"] = erasure.as_served(eraser)(sides[0].X)
            numbers = self._audited.numbers_of(self._sample.scored)
            audit = replace(
                audit, alignment=alignment_report(audit.attribute, sides[0], versions, numbers, seed)
            )
        if settings.quick:
            return audit
        before, after = (protocols.test_with(side.X) for side in sides)
        second = replace(audit.after, compression=compression(after, seed, light=True))
        first = second
        if audit.erased:
            first = replace(audit.before, compression=compression(before, seed, light=True))
        draw = draw_batch_maps if audit.alignment else draw_maps
        return replace(
            audit,
            before=first,
            after=second,
            learning_curve=attack.learning_curve(audit.worst_attribute.after.best),
            curve=[] if eraser is None else curve_over_rounds(before, eraser, settings.normalize, seed),
            maps=draw(before, after if audit.erased else before, seed),
        )


def _severity(attribute: Attribute, result: AttributeAudit) -> tuple[bool, float]:
    """A second interpretation of the labels leads the report only if something was found in it."""
    is_telling = result.after.found or (result.required and result.before.found)
    return attribute.as_given or is_telling, result.excess


def _numbered(table: ScoreTable, numbers: np.ndarray) -> ScoreTable:
    """With the caller's numbers for the rows that it names."""
    return ScoreTable(
        tuple(replace(each, examples=sorted(numbers[each.examples].tolist())) for each in table.entries)
    )


def _unconditional(data: Dataset, adversaries: Sequence[Adversary], seed: int) -> list[Score]:
    """What these adversaries read, with what the task label explains."""
    best = quick_scores(replace(data, conditional=False), adversaries, seed).best
    return [replace(best, kind=UNCONDITIONAL, significant=False, suspected=False)]
